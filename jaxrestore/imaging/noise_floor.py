"""A plane's noise floor against intensity: whole-image statistics that no one object can move."""

from typing import Any, NamedTuple

import numpy as np

from jaxrestore.imaging.block_sampling import sample_blocks

KNOT_COUNT = 8
_BLOCK_SIZE = 8
_MAX_BLOCK_COUNT = 1024
_FLOOR_QUANTILE = 0.1
_CURVATURE_PER_SIGMA = 1.66  # That quantile of a block's mean |second difference| in white noise.


class NoiseFloor(NamedTuple):
    """A piecewise linear upper estimate of the noise's standard deviation, for each channel."""

    intensities: Any  # (..., C, KNOT_COUNT), non-decreasing.
    levels: Any  # The same shape.


def fit_noise_floor(planes: Any, valid_mask: Any) -> NoiseFloor:
    """Measure each (H, W, C) plane of a NumPy or JAX array, where `valid_mask` is true.

    The knots are quantiles of the blocks' intensities. A knot's level is a low quantile of the
    curvature in the blocks that are at least as bright, since noise seldom falls with intensity.
    """
    xp = planes.__array_namespace__()
    fit_planes = xp.vectorize(_fit_plane, signature="(h,w,c),(h,w,c)->(c,k),(c,k)")
    return NoiseFloor(*fit_planes(planes, xp.broadcast_to(valid_mask, planes.shape)))


def _fit_plane(plane: Any, valid_mask: Any) -> tuple[Any, Any]:
    xp = plane.__array_namespace__()
    blocks, masks = sample_blocks(plane, valid_mask, _BLOCK_SIZE, _MAX_BLOCK_COUNT)
    curvature_sum, term_count = 0, 0
    for values, mask in ((blocks, masks), (blocks.swapaxes(0, 1), masks.swapaxes(0, 1))):
        is_complete = mask[:-2] & mask[1:-1] & mask[2:]
        curvature = abs(values[:-2] - 2 * values[1:-1] + values[2:])
        curvature_sum += (curvature * is_complete).sum((0, 1))
        term_count += is_complete.sum((0, 1), dtype=plane.dtype)
    # Constant blocks are saturation or padding, and say nothing about the noise elsewhere.
    is_usable = (2 * term_count >= xp.max(term_count, -1, keepdims=True)) & (curvature_sum > 0)
    means = blocks.sum((0, 1)) / xp.maximum(masks.sum((0, 1), dtype=plane.dtype), 1)
    means = xp.where(is_usable, means, xp.inf)
    levels = curvature_sum / xp.maximum(term_count, 1) / _CURVATURE_PER_SIGMA

    usable_count = is_usable.sum(-1, keepdims=True)
    knots = xp.take_along_axis(
        xp.sort(means), usable_count * np.arange(KNOT_COUNT) // KNOT_COUNT, 1
    )
    is_brighter = is_usable[:, None] & (means[:, None] >= knots[..., None])
    ordered = xp.sort(xp.where(is_brighter, levels[:, None], xp.inf))
    ranks = (_FLOOR_QUANTILE * is_brighter.sum(-1, keepdims=True)).astype(np.int32)
    floors = xp.take_along_axis(ordered, ranks, -1)[..., 0]
    return xp.where(usable_count > 0, knots, 0), xp.where(usable_count > 0, floors, 0)
