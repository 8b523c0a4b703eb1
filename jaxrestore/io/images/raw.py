"""Consecutive uncompressed frames in a file that may be gzipped: NIfTI, MRC and FITS."""

import gzip
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io.images.guards import require_real
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.scaling import LinearScaling
from jaxrestore.io.images.series import ImageSeries

_MAX_DEFLATE_RATIO = 1032


class Statistics(NamedTuple):
    minimum: float
    maximum: float
    mean: float
    standard_deviation: float


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(3) == b"\x1f\x8b\x08"


def open_decompressed(path: Path) -> IO[Any] | gzip.GzipFile:
    return gzip.open(path) if is_gzip(path) else path.open("rb")


def require_length(path: Path, byte_count: int) -> None:
    """Raise `InputError` if the content of `path` cannot be as long as `byte_count`."""
    if byte_count > path.stat().st_size * (_MAX_DEFLATE_RATIO if is_gzip(path) else 1):
        raise InputError(f"the file is truncated: its header describes {byte_count:,} bytes.")


def create_series(
    path: Path, offset: int, layout: Layout, scaling: LinearScaling, channels: str = "L"
) -> ImageSeries:
    """Return the series, in physical units, whose first frame is at byte `offset`."""
    require_real(scaling.stored_dtype)
    require_length(path, offset + math.prod(layout.shape) * scaling.stored_dtype.itemsize)
    frame_shape = layout.get_size("Y"), layout.get_size("X"), len(channels)
    decode = partial(_decode_frames, path, offset, frame_shape, scaling)
    dtype, seekable = scaling.physical_dtype, not is_gzip(path)
    return ImageSeries(path, layout, channels, dtype, decode, seekable, scaling=scaling)


def compute_statistics(frames: Iterable[np.ndarray]) -> Statistics | None:
    """Return the statistics of the finite values in `frames`, or None if there are none."""
    count, mean, squared_deviations, minimum, maximum = 0, 0.0, 0.0, math.inf, -math.inf
    for frame in frames:
        values = frame[np.isfinite(frame)].astype(np.float64)
        if values.size:
            # The pairwise update avoids the cancellation in mean(x²) - mean(x)².
            difference, weight = values.mean() - mean, values.size / (count + values.size)
            squared_deviations += values.size * values.var() + difference**2 * count * weight
            count, mean = count + values.size, mean + difference * weight
            minimum, maximum = min(minimum, values.min()), max(maximum, values.max())
    if not count:
        return None
    return Statistics(minimum, maximum, mean, math.sqrt(squared_deviations / count))


def _decode_frames(
    path: Path,
    offset: int,
    frame_shape: tuple[int, int, int],
    scaling: LinearScaling,
    indices: Sequence[int],
) -> Iterator[np.ndarray]:
    byte_count = math.prod(frame_shape) * scaling.stored_dtype.itemsize
    with open_decompressed(path) as file:
        for index in indices:
            file.seek(offset + index * byte_count)
            content = file.read(byte_count)
            if len(content) < byte_count:
                raise InputError("the file is truncated.")
            stored = np.frombuffer(content, scaling.stored_dtype).reshape(frame_shape)
            yield scaling.to_physical(stored)
        file.read(1)  # After the last frame, this makes gzip verify its checksum.
