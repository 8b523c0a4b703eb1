"""Whether the targets of paired data are in other units than the inputs."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.ranges import get_dtype_category, sample_values
from jaxrestore.io.image_set import ImageSet
from jaxrestore.models.model import TargetUnits

_BLOCK_SIZE = 8
_GROUP_SIZES = (1, 2, 4, 8)  # Sides, in blocks. Their means have less and less noise.
_MIN_BLOCK_COUNT = 48  # Fewer correlate by chance.
_UNRELATED, _CLOSELY_RELATED = 0.4, 0.95  # Correlations.
_MAX_GAIN_RATIO = 1.5


class _Pair(NamedTuple):
    name: str
    dtypes: tuple[str, str]  # As `get_dtype_category` names them.
    target_dtype: str
    values: np.ndarray  # (2, samples): of the input and of the target.
    differences: np.ndarray  # (2, samples): between horizontal neighbours.
    means: list[np.ndarray]  # (2, blocks), for each size of block.


class _Line(NamedTuple):
    """input = slope · target + intercept."""

    slope: float
    intercept: float
    correlation: float  # Without its sign.
    blocks: int


def fit_target_units(images: ImageSet, targets: ImageSet) -> TargetUnits | None:
    """Fit target = gain · input + offset on a sample; None if the units are the same."""
    images, targets = images.sample(), targets.sample()
    pairs = list(map(_summarize_pair, images.names, images, targets))
    # In a directory of mixed depths, the model converts those of the majority.
    dtypes = Counter(pair.dtypes for pair in pairs).most_common(1)[0][0]
    pairs = [pair for pair in pairs if pair.dtypes == dtypes]
    line = _fit_line(pairs)
    if line is None:
        return None
    if line.correlation < _UNRELATED and line.blocks >= _MIN_BLOCK_COUNT:
        raise InputError(
            f"The noisy images hardly resemble their targets (correlation {line.correlation:.2f}); "
            "check how they are paired."
        )

    values = _join_finite([pair.values for pair in pairs])
    is_nonzero = values[1] != 0  # A black background is the same in any units.
    noisy, clean = values[:, is_nonzero] if is_nonzero.any() else values
    differences = _join_finite([pair.differences for pair in pairs])
    if dtypes[0] == dtypes[1] and (
        _has_outliers_only(line, noisy, clean)
        or _has_dropped_pixels(line, noisy, clean)
        or _is_blurred(line, values, differences)
    ):
        return None
    _require_one_gain(pairs)
    return TargetUnits(
        1 / line.slope, -line.intercept / line.slope, dtypes[0], pairs[0].target_dtype
    )


def _has_outliers_only(line: _Line, noisy: np.ndarray, clean: np.ndarray) -> bool:
    """Impulses and clipping bias the fit though the units agree, but not the median error."""
    fitted_error = np.median(np.abs(noisy - line.slope * clean - line.intercept))
    return bool(np.median(np.abs(noisy - clean)) <= 1.1 * fitted_error)


def _has_dropped_pixels(line: _Line, noisy: np.ndarray, clean: np.ndarray) -> bool:
    """Whether the slope comes from pixels near zero, while the others equal their targets."""
    is_kept = np.abs(noisy) > np.abs(clean) / 2
    noisy, clean = noisy[is_kept], clean[is_kept]
    if len(clean) < _MIN_BLOCK_COUNT or not np.ptp(clean) or not np.ptp(noisy):
        return False
    is_nearer = np.abs(noisy - clean) < np.abs(line.slope * clean + line.intercept - clean) / 2
    slope = np.polyfit(clean, noisy, 1)[0]
    return bool(is_nearer.mean() > 0.6 and abs(slope - 1) < abs(slope - line.slope) / 2)


def _is_blurred(line: _Line, values: np.ndarray, differences: np.ndarray) -> bool:
    """Whether the inputs keep the targets' mean, and have lost fine contrast more than coarse."""
    noisy, clean = values
    keeps_mean = abs(noisy.mean() - clean.mean()) < 0.1 * clean.std()
    covariance, variance = differences @ differences[1]
    return bool(0 < line.slope < 1 and keeps_mean and covariance < 0.7 * line.slope * variance)


def _summarize_pair(name: str, image: np.ndarray, target: np.ndarray) -> _Pair:
    views = np.array([np.ma.filled(view.astype(float), np.nan) for view in (image, target)])
    views[:, ~np.isfinite(views).all(axis=0)] = np.nan
    finest = [_compute_block_means(view, _BLOCK_SIZE) for view in views]
    return _Pair(
        name,
        (get_dtype_category(image.dtype), get_dtype_category(target.dtype)),
        target.dtype.name,
        np.stack([sample_values(view) for view in views]),
        np.stack([sample_values(np.diff(view, axis=1)) for view in views]),
        [
            np.stack([_compute_block_means(view, size).ravel() for view in finest])
            for size in _GROUP_SIZES
        ],
    )


def _compute_block_means(image: np.ndarray, size: int) -> np.ndarray:
    rows, columns, channels = image.shape[0] // size, image.shape[1] // size, image.shape[2]
    blocks = image[: rows * size, : columns * size].reshape(rows, size, columns, size, channels)
    with np.errstate(invalid="ignore"):  # A block without valid values is NaN.
        return np.nansum(blocks, axis=(1, 3)) / np.isfinite(blocks).sum(axis=(1, 3))


def _fit_line(pairs: list[_Pair]) -> _Line | None:
    """Fit the means of blocks, at the size at which they correlate best. None if all are alike."""
    sizes = [
        _join_finite([pair.means[size] for pair in pairs]) for size in range(len(_GROUP_SIZES))
    ]
    sizes = sizes[:1] + [means for means in sizes[1:] if means.shape[1] >= _MIN_BLOCK_COUNT]
    sizes = [means for means in sizes if means.size and np.ptp(means, axis=1).all()]
    if not sizes:
        return None
    noisy, clean = max(sizes, key=lambda means: abs(np.corrcoef(means)[0, 1]))
    correlation = abs(np.corrcoef(noisy, clean)[0, 1])
    # The inputs' noise cannot bias this slope, but that of a second shot lowers it, at most by
    # the square of the correlation. If 1 is within that interval, no gain is proven.
    slope = np.cov(noisy, clean)[0, 1] / clean.var(ddof=1)
    slope = 1 if correlation**2 <= slope <= 1 else slope
    return _Line(float(slope), float(noisy.mean() - slope * clean.mean()), correlation, len(clean))


def _require_one_gain(pairs: list[_Pair]) -> None:
    lines = [(pair.name, line) for pair in pairs if (line := _fit_line([pair]))]
    gains = sorted(
        (abs(1 / line.slope), name)
        for name, line in lines
        if line.correlation > _CLOSELY_RELATED and line.blocks >= _MIN_BLOCK_COUNT
    )
    if gains and gains[-1][0] > _MAX_GAIN_RATIO * gains[0][0]:
        extremes = " but ".join(f"{gain:.3g} for {name}" for gain, name in (gains[0], gains[-1]))
        raise InputError(
            f"The gain from input to target is {extremes}. A model has only one; scale the pairs "
            "to one exposure."
        )


def _join_finite(parts: list[np.ndarray]) -> np.ndarray:
    joined = np.concatenate(parts, axis=1)
    return joined[:, np.isfinite(joined).all(axis=0)]
