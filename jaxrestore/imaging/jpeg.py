"""The loss of baseline JPEG compression, with libjpeg's defaults, as a traceable function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

# The example quantisation tables of the JPEG standard, which libjpeg uses at quality 50.
_LUMA_STEPS = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_CHROMA_STEPS = np.pad(
    [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]],
    (0, 4),
    constant_values=99,
)
_RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)
_DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)


@jax.jit
def compress_jpeg(image: Array, quality: ArrayLike) -> Array:
    """Return (..., H, W, C) images in [0, 1] as decoded after compression at `quality`, 1 to 100.

    Three channels are coded as YCbCr with 4:2:0 subsampling, and any other number as grey planes.
    """
    quality = jnp.round(quality).astype(jnp.int32)
    planes = _round_to_byte(255 * jnp.moveaxis(image, -1, 0) - 128)
    if len(planes) != 3:
        planes = _quantize_blocks(planes, _LUMA_STEPS, quality)
    else:
        height, width = planes.shape[-2:]
        planes = _round_to_byte(_mix_channels(_RGB_TO_YCBCR, planes))
        luma = _quantize_blocks(planes[:1], _LUMA_STEPS, quality)
        chroma = _quantize_blocks(_downsample(planes[1:]), _CHROMA_STEPS, quality)
        chroma = chroma[..., : (height + 1) // 2, : (width + 1) // 2]
        doubled_shape = (*chroma.shape[:-2], *(2 * size for size in chroma.shape[-2:]))
        chroma = jnp.round(jax.image.resize(chroma, doubled_shape, "linear")[..., :height, :width])
        planes = _mix_channels(np.linalg.inv(_RGB_TO_YCBCR), jnp.concatenate([luma, chroma]))
    return jnp.moveaxis(_round_to_byte(planes) + 128, 0, -1) / 255


def _round_to_byte(values: Array) -> Array:
    """Round to the signed 8-bit samples that JPEG transforms."""
    return jnp.clip(jnp.round(values), -128, 127)


def _mix_channels(matrix: np.ndarray, planes: Array) -> Array:
    return jnp.tensordot(matrix.astype(planes.dtype), planes, 1, precision="highest")


def _split_blocks(planes: Array, size: int) -> Array:
    """(..., H, W) → (..., rows, size, columns, size), repeating the last row and column."""
    pads = [(0, 0)] * (planes.ndim - 2) + [(0, -length % size) for length in planes.shape[-2:]]
    padded = jnp.pad(planes, pads, "edge")
    return padded.reshape(*planes.shape[:-2], padded.shape[-2] // size, size, -1, size)


def _downsample(planes: Array) -> Array:
    sums = _split_blocks(planes, 2).sum((-3, -1))
    return (sums + 1 + jnp.arange(sums.shape[-1]) % 2) // 4  # Ties go down and up in turn.


def _quantize_blocks(planes: Array, base_steps: np.ndarray, quality: Array) -> Array:
    """Round the DCT of each 8×8 block of (..., H, W) to multiples of the scaled `base_steps`."""
    percentage = jnp.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    steps = jnp.clip((base_steps.astype(np.int32) * percentage + 50) // 100, 1, 255)[:, None]

    def transform(basis: np.ndarray, blocks: Array) -> Array:
        basis = basis.astype(blocks.dtype)
        return jnp.einsum("ui,...icj,vj->...ucv", basis, blocks, basis, precision="highest")

    ratios = transform(_DCT, _split_blocks(planes, 8)) / steps
    # Ties round away from zero. They are common in flat blocks, so rounding errors must not decide.
    blocks = transform(_DCT.T, jnp.round(ratios * (1 + 1e-5)) * steps)
    decoded = blocks.reshape(*planes.shape[:-2], 8 * blocks.shape[-4], -1)
    return _round_to_byte(decoded[..., : planes.shape[-2], : planes.shape[-1]])
