"""Tests of how an (H, W, C) image was sampled: mosaics, repeated pixels, drawings and the like."""

import itertools

import numpy as np

from jaxrestore.imaging.block_sampling import sample_blocks

_MIN_MOSAIC_COHERENCE = 0.5  # Noise gives 0.13, and sites that differ by a fifth of σ give this.
_MIN_CHANNEL_CORRELATION = 0.33  # Photographs give about 0.9, and over 0.35 in any noise.
_MIN_EQUAL_FRACTION = 0.6  # Of adjacent pixels, in a drawing.
_MIN_FLOOR_FRACTION = 0.2
_MAX_ENLARGEMENT = 16
_MIN_ENLARGED_VALUE_COUNT = 32  # Matrix codes and pixel art have fewer, and are not noise.


def is_mosaic(plane: np.ndarray, valid_mask: np.ndarray) -> bool:
    """Whether the four positions in each 2×2 block differ systematically, as in a Bayer frame."""
    blocks = _sample_valid_blocks(plane, valid_mask, 16)
    if blocks.shape[-1] < 4:
        return False

    def measure_coherence(row_sign: int, column_sign: int) -> float:
        """Compare the response at one Nyquist frequency with the energy around that frequency."""
        response = blocks
        for sign in (row_sign, column_sign):
            response = response[:-2] + 2 * sign * response[1:-1] + response[2:]
            response = response.swapaxes(0, 1) * sign ** np.arange(len(response))[:, None, None]
        energy = np.sqrt((response**2).mean((0, 1)))
        ratios = abs(response.mean((0, 1)))[energy > 0] / energy[energy > 0]
        return float(np.median(ratios)) if ratios.size else 0

    # Alternating rows alone, or columns alone, come from a scanner and not from colour filters.
    coherence = min(measure_coherence(-1, 1), measure_coherence(1, -1))
    return max(coherence, measure_coherence(-1, -1)) > _MIN_MOSAIC_COHERENCE


def are_channels_related(plane: np.ndarray, valid_mask: np.ndarray) -> bool:
    """Whether the channels show the same edges, as a photograph's do and separate stains do not."""
    blocks = _sample_valid_blocks(plane, valid_mask, 32)
    if blocks.shape[-1] < 4:
        return True
    # Even and odd rows have their own noise, so products between them measure the scene alone.
    halves = blocks.reshape(8, 2, 2, 8, 4, *blocks.shape[2:]).sum((1, 4)).swapaxes(0, 1)
    slopes = [np.diff(halves, axis=axis).reshape(2, -1, *blocks.shape[2:]) for axis in (1, 2)]
    even, odd = np.concatenate([slope - slope.mean(1, keepdims=True) for slope in slopes], 1)
    norms = np.sqrt((even**2 + odd**2).sum(0) / 2) + np.finfo(float).tiny
    products = np.einsum("icn,idn->cdn", even / norms, odd / norms)
    ratios = []
    for first, second in itertools.combinations(range(plane.shape[-1]), 2):
        shared = abs(products[first, second] + products[second, first]) / 2
        own = np.maximum(products[first, first], products[second, second])
        is_detailed = own >= np.quantile(own, 0.6)
        ratios.append(shared[is_detailed].mean() / max(own[is_detailed].mean(), 1e-3))
    return bool(np.mean(ratios) > _MIN_CHANNEL_CORRELATION)


def find_repeated_pixels(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """If (P, H, W, C) was enlarged by repeating pixels, return each row's and column's source."""
    source_indices = []
    for axis in (1, 2):
        lines = np.moveaxis(planes, axis, 0)
        # A few pixels of each line rule out nearly every image before all are compared.
        for step in (max(lines.shape[2] // 8, 1), 1):
            sample = lines[:, :, ::step]
            is_new = ((sample[1:] != sample[:-1]) & (sample[1:] == sample[1:])).any((1, 2, 3))
            if is_new.sum() > 0.85 * len(is_new):
                return None
        starts = np.flatnonzero(is_new)
        if len(starts) < 8 or np.median(np.diff(starts)) > _MAX_ENLARGEMENT:
            return None
        # Enlarging gives runs of two adjacent lengths, except within constant borders.
        if np.ptp(np.quantile(np.diff(starts), (0.05, 0.95))) > 1:
            return None
        source_indices.append(np.concatenate([[0], np.cumsum(is_new)]))
    if len(np.unique(planes[0, :: max(planes.shape[1] // 64, 1)])) < _MIN_ENLARGED_VALUE_COUNT:
        return None
    return source_indices[0], source_indices[1]


def is_piecewise_constant(plane: np.ndarray, valid_mask: np.ndarray) -> bool:
    """Whether it is a drawing or a label map: noise of any kind leaves pixels that stand alone."""
    blocks, _ = sample_blocks(plane, valid_mask, 32, 64)  # Invalid areas count as constant.
    if (
        blocks.shape[:2] != (32, 32)
        or np.mean((blocks[1:] == blocks[:-1]).all(2)) < _MIN_EQUAL_FRACTION
    ):
        return False
    differs = {
        (row, column): (blocks[row : row + 30, column : column + 30] != blocks[1:-1, 1:-1]).any(2)
        for row, column in np.ndindex(3, 3)
        if (row, column) != (1, 1)
    }
    edge_masks = differs[0, 1], differs[1, 0]
    equal_fraction = 1 - max(map(np.mean, edge_masks))
    # Sparse noise with that fraction of equal neighbours has about this many isolated pixels.
    noise_count = np.sum(edge_masks) * equal_fraction**4 / 4
    isolated_count = np.logical_and.reduce(list(differs.values())).sum()
    return bool(equal_fraction >= _MIN_EQUAL_FRACTION and isolated_count <= noise_count / 4)


def has_sparse_counts(plane: np.ndarray, valid_mask: np.ndarray) -> bool:
    """Whether many values lie on a detector's floor, as they do between few photons."""
    values = _sample_valid_blocks(plane, valid_mask, 16).ravel()
    if not values.size:
        return False
    floor = np.partition(values, values.size // 20)[values.size // 20]
    heights = values[values > floor] - floor
    if not heights.size or np.mean(values == floor) < _MIN_FLOOR_FRACTION:
        return False
    # Salt and pepper has a floor too, but its highest value is frequent, and is not a count of 2.
    top_count = np.sum(heights == heights.max())
    is_low_count = heights.max() < 2.2 * heights.min()
    max_top_count = 0.1 * heights.size if is_low_count else max(0.0015 * values.size, 4)
    return bool(top_count <= max_top_count or top_count == heights.size)


def _sample_valid_blocks(plane: np.ndarray, valid_mask: np.ndarray, size: int) -> np.ndarray:
    """Return float64 (size, size, C, count) with a largest magnitude of 1."""
    blocks, masks = sample_blocks(plane, valid_mask, size, 2**16 // size**2)
    is_usable = masks.all((0, 1, 2)) & (blocks.shape[:2] == (size, size))
    blocks = blocks[..., is_usable].astype(float)
    return blocks / (abs(blocks).max(initial=0) or 1)
