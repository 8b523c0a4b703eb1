"""Move EXIF between a TIFF's own directories and the block that other formats embed."""

import io
import struct
from typing import Any, ClassVar, NamedTuple

from PIL.TiffImagePlugin import ImageFileDirectory_v2
from tifffile import DATATYPE, TIFF, TiffPage, TiffWriter

from jaxrestore.io.images.tiff.tags import ORIENTATION, SHARED_WITH_EXIF, Tag, create_text_tag

_EXIF, _GPS, _INTEROPERABILITY = 34665, 34853, 40965
_SUBDIRECTORIES = {None: (_EXIF, _GPS), _EXIF: (_INTEROPERABILITY,)}
_UTF8 = 129  # The type that EXIF 3 adds. TIFF readers expect UTF-8 in the ASCII type.


class _Directory(ImageFileDirectory_v2):
    """Pillow's directory, which reads text as bytes: it would write "?" for all but ASCII."""

    _load_dispatch: ClassVar[dict[int, Any]] = {  # type: ignore[misc]
        **ImageFileDirectory_v2._load_dispatch,
        **dict.fromkeys([DATATYPE.ASCII, _UTF8], (1, lambda _, text, *__: text.rstrip(b"\0"))),
    }


class _Container(NamedTuple):
    """A TIFF file or an EXIF block."""

    file: Any
    byte_order: str
    is_bigtiff: bool = False

    def create_directory(self, group: int | None) -> _Directory:
        # Pillow recognises BigTIFF only in a little-endian header, so the byte order is separate.
        header = b"II+\0" + bytes(12) if self.is_bigtiff else b"II*\0" + bytes(4)
        return _Directory(header, b"II" if self.byte_order == "<" else b"MM", group)

    def read_directory(self, offset: int, group: int | None = None) -> _Directory:
        directory = self.create_directory(group)
        self.file.seek(offset)
        directory.load(self.file)
        return directory


def read_exif(page: TiffPage) -> bytes | None:
    """Return the page's camera tags and orientation as an EXIF block, if it has any."""
    if not (page.tags.valueof(ORIENTATION, 1) != 1 or _EXIF in page.tags or _GPS in page.tags):
        return None
    tiff = page.parent
    source = _Container(tiff.filehandle, tiff.byteorder, tiff.is_bigtiff)
    block = io.BytesIO(bytes(8))
    offset = _copy_directory(source, page.offset, _Container(block, ">"))
    return b"MM\0*" + struct.pack(">I", offset) + block.getvalue()[8:]


def write_exif(writer: TiffWriter, block: bytes | None) -> list[Tag]:
    """Append the EXIF and GPS directories to the file, and return the tags that point at them."""
    if not block:
        return []
    source, root = _open_block(block)
    destination = _Container(writer.filehandle, writer.tiff.byteorder, writer.tiff.is_bigtiff)
    datatype = DATATYPE.LONG8 if destination.is_bigtiff else DATATYPE.LONG
    # By name, since tifffile filters these codes out.
    return [
        Tag(TIFF.TAGS[code], datatype, 1, _copy_directory(source, root[code], destination, code))
        for code in _SUBDIRECTORIES[None]
        if code in root
    ]


def create_page_tags(block: bytes | None) -> list[Tag]:
    """Return the tags of an EXIF block that a TIFF stores in the page's own directory."""
    root = _open_block(block)[1] if block else {}
    return [
        Tag(code, DATATYPE.SHORT, 1, root[code])
        if code == ORIENTATION
        else create_text_tag(code, root[code])
        for code in SHARED_WITH_EXIF
        if isinstance(root.get(code), int if code == ORIENTATION else bytes)
    ]


def _open_block(block: bytes) -> tuple[_Container, Any]:
    block = block.removeprefix(b"Exif\0\0")
    container = _Container(io.BytesIO(block), "<" if block.startswith(b"II") else ">")
    (offset,) = struct.unpack_from(f"{container.byte_order}I", block, 4)
    return container, container.read_directory(offset)


def _copy_directory(
    source: _Container, offset: int, destination: _Container, group: int | None = None
) -> int:
    """Append the directory at `offset`, with its subdirectories, and return its new offset."""
    original, copy = source.read_directory(offset, group), destination.create_directory(group)
    for code in sorted(original):
        if code in _SUBDIRECTORIES.get(group, ()):
            copy.tagtype[code] = DATATYPE.LONG
            copy[code] = _copy_directory(source, original[code], destination, code)
        elif group or code in SHARED_WITH_EXIF:
            datatype = original.tagtype[code]
            copy.tagtype[code] = DATATYPE.ASCII if datatype == _UTF8 else datatype
            copy[code] = original[code]
    file = destination.file
    file.seek(0, io.SEEK_END)
    file.write(bytes(file.tell() % 2))
    new_offset: int = file.tell()
    file.write(copy.tobytes(new_offset))
    return new_offset
