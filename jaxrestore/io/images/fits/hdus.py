"""Locate the header and data units (HDUs) of a FITS file.

`astropy.io.fits.open` loops without end on some damaged sizes and only warns about a truncated
file, so it is used only after these checks.
"""

import io
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from astropy.io import fits

from jaxrestore.errors import InputError
from jaxrestore.io.images import raw

BLOCK_BYTES = 2880
DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_MAX_COUNT = 999  # Of axes and of table columns, by the standard.


@dataclass(frozen=True, eq=False)
class Hdu:
    index: int
    header: Any  # For a tile-compressed image, the image's header and not its table's.
    start: int  # Byte offsets.
    data_start: int
    stop: int
    is_compressed: bool = False

    @property
    def name(self) -> str:
        return str(self.header.get("EXTNAME", "")).upper()

    @property
    def shape(self) -> list[int]:
        return _get_shape(self.header)

    @property
    def is_image(self) -> bool:
        is_array = self.header.get("XTENSION", "IMAGE") == "IMAGE"
        return is_array and len(self.shape) > 1 and all(self.shape)


def read_hdus(path: Path) -> list[Hdu]:
    hdus: list[Hdu] = []
    with raw.open_decompressed(path) as file:
        file_size = file.seek(0, io.SEEK_END)  # Also verifies gzip's checksum.
        start = file.seek(0)
        while file.read(8).strip(b"\0 \r\n"):  # Some writers pad the file.
            file.seek(start)
            header = fits.Header.fromfile(file)
            if hdus and "XTENSION" not in header:
                raise InputError(f"the header of HDU {len(hdus)} is damaged: it has no XTENSION.")
            data_start, byte_count = file.tell(), _count_data_bytes(header)
            if data_start + byte_count > file_size:
                raise InputError("the file is truncated.")
            stop = data_start + byte_count + -byte_count % BLOCK_BYTES
            hdus.append(Hdu(len(hdus), header, start, data_start, stop, bool(header.get("ZIMAGE"))))
            start = file.seek(stop)
    if not any(hdu.is_compressed for hdu in hdus):
        return hdus
    with open_with_astropy(path) as opened:
        return [
            replace(hdu, header=_convert_to_extension(opened[hdu.index].header))
            if hdu.is_compressed
            else hdu
            for hdu in hdus
        ]


def open_with_astropy(path: Path) -> Any:
    return fits.open(path, do_not_scale_image_data=True, memmap=False)


def _convert_to_extension(image_header: Any) -> Any:
    """Return a copy for an extension: astropy gives a compressed primary image a primary header."""
    header = image_header.copy()
    for key in ("SIMPLE", "EXTEND", "BLOCKED"):
        header.remove(key, ignore_missing=True, remove_all=True)
    header.set("XTENSION", "IMAGE", before=0)
    header.set("PCOUNT", header.get("PCOUNT", 0), after=f"NAXIS{header['NAXIS'] or ''}")
    header.set("GCOUNT", header.get("GCOUNT", 1), after="PCOUNT")
    return header


def _count_data_bytes(header: Any) -> int:
    for key in ("NAXIS", "ZNAXIS", "TFIELDS"):
        _get_size(header, key, 0, _MAX_COUNT)
    if header.get("BITPIX") not in DTYPES:
        raise InputError(f"a FITS header is damaged: BITPIX is {header.get('BITPIX')!r}.")
    shape = _get_shape(header)
    if header.get("GROUPS"):  # Random groups have a placeholder for NAXIS1.
        shape = shape[:-1]
    element_count = math.prod(shape) * bool(shape) + _get_size(header, "PCOUNT", 0)
    return int(abs(header["BITPIX"])) // 8 * _get_size(header, "GCOUNT", 1) * element_count


def _get_shape(header: Any) -> list[int]:
    return [_get_size(header, f"NAXIS{number}") for number in range(header["NAXIS"], 0, -1)]


def _get_size(header: Any, key: str, default: int | None = None, maximum: float = math.inf) -> int:
    size = header.get(key, default)
    if not isinstance(size, int) or not 0 <= size <= maximum:
        raise InputError(f"a FITS header is damaged: {key} is {size!r}.")
    return size
