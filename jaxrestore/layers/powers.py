"""Powers as channels, which makes a generative convolution an ordinary one."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.lax import PrecisionLike

from jaxrestore.layers.geometry import Geometry, correlate


def correlate_powers(
    geometry: Geometry,
    groups: int,
    precision: PrecisionLike,
    x: Array,
    kernel: Array,
    convolve: Callable = correlate,
) -> Array:
    """Return Σ_q correlate(x**q, kernel[q − 1]) for (N, *spatial, C), as one convolution."""
    powers, flat_kernel = stack_powers(x, len(kernel), groups), stack_kernel(kernel)
    return convolve(powers, flat_kernel, geometry, feature_group_count=groups, precision=precision)


def stack_powers(x: Array, order: int, groups: int = 1) -> Array:
    """(..., C) → (..., Q·C): for each group in turn, its channels to the powers 1 to Q."""
    grouped = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
    powers = jnp.concatenate([grouped**q for q in range(1, order + 1)], axis=-1)
    return powers.reshape(*x.shape[:-1], order * x.shape[-1])


def stack_kernel(kernel: Array) -> Array:
    """(Q, *window, C, O) → (*window, Q·C, O), to match `stack_powers`."""
    return jnp.moveaxis(kernel, 0, -3).reshape(*kernel.shape[1:-2], -1, kernel.shape[-1])


def unstack_kernel(kernel: Array, order: int) -> Array:
    """(*window, Q·C, O) → (Q, *window, C, O), the inverse of `stack_kernel`."""
    return jnp.moveaxis(kernel.reshape(*kernel.shape[:-2], order, -1, kernel.shape[-1]), -3, 0)
