"""The operational convolution as a pure function."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrestore.errors import InputError
from jaxrestore.layers.cpu.dispatch import dispatch_by_platform
from jaxrestore.layers.cpu.sine import sin, sum_sines
from jaxrestore.layers.generative import check_operands, generative_conv
from jaxrestore.layers.operators import (
    SINE_GAIN,
    Nodal,
    OperatorSet,
    Pool,
    get_operator_functions,
    resolve_operator_set,
)

_LINEAR_IN_WEIGHT = ("product", "cubic", "logarithm")
_PARALLEL_TERM_COUNT = 2**23  # For each image, on GPU and TPU.


def operational_conv(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    operators: int | OperatorSet = 0,
) -> Array:
    """Return activation(Σ_c pool_t nodal(kernel[t, c, o], x[pixel + t, c]) − bias[o]).

    The taps t run over a centred window, and samples outside the image are zero. The bias is
    subtracted, as the authors do. Their rescaling of each sample by its largest response is left
    out, so that an output depends on its window alone.

    Args:
        x: (..., H, W, C), with values within about [−1, 1].
        kernel: (kh, kw, C, O).
        bias: (O,), or None.
        operators: An index into `OPERATOR_SETS`, or an `OperatorSet`. Set 0 is a CNN's neuron.

    Returns:
        (..., H, W, O).
    """
    x, kernel = jnp.asarray(x), jnp.asarray(kernel)
    if kernel.ndim != 4 or kernel.size == 0:
        raise InputError(f"Expected a (kh, kw, C, O) kernel, got {kernel.shape}.")
    check_operands(x, bias, 2, kernel.shape[2], kernel.shape)
    bias = jnp.asarray(0.0 if bias is None else bias)
    return _operational_conv(x, kernel, bias, resolve_operator_set(operators))


@functools.partial(jax.jit, static_argnums=3)
def _operational_conv(x: Array, kernel: Array, bias: Array, operators: OperatorSet) -> Array:
    dtype = jnp.result_type(float, x, kernel, bias)
    compute_dtype = jnp.promote_types(dtype, jnp.float32)
    x, kernel = x.astype(compute_dtype), kernel.astype(compute_dtype)
    nodal, pool, activation = get_operator_functions(operators)
    if operators.pool == "sum" and operators.nodal in _LINEAR_IN_WEIGHT:
        one = jnp.ones((), compute_dtype)
        padding_term = nodal(one, 0 * one)
        response = generative_conv(nodal(one, x) - padding_term, kernel[None])
        response += padding_term * kernel.sum((0, 1, 2))
    elif operators[:2] == ("sine", "sum") and compute_dtype == jnp.float32:
        equation = functools.partial(_pool_terms, lambda frequency, y: sin(frequency * y), pool)
        fast_path = functools.partial(sum_sines, fallback=equation)
        response = dispatch_by_platform(fast_path, equation, x, SINE_GAIN * kernel)
    else:
        response = _pool_terms(nodal, pool, x, kernel)
    return activation(response - bias).astype(dtype)


def _pool_terms(nodal: Nodal, pool: Pool, x: Array, kernel: Array) -> Array:
    """Return Σ_c pool_t nodal(w, y) by rows: all the terms of an image would not fit in memory."""
    *batch_shape, height, width, channels = x.shape
    kh, kw, _, outputs = kernel.shape
    planes = x.reshape(math.prod(batch_shape), height, width, channels).swapaxes(2, 3)
    padded = jnp.pad(planes, ((0, 0), ((kh - 1) // 2, kh // 2), (0, 0), ((kw - 1) // 2, kw // 2)))
    bands = jnp.stack([padded[:, row : row + height] for row in range(kh)], axis=2)
    weights = kernel.reshape(kh * kw, channels, outputs, 1)

    @jax.checkpoint
    def compute_row(band: Array) -> Array:
        windows = jnp.stack([band[..., column : column + width] for column in range(kw)], axis=1)
        samples = jax.lax.optimization_barrier(windows.reshape(kh * kw, channels, 1, width))
        return pool(nodal(*jnp.broadcast_arrays(weights, samples))).sum(0)

    def map_serially(bands: Array) -> Array:
        rows = jax.lax.map(compute_row, bands.reshape(-1, *bands.shape[2:]))
        return rows.reshape(-1, height, outputs, width)

    row_count = max(_PARALLEL_TERM_COUNT // (kernel.size * width), 1)
    map_in_parallel = jax.vmap(functools.partial(jax.lax.map, compute_row, batch_size=row_count))
    rows = dispatch_by_platform(map_serially, map_in_parallel, bands)
    return rows.swapaxes(2, 3).reshape(*batch_shape, height, width, outputs)
