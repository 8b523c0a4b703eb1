from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

from jaxrestore.errors import InputError
from jaxrestore.io.images import open_image, write_image
from tests.io.synthetic import camera_exif, noise, rewrite


@pytest.fixture
def source(tmp_path):
    return tmp_path / "x.tif"


def libtiff_read(path, index=None):
    return imagecodecs.tiff_decode(path.read_bytes(), index=index)


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "uint32", "float32", "float64"]
)
@pytest.mark.parametrize(
    "options",
    [
        {"byteorder": ">"},
        {"compression": "lzw", "predictor": True, "bigtiff": True},
        {"compression": "zlib", "tile": (16, 32)},
    ],
)
def test_depth_and_storage(source, dtype, options):
    data = noise(20, 37, dtype=dtype)
    tifffile.imwrite(source, data, **options)
    result = rewrite(source)
    assert_array_equal(libtiff_read(result), data // 2, strict=True)
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(result) as after:
        for name in ("compression", "predictor", "tile"):
            assert getattr(after.pages[0], name) == getattr(before.pages[0], name)


@pytest.mark.parametrize("options", [{}, {"truncate": True}, {"byteorder": ">"}])
def test_imagej_stack_of_three_stays_grey_and_calibrated(source, options):
    data = noise(3, 10, 12, dtype="uint16")
    metadata = {"axes": "ZYX", "spacing": 0.5, "unit": "um", "Labels": ["a", "b", "c"]}
    resolution = 1 / 0.13, 1 / 0.13
    tifffile.imwrite(source, data, imagej=True, resolution=resolution, metadata=metadata, **options)
    result = rewrite(source)
    assert_array_equal(libtiff_read(result), data // 2, strict=True)
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(result) as after:
        assert after.series[0].axes == "ZYX"
        assert after.series[0].dataoffset is not None  # ImageJ needs one unbroken run.
        assert after.imagej_metadata == before.imagej_metadata
        assert after.pages[0].resolution == before.pages[0].resolution
    with pytest.raises(InputError, match="calibration"):
        rewrite(source, ".npy")


def test_imagej_lookup_table_stays_a_tint(source):
    data, table = noise(6, 7), noise(3, 256, dtype="uint16")
    tifffile.imwrite(source, data, imagej=True, colormap=table)
    with tifffile.TiffFile(rewrite(source)) as tiff:
        assert_array_equal(tiff.asarray(), data // 2)
        assert_array_equal(tiff.pages[0].colormap, table)


def test_ome_series_and_pyramid(source):
    stack, photo = noise(2, 3, 16, 16, dtype="uint16"), noise(9, 8, 3)
    with tifffile.TiffWriter(source, ome=True) as writer:
        metadata = {"axes": "CZYX", "PhysicalSizeX": 0.13, "PhysicalSizeXUnit": "µm"}
        writer.write(stack, photometric="minisblack", subifds=1, metadata=metadata)
        writer.write(stack[..., ::2, ::2], photometric="minisblack", subfiletype=1)
        writer.write(photo)
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(rewrite(source)) as after:
        images = [tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"] for tiff in (before, after)]
        assert images[0] == images[1]
        assert [series.axes for series in after.series] == ["CZYX", "YXS"]
        assert_array_equal(after.series[0].asarray(), stack // 2)
        assert_array_equal(after.series[0].levels[1].asarray(), stack[..., ::2, ::2] // 2)
        assert_array_equal(after.series[1].asarray(), photo // 2)


def test_ome_states_a_new_pixel_type(source):
    tifffile.imwrite(source, noise(6, 7, dtype="uint16"), ome=True)
    with tifffile.TiffFile(rewrite(source, function=np.float32)) as tiff:
        assert tiff.series[0].dtype == np.float32 and 'Type="float"' in tiff.ome_metadata


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_geotiff_bands_tags_and_nodata(source, dtype, planarconfig):
    data = noise(5, 5, 5, dtype=dtype)
    data[0, :2] = -9999
    geotags = [
        (33550, "d", 3, (10.0, 10.0, 0.0)),
        (33922, "d", 6, (0, 0, 0, 500000.0, 4e6, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
        (42113, "s", 0, "-9999"),
    ]
    tifffile.imwrite(
        source, data, photometric="minisblack", planarconfig=planarconfig, extratags=geotags
    )

    result = rewrite(source)
    assert_array_equal(libtiff_read(result), np.where(data == -9999, data, data // 2))
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(result) as after:
        assert after.geotiff_metadata == before.geotiff_metadata
        assert after.pages[0].nodata == -9999


def test_each_page_keeps_its_own_tags(source):
    with tifffile.TiffWriter(source) as writer:
        for index in range(3):
            writer.write(noise(6, 7), description=f"frame {index}", metadata=None)
        writer.write(noise(6, 7) > 99, subfiletype=4, photometric="minisblack", metadata=None)
    with tifffile.TiffFile(rewrite(source)) as tiff:
        assert [page.description for page in tiff.pages] == ["frame 0", "frame 1", "frame 2", ""]
        assert tiff.pages[3].is_mask
        assert_array_equal(tiff.pages[3].asarray(), noise(6, 7) > 99)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (noise(6, 7), {"photometric": "palette", "colormap": noise(3, 256).astype("uint16") * 257}),
        (noise(6, 7), {"photometric": "miniswhite"}),
        (noise(6, 7) > 99, {"photometric": "miniswhite"}),
        (noise(6, 7, 4), {"photometric": "separated"}),
        (noise(3, 6, 7), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.full((16, 16, 3), (200, 90, 30), np.uint8), {"compression": "jpeg"}),
    ],
)
def test_displayed_colours_are_kept(source, data, options):
    tifffile.imwrite(source, data, **options)
    with Image.open(source) as before, Image.open(rewrite(source, function=np.copy)) as after:
        assert_array_equal(np.asarray(after.convert("RGB")), np.asarray(before.convert("RGB")))


@pytest.mark.parametrize(("byteorder", "is_big"), [(">", False), ("<", True), (">", True)])
def test_exif_in_every_layout(source, byteorder, is_big):
    Image.fromarray(noise(6, 7)).save(source.with_suffix(".jpg"), exif=camera_exif())
    image = open_image(rewrite(source.with_suffix(".jpg"), ".tif"))
    image = replace(image, native=replace(image.native, byte_order=byteorder, is_bigtiff=is_big))
    write_image(source, image)
    with tifffile.TiffFile(rewrite(source)) as tiff:
        assert tiff.pages[0].tags[ExifTags.IFD.Exif].value["ISOSpeedRatings"] == 6400


@pytest.mark.parametrize("truncate", [False, True])
def test_array_axes_survive_npy_and_back(source, truncate):
    data = noise(2, 3, 6, 7, dtype="float32")
    tifffile.imwrite(source, data, photometric="minisblack", truncate=truncate)
    assert_array_equal(tifffile.imread(rewrite(source)), data // 2)
    result = rewrite(rewrite(source, ".npy"), ".tif", channel_axis=None)
    assert_array_equal(tifffile.imread(result), data // 4)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_cut_stack_is_refused_not_shortened(source, options):
    tifffile.imwrite(source, noise(6, 30, 30), **options)
    source.write_bytes(source.read_bytes()[:3000])
    with pytest.raises(InputError, match="truncated"):
        open_image(source)


def test_unreadable_pyramid_level_leaves_no_dangling_pointer(source):
    with tifffile.TiffWriter(source) as writer:
        writer.write(noise(8, 8), subifds=1)
        writer.write(noise(4, 4), subfiletype=1)
        writer.write(noise(8, 8, seed=1))
    with tifffile.TiffFile(source, mode="r+") as tiff:
        tiff.pages[0].tags["SubIFDs"].overwrite(2**30)
    with tifffile.TiffFile(rewrite(source)) as tiff:
        assert [page.subifds for page in tiff.pages] == [None, None]


def test_packed_12_bits_keep_their_units(source):
    data = noise(6, 8, dtype="uint16") >> 4
    tifffile.imwrite(source, data, bitspersample=12)
    assert_array_equal(libtiff_read(rewrite(source)), data // 2, strict=True)
