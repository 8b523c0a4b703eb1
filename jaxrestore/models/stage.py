"""What the training loop needs to know of one stage of training."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from jax import Array

from jaxrestore.models.dense import Metrics

Examples: TypeAlias = Any  # A pytree of arrays with one leading axis; a batch is a slice of it.


class Stage(NamedTuple):
    """One run of `Recipe.epochs` epochs. The last stage's variables are the model's.

    Attributes:
        name: Recorded in the history.
        init: `(key, variables, batch) -> state`, given the previous stage's variables. The state
            is a pytree of arrays with `params`, and with `collections` if there are any.
        step: `(key, state, batch) -> (state, metrics)`, with a new key at every step.
        score: `(variables, examples) -> PSNR of each`. If given, the best variables are kept.
        detect_divergence: From an epoch's mean metrics to the sign of divergence, or None. The
            loop itself checks that they are finite.
        anneal: `(state, fraction) -> state`, before each step. The fraction of the stage that is
            complete follows the clock if there is a time budget.
    """

    name: str
    init: Callable[[Array, Any, Examples], Any]
    step: Callable[[Array, Any, Examples], tuple[Any, Metrics]]
    score: Callable[[Any, Examples], Array] | None = None
    detect_divergence: Callable[[Mapping[str, float]], str | None] | None = None
    anneal: Callable[[Any, Array], Any] | None = None
