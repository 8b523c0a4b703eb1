"""The loss of the blind mix, which gives examples in any units and of any difficulty equal say."""

import jax.numpy as jnp
from jax import Array

# Errors in the means of blocks count extra, since totals and means are what users measure.
_BLOCK_SIZE, _BLOCK_WEIGHT, _PLANE_WEIGHT = 16, 4, 12


def compute_blind_loss(output: Array, clean: Array, tolerance: Array) -> Array:
    """Return log(1 + mean squared error / tolerance²) of each (P, H, W, C) example."""
    is_valid = tolerance > 0
    errors = jnp.where(is_valid, output - clean, 0) / jnp.where(is_valid, tolerance, 1)
    *leading, height, width, channels = errors.shape
    size = min(_BLOCK_SIZE, height, width)
    blocks = errors[..., : height // size * size, : width // size * size, :]
    blocks = blocks.reshape(*leading, height // size, size, width // size, size, channels)
    axes = (-4, -3, -2, -1)
    total = (
        (errors**2).mean(axes)
        + _BLOCK_WEIGHT * (blocks.mean((-4, -2)) ** 2).mean(axes)
        + _PLANE_WEIGHT * (errors.mean((-3, -2), keepdims=True) ** 2).mean(axes)
    )
    return jnp.log1p(total / jnp.maximum(is_valid.mean(axes), 0.25))
