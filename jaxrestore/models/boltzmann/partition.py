"""Annealed importance sampling (Neal, 2001) of the partition function."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrestore.errors import require_positive
from jaxrestore.models.boltzmann.gibbs import sample_base_chains, sample_layers
from jaxrestore.models.boltzmann.inference import mean_field, update_layers, variational_bound
from jaxrestore.models.boltzmann.machine import Machine, free_energy
from jaxrestore.models.dense import Layers


class PartitionEstimate(NamedTuple):
    """The result of `ais`.

    Attributes:
        log_partition: log Z. It is biased low, so likelihoods are overestimated.
        effective_runs: (Σ w)² / Σ w² of the runs' weights; near 1, use more steps.
    """

    log_partition: Array
    effective_runs: Array


@functools.partial(jax.jit, static_argnames=("runs", "steps"))
def ais(key: Array, params: Machine, runs: int = 100, steps: int = 10_000) -> PartitionEstimate:
    """Estimate log Z = log Z₀ + log mean exp(Σₜ G_(t−1) − G_t), with β_t = t / `steps`.

    G_t is `free_energy` at β_t, and each run sweeps at β_t after its t-th term.
    """
    require_positive(runs=runs, steps=steps)
    dtype = params.log_variance.dtype

    def run_step(step: Array, carry: tuple[Layers, Array]) -> tuple[Layers, Array]:
        chains, log_weights = carry
        before, after = step.astype(dtype) / steps, (step + 1).astype(dtype) / steps
        log_weights += free_energy(params, chains, before) - free_energy(params, chains, after)
        chains = update_layers(params, chains, params.odd, after)
        return sample_layers(
            jax.random.fold_in(sweep_key, step), params, chains, after
        ), log_weights

    start_key, sweep_key = jax.random.split(key)
    start = sample_base_chains(start_key, params, runs), jnp.zeros(runs, dtype)
    _, log_weights = lax.fori_loop(jnp.int32(0), jnp.int32(steps), run_step, start)

    pixels, *hidden = (len(bias) for bias in params.biases)
    log_base = pixels / 2 * math.log(2 * math.pi) + sum(hidden) * math.log(2)
    log_partition = log_base + jax.nn.logsumexp(log_weights) - math.log(runs)
    return PartitionEstimate(log_partition, 1 / (jax.nn.softmax(log_weights) ** 2).sum())


def log_likelihood(params: Machine, patches: Array, log_partition: Array | float) -> Array:
    """Return (N,) values of log p(v) for (N, p) patches; for a deep machine, a lower bound."""
    return variational_bound(params, mean_field(params, patches)) - log_partition
