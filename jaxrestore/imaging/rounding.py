"""Round to integers without changing local means."""

from collections.abc import Sequence

import numpy as np

_BLOCK_SIZE = 8
# Steps of a low-discrepancy sequence along planes, rows and columns: powers of 1 / 1.2207...
_SEQUENCE_STEPS = 0.5497004779, 0.8191725134, 0.6710436067


def round_keeping_means(stack: np.ndarray, origin: Sequence[int] = (0, 0, 0)) -> np.ndarray:
    """Round float (..., P, H, W, C) to whole numbers, dithering the blocks that span less than 2.

    Rounding to the nearest integer is unbiased only where values spread over several integers.
    It would turn a background of 0.3 photons a pixel into none. Whole numbers never change.
    `origin` is a tile's first plane, row and column, so that tiles continue one pattern.
    """
    lowest = highest = stack
    for axis in (-3, -2):
        starts = np.arange(0, stack.shape[axis], _BLOCK_SIZE)
        lowest = np.minimum.reduceat(lowest, starts, axis)
        highest = np.maximum.reduceat(highest, starts, axis)
    is_flat = (highest - lowest < 2).repeat(_BLOCK_SIZE, -3).repeat(_BLOCK_SIZE, -2)
    planes, rows, columns = (
        ((start + np.arange(size)) * step % 1).astype(np.float32)
        for start, size, step in zip(origin, stack.shape[-4:-1], _SEQUENCE_STEPS, strict=True)
    )
    phases = (planes[:, None, None] + rows[:, None] + columns)[..., None]
    is_flat = is_flat[..., : len(rows), : len(columns), :]
    whole = np.floor(stack)
    return whole + (stack - whole > np.where(is_flat, phases - np.floor(phases), 0.5))
