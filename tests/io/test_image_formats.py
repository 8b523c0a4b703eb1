import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageOps, ImageSequence, PngImagePlugin

from jaxrestore.errors import InputError
from jaxrestore.io.images import open_image, write_image
from tests.io.synthetic import ICC, XMP, camera_exif, noise, png_bytes, rewrite


def pixels(path, mode=None):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode) if mode else image)


def test_48_bit_png_is_exact(tmp_path):
    ramp = np.linspace(0, 65535, 9 * 11 * 3).astype(np.uint16).reshape(9, 11, 3)
    source = tmp_path / "x.png"
    source.write_bytes(png_bytes(11, 9, 16, 2, [row.astype(">u2").tobytes() for row in ramp]))
    assert_array_equal(open_image(source).series[0].read()[0], ramp)
    result = rewrite(source)
    assert_array_equal(imagecodecs.png_decode(result.read_bytes()), ramp // 2, strict=True)
    assert_array_equal(pixels(result), ramp // 2 >> 8)  # Pillow sees the high bytes only.


@pytest.mark.parametrize(
    ("suffix", "count"),
    [(".png", 2), (".png", 4), (".tif", 2), (".tif", 4), (".webp", 4), (".bmp", 4)],
)
def test_alpha_and_transparent_pixels_are_unchanged(tmp_path, suffix, count):
    data = noise(7, 9, count)
    data[0, 0, -1] = 0
    Image.fromarray(data).save(tmp_path / "x.png")
    copy = rewrite(tmp_path / "x.png", suffix, np.copy)
    result = pixels(rewrite(copy))
    assert_array_equal(result[..., -1], data[..., -1])
    colour, is_visible = data[..., :-1], data[..., -1:] > 0
    assert_array_equal(result[..., :-1], np.where(is_visible, colour // 2, colour))


@pytest.mark.parametrize(
    ("palette", "mode"), [(b"\0\0\0\xc8\x64\x32", "RGBA"), (b"\0\0\0xxx", "LA")]
)
def test_transparent_palette(tmp_path, palette, mode):
    source = tmp_path / "x.png"
    chunks = (b"PLTE", palette), (b"tRNS", b"\x10\x80"), (b"bKGD", b"\1")
    source.write_bytes(png_bytes(2, 1, 8, 3, [b"\0\1"], *chunks))
    assert_array_equal(pixels(rewrite(source, function=np.copy)), pixels(source, mode))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_one_bit_becomes_8_bit_grey(tmp_path, suffix):
    bits = noise(5, 11) > 127
    Image.fromarray(bits).save(tmp_path / f"x{suffix}")
    assert_array_equal(pixels(rewrite(tmp_path / f"x{suffix}")), bits * 127)


@pytest.mark.parametrize("first", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("second", [".jpg", ".png", ".webp", ".tif"])
def test_orientation_profile_and_exif_cross_formats(tmp_path, first, second):
    Image.fromarray(noise(12, 20, 3)).save(
        tmp_path / "x.jpg", exif=camera_exif(), icc_profile=ICC, xmp=XMP
    )
    source = rewrite(tmp_path / "x.jpg", first)
    with Image.open(rewrite(source, second)) as image:
        exif = image.getexif()
        assert exif[ExifTags.Base.Make] == "Maker"
        assert exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ISOSpeedRatings] == 6400
        assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"
        assert exif.get_ifd(ExifTags.IFD.Interop) == {1: "R98"}
        assert (image.info["icc_profile"], image.info["xmp"]) == (ICC, XMP)
        assert ImageOps.exif_transpose(image).size == (12, 20)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif"])
def test_resolution_and_profile(tmp_path, suffix):
    Image.fromarray(noise(5, 7, 3)).save(tmp_path / "x.png", dpi=(300, 150), icc_profile=ICC)
    with Image.open(rewrite(rewrite(rewrite(tmp_path / "x.png", suffix)), ".png")) as image:
        assert_allclose(image.info["dpi"], (300, 150), atol=0.02)
        assert image.info["icc_profile"] == ICC


def test_cmyk_jpeg_keeps_its_colours_and_comment(tmp_path):
    Image.new("CMYK", (16, 8), (200, 30, 90, 10)).save(tmp_path / "x.jpg", comment="proof")
    with Image.open(rewrite(tmp_path / "x.jpg", function=np.copy)) as image:
        assert (image.mode, image.info["comment"]) == ("CMYK", b"proof")
        assert_allclose(np.asarray(image)[4, 4], (200, 30, 90, 10), atol=2)


def test_png_text_is_kept_or_reported(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "someone")
    Image.fromarray(noise(5, 5)).save(tmp_path / "x.png", pnginfo=text)
    with Image.open(rewrite(tmp_path / "x.png")) as result:
        assert result.text == {"Author": "someone"}
    image = open_image(tmp_path / "x.png")
    assert write_image(tmp_path / "y.bmp", image) == ["tEXt chunk"]


@pytest.mark.parametrize(
    ("first", "second"), [(".gif", ".png"), (".png", ".png"), (".webp", ".webp")]
)
def test_animation_keeps_frames_and_timing(tmp_path, first, second):
    frames = [Image.new("RGB", (6, 5), (80 * index, 20, 40)) for index in range(3)]
    timing = {"duration": [50, 70, 1200], "loop": 0, "lossless": True}
    frames[0].save(tmp_path / f"x{first}", save_all=True, append_images=frames[1:], **timing)
    with Image.open(rewrite(tmp_path / f"x{first}", second)) as image:
        seen = [
            (frame.convert("RGB").getpixel((0, 0)), frame.info["duration"])
            for frame in ImageSequence.Iterator(image)
        ]
        assert seen == [((0, 10, 20), 50), ((40, 10, 20), 70), ((80, 10, 20), 1200)]
        assert image.info["loop"] == 0


def test_pnm_keeps_depth_white_level_and_comments(tmp_path):
    source = tmp_path / "x.ppm"
    source.write_bytes(b"P3\n# sensor\n2 1\n1023\n1 2 3\n1000 20 30\n")
    result = rewrite(source, function=lambda planes: 2 * planes).read_bytes()
    values = np.array([2, 4, 6, 1023, 40, 60], ">u2").tobytes()
    assert result == b"P6\n# sensor\n2 1\n1023\n" + values


@pytest.mark.parametrize(
    ("shape", "channel_axis", "dtype"),
    [((3, 6, 7), 0, ">i2"), ((2, 6, 7, 5), -1, "f8"), ((2, 3, 6, 7), None, "f2")],
)
def test_npy_keeps_layout_and_dtype(tmp_path, shape, channel_axis, dtype):
    data = noise(*shape, dtype=dtype)
    np.save(tmp_path / "x.npy", data)
    result = np.load(rewrite(tmp_path / "x.npy", ".NPY", channel_axis=channel_axis))
    assert_array_equal(result, (data // 2).astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("data", "suffix", "cause"),
    [
        (noise(6, 7, dtype="uint16"), ".jpg", "uint16"),
        (noise(6, 7, dtype="float32"), ".png", "float32"),
        (noise(6, 7, 4), ".jpg", "alpha"),
        (noise(5, 6, 7), ".png", "stack of 5"),
        (noise(6, 7, 3), ".pgm", "RGB"),
        (noise(1, 17000, 3), ".webp", "16383"),
        (noise(6, 7), ".gif", "extension"),
        (noise(3, 6, 7), ".npy", "channel_axis"),
        (np.zeros((6, 7), complex), ".npy", "complex"),
    ],
)
def test_refusals(tmp_path, data, suffix, cause):
    np.save(tmp_path / "x.npy", data)
    with pytest.raises(InputError, match=cause):
        rewrite(tmp_path / "x.npy", suffix)
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]


def test_orientation_is_not_dropped(tmp_path):
    Image.fromarray(noise(6, 7)).save(tmp_path / "x.jpg", exif=camera_exif())
    with pytest.raises(InputError, match="orientation"):
        rewrite(tmp_path / "x.jpg", ".bmp")


def test_limits_apply_before_decoding(tmp_path):
    source = tmp_path / "x.png"
    source.write_bytes(png_bytes(100_000, 100_000, 8, 0, []))
    with pytest.raises(InputError, match="too large"):
        open_image(source)
    source.write_bytes(png_bytes(40_000, 40_000, 8, 0, []))
    with pytest.raises(InputError, match="cannot hold 40,000 × 40,000 pixels"):
        open_image(source)
    source.write_bytes(png_bytes(40_000, 40_000, 8, 0, [], (b"paDd", bytes(10**5))))
    assert open_image(source).series[0].width == 40_000


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".bmp", ".gif", ".ppm"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.6])
def test_truncated_files_are_named(tmp_path, suffix, fraction):
    source = tmp_path / f"x{suffix}"
    Image.fromarray(noise(40, 40, 3)).save(source)
    source.write_bytes(source.read_bytes()[: int(fraction * source.stat().st_size)])
    with pytest.raises(InputError, match=rf"^[^\n]*x\{suffix}: [^\n]+$"):
        rewrite(source, ".tif")


def test_content_decides_the_format(tmp_path):
    Image.fromarray(noise(6, 7)).save(tmp_path / "x.png", "JPEG")
    assert open_image(tmp_path / "x.png").format == "jpeg"


def test_reading_a_png_imports_no_other_codec(tmp_path):
    Image.fromarray(noise(6, 7)).save(tmp_path / "x.png")
    script = (
        "import sys; from jaxrestore.io.images import open_image;"
        "open_image(sys.argv[1]).series[0].read();"
        "assert not {'tifffile', 'PIL'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "x.png"], check=True)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3, 4])),
    st.sampled_from(["uint8", "uint16", "int16", "float32"]),
    st.sampled_from([".png", ".tif", ".webp", ".bmp", ".pnm", ".npy"]),
)
def test_lossless_formats_are_exact_or_refuse(tmp_path_factory, shape, dtype, suffix):
    source, data = tmp_path_factory.mktemp("exact") / "x.npy", noise(*shape, dtype=dtype)
    np.save(source, data)
    try:
        result = rewrite(source, suffix, np.copy)
    except InputError as error:
        assert "cannot hold" in str(error) and suffix not in (".tif", ".npy")
    else:
        assert_array_equal(open_image(result).series[0].read()[0], data, strict=True)


def test_apng_keeps_its_stand_in_still(tmp_path):
    still, *frames = (Image.new("L", (6, 5), level) for level in (20, 100, 200))
    still.save(tmp_path / "x.png", append_images=frames, default_image=True, duration=40, loop=2)
    with Image.open(rewrite(tmp_path / "x.png")) as image:
        assert image.info["default_image"] and image.info["loop"] == 2
        assert [frame.getpixel((0, 0)) for frame in ImageSequence.Iterator(image)] == [10, 50, 100]
