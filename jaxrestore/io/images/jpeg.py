"""JPEG. Metadata segments that remain valid are copied byte for byte."""

import io
import struct
import threading
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from jaxrestore.errors import InputError
from jaxrestore.io.images import pillow, xmp
from jaxrestore.io.images.content import ImageFile, Metadata

QUALITY = 95

_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_PORTABLE = (pillow.EXIF_PREFIX, b"ICC_PROFILE\0", _XMP_PREFIX)
_ENCODING_SEGMENTS = (b"JFIF\0", b"JFXX\0", b"Adobe")  # The encoder writes its own.
# These segments refer to appended data or to the input's bytes.
_STALE_SEGMENTS = {
    ("APP2", b"MPF\0"): "appended previews or gain maps",
    ("APP2", b"urn:iso:std:iso:ts:21496"): xmp.GAIN_MAP,
    ("APP11", b"JP"): xmp.C2PA_SIGNATURE,
}
_pixel_limit_lock = threading.Lock()


def read_file(path: Path) -> ImageFile:
    with _open_jpeg(path) as image:
        series = pillow.create_series(path, _open_jpeg, image)
        info, segments = image.info, image.applist
    packet, dropped = xmp.remove_stale_properties(info.get("xmp"))
    kept = []
    for name, content in segments:
        if stale := _find_stale_labels(name, content):
            dropped += stale
        elif content.startswith(_XMP_PREFIX):
            kept += [(name, _XMP_PREFIX + packet)] if packet else []
        elif name == "COM" or not content.startswith(_ENCODING_SEGMENTS):
            kept.append((name, content))
    if _has_trailer(path):
        dropped += ("data appended to the JPEG",)
    metadata = Metadata(
        icc=info.get("icc_profile"),
        exif=info.get("exif", b"").removeprefix(pillow.EXIF_PREFIX),
        xmp=packet,
        dpi=info["dpi"] if info.get("jfif_unit") in (1, 2) else None,
    )
    return ImageFile(
        "jpeg",
        [series],
        metadata,
        native=kept,
        native_only=tuple(
            f"{name} segment" for name, content in kept if not content.startswith(_PORTABLE)
        ),
        dropped=tuple(dict.fromkeys(dropped)),
    )


def check_writable(image: ImageFile) -> None:
    if (dpi := max(image.metadata.dpi or [0])) > 65535:
        raise InputError(f"JPEG cannot hold a resolution of {dpi:.0f} dpi; write .tif instead.")


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> None:
    series, metadata, segments = image.series[0], image.metadata, list(image.native or ())
    if provenance:
        # Before any other comment, since Pillow and others report only the last.
        names = [name for name, _ in segments]
        segments.insert([*names, "COM"].index("COM"), ("COM", provenance.encode()))
    options: dict[str, Any] = {"extra": b"".join(_pack_segment(*segment) for segment in segments)}
    if image.native is None:
        exif = pillow.EXIF_PREFIX + metadata.exif if metadata.exif else b""
        options |= {"icc_profile": metadata.icc, "exif": exif, "xmp": metadata.xmp}
    frame = pillow.create_image(series.read()[0], series.channels)
    dpi = metadata.dpi or (0, 0)
    frame.save(file, "JPEG", quality=QUALITY, subsampling="4:4:4", dpi=dpi, **options)


def _open_jpeg(path: Path) -> JpegImageFile:
    """Parse the header without Pillow's limit of 179 megapixels, which phones exceed.

    The limit exists only as a global. `open_image` applies its own limits.
    """
    with _pixel_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return JpegImageFile(path)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _find_stale_labels(name: str, content: bytes) -> tuple[str, ...]:
    return tuple(
        label
        for (stale_name, prefix), label in _STALE_SEGMENTS.items()
        if name == stale_name and content.startswith(prefix)
    )


def _has_trailer(path: Path) -> bool:
    """Whether anything but padding, such as a video, follows the end-of-image marker."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - 2**16))
        tail = file.read().rstrip(b"\0\xff\r\n ")
    return bool(tail) and not tail.endswith(b"\xff\xd9")


def _pack_segment(name: str, content: bytes) -> bytes:
    marker = 0xFFFE if name == "COM" else 0xFFE0 + int(name.removeprefix("APP"))
    return struct.pack(">HH", marker, len(content) + 2) + content
