"""The Gaussian-Bernoulli Boltzmann machine: its energies and conditional distributions.

A state is a tuple of layers (v, h₁, …, h_L), each (N, units). L = 1 is the restricted machine.
Layers of one parity are independent given the others; v is layer 0, so it is even.

`beta`, a scalar or (N,), tempers a machine towards N(0, I) and Bernoulli(1/2) units at 0: every
weight and bias is multiplied by β, and σ² becomes β σ² + 1 − β.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrestore.errors import InputError
from jaxrestore.models.dense import Layers, dot, softplus

Beta = float | Array


class Machine(NamedTuple):
    """The parameters of a machine with L hidden layers.

    Attributes:
        weights: W, U₁ … U_(L−1); entry l has shape (units of layer l, units of layer l + 1).
        biases: The visible bias b, then the hidden biases c₁ … c_L.
        log_variance: The scalar log σ², shared by all pixels.
    """

    weights: Layers
    biases: Layers
    log_variance: Array

    @property
    def depth(self) -> int:
        """The number of hidden layers, L."""
        return len(self.weights)

    @property
    def variance(self) -> Array:
        """The variance σ² of a pixel given the hidden units."""
        return jnp.exp(self.log_variance)

    @property
    def odd(self) -> range:
        """The indices 1, 3, … of the odd hidden layers."""
        return range(1, self.depth + 1, 2)

    @property
    def even(self) -> range:
        """The indices 2, 4, … of the even hidden layers."""
        return range(2, self.depth + 1, 2)


def init_machine(key: Array, sizes: Sequence[int], deviation: float | None = None) -> Machine:
    """Return normal weights, zero biases and σ² = 1 for layers of `sizes` units, pixels first.

    The weights' standard deviation is `deviation`, or else 1 / √(fan in + fan out).
    """
    shapes = list(pairwise(sizes))
    weights = tuple(
        jax.random.normal(key, shape, jnp.float32)
        * (sum(shape) ** -0.5 if deviation is None else deviation)
        for key, shape in zip(jax.random.split(key, len(shapes)), shapes, strict=True)
    )
    biases = tuple(jnp.zeros(size, jnp.float32) for size in sizes)
    return Machine(weights, biases, jnp.zeros((), jnp.float32))


def check_layers(
    params: Machine, layers: Layers | Array, required_indices: Iterable[int] | None = None
) -> Layers:
    """Return `layers` as a tuple, if it has v and `required_indices` (all if None) of `params`."""
    layers = tuple(layers) if isinstance(layers, tuple | list) else (layers,)
    count = 1 + (params.depth if required_indices is None else max(required_indices, default=0))
    sizes, shapes = [len(bias) for bias in params.biases], list(map(jnp.shape, layers))
    if [shape[-1:] for shape in shapes] != [(size,) for size in sizes[: max(count, len(layers))]]:
        raise InputError(
            f"Expected a tuple (v, h₁, …) of at least {count} arrays (N, units), for layers of "
            f"{sizes} units, got shapes {shapes}. mean_field(params, patches) returns one."
        )
    return layers


def clamp_visible(visible: Array, known_values: Array, known_mask: ArrayLike | None) -> Array:
    """Return (N, p) `visible` with `known_values` where `known_mask`, if given, is True."""
    if known_mask is None:
        return visible
    known_mask = jnp.asarray(known_mask)
    if known_mask.shape not in (visible.shape, visible.shape[-1:]):
        raise InputError(
            f"known_mask must be {visible.shape} or {visible.shape[-1:]}, got {known_mask.shape}."
        )
    return jnp.where(known_mask, known_values, visible)


def energy(params: Machine, layers: Layers) -> Array:
    """Return (N,) energies |v − b|² / 2σ² − vᵀW h₁ / σ² − Σ c_lᵀ h_l − Σ h_lᵀ U_l h_(l+1)."""
    layers = check_layers(params, layers)
    total = _compute_visible_energy(params, layers[0], 1.0)
    for layer in range(1, params.depth + 1):
        inputs = compute_input_from_below(params, layers, layer) + params.biases[layer]
        total -= (inputs * layers[layer]).sum(-1)
    return total


def free_energy(params: Machine, layers: Layers | Array, beta: Beta = 1.0) -> Array:
    """Return (N,) energies with the odd layers summed out; their values in `layers` are unused.

    G = |v − b|² / 2σ² − Σ_even c_lᵀ h_l − Σ_odd Σ softplus(a_l), with a_l the input to layer l.
    A restricted machine needs only the (N, p) array v, and log p(v) = −G − log Z.
    """
    layers = check_layers(params, layers, params.even)
    total = _compute_visible_energy(params, layers[0], beta)
    for layer in params.even:
        total -= beta * dot(layers[layer], params.biases[layer])
    for layer in params.odd:
        total -= softplus(compute_total_input(params, layers, layer, beta)).sum(-1)
    return total


def hidden_probabilities(
    params: Machine, layers: Layers | Array, layer: int, beta: Beta = 1.0
) -> Array:
    """Return P(h_l = 1 | the adjacent layers) = sigmoid(a_l), of shape (N, units), for l = `layer`.

    A restricted machine needs only the (N, p) array v as `layers`.
    """
    if not 1 <= layer <= params.depth:
        raise InputError(f"layer must be from 1 to the depth, {params.depth}, got {layer}.")
    layers = check_layers(params, layers, [layer + 1 if layer < params.depth else layer - 1])
    return jax.nn.sigmoid(compute_total_input(params, layers, layer, beta))


def visible_distribution(params: Machine, hidden: Array, beta: Beta = 1.0) -> tuple[Array, Array]:
    """Return the (N, p) mean b + W h₁ of v given the (N, units) layer h₁, and its variance."""
    # On CPU, copying the transpose is faster than a product that reads it in place.
    mean = dot(hidden, lax.optimization_barrier(params.weights[0].T)) + params.biases[0]
    return _expand_beta(beta) * mean, _temper_variance(params, beta)


def compute_total_input(params: Machine, layers: Layers, layer: int, beta: Beta = 1.0) -> Array:
    """Return a_l = U_(l−1)ᵀ h_(l−1) + U_l h_(l+1) + c_l; the first term of a₁ is Wᵀv / σ²."""
    inputs = compute_input_from_below(params, layers, layer, beta) + params.biases[layer]
    if layer < params.depth:
        inputs += dot(layers[layer + 1], params.weights[layer].T)
    return _expand_beta(beta) * inputs


def compute_input_from_below(
    params: Machine, layers: Layers, layer: int, beta: Beta = 1.0
) -> Array:
    """Return the first term of `compute_total_input`, before it is multiplied by β."""
    # β enters after the product, so that the compiler shares one product among temperatures.
    product = dot(layers[layer - 1], params.weights[layer - 1])
    return product * (1 / _temper_variance(params, beta)) if layer == 1 else product


def _compute_visible_energy(params: Machine, visible: Array, beta: Beta) -> Array:
    squares = (visible - _expand_beta(beta) * params.biases[0]) ** 2
    return (squares / (2 * _temper_variance(params, beta))).sum(-1)


def _temper_variance(params: Machine, beta: Beta) -> Array:
    return _expand_beta(beta) * params.variance + (1 - _expand_beta(beta))


def _expand_beta(beta: Beta) -> Beta:
    return beta if isinstance(beta, int | float) or beta.ndim == 0 else beta[:, None]
