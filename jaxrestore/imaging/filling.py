"""Fill masked pixels, for a network that cannot take a mask."""

import numpy as np


def fill_invalid(images: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return (..., H, W, C) images whose invalid values mirror the nearest valid ones.

    Repeating the nearest value would stretch its noise into streaks, which resemble signal.
    """
    if valid_mask.all():
        return images
    from scipy import ndimage  # Late, to keep it out of a cold start.

    filled = np.where(valid_mask, images, 0)
    is_partial = valid_mask.any(axis=(-3, -2)) & ~valid_mask.all(axis=(-3, -2))
    for *leading, channel in np.argwhere(is_partial):
        index = (*leading, ..., channel)
        plane = filled[index]
        nearest = ndimage.distance_transform_edt(
            ~valid_mask[index], return_distances=False, return_indices=True
        )
        # The mirror position may be outside the plane, or invalid itself.
        mirrored = 2 * nearest - np.indices(plane.shape)
        sources = np.ravel_multi_index(mirrored, plane.shape, mode="clip")
        plane[:] = plane[tuple(nearest)].ravel()[sources]
    return filled
