"""NumPy's .npy. It is read through a memory map, and written frame by frame."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.io.images.content import ImageFile
from jaxrestore.io.images.layout import Layout, infer_array_layout
from jaxrestore.io.images.series import ImageSeries


def read_file(path: Path, channel_axis: ChannelAxis) -> ImageFile:
    array = np.load(path, mmap_mode="r")
    layout, channels = infer_array_layout(array.shape, channel_axis)
    dtype, decode = array.dtype.newbyteorder("="), partial(_decode_frames, path, layout)
    series = ImageSeries(path, layout, channels, dtype, decode, seekable=True)
    return ImageFile("npy", [series], native=array.dtype.byteorder)


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> None:
    series, layout = image.series[0], image.series[0].layout
    dtype = series.dtype.newbyteorder(image.native or "=")
    header = {"descr": dtype.str, "fortran_order": False, "shape": layout.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for block in _iterate_in_storage_order(series):
        file.write(block.astype(dtype, copy=False).tobytes())


def _decode_frames(path: Path, layout: Layout, indices: Sequence[int]) -> Iterator[np.ndarray]:
    # Mapped on each use, so that neither file descriptors nor resident pages accumulate.
    frames = layout.view_frames(np.asarray(np.load(path, mmap_mode="r")))
    frame_grid, dtype = layout.frame_grid, frames.dtype.newbyteorder("=")
    for index in indices:
        yield frames[np.unravel_index(index, frame_grid)].astype(dtype, copy=False)


def _iterate_in_storage_order(series: ImageSeries) -> Iterator[np.ndarray]:
    axes, shape = series.layout.axes, series.layout.shape
    if axes.endswith("YSX"):
        yield from (frame.swapaxes(1, 2) for frame in series.iterate_frames())
    elif "S" not in axes[:-1]:
        yield from series.iterate_frames()
    else:  # The frame axes after S are traversed once for each sample.
        frame_count = math.prod(shape[axes.index("S") + 1 : -2])
        for start in range(0, series.frame_count, frame_count):
            for sample_index in range(len(series.channels)):
                frames = series.iterate_frames(slice(start, start + frame_count))
                yield from (frame[..., sample_index] for frame in frames)
