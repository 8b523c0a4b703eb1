"""A validity mask that the user gives for a file, as an array or as another image file."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io.images.formats import get_image_suffix
from jaxrestore.io.images.guards import wrap_file_errors
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.reading import open_image
from jaxrestore.io.images.series import ImageSeries
from jaxrestore.io.paths import PathLike, parse_path

MaskSource: TypeAlias = np.ndarray | PathLike | None
# Returns the (N, H, W, 1 or S) mask, True where valid, of the frames with the given indices.
MaskReader: TypeAlias = Callable[[Sequence[int]], np.ndarray]


def open_user_mask(source: MaskSource, all_series: list[ImageSeries]) -> list[MaskReader | None]:
    """Return a reader of `source` for each series; raise `InputError` if it does not fit one.

    A pyramid level or thumbnail gets the resampled mask of the series before it.
    """
    if source is None:
        return [None] * len(all_series)
    mask = _open_mask(source)
    readers: list[MaskReader | None] = []
    full_series, full_reader = None, None
    for series in all_series:
        if full_series and full_reader and series.is_preview:
            is_level = series.frame_count == full_series.frame_count
            readers.append(partial(_read_resampled, full_reader, series) if is_level else None)
        else:
            bind_mask = _bind_file if isinstance(mask, ImageSeries) else _bind_array
            full_series, full_reader = series, bind_mask(mask, series.layout)
            readers.append(full_reader)
    return readers


def _open_mask(source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        path = parse_path(source, "mask")
        if get_image_suffix(path) != ".npy" or not path.is_file():
            return open_image(path).series[0]
        with wrap_file_errors(path):  # Read as an array, since it may hold booleans.
            source = np.load(path, mmap_mode="r")
    array = np.asarray(source)
    if array.dtype.kind not in "buif":
        raise InputError(f"mask must hold booleans or numbers, got {array.dtype}.")
    return array


def _bind_array(mask: np.ndarray, layout: Layout) -> MaskReader:
    """Broadcast `mask`, whose axes are those of the file's array, with or without S."""
    stored_order = mask.T if layout.is_reversed else mask
    if "S" in layout.axes and stored_order.shape != layout.shape:
        index = layout.axes.index("S")
        if mask.ndim == len(layout.shape) and stored_order.shape[index] == 1:
            stored_order = stored_order.squeeze(index)
        mask_layout = Layout.from_frames(layout.frame_axes, *map(layout.get_size, "YX"))
    else:
        mask_layout = layout
    try:
        frames = mask_layout.view_frames(np.broadcast_to(stored_order, mask_layout.shape))[None]
    except ValueError:
        raise InputError(f"mask has shape {mask.shape}, but the image has {layout}.") from None
    return lambda indices: _is_nonzero(frames[np.unravel_index(indices, frames.shape[:-3])])


def _bind_file(mask: ImageSeries, layout: Layout) -> MaskReader:
    """Match the axes of `mask` to those of `layout` by size and name; repeat it along others."""
    mask_axes = [axis for axis in mask.layout.frame_axes if axis[1] > 1]
    if mask.frame_count == layout.frame_count:
        matches = [[index] for index, size in enumerate(layout.frame_grid) if size > 1]
    else:
        matches = [
            [
                index
                for index, (letter, size) in enumerate(layout.frame_axes)
                if size == mask_size and (letter == mask_letter or "I" in (letter, mask_letter))
            ]
            for mask_letter, mask_size in mask_axes
        ]
    axes = [match[0] for match in matches if len(match) == 1]
    is_same_size = (mask.height, mask.width) == tuple(map(layout.get_size, "YX"))
    if not is_same_size or len(set(axes)) < len(matches):
        raise InputError(f"the mask {mask.path} has {mask.layout}, but the image has {layout}.")

    def read_mask(indices: Sequence[int]) -> np.ndarray:
        mask_indices = np.zeros(len(indices), int)
        for axis in axes:
            positions = np.unravel_index(indices, layout.frame_grid)[axis]
            mask_indices = mask_indices * layout.frame_grid[axis] + positions
        unique_indices, inverse = np.unique(mask_indices, return_inverse=True)
        frames = mask.iterate_frames(unique_indices.tolist())
        return np.stack([_convert_frame(frame, mask) for frame in frames])[inverse]

    return read_mask


def _convert_frame(frame: np.ndarray, mask: ImageSeries) -> np.ndarray:
    """Return (H, W, 1) booleans: False where the pixel is black, transparent or no-data."""
    is_set = _is_nonzero(frame)
    if mask.nodata is not None:
        is_set &= frame != mask.nodata
    is_visible = is_set[..., mask.alpha_indices].all(axis=-1)
    has_colour = np.delete(is_set, mask.alpha_indices, axis=-1).any(axis=-1)
    return np.expand_dims(is_visible & has_colour, -1)


def _is_nonzero(values: np.ndarray) -> np.ndarray:
    return (values != 0) & ~np.isnan(values)


def _read_resampled(reader: MaskReader, series: ImageSeries, indices: Sequence[int]) -> np.ndarray:
    mask = np.expand_dims(reader(indices).all(axis=-1), -1)
    rows = (np.arange(series.height) + 0.5) * mask.shape[1] // series.height
    columns = (np.arange(series.width) + 0.5) * mask.shape[2] // series.width
    return mask[:, rows.astype(int)][:, :, columns.astype(int)]
