"""Persistent contrastive divergence (Tieleman, 2008), and the update that all trainers share."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrestore.models.boltzmann.gibbs import advance_chains
from jaxrestore.models.boltzmann.gradients import enhanced_gradient, likelihood_gradient
from jaxrestore.models.boltzmann.inference import mean_field
from jaxrestore.models.boltzmann.machine import Machine, visible_distribution
from jaxrestore.models.dense import Layers, Metrics, sum_matrix

VARIANCE_FLOOR = 1e-4  # Below it, float32 energies lose their precision.
_METRIC_ROW_COUNT = 8  # A whole batch's error would add a fifth to a step's matrix products.


class PCDState(NamedTuple):
    """The parameters, the optimiser's state and the persistent chains."""

    params: Machine
    opt_state: optax.OptState
    chains: Layers


def pcd_init(
    params: Machine, patches: Array, *, optimizer: optax.GradientTransformation
) -> PCDState:
    """Return a state with one chain started at each of the (M, p) patches."""
    return PCDState(params, optimizer.init(params), mean_field(params, jnp.array(patches)))


def pcd_step(
    key: Array,
    state: PCDState,
    patches: Array,
    *,
    optimizer: optax.GradientTransformation,
    enhanced: bool = False,
) -> tuple[PCDState, Metrics]:
    """Sweep the chains once, then raise the likelihood of (N, p) patches by one update.

    Any depth works, but `enhanced` needs a restricted machine. Metrics are `compute_metrics`.
    """
    params = state.params
    data, chains = mean_field(params, patches), advance_chains(key, params, state.chains)
    gradient = (enhanced_gradient if enhanced else likelihood_gradient)(params, data, chains)
    updates, opt_state = compute_ascent_updates(params, gradient, state.opt_state, optimizer)
    state = PCDState(apply_updates(params, updates), opt_state, chains)
    return state, compute_metrics(params, data, chains)


def compute_ascent_updates(
    params: Machine,
    gradient: Machine,
    opt_state: optax.OptState,
    optimizer: optax.GradientTransformation,
) -> tuple[Machine, optax.OptState]:
    """Return updates that ascend `gradient`, from an optimiser that descends as optax's do.

    All p pixels share σ², so its gradient is divided by p; their sum would be unstable.
    """
    gradient = gradient._replace(log_variance=gradient.log_variance / len(params.biases[0]))
    return optimizer.update(jax.tree.map(jnp.negative, gradient), opt_state, params)


def apply_updates(
    params: Machine, updates: Machine, min_variance: float = VARIANCE_FLOOR
) -> Machine:
    """Add `updates`, and keep σ² at `min_variance` or above."""
    params = optax.apply_updates(params, updates)
    return params._replace(log_variance=jnp.maximum(params.log_variance, math.log(min_variance)))


def compute_metrics(params: Machine, data: Layers, chains: Layers) -> Metrics:
    """Return "loss", "variance" (σ²) and "chain_power" (the mean square of the chains' pixels).

    The likelihood is intractable, so "loss" is the mean squared reconstruction error of the
    batch's first rows.
    """
    mean, _ = visible_distribution(params, data[1][:_METRIC_ROW_COUNT])
    return {
        "loss": ((mean - data[0][:_METRIC_ROW_COUNT]) ** 2).mean(),
        "variance": params.variance,
        "chain_power": sum_matrix(chains[0] ** 2) / chains[0].size,
    }
