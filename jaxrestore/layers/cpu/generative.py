"""Select a CPU algorithm, and reduce any generative convolution to the 2-D "same" one it takes.

Each step removes one feature (groups, padding and strides, dilation, the rank) and calls the next.
Inputs are (N, *spatial, C) and kernels (Q, *window, C, O) throughout.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrestore.layers.cpu import batching
from jaxrestore.layers.cpu.direct import estimate_xla_cost
from jaxrestore.layers.cpu.gradients import correlate_with_channels_last_gradient
from jaxrestore.layers.geometry import Geometry, correlate, round_up
from jaxrestore.layers.powers import correlate_powers

Correlate = Callable[[Array, Array], Array]


def correlate_powers_on_cpu(
    algorithm: str, geometry: Geometry, groups: int, precision: Any, x: Array, kernel: Array
) -> Array:
    """Return `correlate_powers` of the same arguments, by `algorithm`."""
    # Under `jax.shard_map`, custom gradients need operands that vary over the same mesh axes.
    # `zeros_like` copies those axes but, unlike the values, not the batch axis of a `vmap`.
    x, kernel = x + jnp.zeros_like(kernel, shape=()), kernel + jnp.zeros_like(x, shape=())
    if algorithm == "auto":
        algorithm = select_algorithm(x.shape, kernel.shape, geometry, groups)
    if algorithm == "plain":
        convolve = correlate_with_channels_last_gradient if groups == 1 else correlate
        return correlate_powers(geometry, groups, precision, x, kernel, convolve)
    # A Fourier transform in half precision would lose most of its digits.
    compute_dtype = jnp.promote_types(x.dtype, jnp.float32)
    same = functools.partial(batching.correlate_batch, algorithm=algorithm)
    operands = x.astype(compute_dtype), kernel.astype(compute_dtype)
    return _reduce_to_same(same, geometry, groups, *operands).astype(x.dtype)


def select_algorithm(
    shape: tuple[int, ...], kernel_shape: tuple[int, ...], geometry: Geometry, groups: int
) -> str:
    """Return the name of the algorithm with the lowest estimated time."""
    costs: dict[str, float] = {}

    def record_costs(images: Array, kernel: Array) -> Array:
        costs.update(batching.estimate_costs(images.shape, kernel.shape))
        return jnp.zeros((*images.shape[:-1], kernel.shape[-1]))

    reduced = functools.partial(_reduce_to_same, record_costs, geometry, groups)
    output = jax.eval_shape(lambda: reduced(jnp.zeros(shape), jnp.zeros(kernel_shape)))
    # Only the plain convolution skips the outputs that strides and padding drop, but XLA is many
    # times slower on volumes and on groups.
    order, *window, channels, outputs = kernel_shape
    if len(window) < 3 and groups == 1:
        # Measured: the batch is out of cache, but with few channels XLA uses all its threads.
        threaded_cost = 1.45 * math.prod(window) * round_up(order * channels, 16) * max(outputs, 8)
        pixel_cost = min(threaded_cost, 1.3 * estimate_xla_cost(kernel_shape))
        costs["plain"] = math.prod(output.shape[:-1]) * pixel_cost
    return min(costs, key=costs.__getitem__)


def _reduce_to_same(
    same: Correlate, geometry: Geometry, groups: int, x: Array, kernel: Array
) -> Array:
    any_rank = functools.partial(_reshape_to_images, same)
    dilated = functools.partial(_split_phases, any_rank, geometry.dilations)
    ungrouped = functools.partial(_pad_and_crop, dilated, geometry)
    if groups == 1:
        return ungrouped(x, kernel)
    pairs = [jnp.moveaxis(a.reshape(*a.shape[:-1], groups, -1), -2, 0) for a in (x, kernel)]
    output = jnp.moveaxis(jax.lax.map(lambda pair: ungrouped(*pair), pairs), 0, -2)
    return output.reshape(*output.shape[:-2], -1)


def _pad_and_crop(same: Correlate, geometry: Geometry, x: Array, kernel: Array) -> Array:
    """Add the zeros that "same" padding lacks, and drop the outputs that it has in excess."""
    pads, starts, limits = [], [], []
    for axis, (before, after) in enumerate(geometry.pads, start=1):
        taps, dilation = kernel.shape[axis], geometry.dilations[axis - 1]
        more_before, more_after = before - (taps - 1) // 2 * dilation, after - taps // 2 * dilation
        pads.append((max(more_before, 0), max(more_after, 0)))
        starts.append(max(-more_before, 0))
        limits.append(starts[-1] + x.shape[axis] + more_before + more_after)
    output = same(jnp.pad(x, ((0, 0), *pads, (0, 0))), kernel)
    limit = len(output), *limits, output.shape[-1]
    return jax.lax.slice(output, (0, *starts, 0), limit, (1, *geometry.strides, 1))


def _split_phases(same: Correlate, dilations: tuple[int, ...], x: Array, kernel: Array) -> Array:
    """With dilation d, every d-th sample belongs to a separate, undilated problem."""
    dilation = max(dilations)
    if dilation == 1:
        return same(x, kernel)
    axis = 1 + dilations.index(dilation)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    pads = [(0, round_up(size, dilation) - size if a == axis else 0) for a in range(x.ndim)]
    phases = jnp.moveaxis(jnp.pad(x, pads).reshape(*before, -1, dilation, *after), axis + 1, 0)
    remaining = (*dilations[: axis - 1], 1, *dilations[axis:])
    output = _split_phases(same, remaining, phases.reshape(-1, *phases.shape[2:]), kernel)
    interleaved = jnp.moveaxis(output.reshape(*phases.shape[:-1], -1), 0, axis + 1)
    output = interleaved.reshape(*before, -1, *after[:-1], output.shape[-1])
    return jax.lax.slice_in_dim(output, 0, size, axis=axis)


def _reshape_to_images(same: Correlate, x: Array, kernel: Array) -> Array:
    """A signal is an image of one row. A volume is a batch of slices, its depth taps channels."""
    if x.ndim == 3:
        return same(x[:, None], kernel[:, None])[:, 0]
    if x.ndim == 4:
        return same(x, kernel)
    depth, (order, taps, kh, kw, _, outputs) = x.shape[1], kernel.shape
    padded = jnp.pad(x, ((0, 0), ((taps - 1) // 2, taps // 2), (0, 0), (0, 0), (0, 0)))
    slices = jnp.concatenate([padded[:, tap : tap + depth] for tap in range(taps)], axis=-1)
    flat_kernel = jnp.moveaxis(kernel, 1, 3).reshape(order, kh, kw, -1, outputs)
    return same(slices.reshape(-1, *slices.shape[2:]), flat_kernel).reshape(*x.shape[:-1], outputs)
