"""Squares of (..., H, W, C) arrays, cut on the host so that images need not fit on the device."""

from collections.abc import Sequence

import numpy as np

_MAX_ATTEMPTS = 10


def cut_squares(stack: np.ndarray, size: int) -> np.ndarray:
    """Cover (P, H, W, C) with (N, P, size, size, C) squares, the last ones overlapping."""
    stack = _mirror_to_size(stack, size)
    rows, columns = ([*range(0, length - size, size), length - size] for length in stack.shape[1:3])
    return np.stack([stack[:, i : i + size, j : j + size] for i in rows for j in columns])


def sample_crop(
    rng: np.random.Generator, views: Sequence[np.ndarray], size: int, min_valid: float = 0.1
) -> np.ndarray:
    """Cut the same random square out of each of some aligned arrays, and stack them.

    It tries a few positions for one where the fraction `min_valid` of the values is not NaN.
    """
    best_crop, best_fraction = views[0], -1.0
    for _ in range(_MAX_ATTEMPTS):
        top, left = (rng.integers(max(length - size, 0) + 1) for length in views[0].shape[-3:-1])
        crop = np.stack([view[..., top : top + size, left : left + size, :] for view in views])
        if (valid_fraction := np.isfinite(crop).all(axis=0).mean()) > best_fraction:
            best_crop, best_fraction = crop, valid_fraction
        if valid_fraction >= min_valid:
            break
    return _mirror_to_size(best_crop, size)


def apply_random_orientation(rng: np.random.Generator, crop: np.ndarray) -> np.ndarray:
    """Flip and rotate squares into one of their eight orientations."""
    row_step, column_step, transpose_sign = rng.choice([-1, 1], 3)
    crop = crop[..., ::row_step, ::column_step, :]
    return crop.swapaxes(-3, -2) if transpose_sign < 0 else crop


def _mirror_to_size(array: np.ndarray, size: int) -> np.ndarray:
    if min(array.shape[-3:-1]) >= size:
        return array
    widths = [(0, max(size - length, 0)) for length in array.shape[-3:-1]]
    return np.pad(array, [(0, 0)] * (array.ndim - 3) + widths + [(0, 0)], "symmetric")
