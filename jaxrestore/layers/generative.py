"""The generative convolution as a pure function."""

import functools
import math
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrestore.errors import InputError
from jaxrestore.layers.cpu.dispatch import dispatch_by_platform, has_static_sizes
from jaxrestore.layers.cpu.generative import correlate_powers_on_cpu
from jaxrestore.layers.geometry import Geometry, Padding, PerAxis, resolve_geometry
from jaxrestore.layers.powers import correlate_powers

AlgorithmName = Literal["auto", "plain", "direct", "spectral", "shifts"]
_CPU_ALGORITHMS = ("direct", "spectral", "shifts")
_FULL_PRECISIONS = (None, "highest", "float32", jax.lax.Precision.HIGHEST)


def generative_conv(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    strides: PerAxis = 1,
    padding: Padding = "SAME",
    dilations: PerAxis = 1,
    groups: int = 1,
    precision: jax.lax.PrecisionLike = None,
    algorithm: AlgorithmName = "auto",
) -> Array:
    """Return bias + Σ_q correlate(x**q, kernel[q − 1]), for q from 1 to Q.

    Args:
        x: (..., *spatial, C), with one to three spatial axes, and values within about [−1, 1].
        kernel: (Q, *window, C / groups, O). It is not flipped.
        bias: (O,), or None.
        strides: The step between outputs, for all spatial axes or for each.
        padding: "SAME", "SAME_LOWER", "VALID" or "CAUSAL" for zeros; "CIRCULAR", "REFLECT" or
            "REPLICATE"; or a number of zeros for all axes, for each, or as (before, after) pairs.
            A negative number crops.
        dilations: The step between the kernel's taps.
        groups: Splits inputs and outputs into this many groups. Each group of outputs depends on
            every power of its own inputs.
        precision: As in `jax.lax.conv_general_dilated`. A CPU always works at full precision.
        algorithm: "auto" chooses from the shapes and the platform. "plain" is one XLA
            convolution; "direct", "spectral" and "shifts" are the forms tuned for CPUs, which
            work at the highest precision on any device.

    Returns:
        (..., *output, O), in the common floating-point type of the arguments.
    """
    x, kernel = jnp.asarray(x), jnp.asarray(kernel)
    if not 4 <= kernel.ndim <= 6 or kernel.size == 0:
        raise InputError(
            f"Expected a (Q, *window, C, O) kernel with 1 to 3 window axes, got {kernel.shape}; "
            "an ordinary kernel becomes one as kernel[None]."
        )
    window, outputs = kernel.shape[1:-2], kernel.shape[-1]
    if groups < 1 or outputs % groups:
        raise InputError(f"groups must divide the kernel's {outputs} outputs, got {groups}.")
    check_operands(x, bias, len(window), kernel.shape[-2] * groups, kernel.shape)
    if algorithm not in get_args(AlgorithmName):
        choices = ", ".join(get_args(AlgorithmName))
        raise InputError(f"Unknown algorithm {algorithm!r}; choose from {choices}.")
    if algorithm in _CPU_ALGORITHMS and precision not in _FULL_PRECISIONS:
        raise InputError(f"precision={precision!r} needs algorithm auto or plain, got {algorithm}.")
    geometry = resolve_geometry(x.shape[-len(window) - 1 : -1], window, strides, padding, dilations)
    bias = None if bias is None else jnp.asarray(bias)
    return _generative_conv(x, kernel, bias, geometry, groups, precision, algorithm)


def check_operands(
    x: Array, bias: ArrayLike | None, rank: int, channels: int, kernel_shape: tuple[int, ...]
) -> None:
    """Raise `InputError` unless the input and the bias suit a kernel with `rank` window axes."""
    if x.ndim <= rank or x.shape[-1] != channels:
        axes = ", ".join(("L",) if rank == 1 else "DHW"[-rank:])
        raise InputError(
            f"A kernel of shape {kernel_shape} needs an input (..., {axes}, {channels}), got "
            f"{x.shape}; channels come last, so a single one is x[..., None]."
        )
    if bias is not None and (shape := jnp.asarray(bias).shape) != kernel_shape[-1:]:
        raise InputError(f"Expected a bias of shape {kernel_shape[-1:]}, got {shape}.")


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _generative_conv(
    x: Array,
    kernel: Array,
    bias: Array | None,
    geometry: Geometry,
    groups: int,
    precision: jax.lax.PrecisionLike,
    algorithm: str,
) -> Array:
    dtype = jnp.result_type(float, x, kernel, 0.0 if bias is None else bias)
    rank = kernel.ndim - 3
    batch_shape, item_shape = x.shape[: -rank - 1], x.shape[-rank - 1 :]
    x, kernel = x.astype(dtype).reshape(math.prod(batch_shape), *item_shape), kernel.astype(dtype)
    if geometry.pad_mode != "constant":
        x = jnp.pad(x, ((0, 0), *geometry.pads, (0, 0)), geometry.pad_mode)
        geometry = Geometry(geometry.strides, geometry.dilations, ((0, 0),) * rank)
    equation = functools.partial(correlate_powers, geometry, groups, precision)
    fast_path = functools.partial(correlate_powers_on_cpu, algorithm, geometry, groups, precision)
    if algorithm in _CPU_ALGORITHMS and has_static_sizes(x):
        output = fast_path(x, kernel)
    else:
        output = dispatch_by_platform(fast_path, equation, x, kernel)
    output = output if bias is None else output + bias
    return output.reshape(*batch_shape, *output.shape[1:])
