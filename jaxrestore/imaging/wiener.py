"""The 3×3 adaptive Wiener filter, as in MATLAB's `wiener2` and `scipy.signal.wiener`.

NumPy arrays are filtered in NumPy and JAX arrays in JAX.
"""

from typing import Any

import numpy as np

from jaxrestore.imaging.arrays import convert_to_array
from jaxrestore.imaging.axes import ChannelAxis, move_channels_last


def wiener(image: Any, *, channel_axis: ChannelAxis = "auto") -> Any:
    """Filter each channel of each image, in float32 unless it is float64.

    With m and u the mean and variance of each 3×3 window, zero-padded, and n the mean of the
    finite u over the image, the result is m + max(u − n, 0) / max(u, n) · (image − m). A value
    that is not finite affects only the windows that contain it.

    Args:
        image: (H, W), (N, H, W), or (..., H, W, C) with at most four channels.
        channel_axis: For other layouts, the axis of the channels, or None if there is none.
    """
    image, restore_layout = move_channels_last(convert_to_array(image), channel_axis)
    xp = image.__array_namespace__()
    image = image if image.dtype == xp.float64 else image.astype(xp.float32)
    planes = xp.moveaxis(image, (-3, -2), (0, 1))
    padded = xp.pad(planes, [(1, 1), (1, 1)] + [(0, 0)] * (image.ndim - 2))
    with np.errstate(invalid="ignore"):
        _, variance = compute_local_moments(padded)
        is_finite = xp.isfinite(variance)
        count = xp.maximum(is_finite.sum((0, 1)), 1).astype(variance.dtype)
        filtered = filter_padded(padded, xp.where(is_finite, variance, 0).sum((0, 1)) / count)
    return restore_layout(xp.moveaxis(filtered, (0, 1), (-3, -2)))


def compute_local_moments(padded: Any) -> tuple[Any, Any]:
    """Return the (H, W, ...) means and variances of the 3×3 windows of (H + 2, W + 2, ...)."""
    mean = _compute_box_mean(padded)
    return mean, _compute_box_mean(padded * padded) - mean * mean


def filter_padded(padded: Any, noise_variance: Any) -> Any:
    """Filter the interior of an (H + 2, W + 2, ...) array, given the noise variance n."""
    xp = padded.__array_namespace__()
    mean, variance = compute_local_moments(padded)
    variance = xp.maximum(variance, noise_variance)
    gain = (variance - noise_variance) / xp.where(variance > 0, variance, 1)
    return mean + gain * (padded[1:-1, 1:-1] - mean)


def _compute_box_mean(padded: Any) -> Any:
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9
