"""How a run's examples are made and scored. The training loop knows only this."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.models.patch_model import PatchModel
from jaxrestore.models.stage import Examples, Stage
from jaxrestore.training import examples
from jaxrestore.training.config import RunConfig
from jaxrestore.training.data import LazySequence, TrainingData
from jaxrestore.training.recipes import BLIND_MIX
from jaxrestore.training.step import compute_psnr, make_train_state, train_step
from jaxrestore.training.synthesis.loss import compute_blind_loss

_VALIDATION_CROPS = 128
_BLANK_CROP_ERROR = 1e-5  # Added to each crop's error, so that blank ones do not decide the score.


class Task(NamedTuple):
    """One way to train.

    Attributes:
        make_examples: Returns an epoch's examples, on the host.
        make_validation_examples: Returns those that select the best weights, if there are any.
        build_stages: Takes the number of steps in an epoch.
        resamples_each_epoch: If not, the first epoch's examples serve all.
        compiler_options: XLA options for a step on CPU.
        divides_cpu_batch: Whether a step is long enough to divide among CPU devices.
    """

    make_examples: Callable[[np.random.Generator, TrainingData], Examples]
    make_validation_examples: Callable[[np.random.Generator, TrainingData], Examples]
    build_stages: Callable[[int], Sequence[Stage]]
    resamples_each_epoch: bool = False
    compiler_options: Mapping[str, Any] = {}
    divides_cpu_batch: bool = True


def build_task(config: RunConfig) -> Task:
    if isinstance(config.network, PatchModel):
        return _build_patch_task(config.network, config)
    recipe, make = config.recipe, examples.make_squares
    if recipe.crops:
        make = examples.make_blind_mix if recipe.noise == BLIND_MIX else examples.make_crops
    validation_recipe = dataclasses.replace(recipe, crops=min(recipe.crops, _VALIDATION_CROPS))
    return Task(
        functools.partial(make, config),
        functools.partial(make, dataclasses.replace(config, recipe=validation_recipe)),
        lambda steps_per_epoch: [_build_descent_stage(config)],
        resamples_each_epoch=bool(recipe.crops),
    )


def _build_patch_task(network: PatchModel, config: RunConfig) -> Task:
    def make_patches(rng: np.random.Generator, data: TrainingData) -> np.ndarray:
        images = LazySequence(len(data.images), lambda index: data.images[index][0])
        return network.examples(rng, images, data.targets, config.recipe)

    def refuse_validation(*_: Any) -> None:
        raise InputError(f"{config.label} keeps its last weights, so it takes no validation_data.")

    return Task(
        make_patches,
        refuse_validation,
        functools.partial(network.build_stages, config.recipe),
        compiler_options=network.compiler_options,
        divides_cpu_batch=False,
    )


def _build_descent_stage(config: RunConfig) -> Stage:
    recipe, rate = config.recipe, config.recipe.learning_rate

    def warm_up(step: Any) -> Array:
        fraction = jnp.minimum((step + 1) / recipe.warmup_steps, 1)
        return (rate(step) if callable(rate) else rate) * fraction

    def decay(state: Any, fraction: Array) -> Any:
        return state._replace(update_scale=1 - fraction)

    optimizer = recipe.build_optimizer(warm_up if recipe.warmup_steps else rate)
    loss: Any = compute_blind_loss if recipe.noise == BLIND_MIX else recipe.loss
    error_floor = _BLANK_CROP_ERROR if recipe.crops else 1e-12
    return Stage(
        "training",
        lambda key, variables, batch: make_train_state(variables, optimizer),
        functools.partial(train_step, network=config.network, optimizer=optimizer, loss=loss),
        functools.partial(compute_psnr, config.network, error_floor=error_floor),
        _detect_divergence,
        decay if recipe.linear_decay else None,
    )


def _detect_divergence(metrics: Mapping[str, float]) -> str | None:
    # Behind tanh, diverged weights give a finite loss and no gradient to recover with.
    if metrics["saturation"] > 0.5 and metrics["psnr"] < 12:
        return f"{metrics['saturation']:.0%} of the outputs are saturated at black or white"
    return "its errors are many times the images' range" if metrics["psnr"] < -30 else None
