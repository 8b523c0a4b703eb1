"""A sequence of frames that is decoded on request."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from jaxrestore.io.images.guards import require_memory, wrap_file_errors
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.scaling import LinearScaling

# Yields the (H, W, S) frame for each index. Ascending indices cost one pass over the file.
FrameDecoder: TypeAlias = Callable[[Sequence[int]], Iterator[np.ndarray]]
Frames: TypeAlias = slice | Sequence[int]

ALL_FRAMES = slice(None)


@dataclass(frozen=True, eq=False)
class ImageSeries:
    """Frames of one size and dtype, decoded on request to (N, H, W, S) samples.

    `channels` has a letter for each of the S samples: L is grey, W grey with white at zero,
    RGB and CMYK colour, A alpha, a premultiplied alpha, and X any further band.
    """

    path: Path
    layout: Layout
    channels: str
    dtype: np.dtype
    decode: FrameDecoder
    seekable: bool = False  # A frame can be decoded without the frames before it.
    is_preview: bool = False  # A thumbnail, pyramid level or mask of another series.
    nodata: float | None = None  # The value that marks a missing measurement.
    mask_series: "ImageSeries | None" = None  # Zero where a pixel of this series is invalid.
    scaling: LinearScaling | None = None  # How the file stores the values that `decode` yields.

    @property
    def frame_count(self) -> int:
        return self.layout.frame_count

    @property
    def height(self) -> int:
        return self.layout.get_size("Y")

    @property
    def width(self) -> int:
        return self.layout.get_size("X")

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, len(self.channels)

    @property
    def frame_nbytes(self) -> int:
        return math.prod(self.frame_shape) * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.frame_count * self.frame_nbytes

    @property
    def alpha_indices(self) -> list[int]:
        return [index for index, letter in enumerate(self.channels) if letter in "Aa"]

    @property
    def bands(self) -> list[slice]:
        """The samples that are denoised together: RGB as one, others alone, alpha never."""
        colour = [slice(0, 3)] if self.channels.startswith("RGB") else []
        others = range(3 * len(colour), len(self.channels))
        return colour + [slice(i, i + 1) for i in others if self.channels[i] not in "Aa"]

    def iterate_frames(self, frames: Frames = ALL_FRAMES) -> Iterator[np.ndarray]:
        """Yield `frames` one by one as (H, W, S) arrays, which may be read-only."""
        with wrap_file_errors(self.path):
            require_memory(self.frame_nbytes, "one frame")
            yield from self.decode(self._get_indices(frames))

    def read(self, frames: Frames = ALL_FRAMES) -> np.ndarray:
        """Return `frames` as (N, H, W, S) samples."""
        frame_count = len(self._get_indices(frames))
        with wrap_file_errors(self.path):
            if frame_count == 1:  # Avoids a copy of what may be a very large image.
                (frame,) = self.iterate_frames(frames)
                return frame.reshape(1, *self.frame_shape)
            require_memory(frame_count * self.frame_nbytes, f"reading {frame_count:,} frames")
            samples = np.empty((frame_count, *self.frame_shape), self.dtype)
            for destination, frame in zip(samples, self.iterate_frames(frames), strict=True):
                destination[...] = frame
            return samples

    def read_masked(self, frames: Frames = ALL_FRAMES) -> tuple[np.ndarray, np.ndarray | None]:
        """Return `read(frames)` and a mask of the same shape, or None if all samples are valid.

        The mask is False for non-finite values, `nodata`, zero alpha and zero in `mask_series`.
        """
        samples = self.read(frames)
        masks = [samples[..., index, None] != 0 for index in self.alpha_indices]
        if self.dtype.kind == "f":
            masks.append(np.isfinite(samples))
        if self.nodata is not None:
            masks.append(samples != self.nodata)
        if self.mask_series:
            masks.append(self.mask_series.read(frames) != 0)
        return samples, combine_masks(masks, samples.shape)

    def _get_indices(self, frames: Frames) -> Sequence[int]:
        return range(self.frame_count)[frames] if isinstance(frames, slice) else frames


def combine_masks(masks: Sequence[np.ndarray | None], shape: tuple[int, ...]) -> np.ndarray | None:
    """Return the conjunction of `masks`, broadcast to `shape`, or None if it is True everywhere."""
    combined = None
    for mask in masks:
        if mask is not None and not mask.all():
            combined = mask if combined is None else combined & mask
    return None if combined is None else np.broadcast_to(combined, shape)
