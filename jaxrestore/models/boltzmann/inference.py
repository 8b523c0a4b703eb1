"""Mean-field inference of the hidden layers, and the denoised patch that follows from it."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import entr
from jax.typing import ArrayLike

from jaxrestore.models.boltzmann.machine import (
    Beta,
    Machine,
    check_layers,
    clamp_visible,
    compute_input_from_below,
    energy,
    hidden_probabilities,
    visible_distribution,
)
from jaxrestore.models.dense import Layers, replace_at

TRAINING_ITERATIONS = 10
DENOISING_ITERATIONS = 5


def mean_field_init(params: Machine, visible: Array) -> Layers:
    """Return (v, μ₁, …, μ_L) from one upward pass over (N, p) patches.

    Below the top layer the weights are doubled, to compensate for the missing input from above.
    """
    layers = check_layers(params, (visible,), [])
    for layer in range(1, params.depth + 1):
        inputs = (2 if layer < params.depth else 1) * compute_input_from_below(
            params, layers, layer
        )
        layers += (jax.nn.sigmoid(inputs + params.biases[layer]),)
    return layers


def update_layers(
    params: Machine, layers: Layers, indices: Iterable[int], beta: Beta = 1.0
) -> Layers:
    """Set the hidden layers at `indices`, in turn, to their probabilities given their neighbours.

    `layers` is (v, h₁, …, h_L), each (N, units), and `beta` the inverse temperature.
    """
    layers = check_layers(params, layers, [])
    for layer in indices:
        layers = replace_at(layers, layer, hidden_probabilities(params, layers, layer, beta))
    return layers


def mean_field_update(params: Machine, layers: Layers) -> Layers:
    """Return one iteration of μ_l ← sigmoid(a_l): the even hidden layers, then the odd ones.

    `layers` is (v, μ₁, …, μ_L), each (N, units), and a_l the input to layer l from its neighbours.
    """
    return update_layers(params, layers, [*params.even, *params.odd])


@functools.partial(jax.jit, static_argnames="iterations")
def mean_field(
    params: Machine,
    visible: Array,
    iterations: int = TRAINING_ITERATIONS,
    *,
    known_mask: ArrayLike | None = None,
) -> Layers:
    """Return (v, μ₁, …, μ_L) for (N, p) patches. For a restricted machine it is exact.

    Where `known_mask`, (N, p) or (p,), is False, v is inferred too, which is approximate at any
    depth: it starts at 0, and each iteration first sets it to its mean b + W μ₁.
    """

    def run_iteration(index: Array, layers: Layers) -> Layers:
        if known_mask is not None:
            mean, _ = visible_distribution(params, layers[1])
            layers = replace_at(layers, 0, clamp_visible(mean, visible, known_mask))
        return mean_field_update(params, layers)

    if known_mask is not None:
        zeros = jnp.zeros(visible.shape, jnp.result_type(visible, params.biases[0]))
        visible = clamp_visible(zeros, visible, known_mask)
    layers = mean_field_init(params, visible)
    if (params.depth == 1 and known_mask is None) or iterations == 0:
        return layers
    # Unrolled iterations share the product with v, if all of it is known.
    unroll = min(iterations, TRAINING_ITERATIONS)
    return lax.fori_loop(0, iterations, run_iteration, layers, unroll=unroll)


def variational_bound(params: Machine, layers: Layers) -> Array:
    """Return (N,) values of −E(v, μ) + the entropy of μ, which never exceed log p(v) + log Z."""
    layers = check_layers(params, layers)
    entropy = sum((entr(mean) + entr(1 - mean)).sum(-1) for mean in layers[1:])
    return entropy - energy(params, layers)


def reconstruct(params: Machine, patches: Array, iterations: int = DENOISING_ITERATIONS) -> Array:
    """Denoise (N, p) standardised patches: b + W μ₁, with μ from `mean_field`."""
    return visible_distribution(params, mean_field(params, patches, iterations)[1])[0]
