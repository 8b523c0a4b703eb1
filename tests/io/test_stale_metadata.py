"""Metadata that describes the input is updated, or left out and named; provenance is added."""

import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

from jaxrestore.io.images import open_image
from jaxrestore.io.images.tiff import writer
from tests.io.synthetic import MOTION_PHOTO_XMP, denoise_to, noise, png_bytes, rewrite


def write_ome_tiff(path, data, entries, identifier="urn:uuid:1", encoding="utf-8"):
    """Write the channels `data` with a TiffData element for each (IFD, C, file name, UUID)."""
    planes = "".join(
        f'<TiffData IFD="{page}" FirstC="{channel}">'
        f'<UUID FileName="{name}">{uuid}</UUID></TiffData>'
        for page, channel, name, uuid in entries
    )
    xml = (
        '<?xml version="1.0" encoding="UTF-8"?>'
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{identifier}">'
        f'<Image Name="µ"><Pixels DimensionOrder="XYCZT" Type="uint8" SignificantBits="8" '
        f'SizeX="7" SizeY="6" SizeC="{len(entries)}" SizeZ="1" SizeT="1">{planes}</Pixels></Image>'
        "</OME>"
    )
    tifffile.imwrite(
        path, data, description=xml.encode(encoding), metadata=None, photometric="minisblack"
    )


@pytest.mark.parametrize("recorded_name", ["x.ome.tif", "name-before-a-rename.ome.tif"])
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_renamed_ome_tiff_points_at_itself(tmp_path, recorded_name, encoding):
    source, target, data = tmp_path / "x.ome.tif", tmp_path / "é & y.ome.tif", noise(2, 6, 7)
    write_ome_tiff(
        source, data, [(1 - i, i, recorded_name, "urn:uuid:1") for i in range(2)], encoding=encoding
    )
    assert denoise_to(source, target, dtype="uint16").left_out == []
    assert_array_equal(tifffile.imread(target), data[::-1] // 2)
    root = tifffile.xml2dict(tifffile.tiffcomment(target))["OME"]
    pixels = root["Image"]["Pixels"]
    assert root["UUID"] != "urn:uuid:1" and root["Image"]["Name"] == "µ"
    assert (pixels["Type"], pixels["SignificantBits"]) == ("uint16", 16)
    for entry in pixels["TiffData"]:
        assert entry["UUID"] == {"FileName": target.name, "value": root["UUID"]}


def test_multi_file_ome_tiff_never_points_at_a_noisy_file(tmp_path):
    data, names = noise(2, 6, 7), ["a.ome.tif", "b.ome.tif"]
    entries = [(0, index, name, f"urn:uuid:{index}") for index, name in enumerate(names)]
    for index, name in enumerate(names):
        write_ome_tiff(tmp_path / name, data[index], entries, f"urn:uuid:{index}")
        assert denoise_to(tmp_path / name, tmp_path / "out" / name).left_out == []
    assert_array_equal(tifffile.imread(tmp_path / "out" / "a.ome.tif"), data // 2)
    summary = denoise_to(tmp_path / "a.ome.tif", tmp_path / "c.ome.tif")
    assert summary.left_out == ["OME references to other files"]
    assert_array_equal(tifffile.imread(tmp_path / "c.ome.tif"), [data[0] // 2, 0 * data[1]])


def test_geotiff_statistics_are_left_out(tmp_path):
    scale = '<Item name="SCALE" sample="0" role="scale">0.1</Item>'
    statistic = '<Item name="STATISTICS_MAXIMUM" sample="0">255</Item>'
    xml = f"<GDALMetadata>\n  {statistic}\n  {scale}\n</GDALMetadata>"
    extratags = [(42112, "s", 0, xml), (281, "H", 1, 255), (341, "B", 1, 255)]
    tifffile.imwrite(tmp_path / "x.tif", noise(6, 7), extratags=extratags)
    assert denoise_to(tmp_path / "x.tif", tmp_path / "y.tif").left_out == ["stored statistics"]
    with tifffile.TiffFile(tmp_path / "y.tif") as tiff:
        tags = tiff.pages[0].tags
        assert tags[42112].value == f"<GDALMetadata>\n  {scale}\n</GDALMetadata>"
        assert 281 not in tags and 341 not in tags


def test_imagej_pages_keep_their_own_tags(tmp_path):
    data, description = noise(3, 6, 7), "ImageJ=1.53\nslices=3\n"
    with tifffile.TiffWriter(tmp_path / "x.tif") as tiff:
        for index, plane in enumerate(data):
            extratags = [(51123, "s", 0, f'{{"ElapsedTime-ms": {index}}}')]
            options = {"description": description} if index == 0 else {}
            tiff.write(plane, metadata=None, extratags=extratags, **options)
    with tifffile.TiffFile(rewrite(tmp_path / "x.tif")) as tiff:
        assert [page.tags[51123].value["ElapsedTime-ms"] for page in tiff.pages] == [0, 1, 2]
        assert_array_equal([page.asarray() for page in tiff.pages], data // 2)


def test_contiguous_imagej_stack_keeps_shared_tags_and_names_the_others(tmp_path):
    source, extratags = (
        tmp_path / "x.tif",
        [(315, "s", 0, "artist", False), (285, "s", 0, "a", False)],
    )
    tifffile.imwrite(source, noise(5, 6, 7), imagej=True, extratags=extratags)
    with tifffile.TiffFile(source, mode="r+") as tiff:
        tiff.pages[3].tags[285].overwrite("b")
    assert denoise_to(source, tmp_path / "y.tif").left_out == ["per-page PageName tag"]
    with tifffile.TiffFile(tmp_path / "y.tif") as tiff:
        assert [page.tags.valueof(315) for page in tiff.pages] == ["artist"] * 5
        assert [page.tags.valueof(285) for page in tiff.pages] == ["a", *[None] * 4]


@pytest.mark.parametrize("is_imagej", [True, False])
def test_stack_beyond_the_limit_of_classic_tiff(tmp_path, monkeypatch, is_imagej):
    monkeypatch.setattr(writer, "_MAX_CLASSIC_BYTES", 100)
    data = noise(5, 2, 6, 7, dtype="uint16")
    tifffile.imwrite(tmp_path / "x.tif", data, imagej=is_imagej, byteorder=">")
    with tifffile.TiffFile(rewrite(rewrite(tmp_path / "x.tif"))) as tiff:
        assert (tiff.is_bigtiff, len(tiff.pages)) == ((False, 1) if is_imagej else (True, 10))
        assert_array_equal(tiff.asarray(), data // 4)


def test_stale_png_chunks_are_named(tmp_path):
    chunks = (b"sBIT", b"\4"), (b"caBX", b"signature"), (b"bKGD", b"\0\7"), (b"prVt", b"kept")
    (tmp_path / "x.png").write_bytes(png_bytes(2, 1, 8, 0, [b"\x10\x20"], *chunks))
    summary = denoise_to(tmp_path / "x.png", tmp_path / "y.png", dtype="uint16")
    assert summary.left_out == ["sBIT chunk", "C2PA signature", "bKGD chunk"]
    content = (tmp_path / "y.png").read_bytes()
    assert [kind for kind, _ in chunks if kind in content] == [b"prVt"]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_motion_photo_markers_are_removed(tmp_path, suffix):
    source, target = tmp_path / "x.jpg", tmp_path / f"y{suffix}"
    Image.fromarray(noise(6, 7, 3)).save(source, xmp=MOTION_PHOTO_XMP)
    source.write_bytes(source.read_bytes() + b"\0\0\0\x18ftypmp42" + b"video" * 3)
    left_out = denoise_to(source, target).left_out
    assert {"Motion Photo video", "HDR gain map", "data appended to the JPEG"} <= set(left_out)
    content = target.read_bytes()
    assert not [word for word in (b"Motion", b"Micro", b"google", b"hdr") if word in content]
    with Image.open(target) as image:
        assert b'xmp:Rating="5"' in image.info["xmp"]


def test_c2pa_signature_is_removed_from_jpeg_and_webp(tmp_path):
    box = b"JP\0\1\0\0\0\1\0\0\0\x20jumb\0\0\0\x18jumdc2pa"
    segment = struct.pack(">HH", 0xFFEB, len(box) + 2) + box
    Image.fromarray(noise(6, 7, 3)).save(tmp_path / "x.jpg", extra=segment)
    Image.fromarray(noise(6, 7, 3)).save(tmp_path / "x.webp", xmp=b"<a>c2pa</a>")
    (tmp_path / "x.webp").write_bytes((tmp_path / "x.webp").read_bytes().replace(b"XMP ", b"C2PA"))
    for suffix in (".jpg", ".webp"):
        summary = denoise_to(tmp_path / f"x{suffix}", tmp_path / f"y{suffix}")
        assert summary.left_out == ["C2PA signature"]
        assert b"c2pa" not in (tmp_path / f"y{suffix}").read_bytes()


def test_photoshop_layers_and_c2pa_are_removed_from_tiff(tmp_path):
    layers = b"Adobe Photoshop Document Data Block\0" + b"8BIMLayr"
    extratags = [(37724, 7, len(layers), layers), (52545, 7, 8, b"jumbc2pa")]
    tifffile.imwrite(tmp_path / "x.tif", noise(6, 7, 3), extratags=extratags)
    summary = denoise_to(tmp_path / "x.tif", tmp_path / "y.tif")
    assert summary.left_out == ["C2PA signature", "Photoshop layers"]
    content = (tmp_path / "y.tif").read_bytes()
    assert b"Layr" not in content and b"c2pa" not in content


@pytest.mark.parametrize("is_exif_3", [False, True])
def test_utf8_in_exif_survives_tiff(tmp_path, is_exif_3):
    artist, owner, source = "Zoë 山田".encode(), "Müller".encode(), tmp_path / "x.jpg"
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = artist
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.CameraOwnerName: "?" * len(owner)}
    block = exif.tobytes().replace(b"?" * len(owner), owner)
    if is_exif_3:
        block = block.replace(b"\xa4\x30\0\2", b"\xa4\x30\0\x81")
    Image.fromarray(noise(6, 7)).save(source, exif=block)
    second_tiff = rewrite(rewrite(source, ".tif"))
    with tifffile.TiffFile(second_tiff) as tiff:
        assert tiff.pages[0].tags["ExifTag"].value["CameraOwnerName"] == owner.decode()
    with Image.open(rewrite(second_tiff, ".jpg")) as image:
        result = image.getexif()
    assert result[ExifTags.Base.Artist].encode("latin-1") == artist
    assert result.get_ifd(ExifTags.IFD.Exif)[0xA430].encode("latin-1") == owner


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".ppm"])
def test_provenance_accumulates_and_stays_text(tmp_path, suffix):
    paths = [tmp_path / f"{index}{suffix}" for index in range(3)]
    Image.fromarray(noise(6, 7, 3)).save(paths[0])
    denoise_to(paths[0], paths[1], provenance='jaxrestore 1; model=é\n<"1 2">')
    denoise_to(paths[1], paths[2], provenance="jaxrestore 2")
    content = paths[2].read_bytes()
    assert rb"jaxrestore 1; model=\xe9\n" in content and b"jaxrestore 2" in content
    with Image.open(paths[2]) as image:
        assert np.asarray(image).shape == (6, 7, 3)


def test_provenance_keeps_the_acquisition_software(tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", noise(6, 7), software="SI.VERSION = 2020")
    denoise_to(tmp_path / "x.tif", tmp_path / "y.tif", provenance="jaxrestore 1")
    with tifffile.TiffFile(tmp_path / "y.tif") as tiff:
        page = tiff.pages.first
        assert (page.software, page.tags[11].value) == ("SI.VERSION = 2020", "jaxrestore 1")


@pytest.mark.filterwarnings("error")
def test_jpeg_is_not_subject_to_the_pixel_limit_of_pillow(tmp_path, monkeypatch):
    Image.new("L", (64, 48), 100).save(tmp_path / "x.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert_array_equal(open_image(rewrite(tmp_path / "x.jpg")).series[0].read(), 50)
    assert Image.MAX_IMAGE_PIXELS == 1000
