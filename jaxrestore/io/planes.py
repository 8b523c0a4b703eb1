"""Split files and arrays into the (H, W, C) images of a data set."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxrestore.imaging.arrays import convert_to_array
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.io.image_set import Entry
from jaxrestore.io.images import ImageSeries, StackAxisOption, select_stack_axis
from jaxrestore.io.images.guards import require_real
from jaxrestore.io.images.layout import Layout, infer_array_layout

_CACHED_READ_COUNT = 4
_Samples = tuple[np.ndarray, np.ndarray | None]


class FrameCache:
    """Serves the next frame of an animation, or the next band of a page, without a new decode."""

    def __init__(self) -> None:
        self._reads: OrderedDict[tuple[ImageSeries, int | None], _Samples] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameCache, ()  # A worker process starts with an empty cache.

    def load_image(self, series: ImageSeries, frame_index: int, band: slice) -> np.ndarray:
        key = series, frame_index if series.seekable else None
        if (read := self._reads.get(key)) is None:
            read = series.read_masked([frame_index]) if series.seekable else series.read_masked()
            with self._lock:
                self._reads[key] = read
                if len(self._reads) > _CACHED_READ_COUNT:
                    self._reads.popitem(last=False)
        samples, mask = read
        window = np.s_[0 if series.seekable else frame_index, ..., band]
        image = samples[window]
        image.flags.writeable = False
        if mask is None or mask[window].all():
            return image
        return np.ma.MaskedArray(image, ~mask[window])


def list_planes(
    series: ImageSeries, stack_axis: StackAxisOption, cache: FrameCache
) -> Iterator[Entry]:
    """Yield an unnamed entry for each band of each frame, in the order of storage."""
    axis, bands = select_stack_axis(series, stack_axis), series.bands
    height, width = series.height, series.width
    for frame_index in range(series.frame_count):
        for band in bands:
            load = functools.partial(cache.load_image, series, frame_index, band)
            entry = Entry("", load, (height, width, band.stop - band.start))
            if axis:
                plane_index = frame_index // axis.stride % axis.length
                stack_key = series, frame_index - plane_index * axis.stride, band.start
                entry = entry._replace(stack_key=stack_key, plane_index=plane_index)
            yield entry


def wrap_array(name: str, array: Any, channel_axis: ChannelAxis) -> ImageSeries:
    """Return `array` as the series that its .npy file would hold, with its mask if it has one."""
    values = np.asarray(convert_to_array(array))
    require_real(values.dtype)
    layout, channels = infer_array_layout(values.shape, channel_axis)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    decode = functools.partial(_view_frames, values, layout)
    series = ImageSeries(Path(name), layout, channels, values.dtype, decode, seekable=True)
    if not np.ma.is_masked(array):
        return series
    decode = functools.partial(_view_frames, ~np.ma.getmaskarray(array), layout)
    return replace(series, mask_series=replace(series, dtype=np.dtype(bool), decode=decode))


def _view_frames(array: np.ndarray, layout: Layout, indices: Sequence[int]) -> Iterator[np.ndarray]:
    frames = layout.view_frames(array)
    return (frames[np.unravel_index(index, layout.frame_grid)] for index in indices)
