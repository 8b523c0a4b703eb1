"""The 2-D "same" generative convolution of a batch, in chunks that stay in cache.

Small images are concatenated along their width, and large ones are split into blocks. Images are
(N, H, W, C) and kernels (Q, kh, kw, C, O).
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrestore.layers.cpu import direct, planar
from jaxrestore.layers.cpu.blocks import fits_one_block, map_blocks, plan_blocks

_PLANAR = {"spectral": planar.correlate_spectral, "shifts": planar.correlate_shifts}
_CHUNK_AREA = 64 * 64


def correlate_batch(images: Array, kernel: Array, algorithm: str) -> Array:
    """Return the (N, H, W, O) output by the "direct", "spectral" or "shifts" algorithm."""
    chunks = _plan_chunks(images.shape)
    if algorithm != "direct":
        correlate = functools.partial(_correlate_strip, _PLANAR[algorithm])
        return _map_chunks(correlate, *chunks, images, kernel)
    costs = direct.estimate_fold_costs((chunks[1], *images.shape[1:]), kernel.shape)
    correlate = functools.partial(_map_chunks, direct.correlate_direct, *chunks)
    return direct.fold_columns(correlate, min(costs, key=costs.__getitem__), images, kernel)


def estimate_costs(shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> dict[str, float]:
    """Estimate each algorithm's time for the batch, in the unit of `planar.estimate_costs`."""
    count, height, width, _ = shape
    block_count, chunk_size = _plan_chunks(shape)
    fold_costs = direct.estimate_fold_costs((chunk_size, *shape[1:]), kernel_shape)
    width = chunk_size * (width + _get_gap(chunk_size, kernel_shape))
    if not fits_one_block(height, width):
        rows, columns = plan_blocks(height, width, (kernel_shape[1], kernel_shape[2]))
        block_count *= rows.block_count * columns.block_count
        height, width = rows.length, columns.length
    block_costs = planar.estimate_costs(height, width, kernel_shape)
    costs = {name: block_count * block_costs[f] for name, f in _PLANAR.items() if f in block_costs}
    return {"direct": count * min(fold_costs.values()), **costs}


def _plan_chunks(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the number of chunks, and of images in each."""
    count, height, width, _ = shape
    chunk_count = math.ceil(count / max(_CHUNK_AREA // (height * width), 1))
    return chunk_count, math.ceil(count / chunk_count)


def _map_chunks(
    correlate: Callable, chunk_count: int, chunk_size: int, images: Array, kernel: Array
) -> Array:
    if chunk_count == 1:
        return correlate(images, kernel)
    padded = jnp.pad(images, ((0, chunk_count * chunk_size - len(images)), (0, 0), (0, 0), (0, 0)))
    chunks = padded.reshape(chunk_count, chunk_size, *images.shape[1:])
    output = jax.lax.map(lambda chunk: correlate(chunk, kernel), chunks)
    return output.reshape(-1, *output.shape[2:])[: len(images)]


def _get_gap(chunk_size: int, kernel_shape: tuple[int, ...]) -> int:
    """Return the number of zero columns between two images of a strip."""
    return kernel_shape[2] // 2 if chunk_size > 1 else 0


def _correlate_strip(algorithm: Callable, images: Array, kernel: Array) -> Array:
    count, height, width, channels = images.shape
    _, kh, kw, _, outputs = kernel.shape
    pads = (0, 0), (0, 0), (0, 0), (0, _get_gap(count, kernel.shape))
    strip = jnp.pad(images.transpose(1, 3, 0, 2), pads).reshape(height, channels, -1)
    if fits_one_block(height, strip.shape[2]):
        output = algorithm(strip, kernel, 0)
    else:
        output = map_blocks(
            lambda taps, block, _: algorithm(block, taps, max(kh, kw)), kernel, strip, (kh, kw)
        )
    return output.reshape(height, outputs, count, -1)[..., :width].transpose(2, 0, 3, 1)
