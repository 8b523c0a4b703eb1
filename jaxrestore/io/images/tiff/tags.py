"""The tags that are copied with a page."""

import re
import struct
from typing import Any, NamedTuple

from tifffile import DATATYPE, TIFF, TiffPage

from jaxrestore.io.images import xmp


class Tag(NamedTuple):
    """An item of tifffile's `extratags`. Values are raw bytes, in the file's byte order."""

    code: Any  # Or the tag's name.
    datatype: int
    value_count: int
    value: Any
    first_page_only: bool = True


PROCESSING_SOFTWARE, DESCRIPTION, ORIENTATION, SOFTWARE, COLORMAP = 11, 270, 274, 305, 320
XMP, ICC, GDAL_METADATA, NODATA = 700, 34675, 42112, 42113
GEOREFERENCING = {33550, 33922, 34264, 34735, 50844}
# Also make, model, date, artist and copyright.
SHARED_WITH_EXIF = (DESCRIPTION, 271, 272, ORIENTATION, SOFTWARE, 306, 315, 33432)

# The writer sets these itself: layout, page kind, resolution, and JPEG or LERC coding.
_REWRITTEN = {*TIFF.TAG_FILTERED, 254, 282, 283, 296, 288, 289, 292, 293, 347, 50674}
_REWRITTEN |= {*range(512, 522), *range(529, 533)}
# MetaMorph, Zeiss LSM and Olympus blocks hold offsets into the input file.
_HOLD_OFFSETS = {33471, 33560, 33628, 33629, 33630, 33631, 34412}
_STATISTICS = "stored statistics"
_STALE = {
    **dict.fromkeys([280, 281, 340, 341], _STATISTICS),
    37724: xmp.PHOTOSHOP_LAYERS,  # Photoshop would show these noisy layers instead of the page.
    52545: xmp.C2PA_SIGNATURE,
}
_GDAL_STATISTIC = re.compile(rb"""\s*<Item\s[^<>]*name=["']STATISTICS_[^<]*</Item>""")
_EDITED_TEXT = {PROCESSING_SOFTWARE, DESCRIPTION, SOFTWARE, XMP, GDAL_METADATA}
_PORTABLE = {XMP, ICC, ORIENTATION}


def copy_tags(page: TiffPage) -> tuple[list[Tag], list[str]]:
    """Return the page's metadata tags that remain valid, and the names of what is left out."""
    copied, dropped = [], []
    file = page.parent.filehandle
    for tag in page.tags.values():
        if tag.code in _REWRITTEN:
            continue
        holds_offsets = tag.code in _HOLD_OFFSETS or tag.dtype in (DATATYPE.IFD, DATATYPE.IFD8)
        is_damaged = tag.code in _EDITED_TEXT and tag.valuebytecount != tag.count
        if tag.code in _STALE or holds_offsets or is_damaged:
            dropped.append(_STALE.get(tag.code, name_tag(tag.code)))
            continue
        file.seek(tag.valueoffset)
        value: Any = file.read(tag.valuebytecount)
        if tag.dtype in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):  # tifffile miscounts these raw.
            layout = f"{page.parent.byteorder}{2 * tag.count}{tag.dataformat[-1]}"
            value = struct.unpack(layout, value)
        elif tag.code == XMP:
            value, removed = xmp.remove_stale_properties(value)
            dropped += removed
        elif tag.code == GDAL_METADATA:
            value, removed_count = _GDAL_STATISTIC.subn(b"", value)
            dropped += [_STATISTICS] if removed_count else []
        if value:
            copied.append(Tag(tag.code, tag.dtype, tag.count, value))
    return copied, dropped


def name_tag(code: int) -> str:
    return f"{TIFF.TAGS.get(code, str(code))} tag"


def name_native_tags(tags: list[Tag], has_exif: bool) -> tuple[str, ...]:
    """Return the names of the tags that other formats have no field for."""
    portable = _PORTABLE | set(SHARED_WITH_EXIF if has_exif else ())
    return tuple(name_tag(tag.code) for tag in tags if tag.code not in portable)


def create_text_tag(code: int, text: bytes) -> Tag:
    return Tag(code, DATATYPE.ASCII, 0, text)


def add_provenance(tags: list[Tag], provenance: str) -> list[Tag]:
    """Add `provenance` as Software or, since microscopes store data there, ProcessingSoftware."""
    code = PROCESSING_SOFTWARE if any(tag.code == SOFTWARE for tag in tags) else SOFTWARE
    history = [tag.value.rstrip(b"\0") for tag in tags if tag.code == code]
    text = b" | ".join([*history, provenance.encode()])
    return [*(tag for tag in tags if tag.code != code), create_text_tag(code, text)]
