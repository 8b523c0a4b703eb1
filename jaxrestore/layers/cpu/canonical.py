"""Make XLA's convolutions fast inside a loop on CPU.

XLA has a fast CPU kernel for channels-last operands only. It transposes other convolutions to that
layout, except inside a loop, where the gradient of `flax.linen.Conv` is then many times slower.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core


def canonicalize_convolutions(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` of pytrees of arrays, with all its convolutions channels-last."""

    def call(*arguments: Any) -> Any:
        jaxpr, output = jax.make_jaxpr(function, return_shape=True)(*arguments)
        leaves = core.jaxpr_as_fun(_rewrite(jaxpr))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(output), leaves)

    return call


def _rewrite(value: Any) -> Any:
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=[_rewrite_equation(equation) for equation in value.eqns])
    if isinstance(value, core.ClosedJaxpr):
        return value.replace(jaxpr=_rewrite(value.jaxpr))
    return tuple(map(_rewrite, value)) if type(value) is tuple else value


def _rewrite_equation(equation: core.JaxprEqn) -> core.JaxprEqn:
    if equation.primitive is not lax.conv_general_dilated_p:
        params = {name: _rewrite(value) for name, value in equation.params.items()}
        return equation.replace(params=params)
    convolve = jax.jit(functools.partial(_convolve_channels_last, **equation.params))
    (call,) = jax.make_jaxpr(convolve)(*(operand.aval for operand in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _convolve_channels_last(
    images: Array, kernel: Array, *, dimension_numbers: lax.ConvDimensionNumbers, **params: Any
) -> Array:
    (batch, channels, *spatial), (outputs, inputs, *window), output_axes = dimension_numbers
    rank = images.ndim
    image_axes, kernel_axes = (0, rank - 1, *range(1, rank - 1)), (rank - 1, rank - 2)
    layout = lax.ConvDimensionNumbers(image_axes, (*kernel_axes, *range(rank - 2)), image_axes)
    output = lax.conv_general_dilated_p.bind(
        images.transpose(batch, *spatial, channels),
        kernel.transpose(*window, inputs, outputs),
        dimension_numbers=layout,
        **params,
    )
    return jnp.moveaxis(output, image_axes, output_axes)
