"""The restricted machine's trainer: PCD, the enhanced gradient and the adaptive learning rate.

The rate follows Cho, Raiko and Ilin (2011). It is held as a multiple, at most 1, of the
optimiser's own, so that it works with any optimiser.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrestore.models.boltzmann.gibbs import advance_chains
from jaxrestore.models.boltzmann.gradients import enhanced_gradient
from jaxrestore.models.boltzmann.inference import mean_field
from jaxrestore.models.boltzmann.machine import Machine, free_energy
from jaxrestore.models.boltzmann.pcd import (
    apply_updates,
    compute_ascent_updates,
    compute_metrics,
    pcd_init,
)
from jaxrestore.models.dense import Layers, Metrics, dot, softplus

_RATE_FACTORS = (1.0, 1.01, 0.99)  # A tie keeps the rate.


class AdaptiveState(NamedTuple):
    """`PCDState`, and what the adaptive rate needs.

    Attributes:
        pending: The batch that gives the next gradient.
        rate_scale: The adapted multiple of the optimiser's rate.
        step: The number of updates made.
    """

    params: Machine
    opt_state: optax.OptState
    chains: Layers
    pending: Array
    rate_scale: Array
    step: Array


def adaptive_init(
    params: Machine, patches: Array, *, optimizer: optax.GradientTransformation
) -> AdaptiveState:
    """Return a state whose chains start at, and whose first gradient is from, (N, p) patches."""
    state = pcd_init(params, patches, optimizer=optimizer)
    scale = jnp.ones_like(params.log_variance)
    return AdaptiveState(*state, jnp.array(patches), scale, jnp.zeros((), jnp.int32))


def adaptive_step(
    key: Array,
    state: AdaptiveState,
    patches: Array,
    *,
    optimizer: optax.GradientTransformation,
    anneal_after: int | None = None,
) -> tuple[AdaptiveState, Metrics]:
    """Learn from the previous batch, at the rate that best suits these (N, p) patches.

    Scoring rates on the gradient's own batch would favour longer steps. After `anneal_after`
    updates the rate stops adapting, and the t-th further update uses rate / t.
    """
    params, scale = state.params, state.rate_scale
    data, chains = mean_field(params, state.pending), advance_chains(key, params, state.chains)
    gradient = enhanced_gradient(params, data, chains)
    updates, opt_state = compute_ascent_updates(params, gradient, state.opt_state, optimizer)

    candidates = scale * jnp.array(_RATE_FACTORS, scale.dtype)
    gains = likelihood_gains(params, updates, candidates, patches, chains[0])
    applied_scale = scale = jnp.minimum(candidates[jnp.argmax(gains)], 1)
    if anneal_after is not None:
        scale = jnp.where(state.step < anneal_after, scale, state.rate_scale)
        applied_scale = scale / jnp.maximum(state.step + 1 - anneal_after, 1)

    updates = jax.tree.map(lambda update: applied_scale * update, updates)
    updated_params = apply_updates(params, updates)
    state = AdaptiveState(updated_params, opt_state, chains, patches, scale, state.step + 1)
    return state, compute_metrics(params, data, chains) | {"rate_scale": applied_scale}


def likelihood_gains(
    params: Machine, direction: Machine, rates: Array, patches: Array, samples: Array
) -> Array:
    """Estimate how much a step of each of K `rates` along `direction` adds to the log-likelihood.

    With ΔF the change of the free energy, the gain is −mean ΔF(patches) − log mean exp(−ΔF) over
    the (M, p) model `samples`; the second term estimates the change of log Z.
    """
    data, model = (_compute_energy_changes(params, direction, rates, v) for v in (patches, samples))
    return -data.mean(-1) - jax.nn.logsumexp(-model, axis=-1, b=1 / len(samples))


def _compute_energy_changes(
    params: Machine, direction: Machine, rates: Array, visible: Array
) -> Array:
    """Return (K, N) changes of the free energy, from two products whatever K is."""
    product, slope = dot(visible, params.weights[0]), dot(visible, direction.weights[0])

    def compute_free_energy(rate: Array) -> Array:
        candidate = jax.tree.map(lambda value, step: value + rate * step, params, direction)
        precision = 1 / candidate.variance
        inputs = (product + rate * slope) * precision + candidate.biases[1]
        return ((visible - candidate.biases[0]) ** 2).sum(-1) * precision / 2 - softplus(
            inputs
        ).sum(-1)

    return jax.vmap(compute_free_energy)(rates) - free_energy(params, visible)
