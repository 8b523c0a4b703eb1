"""Noises for an image or a stack. Each function returns an `Example`."""

import io
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage, special

from jaxrestore.training.synthesis.sampler import LUMA_WEIGHTS, Sampler, blur_image

PHOTO_TOLERANCE = 2.5 / 255


class Example(NamedTuple):
    """A training pair in any units.

    Attributes:
        tolerance: The error below which the loss no longer falls. It broadcasts against the
            images, so it also weights their pixels, and 0 marks an invalid pixel.
    """

    noisy: Any
    clean: Any
    tolerance: Any


def add_no_noise(sampler: Sampler, clean: np.ndarray) -> Example:
    clean = np.rint(255 * clean) / 255
    return Example(clean, clean, 1.2 * PHOTO_TOLERANCE)


def add_faint_noise(sampler: Sampler, clean: np.ndarray) -> Example:
    noisy = clean + sampler.sample_log_uniform(0.001, 0.008) * sampler.sample_normal(clean.shape)
    noisy = _compress_jpeg(sampler, noisy) if sampler.sample_bool(0.4) else _quantize(noisy)
    return Example(noisy, noisy + 0.3 * (clean - noisy), 1.5 * PHOTO_TOLERANCE)


def add_severe_gaussian_noise(sampler: Sampler, clean: np.ndarray) -> Example:
    low, high = sampler.choose_weighted({(8, 18): 1, (18, 35): 4.5, (35, 60): 3, (60, 105): 2})
    return _add_white_noise(sampler, clean, sampler.sample_uniform(low, high) / 255)


def add_gaussian_noise(sampler: Sampler, clean: np.ndarray) -> Example:
    return _add_white_noise(sampler, clean, sampler.sample_log_uniform(2.5, 180) / 255)


def add_impulses(sampler: Sampler, clean: np.ndarray) -> Example:
    clean = noisy = clean.clip(0, 1)
    is_dense = sampler.sample_bool(0.75)
    rate = sampler.sample_uniform(0.15, 0.65) if is_dense else sampler.sample_log_uniform(2e-3, 0.2)
    if sampler.sample_bool(0.18):
        sigma = sampler.sample_log_uniform(0.01, 0.15)
        noisy = (clean + sigma * sampler.sample_normal(clean.shape)).clip(0, 1)
    shape = (*clean.shape[:-1], 1) if sampler.sample_bool(0.3) else clean.shape
    samples = sampler.rng.random(shape, np.float32)
    salt_rate = rate * sampler.choose_weighted({0.5: 12, 0.0: rate < 0.06, 1.0: 1})
    return Example(np.where(samples < rate, samples < salt_rate, noisy), clean, PHOTO_TOLERANCE)


def add_speckle(sampler: Sampler, clean: np.ndarray) -> Example:
    low, high = (3, 8) if sampler.sample_bool(0.6) else (0.9, 40)
    looks = sampler.sample_log_uniform(low, high)
    noisy = clean * _sample_speckle(sampler, clean.shape, looks, sampler.sample_bool(0.12))
    return Example(_quantize(noisy) if sampler.sample_bool(0.1) else noisy, clean, PHOTO_TOLERANCE)


def add_radar_speckle(sampler: Sampler, clean: np.ndarray) -> Example:
    """Speckle of few looks, in intensity, amplitude, decibels or as scaled for display."""
    looks = 1 if sampler.sample_bool(0.65) else sampler.sample_log_uniform(1, 8)
    speckle = _sample_speckle(sampler, clean.shape, looks, sampler.sample_bool(0.5))
    unit = sampler.choose_weighted({"intensity": 5, "amplitude": 2, "display": 2, "decibels": 1})
    if unit == "decibels":
        noise = np.log(speckle + 1e-6)
        return Example(np.log(clean) + noise - noise.mean(), np.log(clean), noise.std() / 12)
    if unit != "intensity":
        clean, speckle = np.sqrt(clean), np.sqrt(speckle) / np.sqrt(speckle).mean()
    noisy = clean * speckle
    if unit == "display":
        white = noisy.mean() + sampler.sample_uniform(2, 4) * noisy.std()
        noisy, clean = _quantize(noisy / white), np.minimum(clean / white, 1)
    # A weight that followed each pixel's own value would bias the estimate downward.
    envelope = blur_image(ndimage.maximum_filter(clean, 5, axes=(-3, -2)), 2)
    return Example(noisy, clean, envelope * speckle.std() / 14)


def add_photon_noise(sampler: Sampler, clean: np.ndarray) -> Example:
    """Counts from 0.01 to 300 a pixel, with or without a detector's own noise."""
    low, high = (0.01, 1.5) if sampler.sample_bool(0.45) else (1, 300)
    mean_count = sampler.sample_log_uniform(low, high)
    if sampler.channels > 1 and sampler.sample_bool(0.4):
        mean_count *= np.exp(sampler.sample_color(-2, 2))
    clean = (clean + 1e-3) * (mean_count / (clean.mean() + 1e-3))
    clean += sampler.sample_bool(0.2) * sampler.sample_uniform(0, 2) * mean_count
    noisy = sampler.rng.poisson(clean).astype(np.float32)
    variance = clean.reshape(-1, clean.shape[-1]).mean(0) + 0.002
    if sampler.sample_bool(0.35):
        read_sigma = sampler.sample_log_uniform(0.05, 1.5) * max(1, variance.mean() ** 0.5)
        noisy += read_sigma * sampler.sample_normal(clean.shape)
        variance = variance + read_sigma**2
    return Example(noisy, clean, np.sqrt(variance) / 16)


def add_scanner_noise(sampler: Sampler, clean: np.ndarray) -> Example:
    """A photomultiplier: each photon has a random gain, and may leak into the next pixels."""
    clean = (clean + 1e-3) * (sampler.sample_log_uniform(0.1, 20) / (clean.mean() + 1e-3))
    counts = sampler.rng.poisson(clean)
    order = sampler.sample_log_uniform(2, 30)
    noise = sampler.rng.standard_gamma(order * counts, dtype=np.float32) / order - clean
    leaks = sampler.sample_bool(0.55)
    widths = leaks * sampler.sample_uniform(0.2, 0.42), leaks * sampler.sample_uniform(0.2, 0.55)
    clean = blur_image(clean, *widths)
    noisy = clean + blur_image(noise, *widths)
    noisy += sampler.sample_log_uniform(0.01, 0.3) * sampler.sample_normal(clean.shape)
    if sampler.sample_bool(0.7):
        gain, offset = sampler.sample_log_uniform(2, 12), sampler.rng.random()
        noisy = (np.rint(gain * noisy + offset) - offset) / gain
    return Example(noisy, clean, np.sqrt(clean.mean()) / 14)


def add_rician_noise(sampler: Sampler, clean: np.ndarray) -> Example:
    sigma = sampler.sample_log_uniform(0.01, 0.15)
    clean = clean * (sampler.sample_field(60) > sampler.sample_uniform(-2, 0))
    real, imaginary = sigma * sampler.sample_normal((2, *clean.shape))
    # Within 1 % of the expected magnitude, which is the target so that means are kept.
    expected = (clean**4 + 2.2 * (clean * sigma) ** 2 + (np.pi / 2) ** 2 * sigma**4) ** 0.25
    return Example(np.hypot(clean + real, imaginary), expected, sigma / 8)


def add_correlated_noise(sampler: Sampler, clean: np.ndarray) -> Example:
    width = sampler.sample_uniform(0.35, 1.2)
    other_width = width if sampler.sample_bool(0.75) else sampler.sample_uniform(0, 0.6)
    widths = (width, other_width) if sampler.sample_bool(0.5) else (other_width, width)
    noise = blur_image(sampler.sample_normal(clean.shape), *widths)
    if sampler.sample_bool(0.35):  # Filtered backprojection leaves band-pass noise.
        noise -= sampler.sample_uniform(0.3, 0.95) * blur_image(noise, 1.5)
    if sampler.sample_bool(0.7):
        clean = blur_image(clean, width)
    sigma = sampler.sample_log_uniform(2, 45) / 255
    return Example(clean + sigma / noise.std() * noise, clean, min(PHOTO_TOLERANCE, sigma / 4))


def add_camera_noise(sampler: Sampler, clean: np.ndarray) -> Example:
    """What demosaicing, in-camera smoothing and JPEG leave: fine grain and coarse blotches."""

    def sample_grain(channels: int, low: float, high: float) -> np.ndarray:
        white = sampler.sample_normal((*clean.shape[:-1], channels))
        grain = blur_image(white, sampler.sample_log_uniform(low, high))
        return grain / grain.std()

    clean = clean.clip(0, 1) * sampler.sample_uniform(0.35, 1)
    noise = sample_grain(1, 0.35, 0.95) + sampler.sample_uniform(0, 0.6) * sample_grain(1, 1, 3)
    luma = clean
    if sampler.channels > 1:
        blotches = sample_grain(3, 1.2 if sampler.sample_bool(0.8) else 0.5, 3.5)
        noise = noise + sampler.sample_log_uniform(0.3, 1.5) * (blotches - blotches @ LUMA_WEIGHTS)
        luma = clean @ LUMA_WEIGHTS
    # The tone curve decides whether noise rises or falls with brightness.
    profile = (luma + sampler.sample_log_uniform(0.03, 0.3)) ** sampler.sample_uniform(-0.6, 0.4)
    sigma = sampler.sample_log_uniform(1.5, 6 if sampler.sample_bool(0.6) else 20) / 255
    noisy = clean + sigma / profile.mean() * profile * noise
    noisy = _compress_jpeg(sampler, noisy) if sampler.sample_bool(0.75) else _quantize(noisy)
    return Example(noisy, clean, 0.3 * PHOTO_TOLERANCE)


def _add_white_noise(sampler: Sampler, clean: np.ndarray, sigma: float) -> Example:
    shape = (*clean.shape[:-1], 1) if sampler.sample_bool(0.03) else clean.shape
    noisy = clean + sigma * sampler.sample_normal(shape)
    if sigma < 0.3 and clean.max() <= 1 and sampler.sample_bool(0.15):
        # The target is the clipped mean. A network that undid clipping would darken sparse photons.
        noisy = _quantize(noisy)
        clean = _expect_positive_part(clean, sigma) - _expect_positive_part(clean - 1, sigma)
    return Example(noisy, clean, max(min(PHOTO_TOLERANCE, sigma / 3), sigma / 15))


def _expect_positive_part(mean: np.ndarray, sigma: float) -> np.ndarray:
    """Return E[max(x, 0)] for a Gaussian x."""
    density = np.exp(-0.5 * np.minimum((mean / sigma) ** 2, 80)) / np.sqrt(2 * np.pi)
    return mean * special.ndtr(mean / sigma) + sigma * density


def _sample_speckle(
    sampler: Sampler, shape: tuple[int, ...], looks: float, is_oversampled: bool
) -> np.ndarray:
    if not is_oversampled:
        return sampler.rng.standard_gamma(looks, shape, np.float32) / looks
    fields = sampler.sample_normal((2 * min(round(looks), 4), *shape))
    widths = (sampler.sample_uniform(0.4, 1) * sampler.sample_uniform(0.85, 1.2) for _ in range(2))
    speckle = (blur_image(fields, *widths) ** 2).sum(0)
    return speckle / speckle.mean()


def _quantize(image: np.ndarray) -> np.ndarray:
    return np.rint(255 * image.clip(0, 1)) / 255


def _compress_jpeg(sampler: Sampler, image: np.ndarray) -> np.ndarray:
    rows = np.rint(255 * image.clip(0, 1)).astype(np.uint8).reshape(-1, *image.shape[-2:])
    # A random origin keeps JPEG's blocks from lining up with the network's.
    offset = sampler.sample_integer(0, 7)
    rows = np.pad(rows, [(offset, 0), (offset, 0), (0, 0)], "edge")
    file = io.BytesIO()
    options = {
        "quality": sampler.sample_integer(78, 99),
        "subsampling": sampler.sample_integer(0, 2),
    }
    Image.fromarray(rows if image.shape[-1] == 3 else rows[..., 0]).save(file, "JPEG", **options)
    return np.asarray(Image.open(file), np.float32)[offset:, offset:].reshape(image.shape) / 255
