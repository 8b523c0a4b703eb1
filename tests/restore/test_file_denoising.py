"""Streaming, stack axes, masks and dtypes of one file, with stand-in denoisers."""

import pickle
import shutil
import subprocess
import sys
import tracemalloc

import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter, uniform_filter, uniform_filter1d

import jaxrestore as jr
from jaxrestore.errors import InputError, OutputError
from jaxrestore.io.images import guards, open_image
from jaxrestore.restore import file_denoising, series_denoising
from jaxrestore.restore.file_denoising import FileOptions, denoise_file, load_file, save_file
from jaxrestore.restore.series_denoising import PlaneDenoiser
from tests.io.synthetic import create_denoiser, create_ome_zarr, denoise_to, noise, rewrite
from tests.write_faults import limit_file_size, read_tree


def average_neighbours(array, axis, radius=2):
    return uniform_filter1d(array.astype(float), 2 * radius + 1, axis).astype(array.dtype)


def create_stack_denoiser(radius=2):
    def denoise_planes(planes, stack_axis, **_):
        return planes if stack_axis is None else average_neighbours(planes, stack_axis, radius)

    return PlaneDenoiser(denoise_planes, radius)


def blur_valid_pixels(planes, mask, **_):
    """A stand-in whose output shows any leak from a pixel that `mask` fails to exclude."""
    mask = np.broadcast_to(True if mask is None else mask, planes.shape)
    sums, weights = (
        uniform_filter(x, (1, 3, 3, 1)) for x in (np.where(mask, planes, 0.0), 1.0 * mask)
    )
    return np.where(mask, np.rint(sums / np.maximum(weights, 1e-9)), planes).astype(planes.dtype)


def write_nifti(path, data):
    nibabel.Nifti1Image(data.T, np.eye(4)).to_filename(path)


def write_tiff(path, data, **options):
    metadata = {"axes": options.pop("axes", "TZYX"[-data.ndim :])}
    tifffile.imwrite(path, data, photometric="minisblack", metadata=metadata, **options)


# How each library writes and reads a (Z, Y, X) or (T, Z, Y, X) array.
STACK_FORMATS = {
    "x.tif": (write_tiff, tifffile.imread),
    "imagej.tif": (lambda path, data: write_tiff(path, data, imagej=True), tifffile.imread),
    "x.ome.tif": (lambda path, data: write_tiff(path, data, compression="zlib"), tifffile.imread),
    "x.npy": (np.save, np.load),
    "x.nii.gz": (write_nifti, lambda path: np.asarray(nibabel.load(path).dataobj).T),
    "x.mrc": (mrcfile.write, mrcfile.read),
    "x.fits": (fits.writeto, fits.getdata),
    "x.zarr": (
        lambda path, data: zarr.create_array(
            path, data=data, chunks=(2,) * (data.ndim - 2) + (64, 64)
        ),
        lambda path: zarr.open_array(path)[...],
    ),
}


@pytest.fixture
def force_streaming(monkeypatch):
    def set_chunk_bytes(byte_count):
        monkeypatch.setattr(file_denoising, "SMALL_FILE_BYTES", 0)
        monkeypatch.setattr(series_denoising, "CHUNK_BYTES", byte_count)

    return set_chunk_bytes


@pytest.mark.parametrize("name", STACK_FORMATS)
@pytest.mark.parametrize("smooth_axis", [0, 1])
def test_streamed_4d_file_uses_its_smoother_axis(tmp_path, force_streaming, name, smooth_axis):
    force_streaming(1)
    (write_array, read_array), source = STACK_FORMATS[name], tmp_path / name
    data = gaussian_filter(noise(9, 8, 6, 7, dtype="uint16"), 2, axes=[smooth_axis])
    write_array(source, data)
    summary = denoise_to(
        source, tmp_path / "out" / name, create_stack_denoiser(), channel_axis=None
    )
    assert_array_equal(read_array(tmp_path / "out" / name), average_neighbours(data, smooth_axis))
    assert summary.stack_axis in ("TZ"[smooth_axis], f"axis {smooth_axis}")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [name]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(2, 30), st.integers(1, 5), st.integers(1, 20))
def test_chunks_do_not_change_the_result(tmp_path_factory, length, radius, chunk_length):
    directory, data = tmp_path_factory.mktemp("chunks"), noise(length, 2, 2, dtype="uint16")
    np.save(directory / "x.npy", data)
    loaded = load_file(directory / "x.npy", directory / "y.npy", FileOptions(channel_axis=None))
    progress = []
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(series_denoising, "CHUNK_BYTES", 5 * data[0].size * chunk_length)
        denoised = denoise_file(
            loaded, create_stack_denoiser(radius), lambda *p: progress.append(p)
        )
    result = denoised.image.series[0].read()[..., 0]
    assert_allclose(result, average_neighbours(data, 0, radius), atol=1)
    assert progress == sorted(progress) and progress[-1] == (length, length)


@pytest.mark.parametrize("name", sorted(set(STACK_FORMATS) - {"x.zarr"}))
def test_memory_does_not_grow_with_the_stack(tmp_path, force_streaming, name):
    force_streaming(2**20)
    data = np.broadcast_to(np.arange(256, dtype="uint16"), (96, 256, 256))
    STACK_FORMATS[name][0](tmp_path / name, data)
    open_image(tmp_path / name)  # Imports the codec before the measurement.
    tracemalloc.start()
    denoise_to(tmp_path / name, tmp_path / "out" / name, create_denoiser(stack_radius=2))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < data.nbytes / 3


@pytest.mark.parametrize(
    ("options", "stack_axis", "expected_name", "expected_axis"),
    [
        ({"imagej": True, "axes": "ZCYX"}, "auto", "Z", 0),
        ({"ome": True, "axes": "CTYX"}, "auto", "T", 1),
        ({"axes": "CZYX"}, "auto", "Z", 1),
        ({"imagej": True}, "time", "T", 0),
        ({"imagej": True}, "Z", "Z", 1),
        ({"axes": "QQYX"}, "-3", "axis 1", 1),
        ({"imagej": True}, "none", None, None),
        ({"imagej": True}, None, None, None),
    ],
)
def test_stack_axis_option(tmp_path, options, stack_axis, expected_name, expected_axis):
    data = noise(6, 6, 5, 7, dtype="uint16")
    write_tiff(tmp_path / "x.tif", data, **options)
    summary = denoise_to(
        tmp_path / "x.tif", tmp_path / "y.tif", create_stack_denoiser(), stack_axis=stack_axis
    )
    expected = data if expected_axis is None else average_neighbours(data, expected_axis)
    assert_array_equal(tifffile.imread(tmp_path / "y.tif"), expected)
    assert summary.stack_axis == expected_name


def test_channels_are_never_neighbours(tmp_path):
    data = noise(6, 8, 8)
    write_tiff(tmp_path / "a.tif", data, imagej=True, axes="CYX")
    np.save(tmp_path / "b.npy", data)
    write_tiff(tmp_path / "c.tif", data, axes="QYX")
    fits.writeto(tmp_path / "d.fits", data, fits.Header({"CTYPE3": "STOKES"}))
    create_ome_zarr(tmp_path / "e.zarr", data[:, None])
    names = {"a.tif": "auto", "b.npy": 0, "c.tif": 0, "d.fits": "auto", "e.zarr": "auto"}
    for name, channel_axis in names.items():
        target = tmp_path / "out" / name
        summary = denoise_to(
            tmp_path / name, target, create_stack_denoiser(), channel_axis=channel_axis
        )
        assert summary.stack_axis is None
        assert_array_equal(open_image(target).series[0].read()[..., 0], data)


@pytest.mark.parametrize("kind", ["one write a page", "thumbnails", "pyramid", "ScanImage"])
def test_pages_form_a_stack(tmp_path, kind):
    data, source = noise(8, 8, 8), tmp_path / "x.tif"
    with tifffile.TiffWriter(source) as tiff:
        for plane in data:
            software = "SI.hChannels.channelSave = [1;2]" if kind == "ScanImage" else None
            tiff.write(plane, subifds=int(kind == "pyramid"), software=software)
            if kind in ("thumbnails", "pyramid"):
                tiff.write(plane[::2, ::2], subfiletype=1)
    denoise_to(source, tmp_path / "y.tif", create_stack_denoiser())
    with tifffile.TiffFile(tmp_path / "y.tif", is_scanimage=False) as tiff:
        result = [page.asarray() for page in tiff.pages if not page.is_reduced]
    stacks = data.reshape(-1, 2 if kind == "ScanImage" else 1, 8, 8)
    assert_array_equal(result, average_neighbours(stacks, 0).reshape(data.shape))


def test_ome_images_are_separate_stacks(tmp_path):
    data = noise(2, 5, 6, 7)
    with tifffile.TiffWriter(tmp_path / "x.tif", ome=True) as tiff:
        for position in data:
            tiff.write(position, metadata={"axes": "ZYX"})
    denoise_to(tmp_path / "x.tif", tmp_path / "y.tif", create_stack_denoiser())
    result = [tifffile.imread(tmp_path / "y.tif", series=index) for index in range(2)]
    assert_array_equal(result, average_neighbours(data, 1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stack_axis": "t"}, r"stack_axis=t must name one axis of shape \(5, 2, 6, 7\) \(ZCYX\)"),
        ({"stack_axis": -1}, "other than Y, X and S"),
        ({"stack_axis": 7}, "not an axis"),
        ({"stack_axis": "sideways"}, "must be auto, none"),
        ({"stack_axis": "z"}, "needs a model that uses neighbouring planes"),
        ({"channel_axis": 0}, "channel_axis=0 contradicts the file"),
        ({"channel_axis": -1}, "channel_axis=-1 contradicts the file"),
        ({"channel_axis": None}, "channel_axis=None contradicts the file"),
        ({"dtype": "float64"}, "ImageJ TIFF cannot hold float64 values; set dtype to one of"),
        ({"dtype": "complex64"}, "dtype must be"),
        ({"dtype": "flaot32"}, "dtype must be"),
        ({"mask": np.ones((7, 6), bool)}, r"mask has shape \(7, 6\)"),
        ({"mask": "absent.png"}, "absent.png: cannot be read"),
    ],
)
def test_invalid_options_are_refused(tmp_path, options, cause):
    write_tiff(tmp_path / "x.tif", noise(5, 2, 6, 7), imagej=True, axes="ZCYX")
    with pytest.raises(InputError, match=cause):
        rewrite(tmp_path / "x.tif", **options)
    assert list(read_tree(tmp_path)) == ["x.tif"]


@pytest.mark.parametrize(
    ("suffix", "dtype", "cause"),
    [
        (".png", "float32", r"cannot hold float32 values; write \.tif instead"),
        (".mrc", "float64", "cannot hold float64 values"),
        (".fits", "float16", "cannot hold float16 values"),
        (".tif", "uint8", "cannot hold the file's no-data value -9999"),
        (".tif", "int16", "cannot hold the file's NaN"),
    ],
)
def test_dtype_that_cannot_be_stored_is_refused(tmp_path, suffix, dtype, cause):
    data = np.array([[1, np.nan], [-9999, 2]], "f4")
    tifffile.imwrite(tmp_path / "x.tif", data, extratags=[(42113, "s", 0, "-9999")])
    with pytest.raises(InputError, match=cause):
        rewrite(tmp_path / "x.tif", suffix, dtype=dtype)


def write_masked_tiff(path, kind, is_valid):
    """Write pixels of 100 where `is_valid`, and of an extreme value elsewhere."""
    dtype, marker = {"NaN": ("f4", np.nan), "no-data": ("i2", -9999)}.get(kind, ("u1", 255))
    data = np.where(is_valid, 100, marker).astype(dtype)
    with tifffile.TiffWriter(path) as tiff:
        if kind == "alpha":
            tiff.write(np.dstack([data, 255 * is_valid]).astype(dtype), extrasamples=[2])
        else:
            tiff.write(data, extratags=[(42113, "s", 0, "-9999")] * (kind == "no-data"))
        if kind == "GDAL mask":
            tiff.write(is_valid, subfiletype=4, photometric="minisblack")
            tiff.write(data[::2, ::2], subfiletype=1)
            tiff.write(is_valid[::2, ::2], subfiletype=5, photometric="minisblack")
    if kind == "GDAL mask file":
        tifffile.imwrite(f"{path}.msk", np.uint8(255) * is_valid)


@pytest.mark.parametrize("kind", ["alpha", "NaN", "no-data", "GDAL mask", "GDAL mask file"])
def test_masked_pixels_neither_change_nor_leak(tmp_path, kind):
    write_masked_tiff(tmp_path / "x.tif", kind, noise(8, 10) > 60)
    denoise_to(tmp_path / "x.tif", tmp_path / "y.tif", PlaneDenoiser(blur_valid_pixels))
    with (
        tifffile.TiffFile(tmp_path / "x.tif") as before,
        tifffile.TiffFile(tmp_path / "y.tif") as after,
    ):
        for expected, actual in zip(before.pages, after.pages, strict=True):
            assert_array_equal(actual.asarray(), expected.asarray(), strict=True)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_valid_pixels_never_become_nodata(tmp_path, dtype):
    data = np.array([[-3, 0, 3]], dtype)
    tifffile.imwrite(tmp_path / "x.tif", data, extratags=[(42113, "s", 0, "0")])
    result = tifffile.imread(rewrite(tmp_path / "x.tif", function=np.zeros_like))
    assert_array_equal(np.sign(result), [[-1, 0, 1]])
    assert_allclose(result, 0, atol=1)


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_premultiplied_colour_stays_within_alpha(tmp_path, dtype):
    data = np.array([[[10, 20, 30, 35], [0, 0, 0, 0], [10, 20, 30, 255]]], "u1")
    tifffile.imwrite(tmp_path / "x.tif", data, photometric="rgb", extrasamples=["assocalpha"])
    result = rewrite(tmp_path / "x.tif", function=lambda planes: planes + 10, dtype=dtype)
    assert_array_equal(tifffile.imread(result), [[[20, 30, 35, 35], [0] * 4, [20, 30, 40, 255]]])


@pytest.mark.parametrize("form", ["array", "mask.npy", "mask.nii.gz", "mask.tif", "mask.png"])
def test_user_mask_for_a_4d_nifti(tmp_path, force_streaming, form):
    force_streaming(1)
    data, is_valid = noise(2, 5, 6, 7, dtype="int16"), noise(5, 6, 7, seed=1) > 99
    write_nifti(tmp_path / "x.nii", data)
    mask = is_valid.T if form == "array" else tmp_path / form  # Arrays have nibabel's axes.
    if form == "mask.png":
        is_valid = is_valid[0]
        Image.fromarray(is_valid).convert("RGBA").save(mask)
    elif form == "mask.npy":
        np.save(mask, is_valid.T)
    elif form != "array":
        (write_nifti if "nii" in form else tifffile.imwrite)(mask, is_valid.astype("u1"))
    result = nibabel.load(rewrite(tmp_path / "x.nii", mask=mask)).get_fdata().T
    assert_array_equal(result, np.where(is_valid, data // 2, data))


@pytest.mark.parametrize("mask_shape", [(8, 6), (8, 6, 1), (8, 6, 3)])
def test_user_mask_for_colour_and_its_pyramid(tmp_path, mask_shape):
    data, is_valid = noise(8, 6, 3), np.ones(mask_shape, bool)
    is_valid[4:] = False
    with tifffile.TiffWriter(tmp_path / "x.tif") as tiff:
        tiff.write(data)
        tiff.write(data[::2, ::2], subfiletype=1)
    expected = np.concatenate([data[:4] // 2, data[4:]])
    result = rewrite(tmp_path / "x.tif", mask=is_valid)
    assert_array_equal(tifffile.imread(result, key=0), expected)
    assert_array_equal(tifffile.imread(result, key=1), expected[::2, ::2])


def test_new_nan_is_an_error(tmp_path):
    np.save(tmp_path / "x.npy", noise(6, 7, dtype="float32"))
    with pytest.raises(InputError, match=r"x\.npy: the model's output has NaN"):
        rewrite(tmp_path / "x.npy", function=lambda planes: planes * np.nan)


@pytest.mark.parametrize(
    "suffix",
    [".jpg", ".png", ".tif", ".webp", ".bmp", ".ppm", ".npy", ".nii.gz", ".mrc", ".fits", ".zarr"],
)
def test_short_write_is_an_error_and_keeps_the_old_file(tmp_path, suffix):
    is_grey = suffix in (".mrc", ".fits")
    np.save(tmp_path / "x.npy", noise(48, 48, dtype="int16") if is_grey else noise(48, 48, 3))
    target = rewrite(tmp_path / "x.npy", suffix, np.copy)
    before = read_tree(tmp_path)
    size = max(len(content) for name, content in before.items() if name.startswith(target.name))
    for limit in (size // 2, size - 1):
        with limit_file_size(limit), pytest.raises(OutputError, match="File too large"):
            rewrite(tmp_path / "x.npy", suffix, np.copy)
        assert read_tree(tmp_path) == before


def test_full_disk_while_streaming_is_an_error(tmp_path, force_streaming):
    force_streaming(1)
    np.save(tmp_path / "x.npy", noise(9, 20, 20))
    with limit_file_size(1000), pytest.raises(OutputError, match=r"out-x\.npy: cannot be written"):
        rewrite(tmp_path / "x.npy")
    assert list(read_tree(tmp_path)) == ["x.npy"]


def test_oversized_work_is_refused_before_denoising(tmp_path, monkeypatch, force_streaming):
    force_streaming(1)
    np.save(tmp_path / "x.npy", noise(9, 20, 20))
    with monkeypatch.context() as patch:
        patch.setattr(guards, "get_memory_limit", lambda: 1000)
        with pytest.raises(InputError, match=r"1 plane\(s\) of 20 × 20 pixels at once needs"):
            rewrite(tmp_path / "x.npy", function=pytest.fail)
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="of temporary space"):
        rewrite(tmp_path / "x.npy", function=pytest.fail)


@pytest.mark.parametrize("step", ["denoise_file", "save_file"])
def test_kill_leaves_no_visible_output(tmp_path, step):
    np.save(tmp_path / "x.npy", noise(9, 20, 20))
    script = """
import os, signal, sys
from pathlib import Path
from jaxrestore.io.images.frame_store import FrameStore
from jaxrestore.restore import file_denoising as files
source, target, step = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
files.SMALL_FILE_BYTES = 0
def kill(*_): os.kill(os.getpid(), signal.SIGKILL)
setattr(FrameStore, "create_series" if step == "denoise_file" else "_read_frames", kill)
loaded = files.load_file(source, target, files.FileOptions())
files.save_file(files.denoise_file(loaded, files.PlaneDenoiser(lambda x, **_: x)), target)
"""
    target = tmp_path / "out" / "x.npy"
    process = subprocess.run([sys.executable, "-c", script, tmp_path / "x.npy", target, step])
    assert process.returncode == -9
    assert all(name.startswith(".") for name in read_tree(target.parent))
    denoise_to(tmp_path / "x.npy", target)
    assert list(read_tree(target.parent)) == ["x.npy"]


def test_comparison_shows_the_middle_frame_of_a_streamed_file(tmp_path, force_streaming):
    force_streaming(1)
    write_nifti(tmp_path / "x.nii.gz", noise(5, 6, 7))
    loaded = load_file(tmp_path / "x.nii.gz", tmp_path / "y.nii", FileOptions())
    denoised = denoise_file(loaded, create_denoiser())
    with pytest.MonkeyPatch.context() as monkeypatch:
        calls = []
        monkeypatch.setattr(
            "jaxrestore.restore.comparison.save_comparison", lambda *a: calls.append(a)
        )
        save_file(denoised, tmp_path / "y.nii", tmp_path / "y.png")
    assert_array_equal(np.squeeze(calls[0][2:4]), [noise(5, 6, 7)[2], noise(5, 6, 7)[2] // 2])


@pytest.mark.parametrize("name", STACK_FORMATS)
def test_series_can_be_pickled(tmp_path, name):
    data = noise(5, 6, 7, dtype="int16")
    STACK_FORMATS[name][0](tmp_path / name, data)
    series = pickle.loads(pickle.dumps(open_image(tmp_path / name).series[0]))
    assert_array_equal(series.read(slice(1, None, 2))[..., 0], data[1::2])


def test_bundled_model_gives_the_result_for_the_array(tmp_path, force_streaming):
    force_streaming(1)
    data, is_valid = 1000 + noise(18, 16, 16).astype("int16"), noise(16, 16, seed=1) > 30
    write_nifti(tmp_path / "x.nii", data)
    denoiser = file_denoising.load_denoiser()
    denoise_to(tmp_path / "x.nii", tmp_path / "y.nii", denoiser, mask=is_valid.T)
    expected = jr.denoise(data, mask=is_valid, stack_axis=0)
    assert np.abs(expected - data).mean() > 10
    assert_allclose(nibabel.load(tmp_path / "y.nii").get_fdata().T, expected, atol=1)


def test_strength_and_dtype_reach_the_bundled_model(tmp_path):
    data = 1000 + noise(16, 16).astype("int16")
    data[0, :5] = -9999
    tifffile.imwrite(tmp_path / "x.tif", data, extratags=[(42113, "s", 0, "-9999")])
    denoiser = file_denoising.load_denoiser(strength=0.5)
    denoise_to(tmp_path / "x.tif", tmp_path / "y.tif", denoiser, dtype="float32")
    expected = jr.denoise(data, mask=data != -9999, strength=0.5, dtype="float32")
    assert (expected % 1).any() and (expected[0, :5] == -9999).all()
    assert_array_equal(tifffile.imread(tmp_path / "y.tif"), expected, strict=True)
