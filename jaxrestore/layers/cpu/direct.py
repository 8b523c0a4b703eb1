"""The "direct" algorithm: XLA's convolution, with adjacent columns folded into channels.

XLA computes 32 output channels at a time, and folding fills them when a layer has fewer.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrestore.layers.cpu.gradients import correlate_with_product_gradient
from jaxrestore.layers.geometry import round_up
from jaxrestore.layers.powers import stack_kernel, stack_powers

_CACHE_ELEMENT_COUNT = 2**21


def correlate_direct(images: Array, kernel: Array) -> Array:
    """Map (N, H, W, C) images by a (Q, kh, kw, C, O) kernel, with zero "same" padding."""
    return correlate_with_product_gradient(stack_powers(images, len(kernel)), stack_kernel(kernel))


def fold_columns(function: Callable, fold: int, images: Array, kernel: Array) -> Array:
    """Return the "same" correlation `function(images, kernel)`, with `fold` columns as one."""
    if fold == 1:
        return function(images, kernel)
    count, height, width, _ = images.shape
    shape, kw = _get_folded_shape(kernel.shape, fold), kernel.shape[2]
    tap, source, target = np.indices((shape[2], fold, fold))
    offsets = (tap - (shape[2] - 1) // 2) * fold + source - target
    one_hot = (offsets[..., None] == np.arange(kw) - (kw - 1) // 2).astype(kernel.dtype)
    banded = jnp.einsum("jstk,qikco->qijscto", one_hot, kernel, precision="highest")
    padded = jnp.pad(images, ((0, 0), (0, 0), (0, -width % fold), (0, 0)))
    output = function(padded.reshape(count, height, -1, shape[3]), banded.reshape(shape))
    return output.reshape(count, height, -1, kernel.shape[-1])[:, :, :width]


def estimate_fold_costs(shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> dict[int, float]:
    """Estimate the time for each image of an (N, H, W, C) chunk, for each value of `fold`."""
    count, height, width, _ = shape
    costs = {}
    for fold in (1, 2, 4, 8):
        _, kh, kw, _, outputs = folded_shape = _get_folded_shape(kernel_shape, fold)
        # The gradient copies each output for every tap, which costs more out of cache.
        pixels, copies = height * math.ceil(width / fold), kh * kw * outputs
        copy_cost = 12 if count * pixels * copies < _CACHE_ELEMENT_COUNT else 80
        costs[fold] = pixels * (estimate_xla_cost(folded_shape) + copy_cost * copies)
    return costs


def estimate_xla_cost(kernel_shape: tuple[int, ...]) -> float:
    """Estimate the time for one output pixel of XLA's convolution."""
    order, *window, channels, outputs = kernel_shape
    return math.prod(window) * max(order * channels, 4) * round_up(outputs, 32)


def _get_folded_shape(kernel_shape: tuple[int, ...], fold: int) -> tuple[int, ...]:
    order, kh, kw, channels, outputs = kernel_shape
    taps = math.ceil((kw - 1) // 2 / fold) + 1 + math.ceil(kw // 2 / fold)
    return order, kh, taps, fold * channels, fold * outputs
