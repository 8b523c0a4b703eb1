"""Run a network that reads adjacent planes on one plane at a time, in bounded memory.

The network reaches other planes only through `extend_planes`. On a whole stack that is padding.
In `stream_planes` it is a buffer of the last two planes, so whatever follows lags one plane
behind, and a path that bypasses it must lag too, through `delay_planes`.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

_BUFFERS = "plane_buffers"


def is_streaming(module: nn.Module) -> bool:
    return module.is_mutable_collection(_BUFFERS) and not module.is_initializing()


def extend_planes(module: nn.Module, name: str, tree: Any, axis: int) -> Any:
    """Return each array with one more plane before and after, which is 0 outside the stack."""
    if is_streaming(module):
        return _prepend_buffer(module, name, tree, 2, axis)

    def pad(array: Array) -> Array:
        return jnp.pad(array, [(int(i == axis % array.ndim),) * 2 for i in range(array.ndim)])

    return jax.tree.map(pad, tree)


def delay_planes(module: nn.Module, name: str, tree: Any, count: int, axis: int) -> Any:
    """Align `tree` with a path that has passed `extend_planes` `count` times."""
    if not is_streaming(module) or not count:
        return tree
    joined = _prepend_buffer(module, name, tree, count, axis)
    return jax.tree.map(lambda array: lax.slice_in_dim(array, 0, 1, axis=axis), joined)


def stream_planes(module: nn.Module, method: Callable, arguments: tuple, lag: int) -> Array:
    """Return `method(module, *arguments)` for (N, P, ...) arguments. Its output lags by `lag`."""
    unbound, params = module.clone(parent=None), module.variables["params"]

    def apply_step(buffers: Any, planes: tuple) -> tuple[Any, Array]:
        variables = {"params": params, **buffers}
        output, buffers = unbound.apply(variables, *planes, method=method, mutable=[_BUFFERS])
        return buffers, output[:, 0]

    def to_steps(array: Array) -> Array:
        steps = jnp.moveaxis(array, 1, 0)[:, :, None]
        return jnp.pad(steps, [(0, lag)] + [(0, 0)] * array.ndim)

    steps = jax.tree.map(to_steps, arguments)
    shapes, _ = jax.eval_shape(apply_step, {}, jax.tree.map(lambda array: array[0], steps))
    _, outputs = lax.scan(apply_step, jax.tree.map(jnp.zeros_like, shapes), steps)
    return jnp.moveaxis(outputs[lag:], 0, 1)


def _prepend_buffer(module: nn.Module, name: str, tree: Any, count: int, axis: int) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    empty = [jnp.zeros_like(leaf).repeat(count, axis) for leaf in leaves]
    pairs = zip(module.get_variable(_BUFFERS, name, empty), leaves, strict=True)
    joined = [jnp.concatenate(pair, axis) for pair in pairs]
    module.put_variable(_BUFFERS, name, [lax.slice_in_dim(x, 1, None, axis=axis) for x in joined])
    return jax.tree.unflatten(structure, joined)
