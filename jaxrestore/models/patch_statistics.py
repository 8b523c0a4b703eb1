"""The whole-image statistics of the blind patch pipeline, measured in bands of rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrestore.imaging.patches import count_patch_coverage
from jaxrestore.imaging.wiener import compute_local_moments, filter_padded

BAND_PIXELS = 1 << 16  # Small enough for NumPy's temporaries to stay in cache.
_MAX_TRACED_BANDS = 8  # Each band of a JAX image is compiled separately.
_MIN_DEVIATION = 1e-6


class PatchStatistics(NamedTuple):
    """Statistics of an image, in the units of the scaled image.

    Attributes:
        black: The value with which the Wiener filter pads the image; None repeats the border.
        noise_variance: (C,), for the Wiener filter.
        mean: (p,) means of each pixel position over all patches of the filtered image.
        deviation: (p,) standard deviations of the same.
    """

    black: Any
    noise_variance: Any
    mean: Any
    deviation: Any


def compute_patch_statistics(
    image: Any, valid_mask: Any, black: Any, patch_size: int, stride: int
) -> PatchStatistics:
    """Measure a finite (H, W, C) image, NumPy or JAX, where `valid_mask` is True."""
    xp = image.__array_namespace__()
    valid_mask = xp.broadcast_to(valid_mask, image.shape)
    valid_count = xp.maximum(valid_mask.sum(axis=(0, 1)), 1).astype(xp.float32)
    # Invalid pixels take this value, and float32 variances around it do not cancel.
    centre = xp.sum(image, where=valid_mask) / valid_count.sum()

    def iterate_bands() -> Iterator[tuple[slice, Any, Any]]:
        """Yield each band's rows, its centred values with a border of one pixel, and its mask."""
        band_height = max(BAND_PIXELS // image.shape[1], 1)
        if xp is not np:
            band_height = max(band_height, -(-len(image) // _MAX_TRACED_BANDS))
        for top in range(0, len(image), band_height):
            rows = slice(top, min(top + band_height, len(image)))
            above, below = int(rows.start > 0), int(rows.stop < len(image))
            read = slice(rows.start - above, rows.stop + below)
            band = xp.where(valid_mask[read], image[read] - centre, 0)
            border = [(1 - above, 1 - below), (1, 1), (0, 0)]
            options = {"mode": "edge"} if black is None else {"constant_values": black - centre}
            yield rows, xp.pad(band, border, **options), valid_mask[rows].astype(xp.float32)

    variance_sum = sum(
        (compute_local_moments(padded)[1] * weights).sum(axis=0).sum(axis=0)
        for _, padded, weights in iterate_bands()
    )
    noise_variance = xp.maximum(variance_sum / valid_count, 0)

    # Patch positions form a grid, so a sum over all of them is a product on each side.
    row_counts, column_counts = (
        count_patch_coverage(length, patch_size, stride) for length in image.shape[:2]
    )
    sums = xp.zeros((3, patch_size, patch_size, image.shape[2]), xp.float32)
    for rows, padded, weights in iterate_bands():
        filtered = filter_padded(padded, noise_variance) * weights
        powers = xp.stack([weights, filtered, filtered * filtered]).transpose(0, 3, 1, 2)
        with jax.default_matmul_precision("highest"):
            sums += (row_counts[:, rows] @ powers @ column_counts.T).transpose(0, 2, 3, 1)
    mean, mean_square = (sums[1:] / xp.maximum(sums[0], 1)).reshape(2, -1)
    deviation = xp.sqrt(xp.maximum(mean_square - mean * mean, _MIN_DEVIATION**2))
    return PatchStatistics(black, noise_variance, mean + centre, deviation)
