import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from jaxrestore.errors import InputError
from jaxrestore.io.datasets import load_images, load_pairs
from jaxrestore.io.images import ImageSeries
from jaxrestore.io.images.folders import _get_natural_key
from tests.io.synthetic import noise


def write_images(directory, **images):
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in images.items():
        Image.fromarray(data).save(directory / name.replace("_", "."))
    return directory


@pytest.fixture
def frames_decoded(monkeypatch):
    counts, read = [], ImageSeries.read

    def counting(*args):
        samples = read(*args)
        counts.append(len(samples))
        return samples

    monkeypatch.setattr(ImageSeries, "read", counting)
    return counts


def test_mixed_directory(tmp_path, frames_decoded):
    write_images(tmp_path, b_PNG=noise(5, 6, dtype="uint16"), a_png=noise(7, 8, 4))
    tifffile.imwrite(write_images(tmp_path / "c") / "s.tif", noise(2, 9, 9, dtype="float32"))
    for junk in (".DS_Store", "._a.png", "notes.txt"):
        (tmp_path / junk).write_text("junk")
    images = load_images(tmp_path)
    assert images.names == ["a.png", "b.PNG", "c/s.tif[0]", "c/s.tif[1]"]
    assert images.shapes == [(7, 8, 3), (5, 6, 1), (9, 9, 1), (9, 9, 1)]
    assert not frames_decoded
    assert [image.shape for image in images] == images.shapes
    assert [image.dtype for image in images] == ["uint8", "uint16", "float32", "float32"]
    assert_array_equal(images[0], noise(7, 8, 4)[..., :3])
    assert images[1:3].names == images.select([1, 2]).names == images.names[1:3]


@pytest.mark.parametrize("name", ["x.tif", "x.png", "x.npy"])
def test_each_frame_is_decoded_once(tmp_path, frames_decoded, name):
    data = noise(12, 6, 7)
    np.save(tmp_path / "x.npy", data)
    first, *rest = map(Image.fromarray, data)
    for stack in ("x.tif", "x.png"):
        first.save(tmp_path / stack, save_all=True, append_images=rest)
    images = load_images(tmp_path / name)
    assert_array_equal(np.stack(list(images))[..., 0], data)
    assert sum(frames_decoded) == 12
    order = np.random.default_rng(0).integers(12, size=60)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(np.stack(list(pool.map(images.__getitem__, order)))[..., 0], data[order])


def test_npy_planes_match_the_array(tmp_path):
    data = noise(3, 6, 7, 2)
    np.save(tmp_path / "x.npy", data)
    assert load_images(tmp_path / "x.npy", -1).fingerprint() == load_images(data, -1).fingerprint()


def test_fingerprint_follows_content_not_path(tmp_path):
    data = noise(5, 6, 7)
    np.savez(tmp_path / "x.npz", pictures=data, labels=np.arange(5))
    directory = write_images(
        tmp_path / "a", **{f"{index}_png": plane for index, plane in enumerate(data)}
    )
    sources = [
        data,
        list(data),
        tmp_path / "x.npz",
        directory,
        shutil.copytree(directory, tmp_path / "b"),
    ]
    assert len({load_images(source).fingerprint() for source in sources}) == 1
    others = [data, data[::-1], data.view(np.int8), data.reshape(5, 7, 6)]
    assert len({load_images(source).fingerprint() for source in others}) == 4


def test_unusable_sources(tmp_path):
    (tmp_path / "empty").mkdir()
    for name in ("bad.png", "bad.npz"):
        (tmp_path / name).write_text("junk")
    for source, cause in [
        (tmp_path / "empty", "holds no images"),
        (tmp_path / "absent", "absent: no such"),
        (tmp_path, "bad.png: not a PNG"),
        (tmp_path / "bad.npz", "bad.npz: cannot be read"),
        ([], "no images"),
        (["x.png"], "real numbers"),
        (None, "Expected a path"),
        (noise(3, 6, 7), "channel_axis"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_images(source)


def test_pairs_match_by_name_and_name_orphans(tmp_path):
    one, two = noise(6, 7, seed=1), noise(8, 9, seed=2)
    # The extensions sort these two directories differently.
    noisy = write_images(tmp_path / "noisy", a_bmp=one, a_c_png=two)
    clean = write_images(tmp_path / "clean", a_tif=one, a_c_tif=two)
    inputs, targets = load_pairs(noisy, clean)
    assert targets.names == ["a.tif", "a.c.tif"]
    assert inputs.fingerprint() == targets.fingerprint()
    with pytest.raises(InputError, match=r"No target for lone\.png"):
        load_pairs(write_images(noisy, lone_png=one), clean)
    with pytest.raises(InputError, match=r"lone\.png has shape"):
        load_pairs(noisy, write_images(clean, lone_png=two))
    with pytest.raises(InputError, match="differ only in extension"):
        load_pairs(noisy, write_images(clean, lone_bmp=one))


def test_arrays_pair_by_position():
    assert len(load_pairs(noise(5, 6, 7), list(noise(5, 6, 7)))[1]) == 5
    with pytest.raises(InputError, match="5 noisy images but 6 targets"):
        load_pairs(noise(5, 6, 7), noise(6, 6, 7))


def test_numbered_files_pair_with_the_planes_of_a_stack(tmp_path):
    stack = noise(12, 6, 7)
    directory = write_images(tmp_path, **{f"f{index}_png": x for index, x in enumerate(stack)})
    Image.fromarray(noise(9, 30, 3)).save(directory / "f1.png.compare.png")
    Image.fromarray(noise(9, 30, 3)).save(directory / "moved.tif.compare.png")
    os.mkfifo(directory / "p.png")
    inputs, targets = load_pairs(directory, stack)
    assert_array_equal(list(inputs), list(targets))
    assert inputs.sort_lexically().names == sorted(inputs.names) != inputs.names


@given(st.lists(st.from_regex(r"[a-c._ -]{0,2}[0-9]{3}[a-c._ -]{0,2}", fullmatch=True)))
def test_natural_order_of_padded_names_is_their_lexical_order(names):
    assert sorted(names, key=_get_natural_key) == sorted(names)


def test_masked_pixels_of_each_kind(tmp_path):
    values, is_masked = noise(6, 7, dtype="float32"), np.eye(6, 7, dtype=bool)
    tifffile.imwrite(
        tmp_path / "nodata.tif",
        np.where(is_masked, -9999, values),
        extratags=[(42113, "s", 0, "-9999")],
    )
    sources = [
        tmp_path / "nodata.tif",
        np.where(is_masked, np.nan, values),
        np.ma.MaskedArray(values, is_masked),
        [np.ma.MaskedArray(np.where(is_masked, 5, values), is_masked)],
    ]
    for source in sources:
        (image,) = load_images(source)
        assert_array_equal(image.mask[..., 0], is_masked)
        assert_array_equal(image.compressed(), values[~is_masked])
    fingerprints = {load_images(source).fingerprint() for source in sources}
    assert len(fingerprints) == 1
    assert load_images(np.where(is_masked, 0, values)).fingerprint() not in fingerprints

    rgba = np.dstack([noise(6, 7, 3), np.where(is_masked, 0, 9).astype(np.uint8)])
    for source in (rgba, write_images(tmp_path / "alpha", a_png=rgba)):
        assert_array_equal(load_images(source)[0].mask, np.dstack([is_masked] * 3))
    assert type(load_images(np.ma.MaskedArray(values))[0]) is np.ndarray


def test_stacks_follow_depth_and_never_span_a_missing_plane(tmp_path):
    volume = noise(5, 2, 6, 7)
    tifffile.imwrite(tmp_path / "a.tif", volume, imagej=True, metadata={"axes": "ZCYX"})
    images = load_images(write_images(tmp_path, b_png=volume[0, 0]))
    assert images.stacks == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9], [10]]
    assert_array_equal(list(images.select(images.stacks[1])), volume[:, 1, ..., None])
    assert images.select([0, 2, 6, 8]).stacks == [[0, 1], [2, 3]]
    assert len(load_images(tmp_path, stack_axis=None).stacks) == 11
    assert len(load_images(volume, channel_axis=1).stacks) == 10
    assert load_images(volume, channel_axis=1, stack_axis=0).stacks == images.stacks[:2]


def test_science_files_pair_across_formats(tmp_path):
    nibabel, mrcfile, zarr = map(pytest.importorskip, ("nibabel", "mrcfile", "zarr"))
    volume = noise(5, 6, 7, dtype="float32")
    noisy, clean = write_images(tmp_path / "noisy"), write_images(tmp_path / "clean")
    nibabel.save(nibabel.Nifti1Image(volume.T, np.eye(4)), noisy / "a.nii.gz")
    mrcfile.write(clean / "a.mrc", volume)
    zarr.create_array(noisy / "b.zarr", data=volume)
    np.save(clean / "b.npy", volume)
    for images in (*load_pairs(noisy, clean), *load_pairs(noisy / "b.zarr", clean / "a.mrc")):
        assert images.stacks[0] == [0, 1, 2, 3, 4]
        copy = pickle.loads(pickle.dumps(images))
        assert copy.stacks == images.stacks
        assert_array_equal(np.reshape(list(copy), (-1, 5, 6, 7))[-1], volume)


def test_images_can_be_sent_to_a_worker_process(tmp_path):
    write_images(
        tmp_path, **{f"a_{s}": noise(6, 7, 3) for s in ("png", "jpg", "tif", "bmp", "gif")}
    )
    np.savez(tmp_path / "arrays.npz", noise(5, 6, 7))
    for source in (tmp_path, tmp_path / "arrays.npz", noise(5, 6, 7), [noise(6, 7, 4)]):
        images = load_images(source)
        expected = list(images)
        assert_array_equal(list(pickle.loads(pickle.dumps(images))), expected)


def test_data_path_as_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_images(tmp_path / "a", x_png=noise(6, 7))
    assert len(load_pairs("~/a", "~/a")[0]) == 1
    with pytest.raises(InputError, match="data must name"):
        load_images("")
