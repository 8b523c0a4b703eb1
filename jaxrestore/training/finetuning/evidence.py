"""Whether what a starting model leaves in noisy images is noise, which training could remove.

Self-supervised training removes whatever it measures as noise, and its own score cannot show that
this was texture. So it runs only on evidence: the measured component is not negligible, it lies
all over a scene of greater contrast, and it has the even, Gaussian floor that textures lack.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxrestore.training.finetuning import noise_estimation

_MAX_IMAGES = 24
_MIN_SUPPORTING_FRACTION = 1 / 3  # Of the images. The others may have no flat part.

# Ratios of variances.
_MIN_REMAINING_PER_REMOVED = 0.5
_MIN_SCENE_PER_REMAINING = 3.0
_MIN_FLOOR_COVERAGE = 1 / 3  # Of the blocks at the floor to all. One textured surface gives less.
_MAX_FLOOR_SPREAD = 2.4  # From the 0.03 to the 0.3 quantile of blocks. Noise gives 1.3 to 2.
_MAX_KURTOSIS = 3.6  # A Gaussian's is 3.

_KERNEL_RADIUS, _BLOCK_SIZE = 8, 16
_MIN_FREQUENCY = 0.06  # In cycles a pixel. Below it lies mostly scene.

_LITTLE_NOISE = "it leaves too little measurable noise in these images to learn from"
_MAYBE_TEXTURE = (
    "what it leaves in these images cannot be told from texture, so training could erase detail; "
    "pairs would settle that"
)


def find_reason_to_keep_init(
    images: Sequence[np.ndarray], initial_estimates: Sequence[np.ndarray]
) -> str | None:
    """Return why training on these (P, H, W, C) stacks alone is unsafe or useless, or None."""
    rng = np.random.default_rng(0)
    indices = np.unique(np.linspace(0, len(images) - 1, _MAX_IMAGES).astype(int))
    reasons = Counter(
        _assess_image(rng, images[index], initial_estimates[index])
        for index in indices
        if np.isfinite(images[index]).any()
    )
    if reasons[None] >= _MIN_SUPPORTING_FRACTION * reasons.total():
        return None
    return max((_LITTLE_NOISE, _MAYBE_TEXTURE), key=reasons.__getitem__)


def _assess_image(
    rng: np.random.Generator, image: np.ndarray, initial_estimate: np.ndarray
) -> str | None:
    from scipy import ndimage, signal  # Late, to keep it out of a cold start.

    squares = noise_estimation.sample_squares(rng, image, initial_estimate)
    noise, (noisy, estimated) = noise_estimation.fit_noise_model(squares), squares
    brightness = ndimage.uniform_filter(noisy.mean(axis=-1), (1, 9, 9))
    variance = np.interp(brightness, noise.brightness, noise.variance)
    remaining = variance.mean() * noise.power.mean()
    if remaining <= _MIN_REMAINING_PER_REMOVED * np.mean((noisy - estimated) ** 2):
        return _LITTLE_NOISE
    scene = _split_blocks(estimated.mean(axis=-1), 2 * _BLOCK_SIZE).mean(axis=1).var()

    # A filter matched to the measured spectrum shows the component with the least of the scene.
    frequencies = np.fft.fftfreq(len(noise.power))
    is_passed = np.hypot(frequencies[:, None], frequencies) > _MIN_FREQUENCY
    kernel = np.fft.ifft2(np.sqrt(noise.power[..., 0]) * is_passed).real
    window = np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1)
    kernel = kernel[np.ix_(window, window)]
    filtered = signal.fftconvolve(noisy.mean(axis=-1), (kernel - kernel.mean())[None], "valid")
    inner = slice(_KERNEL_RADIUS, -_KERNEL_RADIUS)
    filtered /= np.sqrt(variance[:, inner, inner])
    # Saturated and blank areas have no noise to show.
    is_varied = np.ptp(_split_blocks(noisy[..., 0], _BLOCK_SIZE), axis=1) > 0
    is_usable = is_varied.reshape(len(noisy), -1).all(axis=1)
    filtered, brightness = filtered[is_usable], brightness[is_usable, inner, inner]
    if len(filtered) < 3 or not filtered.any():
        return _LITTLE_NOISE
    energies = (_split_blocks(filtered, _BLOCK_SIZE) ** 2).mean(axis=1)
    levels = _split_blocks(brightness, _BLOCK_SIZE).mean(axis=1)
    lowest, low = np.quantile(energies, [0.03, 0.3])
    flat = filtered[np.argsort((filtered**2).mean(axis=(1, 2)))[: len(filtered) // 3]]
    is_noise = (
        scene >= _MIN_SCENE_PER_REMAINING * remaining
        and levels[energies <= 1.5 * low].var() >= _MIN_FLOOR_COVERAGE * levels.var()
        and low <= _MAX_FLOOR_SPREAD * lowest
        and np.mean(flat**4) <= _MAX_KURTOSIS * np.mean(flat**2) ** 2
    )
    return None if is_noise else _MAYBE_TEXTURE


def _split_blocks(squares: np.ndarray, size: int) -> np.ndarray:
    """(N, S, S) → (N · (S / size)², size²)."""
    count = squares.shape[1] // size
    return squares.reshape(-1, size, count, size).swapaxes(1, 2).reshape(-1, size * size)
