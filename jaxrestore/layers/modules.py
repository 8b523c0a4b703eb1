"""Flax Linen modules of the generative and operational convolutions."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen
from flax.linen.dtypes import promote_dtype
from flax.typing import PrecisionLike
from jax import Array
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from jaxrestore.errors import InputError, require_positive
from jaxrestore.layers.generative import AlgorithmName, generative_conv
from jaxrestore.layers.geometry import (
    Padding,
    PerAxis,
    broadcast_to_axes,
    pad_spatial_axes,
    parse_pads,
)
from jaxrestore.layers.operational import operational_conv
from jaxrestore.layers.operators import OperatorSet, init_operational_weights
from jaxrestore.layers.powers import stack_kernel, stack_powers, unstack_kernel
from jaxrestore.layers.resample import shift_channels


class _Generative(linen.Module):
    """The fields and parameters that the plain and the transposed layer share."""

    features: int
    kernel_size: int | Sequence[int]
    strides: PerAxis = 1
    padding: Padding = "SAME"
    _: dataclasses.KW_ONLY
    q: int = 3
    kernel_dilation: PerAxis = 1
    use_bias: bool = True
    mask: Array | None = None
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    precision: PrecisionLike = None
    kernel_init: Initializer = linen.linear.default_kernel_init
    bias_init: Initializer = linen.initializers.zeros

    def _get_window(self, x: Array) -> tuple[int, ...]:
        window = broadcast_to_axes("kernel_size", self.kernel_size, np.size(self.kernel_size))
        if x.ndim <= len(window):
            raise InputError(
                f"A {window} kernel needs {len(window)} spatial axes and then channels, got "
                f"{x.shape}; a single channel is x[..., None]."
            )
        return window

    def _create_operands(self, x: Array, inputs: int, outputs: int) -> list[Array]:
        """Return `x`, a (Q, *window, inputs, outputs) kernel and the bias, in one dtype."""
        require_positive(q=self.q, features=self.features)
        # Initialisers read the fan-in from the shape, and every power adds to it.
        stacked_shape = (*self._get_window(x), self.q * inputs, outputs)

        def init_kernel(key: Array) -> Array:
            kernel = self.kernel_init(key, stacked_shape, self.param_dtype)
            kernel = jax.tree.map(lambda value: unstack_kernel(value, self.q), kernel)
            # `linen.with_partitioning` names the axes of an ordinary kernel.
            return linen.meta.add_axis(kernel, 0, {linen.PARTITION_NAME: None})

        kernel = self.param("kernel", init_kernel)
        if self.mask is not None:
            if self.mask.shape not in (kernel.shape, kernel.shape[1:]):
                raise InputError(
                    f"mask must be {kernel.shape} or {kernel.shape[1:]}, got {self.mask.shape}."
                )
            kernel = kernel * self.mask
        bias = None
        if self.use_bias:
            bias = self.param("bias", self.bias_init, (self.features,), self.param_dtype)
        return promote_dtype(x, kernel, bias, dtype=self.dtype)


class SelfONNConv(_Generative):
    """A layer of generative neurons: bias + Σ_q correlate(x**q, kernel[q − 1]).

    A drop-in for `flax.linen.Conv`, whose fields it shares, and equal to it at `q=1`. It maps
    (..., *spatial, C) to (..., *output, features). Inputs should lie within about [−1, 1].
    The parameters are `kernel`, (q, *kernel_size, C / feature_group_count, features), and `bias`.

    Attributes:
        q: The order of the polynomials.
        algorithm: As in `generative_conv`.
    """

    _: dataclasses.KW_ONLY
    input_dilation: PerAxis = 1
    feature_group_count: int = 1
    algorithm: AlgorithmName = "auto"

    @linen.compact
    def __call__(self, inputs: Array) -> Array:
        return self._convolve(inputs, self.feature_group_count)

    def _convolve(self, x: Array, groups: int) -> Array:
        if groups < 1 or x.shape[-1] % groups:
            raise InputError(
                f"feature_group_count must divide the channels of {x.shape}, got {groups}."
            )
        x, kernel, bias = self._create_operands(x, x.shape[-1] // groups, self.features)
        steps = broadcast_to_axes("input_dilation", self.input_dilation, kernel.ndim - 3)
        if max(steps) > 1:
            x = pad_spatial_axes(x, np.array([(0, 0, step - 1) for step in steps]))
        return generative_conv(
            x,
            kernel,
            bias,
            strides=self.strides,
            padding=self.padding,
            dilations=self.kernel_dilation,
            groups=groups,
            precision=self.precision,
            algorithm=self.algorithm,
        )


class SuperONNConv(SelfONNConv):
    """Super neurons: a `SelfONNConv` that reads channel c at x(p + shifts[c]).

    `shifts` is (shift_groups, C, rank), in pixels, and starts uniform within ±`max_shift`.

    Attributes:
        max_shift: The largest shift along any axis. Learned shifts are clamped to it.
        learn_shifts: Whether `shifts` is among the "params". If not, it is among the "constants",
            which optimisers and weight decay do not update.
        round_shifts: Whether shifts start as integers.
        shift_groups: How many groups of outputs have shifts of their own. With `features` of them,
            every connection has its own shift.
    """

    _: dataclasses.KW_ONLY
    max_shift: float = 5.0
    learn_shifts: bool = True
    round_shifts: bool = False
    shift_groups: int = 1

    @linen.compact
    def __call__(self, inputs: Array) -> Array:
        require_positive(max_shift=self.max_shift, shift_groups=self.shift_groups)
        if (
            self.features % self.shift_groups
            or min(self.shift_groups, self.feature_group_count) > 1
        ):
            raise InputError(
                f"shift_groups must divide the {self.features} features, and be 1 if "
                f"feature_group_count is not; got {self.shift_groups}."
            )
        shape = self.shift_groups, inputs.shape[-1], len(self._get_window(inputs))

        def init_shifts(key: Array) -> Array:
            shifts = self.max_shift * jax.random.uniform(key, shape, self.param_dtype, -1)
            return jnp.round(shifts) if self.round_shifts else shifts

        if self.learn_shifts:
            shifts = self.param("shifts", init_shifts)
        else:
            shifts = self.variable(
                "constants", "shifts", lambda: init_shifts(self.make_rng("params"))
            ).value
        # The gradient passes through the clamp, so that a shift can return from the limit.
        detached = jax.lax.stop_gradient(shifts)
        shifts = jnp.clip(detached, -self.max_shift, self.max_shift) + (shifts - detached)
        shifted = shift_channels(jnp.tile(inputs, self.shift_groups), shifts.reshape(-1, shape[2]))
        return self._convolve(shifted, self.shift_groups * self.feature_group_count)


class SelfONNConvTranspose(_Generative):
    """Σ_q of the transposed convolution of x**q with kernel[q − 1], plus a bias.

    A drop-in for `flax.linen.ConvTranspose`, whose fields it shares, and equal to it at `q=1`.
    The `kernel` is (q, *kernel_size, C, features); `transpose_kernel` flips its window and swaps
    its last two axes.
    """

    _: dataclasses.KW_ONLY
    transpose_kernel: bool = False

    @linen.compact
    def __call__(self, inputs: Array) -> Array:
        if self.transpose_kernel:
            x, kernel, bias = self._create_operands(inputs, self.features, inputs.shape[-1])
            kernel = stack_kernel(kernel.mT).mT
        else:
            x, kernel, bias = self._create_operands(inputs, inputs.shape[-1], self.features)
            kernel = stack_kernel(kernel)
        window = self._get_window(x)
        # XLA's CPU kernel reads out of bounds on negative padding, so crop the output instead.
        padding: Any = self.padding
        crops = np.zeros((len(window), 3), int)
        if not isinstance(padding, str):
            crops[:, :2] = np.minimum(pads := parse_pads(padding, len(window)), 0)
            padding = [(max(before, 0), max(after, 0)) for before, after in pads]
        ordinary = linen.ConvTranspose(
            self.features,
            window,
            broadcast_to_axes("strides", self.strides, len(window)),
            padding,
            broadcast_to_axes("kernel_dilation", self.kernel_dilation, len(window)),
            use_bias=False,
            precision=self.precision,
            transpose_kernel=self.transpose_kernel,
            parent=None,
        )
        output: Any = ordinary.apply({"params": {"kernel": kernel}}, stack_powers(x, self.q))
        if crops.any():
            if min(output.shape[-len(window) - 1 : -1] + crops.sum(1)) < 1:
                raise InputError(f"padding={self.padding} crops the whole {output.shape} output.")
            output = pad_spatial_axes(output, crops)
        return output if bias is None else output + bias


class OperationalConv(linen.Module):
    """A layer of operational neurons, activation included; see `operational_conv`.

    It maps (..., H, W, C) to (..., H, W, features). The parameters are `kernel`,
    (kh, kw, C, features), and `bias`; both start uniform within ±1 / (kh·kw).

    Attributes:
        operators: An index into `OPERATOR_SETS`, or an `OperatorSet`.
    """

    features: int
    kernel_size: int | Sequence[int]
    operators: int | OperatorSet = 0
    use_bias: bool = True
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32

    @linen.compact
    def __call__(self, inputs: Array) -> Array:
        require_positive(features=self.features)
        window = broadcast_to_axes("kernel_size", self.kernel_size, 2)
        shape, taps = (*window, inputs.shape[-1], self.features), math.prod(window)
        init = functools.partial(init_operational_weights, taps=taps, dtype=self.param_dtype)
        kernel = self.param("kernel", init, shape)
        bias = self.param("bias", init, shape[-1:]) if self.use_bias else None
        operands = promote_dtype(inputs, kernel, bias, dtype=self.dtype)
        return operational_conv(*operands, operators=self.operators)
