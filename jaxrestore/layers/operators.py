"""The operator library of operational neural networks (Kiranyaz, Ince, Iosifidis and Gabbouj)."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxrestore.errors import InputError
from jaxrestore.layers.cpu.sine import sin

Nodal = Callable[[Array, Array], Array]  # Elementwise, of a weight and a sample.
Pool = Callable[[Array], Array]  # Reduces the first axis, which runs over a window's taps.
Activation = Callable[[Array], Array]

SINE_GAIN = 100


class OperatorSet(NamedTuple):
    """A neuron's three operators, each a name from the library or a function."""

    nodal: str | Nodal = "product"
    pool: str | Pool = "sum"
    activation: str | Activation = "tanh"


def _sinc(w: Array, y: Array) -> Array:
    near_zero = jnp.abs(y) < 0.01
    return jnp.where(near_zero, 0.01, sin(1000 * w * y) * (0.01 / jnp.where(near_zero, 1, y)))


def _sinh(u: Array) -> Array:
    exponential = jnp.exp(u)  # One exponential, which XLA vectorises.
    return (exponential - 1 / exponential) / 2


def _median(terms: Array) -> Array:
    """Return the lower median, found bit by bit: sorting is many times slower in XLA."""
    values = jax.lax.stop_gradient(terms).astype(jnp.promote_types(terms.dtype, jnp.float32))
    bit_count = 8 * values.dtype.itemsize
    bits = jax.lax.bitcast_convert_type(values, np.dtype(f"uint{bit_count}"))
    sign = np.array(1 << bit_count - 1, bits.dtype)
    keys = jnp.where(bits >= sign, ~bits, bits | sign)  # Integers in the order of the floats.

    def extend_prefix(prefix: Array, bit: Array) -> tuple[Array, None]:
        smaller_count = sum((key < prefix | bit).astype(jnp.int32) for key in keys)
        return jnp.where(smaller_count <= (len(keys) - 1) // 2, prefix | bit, prefix), None

    bit_masks = sign >> np.arange(bit_count, dtype=bits.dtype)
    median_key, _ = jax.lax.scan(extend_prefix, jnp.zeros_like(keys[0]), bit_masks)
    is_median = (keys == median_key).astype(terms.dtype)
    return (is_median * terms).sum(0) / is_median.sum(0)


NODAL_OPERATORS: Mapping[str, Nodal] = {
    "product": lambda w, y: w * y,
    "cubic": lambda w, y: 100 * w * y**3,
    "sine": lambda w, y: sin(SINE_GAIN * w * y),
    "exponential": lambda w, y: jnp.exp(w * y) - 1,
    "sinh": lambda w, y: _sinh(0.1 * w * y),
    "sinc": _sinc,
    "chirp": lambda w, y: sin(1e4 * w * y**2),
    "logarithm": lambda w, y: w * jnp.log(math.cosh(1) + y * math.sinh(1)),
}
POOLS: Mapping[str, Pool] = {
    "sum": lambda terms: terms.sum(0),
    "median": _median,
    "maximum": lambda terms: terms.max(0),
}
ACTIVATIONS: Mapping[str, Activation] = {
    "tanh": jnp.tanh,
    "lincut": lambda u: jnp.clip(u / 10, -1, 1),
    "relu": jax.nn.relu,
    "identity": lambda u: u,
}
_LIBRARIES: tuple[Mapping[str, Callable], ...] = NODAL_OPERATORS, POOLS, ACTIVATIONS
# The authors' numbering: 14·pool + 7·activation + nodal.
OPERATOR_SETS = tuple(
    OperatorSet(nodal, pool, activation)
    for pool in POOLS
    for activation in list(ACTIVATIONS)[:2]
    for nodal in list(NODAL_OPERATORS)[:7]
)


def resolve_operator_set(operators: int | OperatorSet) -> OperatorSet:
    """Return the set with this index in `OPERATOR_SETS`, or check the names in a given one."""
    if isinstance(operators, int | np.integer) and 0 <= operators < len(OPERATOR_SETS):
        return OPERATOR_SETS[operators]
    if not isinstance(operators, OperatorSet):
        raise InputError(
            f"An operator set is an index from 0 to {len(OPERATOR_SETS) - 1} or an OperatorSet, "
            f"got {operators!r}."
        )
    for operator, library in zip(operators, _LIBRARIES, strict=True):
        if not callable(operator) and operator not in library:
            raise InputError(f"Unknown operator {operator!r}; choose from {', '.join(library)}.")
    return operators


def get_operator_functions(operators: int | OperatorSet) -> tuple[Nodal, Pool, Activation]:
    """Return a set's nodal, pool and activation functions."""
    pairs: Any = zip(resolve_operator_set(operators), _LIBRARIES, strict=True)
    nodal, pool, activation = (f if callable(f) else library[f] for f, library in pairs)
    return nodal, pool, activation


def steepness(operators: int | OperatorSet) -> Array:
    """Return the slope of activation(nodal(w, 1)) at w = 0, but at least a CNN's, which is 1."""
    nodal, _, activation = get_operator_functions(operators)
    slope = jax.grad(lambda w: activation(nodal(w, jnp.ones_like(w))))(jnp.float32(0))
    return jnp.maximum(slope, 1)


def init_operational_weights(
    key: Array, shape: tuple[int, ...], taps: int, dtype: DTypeLike = jnp.float32
) -> Array:
    """Sample weights or biases from U(±1 / taps), for which the operators' gains were chosen."""
    return jax.random.uniform(key, shape, dtype, -1 / taps, 1 / taps)
