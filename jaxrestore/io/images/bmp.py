"""BMP. Written here with the version 5 header, because Pillow's drops alpha and profiles."""

import struct
from pathlib import Path
from typing import BinaryIO

from PIL.BmpImagePlugin import BmpImageFile

from jaxrestore.io.images import pillow
from jaxrestore.io.images.content import ImageFile, Metadata
from jaxrestore.io.images.raw import require_length

_FILE_HEADER = struct.Struct("<2sI4xI")  # Signature, file size, offset of the pixels.
# Size, width, height, planes, bits, compression, pixel bytes, pixels per metre (2), palette
# entries, RGBA masks (4), colour space, rendering intent, profile offset, profile size.
_INFO_HEADER = struct.Struct("<IiiHHIIIII4x4I4s48xIII4x")
_EMBEDDED_PROFILE, _SRGB = b"DEBM", b"BGRs"
_RGBA_MASKS = 0xFF0000, 0xFF00, 0xFF, 0xFF000000
_GREY_PALETTE = bytes(value for level in range(256) for value in (level, level, level, 0))
_UNCOMPRESSED, _BIT_FIELDS, _PERCEPTUAL = 0, 3, 4


def read_file(path: Path) -> ImageFile:
    with BmpImageFile(path) as image:
        dpi = image.info.get("dpi", (0, 0))
        metadata = Metadata(icc=_read_profile(path), dpi=dpi if min(dpi) > 0 else None)
        return ImageFile("bmp", [pillow.create_series(path, BmpImageFile, image)], metadata)


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> None:
    height, width, sample_count = image.series[0].frame_shape
    has_alpha, icc = sample_count == 4, image.metadata.icc or b""
    sample_order = [2, 1, 0, 3][:sample_count] if sample_count > 1 else [0]
    palette = _GREY_PALETTE if sample_count == 1 else b""
    padding = bytes(-width * sample_count % 4)
    pixel_bytes = height * (width * sample_count + len(padding))
    offset = _FILE_HEADER.size + _INFO_HEADER.size + len(palette)
    pixels_per_metre = [round(dpi / 0.0254) for dpi in image.metadata.dpi or (0, 0)]
    info_header = _INFO_HEADER.pack(
        *(_INFO_HEADER.size, width, height, 1, 8 * sample_count),
        *(_BIT_FIELDS if has_alpha else _UNCOMPRESSED, pixel_bytes, *pixels_per_metre),
        *(len(palette) // 4, *(_RGBA_MASKS if has_alpha else [0] * 4)),
        *(_EMBEDDED_PROFILE if icc else _SRGB, _PERCEPTUAL),
        *(offset + pixel_bytes - _FILE_HEADER.size if icc else 0, len(icc)),
    )
    file.write(_FILE_HEADER.pack(b"BM", offset + pixel_bytes + len(icc), offset))
    file.write(info_header + palette)
    rows = image.series[0].read()[0, ::-1]
    file.writelines(row[:, sample_order].tobytes() + padding for row in rows)
    file.write(icc)


def _read_profile(path: Path) -> bytes | None:
    with path.open("rb") as file:
        file.seek(_FILE_HEADER.size)
        header = file.read(_INFO_HEADER.size).ljust(_INFO_HEADER.size)
        size, *_, colour_space, _, offset, length = _INFO_HEADER.unpack(header)
        if size != _INFO_HEADER.size or colour_space != _EMBEDDED_PROFILE:
            return None
        require_length(path, file.seek(_FILE_HEADER.size + offset) + length)
        return file.read(length)
