"""Write FITS. Each HDU that is not denoised is copied byte for byte."""

import math
import shutil
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

import numpy as np
from astropy.io import fits

from jaxrestore.io.images import raw
from jaxrestore.io.images.content import ImageFile
from jaxrestore.io.images.fits.checksum import compute_checksum, encode_checksum
from jaxrestore.io.images.fits.hdus import BLOCK_BYTES, DTYPES
from jaxrestore.io.images.fits.reader import STALE_STATISTICS
from jaxrestore.io.images.scaling import LinearScaling
from jaxrestore.io.images.series import ImageSeries


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> None:
    if image.native is None:
        series = image.series[0]
        shape = *series.layout.frame_grid, series.height, series.width
        header = fits.PrimaryHDU(np.broadcast_to(np.uint8(0), shape)).header
        _write_hdu(file, header, series, provenance)
        return
    with raw.open_decompressed(image.series[0].path) as source:
        for series, hdu in zip(image.series, image.native, strict=True):
            _copy_until(source, file, hdu.start)
            _write_hdu(file, hdu.header.copy(), series, provenance)
            source.seek(hdu.stop)
        shutil.copyfileobj(source, file)


def _write_hdu(file: BinaryIO, header: Any, series: ImageSeries, provenance: str) -> None:
    scaling = series.scaling or _set_dtype(header, series)
    for key in list(filter(STALE_STATISTICS.fullmatch, header)):
        header.remove(key, ignore_missing=True, remove_all=True)
    if "DATAMIN" in header or "DATAMAX" in header:
        _update_extremes(header, series, scaling)
    if provenance:
        header.add_history(provenance)

    def iterate_blocks() -> Iterator[bytes]:
        return (
            _encode_frame(frame, series, scaling).tobytes() for frame in series.iterate_frames()
        )

    if "CHECKSUM" in header or "DATASUM" in header:
        data_sum = compute_checksum(iterate_blocks())
        header["DATASUM"] = str(data_sum), "data unit checksum"
        header["CHECKSUM"] = "0" * 16, "HDU checksum"
        header["CHECKSUM"] = encode_checksum(
            compute_checksum([header.tostring().encode()], data_sum)
        )
    file.write(header.tostring().encode())
    file.writelines(iterate_blocks())
    file.write(bytes(-math.prod(series.layout.shape) * scaling.stored_dtype.itemsize % BLOCK_BYTES))


def _set_dtype(header: Any, series: ImageSeries) -> LinearScaling:
    """Make `header` describe unscaled values of the dtype of `series`, and return their scaling."""
    bit_count = 8 * series.dtype.itemsize
    header["BITPIX"] = -bit_count if series.dtype.kind == "f" else bit_count
    stored_dtype = np.dtype(DTYPES[header["BITPIX"]])
    for key in ("BSCALE", "BZERO", "BLANK"):
        header.remove(key, ignore_missing=True, remove_all=True)
    if series.dtype.kind == "f":
        return LinearScaling(stored_dtype)
    scaling = LinearScaling(
        stored_dtype, 1, np.iinfo(series.dtype).min - np.iinfo(stored_dtype).min
    )
    if not scaling.is_identity:
        header["BSCALE"], header["BZERO"] = 1, scaling.intercept
    if series.nodata is not None:
        header["BLANK"] = int(series.nodata) - scaling.intercept
    return scaling


def _encode_frame(frame: np.ndarray, series: ImageSeries, scaling: LinearScaling) -> np.ndarray:
    stored = scaling.to_stored(frame)
    if series.nodata is None:
        return stored
    is_missing = frame == series.nodata
    if scaling.stored_dtype.kind == "f":  # Floats have no BLANK.
        return np.where(is_missing, np.nan, stored).astype(stored.dtype)
    # Rounding or saturation must not turn a valid pixel into a missing one.
    blank = scaling.to_stored(np.array([series.nodata], series.dtype)).item()
    substitute = blank - 1 if blank == np.iinfo(stored.dtype).max else blank + 1
    return np.where((stored == blank) & ~is_missing, substitute, stored).astype(stored.dtype)


def _update_extremes(header: Any, series: ImageSeries, scaling: LinearScaling) -> None:
    statistics = raw.compute_statistics(
        scaling.to_physical(_encode_frame(frame, series, scaling))[frame != series.nodata]
        for frame in series.iterate_frames()
    )
    if statistics:
        convert = float if series.dtype.kind == "f" else int
        header["DATAMIN"], header["DATAMAX"] = map(convert, statistics[:2])


def _copy_until(source: IO[bytes] | Any, destination: BinaryIO, offset: int) -> None:
    while block := source.read(min(2**20, offset - source.tell())):
        destination.write(block)
