"""A bounded sample of an image's blocks, so that its statistics cost the same at any size."""

from typing import Any

import numpy as np

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sample_blocks(plane: Any, valid_mask: Any, size: int, max_count: int) -> tuple[Any, Any]:
    """Return up to `max_count` aligned blocks of (H, W, C), spread evenly over its valid area.

    The arrays are NumPy or JAX. The results are the values, with 0 where they are invalid, and
    their mask, each (size, size, C, count). A plane smaller than `size` gives smaller blocks.
    """
    xp = plane.__array_namespace__()
    height, width = (min(extent, size) for extent in plane.shape[:2])
    row_count, column_count = plane.shape[0] // height, plane.shape[1] // width
    grids = [
        array[: row_count * height, : column_count * width]
        .reshape(row_count, height, column_count, width, -1)
        .swapaxes(1, 2)
        for array in (plane, xp.broadcast_to(valid_mask, plane.shape))
    ]
    if row_count * column_count > max_count:
        ranks = xp.cumsum(grids[1][:, :, height // 2, width // 2].any(-1))
        # The jitter keeps the samples from lining up in a few columns.
        steps = np.arange(max_count)
        fractions = (steps + steps**2 * _GOLDEN_RATIO % 1) / max_count
        indices = xp.searchsorted(ranks, (fractions * ranks[-1]).astype(ranks.dtype) + 1)
        indices = xp.minimum(indices, len(ranks) - 1)
        grids = [grid[indices // column_count, indices % column_count] for grid in grids]
    blocks, masks = (
        xp.moveaxis(grid.reshape(-1, height, width, plane.shape[-1]), 0, -1).copy()
        for grid in grids
    )
    return xp.where(masks, blocks, 0), masks
