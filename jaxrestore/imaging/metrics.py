"""Image quality, one number per image."""

from typing import Any, NamedTuple

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.arrays import convert_to_array, sample_concrete_values
from jaxrestore.imaging.axes import ChannelAxis, move_channels_last
from jaxrestore.imaging.ranges import (
    DataRange,
    Range,
    get_dtype_category,
    get_dtype_range,
    parse_data_range,
    resolve_range,
)

SSIM_WINDOW = 7
NOISE_RANGE_TOLERANCE = 10  # In widths of the range. Values further out are in other units.
_IMAGE_AXES = (-3, -2, -1)
_STRIP_VALUE_COUNT = 2**15  # NumPy's temporaries for a strip of this size stay in cache.


class _Pair(NamedTuple):
    """Two (..., H, W, C) arrays of library `xp` in `bounds`; 0 where `valid_mask` is False."""

    xp: Any
    image: Any
    reference: Any
    bounds: Range
    valid_mask: np.ndarray | None


def psnr(
    image: Any, reference: Any, data_range: DataRange = None, *, channel_axis: ChannelAxis = "auto"
) -> Any:
    """Return 10·log₁₀(range² / MSE) in decibels, one number per image; infinite if equal.

    NumPy arrays are scored in NumPy at double precision; JAX arrays in JAX, so under `jit`, `vmap`
    and `grad` too. Values that a `numpy.ma` mask hides in either argument are not scored, and an
    image with no other values scores NaN.

    Args:
        image: (H, W), (N, H, W), or (..., H, W, C) with at most four channels, of which a fourth
            is alpha and is not scored. Other layouts need `channel_axis`.
        reference: The same shape.
        data_range: White, or (black, white). If None, uint8 means 0–255, uint16 0–65535 and float
            0–1, for each argument, and values that plainly have another range are refused.
        channel_axis: The axis of the channels, which are then all scored, or None if there is none.
    """
    pair = _prepare_pair(image, reference, data_range, channel_axis)
    with np.errstate(divide="ignore", invalid="ignore"):
        return -10 * pair.xp.log10(_compute_mean_square(pair, pair.image))


def snr(image: Any, reference: Any, *, channel_axis: ChannelAxis = "auto") -> Any:
    """Return 10·log₁₀(var(reference) / MSE) in decibels, as the Self-ONN paper defines it.

    Shapes are as for `psnr`. Two floats, or two integers of one type, may be in any units.
    """
    image, reference = convert_to_array(image), convert_to_array(reference)
    data_range = (
        1 if get_dtype_category(image.dtype) == get_dtype_category(reference.dtype) else None
    )
    pair = _prepare_pair(image, reference, data_range, channel_axis)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = _average(pair.reference.astype(float), pair.valid_mask)[..., None, None, None]
        variance = _compute_mean_square(pair, pair.xp.broadcast_to(mean, pair.image.shape))
        return 10 * pair.xp.log10(variance / _compute_mean_square(pair, pair.image))


def ssim(
    image: Any, reference: Any, data_range: DataRange = None, *, channel_axis: ChannelAxis = "auto"
) -> Any:
    """Return the mean structural similarity (Wang et al., 2004) over all 7×7 windows inside.

    Each gives (2·μx·μy + 0.01²)(2·σxy + 0.03²) / ((μx² + μy² + 0.01²)(σx² + σy² + 0.03²)) on a
    range of 1. Windows are uniform and variances unbiased, which are scikit-image's defaults.
    Shapes and ranges are as for `psnr`. Windows that contain a masked value are not scored.
    """
    xp, x, y, bounds, valid_mask = _prepare_pair(image, reference, data_range, channel_axis)
    height, width = x.shape[-3:-1]
    if min(height, width) < SSIM_WINDOW:
        raise InputError(f"SSIM needs at least 7×7 pixels, got {height}×{width}.")
    overlap = SSIM_WINDOW - 1
    step = max(_STRIP_VALUE_COUNT * height // max(x.size, 1), 4 * overlap) if xp is np else height
    tops = range(0, height - overlap, step)
    strips = (np.s_[..., top : top + step + overlap, :, :] for top in tops)
    ssim_map = xp.concat([_compute_ssim_map(x[rows], y[rows], bounds) for rows in strips], axis=-3)
    if valid_mask is not None:
        valid_mask = _compute_window_means(valid_mask.astype(np.uint8)) == 1
    with np.errstate(invalid="ignore"):
        return _average(ssim_map, valid_mask)


def _average(values: Any, valid_mask: np.ndarray | None) -> Any:
    """Return the mean of each (H, W, C) image of finite `values`, where `valid_mask` is True."""
    if valid_mask is None:
        return values.mean(_IMAGE_AXES)
    return (values * valid_mask).sum(_IMAGE_AXES) / valid_mask.sum(_IMAGE_AXES)


def _compute_mean_square(pair: _Pair, values: Any) -> Any:
    """Return each image's mean of (`values` − reference)², in squared widths of the range."""
    low, high = pair.bounds
    error = values.astype(float)
    error -= pair.reference  # In place, if NumPy.
    if high - low != 1:
        error *= 1 / (high - low)
    error *= error
    return _average(error, pair.valid_mask)


def _compute_ssim_map(x: Any, y: Any, bounds: Range) -> Any:
    low, high = bounds
    x, y = x.astype(float), y.astype(float)
    # Without an offset, the variances of values far from zero would cancel in float32.
    offset = y.mean(_IMAGE_AXES, keepdims=True)
    x, y = (x - offset) / (high - low), (y - offset) / (high - low)
    mean_x, mean_y = _compute_window_means(x), _compute_window_means(y)
    correction = SSIM_WINDOW**2 / (SSIM_WINDOW**2 - 1)
    covariance = correction * (_compute_window_means(x * y) - mean_x * mean_y)
    variances = correction * (_compute_window_means(x**2 + y**2) - mean_x**2 - mean_y**2)
    mean_x, mean_y = (mean + (offset - low) / (high - low) for mean in (mean_x, mean_y))
    luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)


def _compute_window_means(values: Any) -> Any:
    """Return the means of the 7×7 windows of (..., H, W, C), in four additions for each axis."""
    for _ in range(2):
        pairs = values[..., :-1, :] + values[..., 1:, :]
        values = pairs[..., :-5, :] + pairs[..., 2:-3, :] + pairs[..., 4:-1, :] + values[..., 6:, :]
        values = values.swapaxes(-3, -2)
    return values / SSIM_WINDOW**2


def _prepare_pair(image: Any, reference: Any, data_range: DataRange, channel_axis: Any) -> _Pair:
    pair = [convert_to_array(image), convert_to_array(reference)]
    if pair[0].shape != pair[1].shape:
        raise InputError(f"Expected images of one shape, got {pair[0].shape} and {pair[1].shape}.")
    xp = next((x.__array_namespace__() for x in pair if not isinstance(x, np.ndarray)), np)
    pair = [move_channels_last(x, channel_axis)[0] for x in pair]
    if channel_axis == "auto" and pair[0].shape[-1] == 4:
        pair = [x[..., :3] for x in pair]
    valid_mask = None
    if masks := [np.ma.getmaskarray(x) for x in pair if np.ma.isMaskedArray(x)]:
        valid_mask = ~np.any(masks, axis=0)
        pair = [xp.where(valid_mask, xp.asarray(x), x.dtype.type(0)) for x in pair]
    if data_range is None:
        _check_range(pair[1], valid_mask, "The reference", 2)
        # Beside a float reference, outliers are only a bad result; beside integers, other units.
        if pair[0].dtype.kind == "f" != pair[1].dtype.kind:
            _check_range(pair[0], valid_mask, "The image", NOISE_RANGE_TOLERANCE)
    ranges = [parse_data_range(data_range) or get_dtype_range(x.dtype) for x in pair]
    pair = [xp.asarray(x) for x in pair]
    if ranges[0] != ranges[1]:
        pair = [(x.astype(float) - a) / (b - a) for x, (a, b) in zip(pair, ranges, strict=True)]
        ranges[0] = 0, 1
    return _Pair(xp, pair[0], pair[1], ranges[0], valid_mask)


def _check_range(values: Any, valid_mask: np.ndarray | None, name: str, tolerance: float) -> None:
    sample = sample_concrete_values(values if valid_mask is None else values[valid_mask])
    if sample is not None:
        resolve_range(sample, None, name, tolerance)
