"""Arithmetic shared by the fully connected models."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

Layers = tuple[Array, ...]  # One array for each layer, from the pixels up.
Metrics = dict[str, Array]


def dot(left: Array, right: Array) -> Array:
    """Return `left @ right` at full precision, where GPUs and TPUs would round the operands."""
    return jnp.matmul(left, right, precision="highest")


def sum_matrix(matrix: Array) -> Array:
    """Return the sum of all entries. On CPU a product finds it ten times as fast as `sum`."""
    return dot(jnp.ones(len(matrix), matrix.dtype), matrix).sum()


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """Return log(1 + exp(x)), to an absolute error of one rounding of 1.

    That is enough in a sum of energies, and avoids `log1p`, which is five times slower on CPU.
    """
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def replace_at(layers: Layers, index: int, value: Array) -> Layers:
    """Return `layers` with one entry changed."""
    return (*layers[:index], value, *layers[index + 1 :])


def make_decay_schedule(rate: float) -> optax.Schedule:
    """Return the paper's schedule, rate / (1 + t / 5000) at update t."""
    return lambda step: rate / (1 + step / 5000)
