"""PNG's chunks, and the metadata in them.

Pillow's reader would decode the image to reach the chunks after it, and discards unknown ones.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

from jaxrestore.errors import InputError
from jaxrestore.io.images.content import Animation, Metadata

Chunk: TypeAlias = tuple[bytes, bytes]  # Kind and content.

SIGNATURE = b"\x89PNG\r\n\x1a\n"
PIXEL_CHUNKS = (b"IDAT", b"fdAT")
_XMP_KEY = b"XML:com.adobe.xmp\0"
_MAX_INFLATED_BYTES = 2**26
_METRES_PER_INCH = 0.0254


def read_chunks(file: BinaryIO, skipped_kinds: tuple[bytes, ...] = ()) -> Iterator[Chunk]:
    file_size = file.seek(0, io.SEEK_END)
    file.seek(len(SIGNATURE))
    while len(header := file.read(8)) == 8:
        size, kind = struct.unpack(">I4s", header)
        if kind == b"IEND":
            return
        end = file.tell() + size + 4
        if end > file_size or not kind.isalpha():
            break
        if kind not in skipped_kinds:
            yield kind, file.read(size)
        file.seek(end)
    raise InputError("the file is truncated or damaged.")


def write_chunk(file: BinaryIO, kind: bytes, content: bytes) -> None:
    checksum = zlib.crc32(content, zlib.crc32(kind))
    file.writelines([struct.pack(">I4s", len(content), kind), content, struct.pack(">I", checksum)])


def is_xmp(kind: bytes, content: bytes) -> bool:
    return kind == b"iTXt" and content.startswith(_XMP_KEY)


def is_portable(kind: bytes, content: bytes) -> bool:
    """Whether `Metadata` carries this chunk's content to other formats."""
    return kind in (b"iCCP", b"eXIf") or is_xmp(kind, content) or _is_dpi(kind, content)


def parse_metadata(chunks: list[Chunk], animation: Animation | None) -> Metadata:
    icc = exif = xmp = dpi = None
    for kind, content in chunks:
        if kind == b"iCCP":
            icc = _inflate(content.partition(b"\0")[2][1:])
        elif kind == b"eXIf":
            exif = content
        elif is_xmp(kind, content):
            fields = content.removeprefix(_XMP_KEY)
            is_compressed, text = fields[0], fields[2:].split(b"\0", 2)[2]
            xmp = _inflate(text) if is_compressed else text
        elif _is_dpi(kind, content):
            horizontal, vertical = struct.unpack_from(">II", content)
            dpi = horizontal * _METRES_PER_INCH, vertical * _METRES_PER_INCH
    return Metadata(icc, exif, xmp, dpi, animation=animation)


def create_metadata_chunks(metadata: Metadata) -> Iterator[Chunk]:
    if metadata.icc:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc)
    if metadata.exif:
        yield b"eXIf", metadata.exif
    if metadata.xmp:
        yield b"iTXt", _XMP_KEY + bytes(4) + metadata.xmp
    if metadata.dpi:
        pixels_per_metre = (round(dpi / _METRES_PER_INCH) for dpi in metadata.dpi)
        yield b"pHYs", struct.pack(">IIB", *pixels_per_metre, 1)


def _is_dpi(kind: bytes, content: bytes) -> bool:
    return kind == b"pHYs" and content.endswith(b"\1")  # Otherwise it is only an aspect ratio.


def _inflate(content: bytes) -> bytes:
    return zlib.decompressobj().decompress(content, _MAX_INFLATED_BYTES)
