"""Coupled adaptive simulated tempering (Salakhutdinov, 2010).

Slow chains stay at β = 1 and give the model's statistics. Each is paired with a fast chain that
moves between temperatures, where it mixes more easily. They swap states when both are at β = 1.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.models.boltzmann.gibbs import advance_chains, sample_layers
from jaxrestore.models.boltzmann.gradients import likelihood_gradient
from jaxrestore.models.boltzmann.inference import update_layers
from jaxrestore.models.boltzmann.machine import Machine, free_energy
from jaxrestore.models.boltzmann.pcd import (
    VARIANCE_FLOOR,
    apply_updates,
    compute_ascent_updates,
    compute_metrics,
)
from jaxrestore.models.dense import Layers, Metrics


@dataclass(frozen=True)
class Ladder:
    """The settings of CAST; the defaults are the paper's.

    Attributes:
        levels: Equally spaced inverse temperatures, from 1 at level 0 to `base`.
        base: The lowest β.
        lag: The fewest updates between two swaps of a pair.
        gamma: A visit divides a level's weight by 1 + γ (Wang-Landau); 0 fixes the weights.
        periodic: Swap only at multiples of `lag`, not on the first return after it. With γ = 0
            the slow chains are then exact, but swaps are much rarer.
    """

    levels: int = 52
    base: float = 0.9
    lag: int = 50
    gamma: float = 10.0
    periodic: bool = False

    def __post_init__(self) -> None:
        if self.levels < 2 or self.lag < 1 or self.gamma < 0 or not 0 <= self.base < 1:
            raise InputError(f"Expected levels ≥ 2, 0 ≤ base < 1, lag ≥ 1 and gamma ≥ 0: {self}.")

    def beta(self, level: Array) -> Array:
        """Return the inverse temperature of each level."""
        return 1 - level * ((1 - self.base) / (self.levels - 1))


PAPER_LADDER = Ladder()


class CoupledChains(NamedTuple):
    """M pairs of chains.

    Attributes:
        slow: The chains at β = 1.
        fast: The tempered chains.
        level: (M,) levels of the fast chains.
        log_weights: (M, levels) penalties on each fast chain's levels.
        age: (M,) updates since each pair last swapped.
    """

    slow: Layers
    fast: Layers
    level: Array
    log_weights: Array
    age: Array


class CASTState(NamedTuple):
    """The parameters, the optimiser's state and the coupled chains."""

    params: Machine
    opt_state: optax.OptState
    chains: CoupledChains


def couple(chains: Layers, ladder: Ladder = PAPER_LADDER) -> CoupledChains:
    """Return pairs whose slow and fast chains both start at `chains`, (v, h₁, …, h_L), at β = 1."""
    if not isinstance(chains, tuple | list):
        raise InputError(f"chains must be a tuple (v, h₁, …), got one array of {chains.shape}.")
    count = len(chains[0])
    slow, fast = (jax.tree.map(jnp.array, chains) for _ in range(2))
    level, age = (jnp.zeros(count, jnp.int32) for _ in range(2))
    return CoupledChains(slow, fast, level, jnp.zeros((count, ladder.levels), slow[0].dtype), age)


def cast_sweep(
    key: Array, params: Machine, chains: CoupledChains, ladder: Ladder = PAPER_LADDER
) -> CoupledChains:
    """Sweep all chains, move the fast ones on the ladder, and swap the pairs that are due.

    A fast chain at level k proposes j = k ± 1, and moves with probability
    min(1, exp(G_k − G_j + w_k − w_j)), where G is `free_energy` and w the log-weights.
    """
    slow_key, fast_key, move_key = jax.random.split(key, 3)
    slow = advance_chains(slow_key, params, chains.slow)
    dtype = chains.log_weights.dtype
    fast = sample_layers(fast_key, params, chains.fast, ladder.beta(chains.level.astype(dtype)))
    level = _update_levels(move_key, params, chains._replace(fast=fast), ladder)
    # The move summed out the odd layers, so they must be recomputed, at the new temperature.
    fast = update_layers(params, fast, params.odd, ladder.beta(level.astype(dtype)))

    visited = jax.nn.one_hot(level, ladder.levels, dtype=dtype)
    log_weights = chains.log_weights + math.log1p(ladder.gamma) * visited
    log_weights -= log_weights.min(-1, keepdims=True)

    age = chains.age + 1
    swap = (level == 0) & (age % ladder.lag == 0 if ladder.periodic else age >= ladder.lag)
    slow, fast = jax.tree.map(
        lambda kept, other: jnp.where(swap[:, None], other, kept), (slow, fast), (fast, slow)
    )
    return CoupledChains(slow, fast, level, log_weights, jnp.where(swap, 0, age))


def cast_init(
    params: Machine,
    data: Layers,
    *,
    optimizer: optax.GradientTransformation,
    ladder: Ladder = PAPER_LADDER,
) -> CASTState:
    """Return a state with one pair of chains started at each row of `data`, (v, h₁, …, h_L)."""
    return CASTState(params, optimizer.init(params), couple(data, ladder))


def cast_step(
    key: Array,
    state: CASTState,
    data: Layers,
    *,
    optimizer: optax.GradientTransformation,
    ladder: Ladder = PAPER_LADDER,
    min_variance: float = VARIANCE_FLOOR,
) -> tuple[CASTState, Metrics]:
    """Make one update towards `data`, the states from `mean_field` or from `clamp_codes`.

    `data` is (v, h₁, …, h_L), each (N, units). The chains make one `cast_sweep`, and the parameters
    ascend `likelihood_gradient` between the data and the slow chains. Metrics are "loss" (the
    reconstruction error), "variance" (σ²) and "chain_power" (the mean square of the chains' v).
    """
    params = state.params
    chains = cast_sweep(key, params, state.chains, ladder)
    gradient = likelihood_gradient(params, data, chains.slow)
    updates, opt_state = compute_ascent_updates(params, gradient, state.opt_state, optimizer)
    state = CASTState(apply_updates(params, updates, min_variance), opt_state, chains)
    return state, compute_metrics(params, data, chains.slow)


def _update_levels(key: Array, params: Machine, chains: CoupledChains, ladder: Ladder) -> Array:
    """Return the fast chains' levels after one Metropolis step."""
    dtype = chains.log_weights.dtype

    def compute_level_energy(level: Array) -> Array:
        weight = jnp.take_along_axis(chains.log_weights, level[:, None], axis=1)[:, 0]
        return free_energy(params, chains.fast, ladder.beta(level.astype(dtype))) + weight

    direction, threshold = jax.random.uniform(key, (2, len(chains.level)), dtype)
    # A proposal beyond the last level becomes the current level, which is a rejection.
    proposal = jnp.clip(chains.level + jnp.where(direction < 0.5, 1, -1), 0, ladder.levels - 1)
    log_ratio = compute_level_energy(chains.level) - compute_level_energy(proposal)
    return jnp.where(jnp.log(threshold) < log_ratio, proposal, chains.level)
