"""Measure the noise that the starting model leaves, and make training pairs with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrestore.imaging.filling import fill_invalid
from jaxrestore.training.crops import sample_crop

_SQUARE_SIZE, _BLOCK_SIZE = (
    64,
    16,
)  # Squares resolve stripes; blocks fit between the picture's details.
_SQUARE_COUNT = 100  # Sampled from an image.
_MIN_VALID = 0.95  # The fraction of a square that is not masked.
_FLATTEST_SQUARES, _FLATTEST_BLOCKS = 8, 32
_BIN_EDGES = np.array([0.2, 0.4, 0.6, 0.8, 0.95])  # Quantiles of brightness.
_FLAT_FRACTION = 0.2  # Of the blocks at each brightness.
_CLAMP_QUANTILE = 0.35  # Of a set's images. The others may have no flat part.
_PEAK_FRACTION = 0.18  # Of all power, in 3×3 frequencies. Their mirror image holds as much again.
_SHADING_WIDTH = 3  # Of the blur that is subtracted, lest a gradient leak into all frequencies.

# Frequencies in cycles a pixel: of a block's cosines, and of a square's Fourier transform.
_COARSE = 0.09  # Below it lies mostly picture.
_FINE = 0.22  # Above it lies mostly noise.
_COSINES = np.hypot(*np.indices((_BLOCK_SIZE, _BLOCK_SIZE))) / (2 * _BLOCK_SIZE)
_WAVES = np.stack(np.meshgrid(*[np.fft.fftfreq(_SQUARE_SIZE)] * 2, indexing="ij"))
_RADIUS = np.hypot(*_WAVES)


class NoiseEstimate(NamedTuple):
    """Gaussian noise with one spectrum, and a variance that follows the brightness."""

    brightness: np.ndarray  # (bins,), rising.
    variance: np.ndarray  # (bins,), relative.
    power: np.ndarray  # (64, 64, C): Fourier over rows and columns, cosine over channels.


def sample_squares(
    rng: np.random.Generator, image: np.ndarray, initial_estimate: np.ndarray
) -> np.ndarray:
    """Return (2, N, 64, 64, C) aligned squares of two (P, H, W, C) stacks, with masks filled."""
    planes = rng.integers(len(image), size=_SQUARE_COUNT)
    crops = [
        sample_crop(rng, [image[i], initial_estimate[i]], _SQUARE_SIZE, _MIN_VALID) for i in planes
    ]
    squares = np.stack(crops, axis=1)
    return fill_invalid(squares, np.isfinite(squares))


def fit_noise_model(squares: np.ndarray) -> NoiseEstimate:
    """Estimate the noise that the two views of `sample_squares` share, where they are flat."""
    from scipy import fft, ndimage  # Late, to keep it out of a cold start.

    levels, variance, expected, structure = _measure_blocks(_split_blocks(squares))
    squares = fft.dct(squares, norm="ortho")
    squares -= ndimage.gaussian_filter(squares, (0, 0, _SHADING_WIDTH, _SHADING_WIDTH, 0))

    def select_flattest(parts: np.ndarray, count: int) -> np.ndarray:
        unit, roughness = (v.reshape(parts.shape[1], -1).mean(1) for v in (expected, structure))
        indices = np.argsort(roughness / unit)[:count]
        return parts[:, indices] / np.sqrt(unit[indices, None, None, None])

    # Squares give the spectrum its fine shape, and flatter blocks say what fraction of it is noise.
    flat_squares = select_flattest(squares, _FLATTEST_SQUARES)
    noise = _compute_cross_spectrum(select_flattest(_split_blocks(squares), _FLATTEST_BLOCKS))
    noise_fraction = np.minimum(
        noise / (_compute_cross_spectrum(_split_blocks(flat_squares)) + 1e-20), 1
    )
    high_pass_gain = 1 - np.exp(-2 * (np.pi * _SHADING_WIDTH * np.maximum(_RADIUS, _COARSE)) ** 2)
    power = noise_fraction * _compute_cross_spectrum(flat_squares) / high_pass_gain[..., None] ** 2
    power = _extrapolate_low_frequencies(power)
    # One steady wave may be a lattice as well as interference, and neither is Gaussian.
    peak = 9 * ndimage.uniform_filter(power.sum(axis=-1), 3, mode="wrap").max()
    return NoiseEstimate(levels, variance, power * (peak < _PEAK_FRACTION * power.sum()))


def _split_blocks(squares: np.ndarray) -> np.ndarray:
    """(2, N, 64, 64, C) → (2, 16 N, 16, 16, C)."""
    blocks_per_side, channels = _SQUARE_SIZE // _BLOCK_SIZE, squares.shape[-1]
    grid = squares.reshape(2, -1, _BLOCK_SIZE, blocks_per_side, _BLOCK_SIZE, channels)
    return grid.swapaxes(2, 3).reshape(2, -1, _BLOCK_SIZE, _BLOCK_SIZE, channels)


def _measure_blocks(blocks: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return some brightnesses and their noise variances, and each block's noise and structure."""
    from scipy import fft

    noisy, estimated = fft.dctn(blocks, axes=(2, 3, 4), norm="ortho")
    brightness = blocks[0].mean(axis=(1, 2, 3))
    structure = (estimated[:, (_COSINES > 0) & (_COSINES < _COARSE)] ** 2).mean(axis=(1, 2))
    # Saturated and blank blocks have no noise to show, so they come last.
    structure[np.ptp(blocks[0], axis=(1, 2)).max(axis=1) == 0] = np.inf

    bins = np.split(np.argsort(brightness), (_BIN_EDGES * len(brightness)).astype(int))
    flat = [part[np.argsort(structure[part])[: int(len(part) * _FLAT_FRACTION)]] for part in bins]
    levels = np.array([brightness[part].mean() for part in flat])
    variance = np.array([(noisy[part][:, _COSINES > _FINE] ** 2).mean() for part in flat]) + 1e-20
    return levels, variance, np.interp(brightness, levels, variance), structure


def _compute_cross_spectrum(pairs: np.ndarray) -> np.ndarray:
    """Return the mean cross-spectrum of (2, N, side, side, C), on a square's frequencies."""
    from scipy import fft

    spectra = fft.fft2(pairs, (_SQUARE_SIZE, _SQUARE_SIZE), axes=(2, 3))
    shared, own = (spectra * spectra[1].conj()).real.mean(axis=1) / pairs.shape[2] ** 2
    # Strong noise that the estimate lacks, such as impulses, still correlates with it by chance.
    return shared.clip(0, 2 * own)


def _extrapolate_low_frequencies(power: np.ndarray) -> np.ndarray:
    """Replace the coarsest power, which the picture hides, by the trend further out."""
    # Each direction goes on by itself, as a stripe's does. The median leaves out lone peaks.
    steps = np.linspace(0.1, 0.2, 7)[:, None, None] * _SQUARE_SIZE / np.maximum(_RADIUS, 1e-9)
    outer = np.median(power[tuple(np.rint(_WAVES[:, None] * steps).astype(int))], axis=0)
    near, far = (power[np.abs(_RADIUS - ring) < 0.03].mean(0) + 1e-20 for ring in (0.125, 0.19))
    inner = outer * np.clip(near / far, 1, 4)
    is_coarse = _RADIUS < _COARSE
    inner[0, 0] = inner[is_coarse][1:].mean(axis=0)
    return np.where(is_coarse[..., None], inner, power)


def estimate_noises(
    rng: np.random.Generator, visited: Sequence[Sequence[np.ndarray]]
) -> list[NoiseEstimate]:
    """Estimate the noise of each [stack, initial estimate]; a lone [stack] is its own estimate."""
    return clamp_noise_estimates(
        [fit_noise_model(sample_squares(rng, views[0], views[-1])) for views in visited]
    )


def clamp_noise_estimates(estimates: Sequence[NoiseEstimate]) -> list[NoiseEstimate]:
    """Clamp the total power of each of `estimates` to the 0.35 quantile of those totals.

    Texture inflates single estimates, whereas the noise level is common to the data set.
    """
    totals = (
        np.array([noise.power.sum() * np.median(noise.variance) for noise in estimates]) + 1e-40
    )
    factors = np.minimum(np.quantile(totals, _CLAMP_QUANTILE, method="lower") / totals, 1)
    return [
        noise._replace(power=noise.power * f) for noise, f in zip(estimates, factors, strict=True)
    ]


def sample_noise(rng: np.random.Generator, noise: NoiseEstimate, image: np.ndarray) -> np.ndarray:
    """Return new noise for (H, W, C), a noisy part of the image that `noise` was measured on."""
    from scipy import fft, ndimage

    white = fft.fft2(rng.standard_normal(noise.power.shape), axes=(0, 1))
    square = fft.idct(fft.ifft2(white * np.sqrt(noise.power), axes=(0, 1)).real, norm="ortho")
    coloured = square[np.ix_(*(np.arange(size) % _SQUARE_SIZE for size in image.shape[:2]))]
    image = fill_invalid(image, np.isfinite(image))
    brightness = ndimage.uniform_filter(image.mean(axis=-1), 3)
    variance = np.interp(brightness, noise.brightness, noise.variance)
    # Small bright spots fill no block; photon noise goes on growing in them.
    slope = (noise.variance[-1] - noise.variance[0]) / (np.ptp(noise.brightness) + 1e-12)
    variance += max(slope, 0) * np.maximum(brightness - noise.brightness[-1], 0)
    # Impulses and saturated values are known by being exactly extreme, so they must stay so.
    return coloured * np.sqrt(variance)[..., None] * (image > image.min()) * (image < image.max())


def recorrupt(
    rng: np.random.Generator, noise: NoiseEstimate, noisy: np.ndarray, initial_estimate: np.ndarray
) -> np.ndarray:
    """Return (y + z, estimate − z) for (P, H, W, C) and new noise z; their noises are unrelated.

    Learning one from the other is then, on average, learning the clean image. This is
    Recorrupted-to-Recorrupted (Pang et al., 2021); it holds for noise that neighbours share.
    Its other form (y + αz, estimate − z/α) magnifies any error in `noise` if α is below 1.
    """
    new_noise = np.stack([sample_noise(rng, noise, plane) for plane in noisy])
    return np.stack([noisy + new_noise, initial_estimate - new_noise])
