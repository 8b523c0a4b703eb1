"""Denoise the frames of one series in overlapping chunks, so that memory does not grow with it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.ranges import cast_saturating, convert_alpha
from jaxrestore.io.images import ImageSeries, StackAxis
from jaxrestore.io.images.frame_store import FrameStore
from jaxrestore.io.images.guards import require_memory
from jaxrestore.io.images.series import combine_masks
from jaxrestore.io.images.user_mask import MaskReader

CHUNK_BYTES = 480 * 10**6  # For the input, output and mask of one chunk together.


class PlaneDenoiser(NamedTuple):
    """`function(planes, mask=, stack_axis=, dtype=, on_progress=)` is `denoise` on (N, H, W, C).

    With `stack_axis=0`, an output plane depends on at most `stack_radius` planes on each side.
    """

    function: Callable[..., np.ndarray]
    stack_radius: int = 0
    converts_units: bool = False  # The output would not fit the scaling of the input file.


class _Chunk(NamedTuple):
    frame_indices: range  # With the overlap.
    kept: slice  # The part of `frame_indices` whose output is final.


@dataclass(frozen=True)
class SeriesTask:
    """A seekable `series`, and how to denoise it."""

    series: ImageSeries
    denoiser: PlaneDenoiser
    stack_axis: StackAxis | None = None
    read_user_mask: MaskReader | None = None
    dtype: np.dtype | None = None  # None leaves the choice to the denoiser.


def denoise_series(
    task: SeriesTask,
    store: FrameStore,
    on_progress: Callable[[float], None],
    check_output: Callable[[ImageSeries], object],
) -> ImageSeries:
    """Return the denoised series, whose frames are in `store`.

    `on_progress` gets the fraction done. `check_output` gets the output's description after the
    first chunk, since a model that converts units chooses the dtype.
    """
    series, output, done_count = task.series, None, 0
    keys = np.empty(series.frame_count, np.int64)
    for chunk in _plan_chunks(task):
        kept_indices = chunk.frame_indices[chunk.kept]
        report = partial(
            _report_part, on_progress, done_count, len(kept_indices), series.frame_count
        )
        denoised = _denoise_frames(task, chunk.frame_indices, report)[chunk.kept]
        if output is None:
            keeps_storage = task.dtype is None and not task.denoiser.converts_units
            is_unchanged = keeps_storage and denoised.dtype == series.dtype
            output = describe_output(series, None if is_unchanged else denoised.dtype)
            check_output(output)
        keys[kept_indices] = [store.add_frame(frame) for frame in denoised]
        done_count += len(kept_indices)
        del denoised  # Before the next chunk is allocated.
    assert output is not None
    return store.create_series(output, keys)


def describe_output(series: ImageSeries, dtype: np.dtype | None) -> ImageSeries:
    """Return `series` as stored in `dtype` without scaling or, given None, as stored before."""
    if not series.bands or dtype is None:
        return series
    if (
        series.nodata is not None
        and dtype != series.dtype
        and not _fits_dtype(series.nodata, dtype)
    ):
        raise InputError(f"dtype={dtype} cannot hold the file's no-data value {series.nodata:g}.")
    return replace(series, dtype=dtype, scaling=None)


def _report_part(
    on_progress: Callable[[float], None], start: int, length: int, total: int, fraction: float
) -> None:
    on_progress((start + fraction * length) / total)


def _fits_dtype(value: float, dtype: np.dtype) -> bool:
    if dtype.kind == "f":
        return abs(value) <= float(np.finfo(dtype).max)
    return value % 1 == 0 and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _plan_chunks(task: SeriesTask) -> Iterator[_Chunk]:
    series = task.series
    radius = task.denoiser.stack_radius if task.stack_axis else 0
    axis = task.stack_axis or StackAxis("", series.frame_count, 1)
    output_dtype = series.dtype if task.dtype is None else task.dtype
    # Several bands are denoised one by one and then merged, which takes a second output.
    output_count = 1 if series.channels in ("L", "RGB") else 2
    # 8-bit samples count as 16-bit ones, since the denoiser's own buffers are no smaller for them.
    sample_bytes = max(4, series.dtype.itemsize + output_count * output_dtype.itemsize) + 1
    frame_bytes = math.prod(series.frame_shape) * sample_bytes
    length = min(axis.length, max(CHUNK_BYTES // frame_bytes, 3 * radius, 1))
    purpose = f"denoising {length} plane(s) of {series.width:,} × {series.height:,} pixels at once"
    require_memory(length * frame_bytes, purpose)
    for stack in axis.iterate_stacks(series.frame_count):
        position = 0
        while position < len(stack):
            start = max(0, position - radius)
            is_last = start + length >= len(stack)
            stop = len(stack) if is_last else start + length - radius
            yield _Chunk(stack[start : start + length], slice(position - start, stop - start))
            position = stop


def _denoise_frames(
    task: SeriesTask, frame_indices: Sequence[int], on_progress: Callable[[float], None]
) -> np.ndarray:
    """Return the denoised (N, H, W, S) samples of `frame_indices`."""
    series, output = task.series, None
    samples, mask = series.read_masked(frame_indices)
    if task.read_user_mask:
        mask = combine_masks([mask, task.read_user_mask(frame_indices)], samples.shape)
    is_rounded = task.dtype is not None and task.dtype.kind != "f" and samples.dtype.kind == "f"
    if is_rounded and not np.isfinite(samples).all():
        raise InputError(f"dtype={task.dtype} cannot hold the file's NaN or infinite values.")
    for band_index, band in enumerate(series.bands):
        planes = samples[..., band]
        report = partial(_report_part, on_progress, band_index, 1, len(series.bands))
        denoised = task.denoiser.function(
            planes,
            mask=None if mask is None else mask[..., band],
            stack_axis=0 if task.stack_axis else None,
            dtype=task.dtype,
            on_progress=report,
        )
        denoised = np.require(denoised, requirements="W")
        for plane, denoised_plane in zip(planes, denoised, strict=True):
            _check_finite(plane, denoised_plane)
            if series.nodata is not None:
                _keep_nodata(plane, denoised_plane, series.nodata)
        report(1)
        if denoised.shape == samples.shape:
            return denoised
        if output is None:
            output = np.empty(samples.shape, denoised.dtype)
        output[..., band] = denoised
    assert output is not None
    for frame, output_frame in zip(samples, output, strict=True):
        _copy_alpha(frame, output_frame, series.channels, keeps_units=task.dtype is not None)
    return output


def _check_finite(plane: np.ndarray, denoised: np.ndarray) -> None:
    if denoised.dtype.kind == "f" and (np.isfinite(plane) & ~np.isfinite(denoised)).any():
        raise InputError("the model's output has NaN or infinite values where the input has none.")


def _keep_nodata(plane: np.ndarray, denoised: np.ndarray, nodata: float) -> None:
    """Make `denoised` equal `nodata` exactly where `plane` does."""
    is_missing = plane == nodata
    collisions = (denoised == nodata) & ~is_missing
    # These move one step towards their input, or they would become missing pixels.
    is_above, values = plane[collisions] > nodata, denoised[collisions]
    if denoised.dtype.kind == "f":
        infinities = np.where(is_above, np.inf, -np.inf).astype(values.dtype)
        denoised[collisions] = np.nextafter(values, infinities)
    else:
        limits = np.iinfo(values.dtype)
        is_above = (is_above | (values == limits.min)) & (values != limits.max)
        denoised[collisions] = np.where(is_above, values + 1, values - 1)
    if is_missing.any():
        denoised[is_missing] = nodata


def _copy_alpha(frame: np.ndarray, output: np.ndarray, channels: str, keeps_units: bool) -> None:
    """Copy alpha from `frame` to `output`, and keep premultiplied colour within it."""
    colour_count = len(channels.rstrip("XAa"))
    for index, letter in enumerate(channels):
        alpha = frame[..., index]
        if letter == "a" and keeps_units:  # Premultiplied alpha has the units of the colour.
            output[..., index] = cast_saturating(alpha.astype(float), output.dtype)
        elif letter in "Aa":
            output[..., index] = convert_alpha(alpha, output.dtype)
        if letter == "a":
            colour = output[..., :colour_count]
            limit = np.maximum(output[..., index, None], frame[..., :colour_count])
            # Opaque floats may have a high dynamic range.
            is_bounded = alpha[..., None] != 1 if frame.dtype.kind == "f" else True
            np.copyto(colour, limit, casting="unsafe", where=is_bounded & (colour > limit))
