"""A stage's functions, compiled for a group of runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrestore.models.dense import Metrics
from jaxrestore.models.stage import Examples, Stage
from jaxrestore.training.devices import DeviceLayout


class Carry(NamedTuple):
    state: Any
    metric_sums: Metrics  # Over this epoch's steps so far.


class StepRange(NamedTuple):
    """Steps `start` to `stop` of an epoch, and the fraction of the stage complete at its step 0."""

    epoch: int
    start: int
    stop: int
    fraction: float
    fraction_per_step: float


class CompiledStage(NamedTuple):
    init: Callable[..., list[Carry]]  # (seeds, variables, examples, batch_indices)
    run_steps: Callable[..., list[Carry]]  # (step_range, seeds, carry, examples, batch_indices)
    score: Callable[..., list[Array]] | None  # (None, variables, examples)


def compile_stage(stage: Stage, stage_index: int, layout: DeviceLayout) -> CompiledStage:
    @jax.jit  # So that `init_metric_sums` and `run_steps` share one trace.
    def step(key: Array, fraction: Array, state: Any, batch: Examples) -> tuple[Any, Metrics]:
        return stage.step(key, stage.anneal(state, fraction) if stage.anneal else state, batch)

    def make_key(seed: Array, stream: Any) -> Array:
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stage_index), stream)

    def take_batch(examples: Examples, indices: Array) -> Examples:
        return layout.shard_batch(jax.tree.map(lambda leaf: leaf[indices], examples))

    def init_state(_: None, seed: Array, variables: Any, examples: Examples, indices: Array) -> Any:
        return stage.init(make_key(seed, 0), variables, take_batch(examples, indices[0]))

    # Not part of `init_state`: there new arrays have no mesh in their type, which forces a retrace.
    def init_metric_sums(
        _: None, seed: Array, state: Any, examples: Examples, indices: Array
    ) -> Metrics:
        key, batch = make_key(seed, 0), take_batch(examples, indices[0])
        _, metrics = jax.eval_shape(step, key, jnp.float32(0), state, batch)
        return dict.fromkeys(metrics, jnp.float32(0))

    def init_carry(seeds: list[Array], variables: list[Any], *data: list[Any]) -> list[Carry]:
        states = layout.compile(init_state)(None, seeds, variables, *data)
        return list(
            map(Carry, states, layout.compile(init_metric_sums)(None, seeds, states, *data))
        )

    def run_steps(
        steps: StepRange, seed: Array, carry: Carry, examples: Examples, indices: Array
    ) -> Carry:
        epoch_key = make_key(seed, steps.epoch + 1)

        def run_step(index: Array, carry: Carry) -> Carry:
            state, sums = carry
            fraction = jnp.float32(jnp.clip(steps.fraction + index * steps.fraction_per_step, 0, 1))
            key = jax.random.fold_in(epoch_key, index)
            state, metrics = step(key, fraction, state, take_batch(examples, indices[index]))
            return Carry(state, {name: sums[name] + jnp.float32(metrics[name]) for name in sums})

        sums = jax.tree.map(lambda total: jnp.where(steps.start == 0, 0, total), carry.metric_sums)
        return jax.lax.fori_loop(steps.start, steps.stop, run_step, Carry(carry.state, sums))

    def score(_: None, variables: Any, examples: Examples) -> Array:
        assert stage.score
        return stage.score(variables, examples).mean()

    compiled_score = layout.compile(score) if stage.score else None
    return CompiledStage(init_carry, layout.compile(run_steps), compiled_score)
