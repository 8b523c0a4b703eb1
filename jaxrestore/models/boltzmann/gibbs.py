"""Block Gibbs sampling, of all units or given some of the pixels.

Between sweeps a chain holds samples in its even layers and, in its odd layers, the probabilities
given those. Probabilities give gradients of lower variance than samples would.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrestore.errors import require_positive
from jaxrestore.models.boltzmann.inference import mean_field, update_layers
from jaxrestore.models.boltzmann.machine import (
    Beta,
    Machine,
    check_layers,
    clamp_visible,
    hidden_probabilities,
    visible_distribution,
)
from jaxrestore.models.dense import Layers, replace_at
from jaxrestore.models.random_sampling import sample_bernoulli, sample_normal


def gibbs_sweep(
    key: Array,
    params: Machine,
    chains: Layers | Array,
    beta: Beta = 1.0,
    *,
    known_mask: ArrayLike | None = None,
) -> Layers:
    """Sample the odd layers of N chains given v and the even layers, then those given the odd.

    Args:
        key: A random key.
        params: The machine.
        chains: (v, h₁, …, h_L), each (N, units), or for a restricted machine v alone. The odd
            layers are sampled first, so their values here do not matter.
        beta: The inverse temperature, a scalar or (N,). 1 is the machine itself, and 0 is N(0, I)
            with Bernoulli(1/2) hidden units.
        known_mask: (N, p) or (p,). Where it is True, v keeps its value.

    Returns:
        Every layer: samples in the even ones, and in the odd ones the probabilities given those.
    """
    chains = update_layers(params, check_layers(params, chains, params.even), params.odd, beta)
    return advance_chains(key, params, chains, beta, known_mask)


def advance_chains(
    key: Array,
    params: Machine,
    chains: Layers,
    beta: Beta = 1.0,
    known_mask: ArrayLike | None = None,
) -> Layers:
    """Return `gibbs_sweep` for chains whose odd layers already hold their probabilities."""
    visible, *hidden = sample_layers(key, params, chains, beta)
    visible = clamp_visible(visible, chains[0], known_mask)
    return update_layers(params, (visible, *hidden), params.odd, beta)


def sample_layers(key: Array, params: Machine, chains: Layers, beta: Beta = 1.0) -> Layers:
    """Return a sample of every layer: the odd ones from their probabilities, then the rest."""
    keys = jax.random.split(key, len(chains))
    for layer in params.odd:
        chains = replace_at(chains, layer, sample_bernoulli(keys[layer], chains[layer]))
    for layer in params.even:
        probabilities = hidden_probabilities(params, chains, layer, beta)
        chains = replace_at(chains, layer, sample_bernoulli(keys[layer], probabilities))
    mean, variance = visible_distribution(params, chains[1], beta)
    visible = mean + jnp.sqrt(variance) * sample_normal(keys[0], mean.shape, mean.dtype)
    return replace_at(chains, 0, visible)


def sample_base_chains(key: Array, params: Machine, count: int) -> Layers:
    """Return `count` exact samples at β = 0: standard normal pixels and Bernoulli(1/2) units."""
    uniform = tuple(jnp.full((count, len(bias)), 0.5, bias.dtype) for bias in params.biases)
    return advance_chains(key, params, uniform, 0.0)


@functools.partial(jax.jit, static_argnames=("count", "sweeps", "return_means"))
def sample(
    key: Array, params: Machine, count: int, sweeps: int = 1000, *, return_means: bool = False
) -> Array:
    """Return (count, p) standardised patches, each the end of a separate chain.

    β rises from 0 to 1 over the first half of the sweeps, so that the chains spread over modes.
    With `return_means`, the result is b + W h₁ for a sample of h₁, without the noise N(0, σ²).
    """

    def run_sweep(index: Array, chains: Layers) -> Layers:
        beta = jnp.minimum(2 * (index + 1) / sweeps, 1).astype(chains[0].dtype)
        return advance_chains(jax.random.fold_in(sweep_key, index), params, chains, beta)

    start_key, sweep_key = jax.random.split(key)
    chains = lax.fori_loop(0, sweeps, run_sweep, sample_base_chains(start_key, params, count))
    if not return_means:
        return chains[0]
    hidden = sample_bernoulli(jax.random.fold_in(sweep_key, sweeps), chains[1])
    return visible_distribution(params, hidden)[0]


@functools.partial(jax.jit, static_argnames=("sweeps", "return_means"))
def inpaint_patches(
    key: Array,
    params: Machine,
    patches: Array,
    known_mask: ArrayLike,
    sweeps: int = 100,
    *,
    return_means: bool = True,
) -> Array:
    """Fill in (N, p) standardised `patches` where `known_mask`, (N, p) or (p,), is False.

    Chains start at the clamped `mean_field`. The result is an estimate of E[v | known pixels],
    the average of b + W P(h₁) over all but the first quarter of the `sweeps`. With
    `return_means=False` it is the last sample of v instead. Unknown values may be NaN.
    """
    require_positive(sweeps=sweeps)
    burn_in = sweeps // 4

    def run_sweep(index: Array, carry: tuple[Layers, Array]) -> tuple[Layers, Array]:
        chains, total = carry
        chains = advance_chains(jax.random.fold_in(key, index), params, chains, 1.0, known_mask)
        return chains, total + (index >= burn_in) * chains[1]

    start = mean_field(params, patches, known_mask=known_mask)
    chains, total = lax.fori_loop(0, sweeps, run_sweep, (start, jnp.zeros_like(start[1])))
    means, _ = visible_distribution(params, total / (sweeps - burn_in))
    return clamp_visible(means if return_means else chains[0], patches, known_mask)
