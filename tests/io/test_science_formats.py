"""NIfTI, MRC and FITS, with each format's own library as the oracle."""

import gzip
import io
import struct
import sys

import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxrestore.errors import InputError
from jaxrestore.io.images import get_output_name, open_image
from jaxrestore.io.images.scaling import LinearScaling
from tests.io.synthetic import create_denoiser, denoise_to, noise, rewrite

AFFINE = np.array([[0, -0.8, 0, 10], [0.9, 0, 0, -20], [0, 0, 2.4, 5], [0, 0, 0, 1]])


def save_nifti(path, stored, slope=1, intercept=0, image_class=nibabel.Nifti1Image):
    header = image_class.header_class(endianness=">" if stored.dtype.byteorder == ">" else "<")
    image = image_class(stored, AFFINE, header, dtype=stored.dtype)
    image.header.set_slope_inter(slope, intercept)
    image.header.set_xyzt_units("mm", "sec")
    image.header["descrip"] = b"scanner"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("dicom", b"private!"))
    image.to_filename(path)
    return path


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.sampled_from(["u1", "i1", ">i2", "u2", ">i4", "u4", "f4"]),
    st.sampled_from([1, 1.0, 2, 0.37, -1e-9, 3e5]),
    st.sampled_from([0, -128, -1024.0, 32768, 2**31, 0.5]),
)
def test_scaling_round_trip_is_exact(dtype, slope, intercept):
    stored = noise(50, dtype=dtype)
    if stored.dtype.kind != "f":
        stored[:2] = np.iinfo(stored.dtype).min, np.iinfo(stored.dtype).max
    intercept = intercept if slope == 1 else intercept % 4096 * slope
    scaling = LinearScaling(stored.dtype, slope, intercept)
    physical = scaling.to_physical(stored)
    expected = stored.astype(float) * slope + intercept
    assert_allclose(physical, expected, rtol=0, atol=abs(slope) / 4)
    tolerance = 1e-6 if dtype == "f4" else 0
    assert_allclose(scaling.to_stored(physical), stored, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "dtype", "image_class"),
    [
        ("x.nii", "<i2", nibabel.Nifti1Image),
        ("x.nii.gz", ">i2", nibabel.Nifti1Image),
        ("x.nii.gz", "<f4", nibabel.Nifti2Image),
    ],
)
def test_nifti_keeps_header_and_scaling(tmp_path, name, dtype, image_class):
    stored = 2 * noise(7, 6, 5, 2, dtype="uint8").astype(dtype)
    source = save_nifti(tmp_path / name, stored.astype(dtype), 0.25, -8, image_class)
    target = tmp_path / f"out-{name}"
    denoise_to(source, target, create_denoiser(lambda planes: planes / 2), provenance="jaxrestore")
    before, after = nibabel.load(source), nibabel.load(target)
    assert_array_equal(after.get_fdata(), before.get_fdata() / 2)
    assert (after.dataobj.slope, after.dataobj.inter) == (0.25, -8)
    assert after.header.binaryblock == before.header.binaryblock
    assert [item.content for item in after.header.extensions] == [b"private!", b"jaxrestore"]


def test_nifti_float_output_is_in_physical_units(tmp_path):
    source = save_nifti(tmp_path / "x.nii", noise(7, 6, 5, dtype="int16"), 0.5, -1024)
    result = nibabel.load(rewrite(source, function=lambda planes: planes + 0.125, dtype="float32"))
    assert (result.get_data_dtype(), result.dataobj.slope, result.dataobj.inter) == ("f4", 1, 0)
    assert_array_equal(result.get_fdata(), nibabel.load(source).get_fdata() + 0.125)


def test_nifti_saturates_at_the_stored_range(tmp_path):
    source = save_nifti(tmp_path / "x.nii", np.full((6, 5), 3, "u2"), 1, -1024)
    result = nibabel.load(rewrite(source, function=lambda planes: planes - 10))
    assert_array_equal(result.get_fdata(), -1024)


def test_converted_units_are_stored_without_the_scaling(tmp_path):
    source = save_nifti(tmp_path / "x.nii", noise(6, 5, dtype="int16"), 0.5)
    denoiser = create_denoiser(lambda planes: planes * 64)._replace(converts_units=True)
    denoise_to(source, tmp_path / "y.nii", denoiser)
    expected = nibabel.load(source).get_fdata() * 64
    assert_array_equal(nibabel.load(tmp_path / "y.nii").get_fdata(), expected)


def test_nifti_statistics_are_updated_or_removed(tmp_path):
    data = noise(7, 6, 5, dtype="int16")
    image = nibabel.Nifti1Image(data, AFFINE)
    image.header["glmin"], image.header["glmax"] = data.min(), data.max()
    afni = b'<AFNI_atr atr_name="BRICK_STATS" > 0 9 </AFNI_atr><AFNI_atr atr_name="BRICK_LABS"/>'
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("afni", afni))
    image.to_filename(tmp_path / "x.nii")
    header = nibabel.load(rewrite(tmp_path / "x.nii")).header
    assert (header["glmin"], header["glmax"]) == (data.min() // 2, data.max() // 2)
    assert header.extensions[0].content == b'<AFNI_atr atr_name="BRICK_LABS"/>'


def test_nifti_colour(tmp_path):
    data = noise(7, 6, 5, 3)
    colour = data.view([(name, "u1") for name in "RGB"])[..., 0]
    nibabel.Nifti1Image(colour, AFFINE).to_filename(tmp_path / "x.nii")
    result = np.asarray(nibabel.load(rewrite(tmp_path / "x.nii")).dataobj)
    assert_array_equal(np.stack([result[name] for name in "RGB"], -1), data // 2)
    with pytest.raises(InputError, match="colour only as uint8"):
        rewrite(tmp_path / "x.nii", dtype="float32")


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("x.mrc", (6, 7), "i1"),
        ("x.map", (5, 6, 7), ">f4"),
        ("x.map.gz", (5, 6, 7), "u2"),
        ("x.mrc", (2, 3, 6, 7), "f2"),
    ],
)
def test_mrc_keeps_header_and_updates_statistics(tmp_path, name, shape, dtype):
    data, source, target = noise(*shape, dtype=dtype), tmp_path / name, tmp_path / f"out-{name}"
    with mrcfile.new(source, data, compression="gzip" if ".gz" in name else None) as file:
        file.voxel_size, file.header.origin = (1.5, 2, 3), (4, 5, 6)
        file.header.mapc, file.header.mapr, file.header.maps = 3, 1, 2
        file.set_extended_header(np.frombuffer(b"X,  Y,  Z".ljust(80), "V1"))
        file.header.exttyp = b"CCP4"
    denoise_to(source, target, provenance="jaxrestore 1; " + "setting=1 " * 9)
    with mrcfile.open(source) as before, mrcfile.open(target) as after:
        assert_array_equal(after.data, (data // 2).astype(dtype), strict=True)
        assert after.extended_header.tobytes() == before.extended_header.tobytes()
        changed = {
            key
            for key in after.header.dtype.names
            if np.any(after.header[key] != before.header[key])
        }
        assert changed <= {"dmin", "dmax", "dmean", "rms", "nlabl", "label"}
        values = after.data.astype(float)
        statistics = [after.header[key] for key in ("dmin", "dmax", "dmean", "rms")]
        assert_allclose(statistics, [values.min(), values.max(), values.mean(), values.std()], 1e-6)
        assert after.get_labels()[0] == before.get_labels()[0]
        assert " ".join(after.get_labels()[1:]).split() == ["jaxrestore", "1;", *["setting=1"] * 9]
    assert dtype == "f2" or mrcfile.validate(target, io.StringIO())  # It sums float16 in float16.


def test_mrc_without_signature_or_free_labels(tmp_path):
    with mrcfile.new(tmp_path / "x.rec", noise(2, 6, 7, dtype="int16")) as file:
        file.header.map, file.header.machst, file.header.nlabl = b"", 0, 10
    summary = denoise_to(tmp_path / "x.rec", tmp_path / "y.rec", provenance="jaxrestore")
    assert summary.left_out == ["provenance (too few free MRC labels)"]
    assert_array_equal(
        open_image(tmp_path / "y.rec").series[0].read()[..., 0], noise(2, 6, 7, dtype="int16") // 2
    )


def test_mrc_unsigned_bytes_of_imod(tmp_path):
    source, data = tmp_path / "x.mrc", noise(2, 6, 7)
    mrcfile.write(source, data.view("i1"))
    content = bytearray(source.read_bytes())
    struct.pack_into("<ii", content, 152, 1146047817, 0)
    source.write_bytes(content)
    assert_array_equal(mrcfile.read(rewrite(source)).view("u1"), data // 2)
    assert_array_equal(
        open_image(rewrite(rewrite(source), dtype="int8")).series[0].read()[..., 0], data // 4
    )


@pytest.mark.filterwarnings("error")  # astropy warns about a wrong checksum.
@pytest.mark.parametrize("name", ["x.fits", "x.fits.gz"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "uint64", "float32"])
def test_fits_keeps_cards_and_updates_checksums(tmp_path, name, dtype):
    data, source, target = noise(2, 5, 7, dtype=dtype), tmp_path / name, tmp_path / f"out-{name}"
    cards = {"CTYPE1": "RA---TAN", "DATAMIN": 0, "DATAMAX": 1, "DATAMEAN": 0.5}
    fits.PrimaryHDU(data, fits.Header(cards)).writeto(source, checksum=True)
    summary = denoise_to(source, target, provenance="jaxrestore 1")
    with fits.open(target, checksum=True) as hdus:
        header = hdus[0].header
        assert hdus[0].verify_checksum() == hdus[0].verify_datasum() == 1
        assert_array_equal(hdus[0].data, data // 2)
        assert hdus[0].data.dtype.name == dtype
    assert (header["DATAMIN"], header["DATAMAX"]) == (data.min() // 2, data.max() // 2)
    assert (header["CTYPE1"], list(header["HISTORY"])) == ("RA---TAN", ["jaxrestore 1"])
    assert "DATAMEAN" not in header and summary.left_out == ["DATAMEAN card"]


@pytest.mark.parametrize("science_name", ["SCI", "CCD"])
def test_fits_denoises_only_science_images(tmp_path, science_name):
    data, source = noise(6, 7, dtype="float32"), tmp_path / "x.fits"
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=np.arange(4))])
    images = [fits.ImageHDU(data, name=name) for name in (science_name, "ERR", "DQ", science_name)]
    fits.HDUList([fits.PrimaryHDU(), *images, table]).writeto(source, checksum=True)
    summary = denoise_to(source, tmp_path / "y.fits")
    assert summary.copied == ["HDU 2 ERR", "HDU 3 DQ", "HDU 5"]
    with fits.open(tmp_path / "y.fits", checksum=True) as hdus:
        assert_array_equal([hdu.data for hdu in hdus[1:5]], [data // 2, data, data, data // 2])
        assert_array_equal(hdus[5].data["flux"], np.arange(4))
        assert [hdu.verify_checksum() for hdu in hdus] == [1] * 6


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_fits_blank_is_masked(tmp_path, dtype):
    stored = np.array([[-32768, 100, -32760], [4, -32768, 8]], "i2")
    hdu = fits.PrimaryHDU(stored)
    hdu.header.update(BSCALE=0.5, BZERO=10, BLANK=-32768)
    hdu.writeto(tmp_path / "x.fits")
    _, mask = open_image(tmp_path / "x.fits").series[0].read_masked()
    assert_array_equal(mask[0, ..., 0], stored != -32768)
    result = fits.getdata(rewrite(tmp_path / "x.fits", function=lambda x: x - 20, dtype=dtype))
    lowest = -32760 * 0.5 - 10 if dtype else -32767 * 0.5 + 10  # Saturation stops before BLANK.
    assert_array_equal(result, [[np.nan, 40, lowest], [-8, np.nan, -6]])


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_fits_tile_compression_is_read(tmp_path, dtype):
    source, table = (
        tmp_path / "x.fits",
        fits.TableHDU.from_columns([fits.Column("a", "I", array=[1])]),
    )
    compressed = fits.CompImageHDU(noise(2, 16, 17, dtype=dtype), name="SCI")
    fits.HDUList([fits.PrimaryHDU(), compressed, table]).writeto(source)
    assert denoise_to(source, tmp_path / "y.fits").left_out == ["tile compression"]
    with fits.open(tmp_path / "y.fits") as hdus:
        assert_array_equal(hdus["SCI"].data, fits.getdata(source, "SCI") // 2)
        assert hdus[2].data["a"] == [1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [None, "float32"])
def test_fits_compressed_primary_image_becomes_a_valid_extension(tmp_path, dtype):
    source, data = tmp_path / "x.fits.fz", noise(16, 17, dtype="uint16")
    header = fits.PrimaryHDU(data).header
    header["EXPTIME"] = 30
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(data, header)]).writeto(source)
    assert b"ZSIMPLE" in source.read_bytes()  # As fpack writes it.
    denoise_to(source, tmp_path / get_output_name(source), dtype=dtype)
    with fits.open(tmp_path / "x.fits") as hdus:
        hdus.verify("exception")
        assert_array_equal(hdus[1].data, data // 2)
        assert hdus[1].header["EXPTIME"] == 30


@pytest.mark.parametrize(
    ("suffix", "read_array"),
    [
        (".nii.gz", lambda path: np.asarray(nibabel.load(path).dataobj).T),
        (".mrc", mrcfile.read),
        (".fits", fits.getdata),
    ],
)
@pytest.mark.parametrize("shape", [(6, 7), (5, 6, 7), (2, 5, 6, 7)])
def test_uncalibrated_arrays_convert(tmp_path, suffix, read_array, shape):
    data = noise(*shape, dtype="uint16")
    np.save(tmp_path / "x.npy", data)
    result = rewrite(tmp_path / "x.npy", suffix, channel_axis=None)
    assert_array_equal(read_array(result), data // 2)
    if suffix == ".nii.gz":
        with pytest.raises(InputError, match=r"calibration and axes; write \.nii instead"):
            rewrite(result, ".tif")
    else:
        assert_array_equal(tifffile.imread(rewrite(result, ".tif")), data // 4)
    assert suffix != ".mrc" or mrcfile.validate(result, io.StringIO())


@pytest.mark.parametrize("suffix", [".nii", ".mrc", ".fits"])
@pytest.mark.parametrize("damage", ["truncated", "truncated gzip", "gzip checksum"])
def test_damaged_files_are_refused(tmp_path, suffix, damage):
    np.save(tmp_path / "x.npy", noise(5, 40, 40, dtype="int16"))
    source = rewrite(tmp_path / "x.npy", suffix)
    content = source.read_bytes() if damage == "truncated" else gzip.compress(source.read_bytes())
    is_truncated = damage.startswith("truncated")
    source.write_bytes(content[:-4000] if is_truncated else content[:-8] + bytes(4) + content[-4:])
    with pytest.raises(InputError, match=rf"x\{suffix}: [^\n]+$"):
        rewrite(source)


@pytest.mark.parametrize(("key", "value"), [("NAXIS", 2**31), ("NAXIS1", -999), ("ZPCOUNT", 9)])
def test_fits_with_invalid_sizes_is_refused(tmp_path, key, value):
    source = tmp_path / "x.fits"
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(noise(6, 7))]).writeto(source)
    card = f"{key:8}= ".encode()
    before, _, after = source.read_bytes().partition(card)
    source.write_bytes(before + card + b"%20d" % value + after[20:])
    with pytest.raises(InputError, match="damaged"):
        open_image(source)


def test_missing_library_names_the_extra(tmp_path, monkeypatch):
    source = save_nifti(tmp_path / "x.nii", noise(6, 7))
    monkeypatch.delitem(sys.modules, "jaxrestore.io.images.nifti", raising=False)
    monkeypatch.setitem(sys.modules, "nibabel.nifti1", None)
    with pytest.raises(InputError, match=r"x\.nii: .*nibabel.*jaxrestore\[science\]"):
        open_image(source)
