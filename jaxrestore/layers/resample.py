"""The shifts of super neurons (Kiranyaz et al., "Super Neurons")."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrestore.errors import InputError


def shift_channels(x: ArrayLike, shifts: ArrayLike) -> Array:
    """Return y[..., p, c] = x[..., p + shifts[c], c], interpolated linearly, with zeros outside.

    Args:
        x: (..., *spatial, C).
        shifts: (C, rank), in pixels and in the order of the spatial axes.
    """
    x, shifts = jnp.asarray(x), jnp.asarray(shifts)
    if shifts.ndim != 2 or x.ndim <= shifts.shape[1] or len(shifts) != x.shape[-1]:
        raise InputError(
            f"An input (..., *spatial, C) of {x.shape} needs shifts (C, rank), got {shifts.shape}."
        )

    def shift_plane(plane: Array, offsets: Array) -> Array:
        for axis, offset in enumerate(offsets, start=plane.ndim - len(offsets)):
            integer_offset = jnp.floor(offset)
            indices = jnp.arange(plane.shape[axis] + 1) + integer_offset.astype(int)
            # Negative indices would count from the end.
            indices = jnp.where(indices < 0, plane.shape[axis], indices)
            samples = jnp.take(plane, indices, axis, fill_value=0)
            low = jax.lax.slice_in_dim(samples, 0, -1, axis=axis)
            high = jax.lax.slice_in_dim(samples, 1, None, axis=axis)
            plane = low + (offset - integer_offset).astype(plane.dtype) * (high - low)
        return plane

    return jax.vmap(shift_plane, (-1, 0), -1)(x.astype(jnp.result_type(float, x)), shifts)
