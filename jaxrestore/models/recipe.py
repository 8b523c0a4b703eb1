"""How a network is trained, apart from its data and seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import optax

from jaxrestore.errors import InputError, require_positive

LearningRate: TypeAlias = float | optax.Schedule
Optimizer: TypeAlias = optax.GradientTransformation

# Each optimiser's name for its momentum.
OPTIMIZERS = {"sgd": "momentum", "adam": "b1", "adamw": "b1", "rmsprop": "momentum", "muon": "beta"}
_MUON_WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class Recipe:
    """Training settings. Each is a keyword of `train`.

    Attributes:
        noise: A noise specification, or a function of a key and an image in [0, 1].
        clip: Whether noisy values are clipped to [0, 1].
        epochs: Passes over the examples, in each stage.
        batch_size: Examples per update.
        optimizer: One of `OPTIMIZERS`, a function from a learning rate to an optax optimiser, or
            an optax optimiser, which has its own rate.
        learning_rate: The initial rate, or an optax schedule. Several stages scale it alike.
        momentum: For `sgd`, v ← momentum·v + g and w ← w − rate·v; for the others, the decay of
            their first moment. None is optax's default.
        max_gradient: A gradient with a larger norm is scaled down to it; 0 sets no limit.
        self_supervised: Whether the images are noisy already and have no targets.
        minutes: A time budget, shared evenly among the stages.
        loss: A name in `training.losses.LOSSES`, or a function of (output, target).
        patch: The side of the training examples.
        crops: Random crops drawn for each epoch. With 0, the images are cut into squares once.
        warmup_steps: Steps over which the rate rises linearly.
        linear_decay: Whether updates shrink linearly to zero at the end of training.
    """

    noise: str | Callable[[jax.Array, jax.Array], jax.Array] | None = None
    clip: bool = False
    epochs: int = 100
    batch_size: int = 1
    optimizer: str | Callable[[LearningRate], Optimizer] | Optimizer = "sgd"
    learning_rate: LearningRate = 0.01
    momentum: float | None = 0.0
    max_gradient: float = 0.0
    self_supervised: bool = False
    minutes: float | None = None
    loss: str | Callable[[jax.Array, jax.Array], jax.Array] = "l2"
    patch: int = 60
    crops: int = 0
    warmup_steps: int = 0
    linear_decay: bool = False

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, batch_size=self.batch_size, patch=self.patch)
        require_positive(minutes=1 if self.minutes is None else self.minutes)
        if not callable(self.learning_rate):
            require_positive(learning_rate=self.learning_rate)
        if not 0 <= (self.momentum or 0) < 1:
            raise InputError(f"momentum must be in [0, 1), got {self.momentum}.")
        for name in ("max_gradient", "crops", "warmup_steps"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be 0 or more, got {getattr(self, name)}.")
        is_named = isinstance(self.optimizer, str) and self.optimizer in OPTIMIZERS
        if not (
            is_named
            or callable(self.optimizer)
            or isinstance(self.optimizer, optax.GradientTransformation)
        ):
            raise InputError(
                f"Unknown optimizer {self.optimizer!r}; choose from {', '.join(OPTIMIZERS)}."
            )

    def build_optimizer(self, learning_rate: LearningRate) -> Optimizer:
        """Return the optimiser, running at `learning_rate`."""
        if isinstance(self.optimizer, optax.GradientTransformation):
            optimizer = self.optimizer
        elif callable(self.optimizer):
            optimizer = self.optimizer(learning_rate)
        else:
            optimizer = _build_named_optimizer(self.optimizer, learning_rate, self.momentum)
        if self.max_gradient:
            optimizer = optax.chain(optax.clip_by_global_norm(self.max_gradient), optimizer)
        return _store_keys_as_integers(optimizer)


def _build_named_optimizer(name: str, rate: LearningRate, momentum: float | None) -> Optimizer:
    if name == "sgd":
        return optax.sgd(rate, momentum=momentum or None)
    options: dict[str, Any] = {} if momentum is None else {OPTIMIZERS[name]: momentum}
    if name != "muon":
        return getattr(optax, name)(rate, **options)
    return optax.contrib.muon(
        rate,
        weight_decay=_MUON_WEIGHT_DECAY,
        muon_weight_dimension_numbers=_get_muon_dimension_numbers,
        **options,
    )


def _get_muon_dimension_numbers(params: optax.Params) -> optax.Params:
    """Declare a kernel's last axis as its outputs, and leave vectors to Adam."""

    def get_axes(leaf: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        inputs = tuple(range(leaf.ndim - 1))
        return optax.contrib.MuonDimensionNumbers(inputs, leaf.ndim - 1) if inputs else None

    return jax.tree.map(get_axes, params)


def _store_keys_as_integers(optimizer: Optimizer) -> Optimizer:
    """Keep typed random keys, as in `optax.noisy_sgd`, out of the state: NumPy cannot hold them."""

    def is_key(leaf: Any) -> bool:
        return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)

    def unwrap(state: optax.OptState) -> optax.OptState:
        return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)

    def update(updates: Any, state: optax.OptState, params: Any = None) -> tuple[Any, Any]:
        state = jax.tree.map(
            lambda typed, leaf: jax.random.wrap_key_data(leaf) if is_key(typed) else leaf,
            jax.eval_shape(optimizer.init, updates),
            state,
        )
        updates, state = optimizer.update(updates, state, params)
        return updates, unwrap(state)

    return Optimizer(lambda params: unwrap(optimizer.init(params)), update)
