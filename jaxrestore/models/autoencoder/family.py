"""The denoising autoencoder as a patch model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.models.autoencoder.learning import (
    finetune_init,
    finetune_step,
    layer_init,
    layer_step,
)
from jaxrestore.models.autoencoder.network import Autoencoder, init_autoencoder, reconstruct
from jaxrestore.models.dense import make_decay_schedule
from jaxrestore.models.patch_model import MAX_DEPTH, PatchModel
from jaxrestore.models.recipe import Recipe
from jaxrestore.models.stage import Stage

FINETUNE_FRACTION = 0.2  # The paper's 0.01 against 0.05.
LOSS_LIMIT = 5.0  # Per unit. An output of zero scores 0.5 on pixels and log 2 on codes.


@dataclass(frozen=True)
class DAE(PatchModel):
    """A denoising autoencoder with tied weights, pretrained layer by layer if it is deep.

    Attributes:
        depth: Encoder layers; the decoder mirrors them.
        input_scale: Multiplies the patches when denoising. The paper's 1 inflates contrast,
            since training masks a fifth of the input; 0.8 makes up for that.
        upper_loss: How layers above the first are pretrained. The paper's "squared" smooths
            more; "cross_entropy" learns faster and keeps more detail and noise.
    """

    recipe: ClassVar[Recipe] = Recipe(epochs=200, batch_size=128, learning_rate=0.05)

    depth: int = 1
    input_scale: float = 1.0
    upper_loss: str = "squared"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("depth", high=MAX_DEPTH)
        if not 0 < self.input_scale <= 1:
            raise InputError(f"input_scale must be in (0, 1], got {self.input_scale}.")
        if self.upper_loss not in ("squared", "cross_entropy"):
            raise InputError(f"upper_loss is squared or cross_entropy, got {self.upper_loss!r}.")

    @property
    def label(self) -> str:
        return "DAE" if self.depth == 1 else f"DAE({self.depth})"

    @property
    def _hidden_product_count(self) -> int:
        return 2 * (self.depth - 1)

    def init(self, key: Array) -> Autoencoder:
        return init_autoencoder(key, [self.visible_units] + [self.hidden_units] * self.depth)

    def reconstruct(self, params: Autoencoder, patches: Array) -> Array:
        return reconstruct(params, self.input_scale * patches)

    def build_stages(self, recipe: Recipe, steps_per_epoch: int) -> list[Stage]:
        stages = [self._build_layer_stage(recipe, layer) for layer in range(1, self.depth + 1)]
        return stages if self.depth == 1 else [*stages, self._build_finetune_stage(recipe)]

    def _build_layer_stage(self, recipe: Recipe, layer: int) -> Stage:
        optimizer = recipe.build_optimizer(make_decay_schedule(recipe.learning_rate))
        return Stage(
            f"layer {layer}",
            lambda key, variables, batch: layer_init(
                variables["params"], optimizer=optimizer, layer=layer
            ),
            partial(layer_step, optimizer=optimizer, layer=layer, upper_loss=self.upper_loss),
            detect_divergence=_detect_divergence,
        )

    def _build_finetune_stage(self, recipe: Recipe) -> Stage:
        optimizer = recipe.build_optimizer(
            make_decay_schedule(FINETUNE_FRACTION * recipe.learning_rate)
        )
        return Stage(
            "fine-tuning",
            lambda key, variables, batch: finetune_init(variables["params"], optimizer=optimizer),
            partial(finetune_step, optimizer=optimizer),
            detect_divergence=_detect_divergence,
        )


def _detect_divergence(metrics: Mapping[str, float]) -> str | None:
    if metrics["loss"] > LOSS_LIMIT:
        return f"the loss per unit is {metrics['loss']:.3g}, where an output of zero scores under 1"
    return None
