"""The restricted and the deep machine as patch models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import jax
from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.models.autoencoder import DAE
from jaxrestore.models.boltzmann.adaptive import adaptive_init, adaptive_step
from jaxrestore.models.boltzmann.cast import CASTState, cast_init, cast_step
from jaxrestore.models.boltzmann.inference import DENOISING_ITERATIONS, mean_field, reconstruct
from jaxrestore.models.boltzmann.machine import Machine, init_machine
from jaxrestore.models.boltzmann.pcd import VARIANCE_FLOOR
from jaxrestore.models.boltzmann.pretraining import PretrainState, pretrain_init, pretrain_step
from jaxrestore.models.dense import Metrics, make_decay_schedule
from jaxrestore.models.patch_model import MAX_DEPTH, PatchModel
from jaxrestore.models.recipe import Recipe
from jaxrestore.models.stage import Stage

ADAPTIVE_FRACTION = 0.9  # The paper's 180 epochs of 200.
FINETUNE_FRACTION = 0.05  # The paper's 0.0005 against 0.01.
MAX_ITERATIONS = 10_000
STABLE_UNITS = 80  # The paper's rate for stage two is stable up to the hidden layers of 4×4.

# What each metric means, and a value that no model of patches with unit variance should reach.
LIMITS = {
    "variance": ("the model's variance σ²", 10.0),
    "chain_power": ("the mean square of the Gibbs chains", 100.0),
    "loss": ("the reconstruction error", 10.0),
}


@dataclass(frozen=True)
class GRBM(PatchModel):
    """A Gaussian-Bernoulli restricted Boltzmann machine.

    It trains by PCD with the enhanced gradient. The learning rate is the adaptive rate's initial
    value and its upper bound.
    """

    recipe: ClassVar[Recipe] = Recipe(epochs=200, batch_size=128, learning_rate=0.001)

    @property
    def label(self) -> str:
        return "GRBM"

    @property
    def _hidden_product_count(self) -> int:
        return 0

    def init(self, key: Array) -> Machine:
        return init_machine(key, [self.visible_units, self.hidden_units], deviation=0.001)

    def reconstruct(self, params: Machine, patches: Array) -> Array:
        return reconstruct(params, patches)

    def build_stages(self, recipe: Recipe, steps_per_epoch: int) -> list[Stage]:
        optimizer = recipe.build_optimizer(recipe.learning_rate)
        anneal_after = round(ADAPTIVE_FRACTION * recipe.epochs * steps_per_epoch)
        return [
            Stage(
                "PCD",
                lambda key, variables, batch: adaptive_init(
                    variables["params"], batch, optimizer=optimizer
                ),
                partial(adaptive_step, optimizer=optimizer, anneal_after=anneal_after),
                detect_divergence=_detect_divergence,
            )
        ]


@dataclass(frozen=True)
class GDBM(PatchModel):
    """A Gaussian-Bernoulli deep Boltzmann machine.

    It trains an autoencoder, is pretrained on its codes, and is fine-tuned with mean field; the
    last two stages sample by CAST. The learning rate is that of pretraining on 4×4 patches.

    Attributes:
        depth: Hidden layers.
        iterations: Mean-field iterations when denoising.
        min_variance: The floor of σ², which starts at 1. The default holds it there, which
            smooths as the paper's tables show. A low floor models patches better and smooths less.
    """

    recipe: ClassVar[Recipe] = Recipe(epochs=200, batch_size=128, learning_rate=0.01)

    depth: int = 2
    iterations: int = DENOISING_ITERATIONS
    min_variance: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("depth", high=MAX_DEPTH)
        self._require_count("iterations", low=0, high=MAX_ITERATIONS)
        if not VARIANCE_FLOOR <= self.min_variance <= 1:
            raise InputError(
                f"min_variance must be from {VARIANCE_FLOOR} to 1, got {self.min_variance}."
            )
        if self.depth == 1:
            raise InputError("A gdbm has a depth of at least 2; the one-layer model is grbm.")

    @property
    def label(self) -> str:
        return f"GDBM({self.depth})"

    @property
    def _hidden_product_count(self) -> int:
        return (self.depth - 1) * (1 + 2 * self.iterations)

    def init(self, key: Array) -> Machine:
        return init_machine(key, [self.visible_units] + [self.hidden_units] * self.depth)

    def reconstruct(self, params: Machine, patches: Array) -> Array:
        return reconstruct(params, patches, self.iterations)

    def build_stages(self, recipe: Recipe, steps_per_epoch: int) -> list[Stage]:
        return [
            *self._build_autoencoder_stages(recipe, steps_per_epoch),
            self._build_pretrain_stage(recipe),
            self._build_finetune_stage(recipe),
        ]

    def _build_autoencoder_stages(self, recipe: Recipe, steps_per_epoch: int) -> list[Stage]:
        autoencoder = DAE(
            self.channels, self.patch, hidden_factor=self.hidden_factor, depth=self.depth // 2
        )
        rate = recipe.learning_rate * DAE.recipe.learning_rate / GDBM.recipe.learning_rate
        first, *rest = autoencoder.build_stages(
            replace(recipe, learning_rate=rate), steps_per_epoch
        )

        def init(key: Array, _: Any, batch: Array) -> Any:
            return first.init(key, {"params": autoencoder.init(key)}, batch)

        stages = [first._replace(init=init), *rest]
        return [stage._replace(name=f"autoencoder {stage.name}") for stage in stages]

    def _build_pretrain_stage(self, recipe: Recipe) -> Stage:
        # The curvature grows with the number of hidden units, so the rate must fall with it.
        rate = recipe.learning_rate * min(1, STABLE_UNITS / self.hidden_units)
        optimizer = recipe.build_optimizer(make_decay_schedule(rate))

        def init(key: Array, variables: Any, batch: Array) -> PretrainState:
            weight_key, code_key = jax.random.split(key)
            params, encoder = self.init(weight_key), variables["params"]
            return pretrain_init(code_key, params, encoder, batch, optimizer=optimizer)

        step = partial(pretrain_step, optimizer=optimizer, min_variance=self.min_variance)
        return Stage("pretraining", init, step, detect_divergence=_detect_divergence)

    def _build_finetune_stage(self, recipe: Recipe) -> Stage:
        optimizer = recipe.build_optimizer(
            make_decay_schedule(FINETUNE_FRACTION * recipe.learning_rate)
        )

        def init(key: Array, variables: Any, batch: Array) -> CASTState:
            params = variables["params"]
            return cast_init(params, mean_field(params, batch), optimizer=optimizer)

        def step(key: Array, state: CASTState, batch: Array) -> tuple[CASTState, Metrics]:
            data = mean_field(state.params, batch)
            return cast_step(key, state, data, optimizer=optimizer, min_variance=self.min_variance)

        return Stage("fine-tuning", init, step, detect_divergence=_detect_divergence)


def _detect_divergence(metrics: Mapping[str, float]) -> str | None:
    for name, (meaning, limit) in LIMITS.items():
        if metrics[name] > limit:
            return f"{meaning} is {metrics[name]:.3g}, on patches whose variance is 1"
    return None
