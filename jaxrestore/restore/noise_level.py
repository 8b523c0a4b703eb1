"""Measure an image's noise with the bundled model."""

from typing import Any

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.arrays import convert_to_array
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.block_sampling import sample_blocks
from jaxrestore.restore.denoise import denoise
from jaxrestore.restore.layout import mask_padding, split_masked_stacks

MAX_PLANE_COUNT = 4
_CROP_SIZE, _MAX_CROP_COUNT = 256, 8
_BLOCK_SIZE = 32


def estimate_noise(image: Any, *, mask: Any = None, channel_axis: ChannelAxis = "auto") -> float:
    """Return the standard deviation of the noise in `image`, in the image's units.

    Where it varies, with the signal or the channel, the result is the median over blocks of 32×32
    pixels. The arguments are as for `denoise`. A large image or a stack is sampled, so the time
    does not grow with it.

    Example:
        >>> round(estimate_noise(np.random.default_rng(0).normal(100, 5, (128, 128))))
        5
    """
    stacks, valid_mask, _ = split_masked_stacks(convert_to_array(image), mask, None, channel_axis)
    count = min(len(stacks), MAX_PLANE_COUNT)
    indices = (2 * np.arange(count) + 1) * len(stacks) // (2 * count)
    stacks, valid_mask = stacks[indices], None if valid_mask is None else valid_mask[indices]
    if valid_mask is not None and not valid_mask.any():
        raise InputError("The image has no valid pixels in which to measure the noise.")
    valid_mask = mask_padding(stacks, valid_mask)
    masks = np.broadcast_to(True if valid_mask is None else valid_mask, stacks.shape)

    variances = []
    for plane, plane_mask in zip(stacks[:, 0], masks[:, 0], strict=True):
        size = max(plane.shape[:2]) if plane[..., 0].size <= 4 * _CROP_SIZE**2 else _CROP_SIZE
        crops, crop_masks = (
            np.moveaxis(array, -1, 0)
            for array in sample_blocks(plane, plane_mask, size, _MAX_CROP_COUNT // count)
        )
        denoised = denoise(crops, mask=crop_masks, dtype=float, channel_axis=-1)
        variances += list(map(_measure_variances, crops.astype(float), denoised, crop_masks))
    variance = np.concatenate(variances)
    return float(np.sqrt(max(np.median(variance), 0))) if variance.size else 0.0


def _measure_variances(noisy: np.ndarray, denoised: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return cov(noisy − denoised, noisy) in each block that is well filled with valid pixels.

    For the posterior mean this is the noise's variance, whatever the scene. The variance of what
    was removed is lower, by the noise that no denoiser can tell from the scene.
    """
    values, masks = sample_blocks(noisy, mask, _BLOCK_SIZE, noisy.size)
    removed = values - sample_blocks(denoised, mask, _BLOCK_SIZE, noisy.size)[0]
    counts = masks.sum((0, 1))
    is_filled = counts >= max(counts.max() / 2, 2)
    counts = np.maximum(counts, 1)
    covariances = (removed * (values - values.sum((0, 1)) / counts)).sum((0, 1)) / counts
    return covariances[is_filled]
