"""Find pixels that are not measurements, though no mask says so: padding and spikes."""

import numpy as np

from jaxrestore.imaging.ranges import sample_values

_BLOCK_SIZE = 6
_MAX_VALUE_COUNT = 3  # Such as padding, a zeroed mask and saturation.
_MAX_STRAY_FRACTION = 0.06
_MIN_CONNECTED_FRACTION = 0.9
_MIN_SPIKE_DISTANCE = 3  # From the middle of the range, in widths of the range.
_MAX_MAGNITUDE_RATIO = 1e7  # Beside larger values, float32 could not resolve the noise.


def find_padding(plane: np.ndarray) -> np.ndarray | None:
    """Return (H, W, 1), true on the constant regions of (H, W, C) and the thin marks on them.

    A region holds a whole block, most pixels of its value, and a clean outline, like the outside
    of a CT scan's circle. The zeros between sparse photons, and clipped noise, fill blocks too,
    but have stray pixels all along the outline. The result is None if there is no such region.
    """
    rows, columns = _find_constant_blocks(plane)
    if not len(rows):
        return None
    from scipy import ndimage  # Late, to keep it out of a cold start.

    def select_components(mask: np.ndarray, seeds: tuple[np.ndarray, ...]) -> np.ndarray:
        labels, label_count = ndimage.label(mask)
        return (np.bincount(labels[seeds], minlength=label_count + 1) > 0)[labels]

    is_padding, has_padding_value = np.zeros((2, *plane.shape[:2]), bool)
    values, indices, counts = np.unique(
        plane[rows, columns], axis=0, return_inverse=True, return_counts=True
    )
    for index in np.argsort(-counts)[:_MAX_VALUE_COUNT]:
        has_value = (plane == values[index]).all(-1)
        if _compute_stray_fraction(has_value) < _MAX_STRAY_FRACTION:
            region = select_components(
                has_value, (rows[indices == index], columns[indices == index])
            )
            if region.sum() >= _MIN_CONNECTED_FRACTION * has_value.sum():
                is_padding |= region
                has_padding_value |= has_value
    if not is_padding.any():
        return None
    # Antialiased text and lines would look like noise once their background is masked.
    seeds = _find_constant_blocks(np.where(has_padding_value[..., None], np.float16("nan"), 0))
    return ~select_components(~is_padding, seeds)[..., None]


def find_spikes(plane: np.ndarray) -> np.ndarray | None:
    """Return where (H, W, C) has hot pixels or markers such as −3.4e38, or None if nowhere.

    They lie far outside the range of the other values, and of their own neighbours.
    """
    sample = sample_values(plane[:: max(len(plane) // 128, 1)]).astype(float)
    sample = np.sort(sample[np.isfinite(sample)])
    if not sample.size:
        return None
    magnitudes = abs(sample[sample != 0])
    fill_limit = _MAX_MAGNITUDE_RATIO * np.median(magnitudes) if magnitudes.size else np.inf
    sample = sample[abs(sample) <= fill_limit]
    skipped_count = min(len(sample) // 500 + 1, len(sample) // 4)
    low, high = sample[skipped_count], sample[-1 - skipped_count]
    center, radius = (low + high) / 2, _MIN_SPIKE_DISTANCE * (high - low)
    lowest, highest = float(np.fmin.reduce(plane, None)), float(np.fmax.reduce(plane, None))
    if max(center - lowest, highest - center) <= radius or not radius:
        return None
    rows, columns, channels = ((plane < center - radius) | (plane > center + radius)).nonzero()
    distances = abs(plane[rows, columns, channels] - center)
    is_spike = np.ones(len(rows), bool)
    for row, column in ((-1, 0), (1, 0), (0, -1), (0, 1)):
        neighbors = plane[
            abs(rows + row) % len(plane), abs(columns + column) % plane.shape[1], channels
        ]
        is_spike &= ~(abs(neighbors - center) > 0.05 * distances)
    # Markers may touch each other. A smooth object that bright has values in between.
    is_marker = distances > max(
        fill_limit, 1e3 * distances[distances <= fill_limit].max(initial=radius)
    )
    mask = np.zeros(plane.shape, bool)
    mask[rows, columns, channels] = is_spike | is_marker
    return mask if mask.any() else None


def _find_constant_blocks(plane: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the first rows and columns of the aligned blocks that hold one value."""
    height, width = (size // _BLOCK_SIZE * _BLOCK_SIZE for size in plane.shape[:2])
    first, last = (
        plane[start:height:_BLOCK_SIZE, start:width:_BLOCK_SIZE] for start in (0, _BLOCK_SIZE - 1)
    )
    rows, columns = (_BLOCK_SIZE * indices for indices in (first == last).all(-1).nonzero())
    for row, column in np.ndindex(_BLOCK_SIZE, _BLOCK_SIZE):
        if len(rows):  # Noise leaves no candidate after a few rounds.
            is_constant = (plane[rows + row, columns + column] == plane[rows, columns]).all(-1)
            rows, columns = rows[is_constant], columns[is_constant]
    return rows, columns


def _compute_stray_fraction(mask: np.ndarray) -> float:
    """Return the fraction of the mask's outline that encloses single pixels."""
    vertical, horizontal = mask[1:, 1:-1] != mask[:-1, 1:-1], mask[1:-1, 1:] != mask[1:-1, :-1]
    is_stray = vertical[1:] & vertical[:-1] & horizontal[:, 1:] & horizontal[:, :-1]
    outline_length = np.count_nonzero(vertical) + np.count_nonzero(horizontal)
    return 4 * int(np.count_nonzero(is_stray)) / max(int(outline_length), 1)
