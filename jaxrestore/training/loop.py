"""The one training loop: stages, epochs, selection, divergence and checkpoints."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
import optax

from jaxrestore.errors import InputError
from jaxrestore.io.checkpoints import Snapshot
from jaxrestore.models.network import Variables, init_variables, stack_trees
from jaxrestore.models.recipe import Recipe
from jaxrestore.models.stage import Stage
from jaxrestore.training.compiled import StepRange, compile_stage
from jaxrestore.training.config import RunConfig
from jaxrestore.training.data import TrainingData
from jaxrestore.training.data_loader import DataLoader
from jaxrestore.training.devices import broadcast_from_primary_host
from jaxrestore.training.tasks import build_task

CHECKPOINT_SECONDS = 10.0
_CALL_SECONDS = 2.0  # A longer epoch is run in parts, to save and report between them.
_SCORE_INTERVAL = 10  # In epochs, without validation data.
_INTERPOLATION_WEIGHTS = (0.75, 0.5)  # Of the trained variables.

History: TypeAlias = list[dict[str, Any]]  # Rows of "stage", "epoch", metrics and perhaps "score".
Observer: TypeAlias = Callable[[float, Sequence[History]], None]  # Takes the fraction complete.


class WarmStart(NamedTuple):
    """A finished run without its optimiser state, from which the last stage continues."""

    variables: Variables
    history: History
    epochs: int


class TrainingResult(NamedTuple):
    """The outcome of one run. `snapshot` lets it continue for more epochs."""

    variables: Variables
    history: History
    failure: str | None
    example_size: int
    snapshot: Snapshot


@dataclass
class _TrainingProgress:
    """Where a group of runs stands. Checkpoints store these fields by name."""

    histories: list[History]
    failures: list[str | None]
    stage: int = 0
    step: int = 0
    seconds: float = 0.0  # Spent in this stage.
    best_scores: dict[str, float] = field(default_factory=dict)  # By run; JSON keys are text.
    format: int = 2

    def discard_final_scores(self) -> None:
        """Before more epochs: drop the scores that a longer run would not have measured."""
        for run, history in enumerate(self.histories):
            for row in history:
                score = row.pop("score", None) if row["epoch"] % _SCORE_INTERVAL else None
                if score is not None and score == self.best_scores.get(str(run)):
                    del self.best_scores[str(run)]


def run_training(
    configs: Sequence[RunConfig],
    data: Sequence[TrainingData],
    *,
    start: Snapshot | Sequence[WarmStart] | None = None,
    save_checkpoint: Callable[[Snapshot], None] | None = None,
    observe: Observer = lambda fraction, histories: None,
) -> list[TrainingResult]:
    """Train runs that differ only in seed and data. One that diverges does not stop the others.

    Randomness is folded from each seed and the step, so neither resuming nor the grouping of steps
    into calls changes a result.
    """
    config, recipe, run_count = configs[0], configs[0].recipe, len(configs)
    task, identities = build_task(config), [config.describe() for config in configs]
    loader = DataLoader(task, [config.seed for config in configs], data, recipe.batch_size)
    stages = task.build_stages(loader.steps_per_epoch)
    example_size = loader.example_shape[-2] if len(loader.example_shape) > 1 else recipe.patch
    progress = _TrainingProgress([[] for _ in configs], [None] * run_count)
    initial = None
    if config.initial_variables:
        variables = initial = stack_trees([config.initial_variables] * run_count)
    else:
        shape = example_size, example_size, config.channels
        init = loader.layout.compile(
            lambda _, seed: init_variables(config.network, jax.random.key(seed), shape)
        )
        variables = loader.layout.fetch(init(None, loader.seeds))
    if isinstance(start, Snapshot):
        progress = _TrainingProgress(**start.progress)
        if start.identities[0]["epochs"] < recipe.epochs and not loader.validation_examples:
            progress.discard_final_scores()
    elif start:
        variables = stack_trees([run.variables for run in start])
        progress.histories = [list(run.history) for run in start]
        progress.stage, progress.step = len(stages) - 1, start[0].epochs * loader.steps_per_epoch
        for run, history in enumerate(progress.histories):
            progress.best_scores[str(run)] = max(row.get("score", -math.inf) for row in history)

    def take_snapshot() -> Snapshot:
        return Snapshot(identities, dataclasses.asdict(progress), jax.tree.leaves(trainer.fetch()))

    time_budget = 60 * recipe.minutes / len(stages) if recipe.minutes else math.inf
    last_save_time = time.monotonic()
    for index, stage in enumerate(stages):
        if index < progress.stage and not isinstance(start, Snapshot):
            continue
        trainer = _StageTrainer(stage, index, loader, recipe, progress, variables, time_budget)
        variables = trainer.best_variables
        if index < progress.stage:  # Done before the snapshot; only the shapes were needed.
            continue
        if index > progress.stage:
            progress.stage, progress.step, progress.seconds, progress.best_scores = index, 0, 0, {}
        if progress.step and isinstance(start, Snapshot):
            trainer.restore(start.leaves)
        elif loader.validation_examples and not progress.step:  # The starting weights compete too.
            trainer.record_epoch(0, {}, is_scored=True)
        while trainer.fraction < 1 and not all(progress.failures):
            trainer.run_steps()
            observe((index + trainer.fraction) / len(stages), progress.histories)
            elapsed = broadcast_from_primary_host(time.monotonic() - last_save_time)
            if save_checkpoint and elapsed > CHECKPOINT_SECONDS and trainer.check_finite():
                last_save_time = time.monotonic()
                save_checkpoint(take_snapshot())
        # A self-supervised score is made from the starting weights, so it cannot judge a blend.
        can_interpolate = loader.validation_examples and not recipe.self_supervised
        if initial and can_interpolate and not all(progress.failures):
            trainer.evaluate_interpolations(initial)
        variables = trainer.finish()
    return [
        TrainingResult(
            jax.tree.map(lambda leaf, run=run: leaf[run], variables),
            progress.histories[run],
            progress.failures[run],
            example_size,
            snapshot,
        )
        for run, snapshot in enumerate(_split_snapshot(take_snapshot()))
    ]


def _split_snapshot(snapshot: Snapshot) -> list[Snapshot]:
    def select(run: int) -> Snapshot:
        progress, rows = dict(snapshot.progress), slice(run, run + 1)
        progress |= {name: progress[name][rows] for name in ("histories", "failures")}
        score = progress["best_scores"].get(str(run))
        progress["best_scores"] = {} if score is None else {"0": score}
        return Snapshot(
            snapshot.identities[rows], progress, [leaf[rows] for leaf in snapshot.leaves]
        )

    return [select(run) for run in range(len(snapshot.identities))]


def merge_snapshots(snapshots: Sequence[Snapshot]) -> Snapshot:
    """Join snapshots of single runs that stand at the same step."""
    parts = [snapshot.progress for snapshot in snapshots]
    progress = {
        **parts[0],
        **{name: [part[name][0] for part in parts] for name in ("histories", "failures")},
        "best_scores": {
            str(run): score
            for run, part in enumerate(parts)
            for score in part["best_scores"].values()
        },
    }
    leaves = [np.concatenate(rows) for rows in zip(*(s.leaves for s in snapshots), strict=True)]
    return Snapshot([snapshot.identities[0] for snapshot in snapshots], progress, leaves)


class _StageTrainer:
    """Takes all runs through one stage, and keeps `progress` up to date."""

    def __init__(
        self,
        stage: Stage,
        stage_index: int,
        loader: DataLoader,
        recipe: Recipe,
        progress: _TrainingProgress,
        variables: Variables,
        time_budget: float,
    ) -> None:
        self._stage, self._stage_index, self._recipe = stage, stage_index, recipe
        self._loader, self._layout = loader, loader.layout
        self._progress, self._time_budget = progress, time_budget
        self._compiled = compile_stage(stage, stage_index, self._layout)
        self._total_steps = recipe.epochs * loader.steps_per_epoch
        self._steps_per_call, self._is_compiled = 1, False
        first_epoch = loader.get_examples(0), loader.get_batch_indices(stage_index, 0)
        placed = self._layout.place(variables)
        self._carry = self._compiled.init(loader.seeds, placed, *first_epoch)
        self.best_variables = self._layout.fetch(self._get_variables())

    @property
    def fraction(self) -> float:
        """How much of the stage is complete, by steps or by the clock."""
        by_clock = self._progress.seconds / self._time_budget
        return min(max(self._progress.step / self._total_steps, by_clock), 1)

    def run_steps(self) -> None:
        """Run some steps of the current epoch, and record the epoch if that ends it."""
        progress, loader, start_time = self._progress, self._loader, time.monotonic()
        epoch, start = divmod(progress.step, loader.steps_per_epoch)
        stop = min(start + self._steps_per_call, loader.steps_per_epoch)
        schedule = epoch / self._recipe.epochs, 1 / self._total_steps
        if self.fraction > progress.step / self._total_steps:
            schedule = self.fraction, 0.0
        data = loader.get_examples(epoch), loader.get_batch_indices(self._stage_index, epoch)
        if epoch + 1 < self._recipe.epochs:
            loader.prefetch(epoch + 1)
        steps = StepRange(epoch, start, stop, *schedule)
        self._carry = self._compiled.run_steps(steps, loader.seeds, self._carry, *data)
        progress.step += stop - start

        seconds = broadcast_from_primary_host(time.monotonic() - start_time)
        call_seconds = min(_CALL_SECONDS, self._time_budget / 50)
        self._steps_per_call = max(1, int((stop - start) * call_seconds / seconds))
        # The first call is one step and its compilation, which could use up a short budget.
        progress.seconds += seconds if self._is_compiled else 0
        self._is_compiled = True
        if stop == loader.steps_per_epoch or self.fraction == 1:
            # A pass over all training examples costs half an epoch, and early epochs seldom win.
            is_due = (epoch + 1) % _SCORE_INTERVAL == 0 or self.fraction > 0.9
            is_due |= bool(loader.validation_examples)
            self.record_epoch(epoch + 1, self._fetch_means(stop), is_due)
            progress.seconds += broadcast_from_primary_host(time.monotonic() - start_time) - seconds

    def record_epoch(self, epoch: int, means: dict[str, np.ndarray], is_scored: bool) -> None:
        """Add an epoch to each history, and keep the variables that score best."""
        if self._compiled.score and is_scored:
            examples = self._loader.validation_examples or self._loader.get_examples(epoch - 1)
            means = {**means, "score": self._update_best(self._get_variables(), examples)}
        for run, history in enumerate(self._progress.histories):
            metrics = {name: float(values[run]) for name, values in means.items()}
            if self._check_metrics(run, epoch, metrics, is_whole_epoch="loss" in metrics):
                history.append({"stage": self._stage.name, "epoch": epoch, **metrics})

    def evaluate_interpolations(self, initial: Variables) -> None:
        """Score `initial + weight * (trained - initial)`, which overfits a small data set less."""
        trained = self._layout.fetch(self._get_variables())
        for weight in _INTERPOLATION_WEIGHTS:
            blend = jax.tree.map(
                lambda old, new, w=weight: (old + w * (new - old)).astype(new.dtype),
                initial,
                trained,
            )
            scores = self._update_best(self._layout.place(blend), self._loader.validation_examples)
            for history, score in zip(self._progress.histories, scores.tolist(), strict=True):
                if math.isfinite(score):
                    row = {"stage": self._stage.name, "epoch": 0, "blend": weight, "score": score}
                    history.append(row)

    def check_finite(self) -> bool:
        """Whether any run is still worth saving, by the steps of this epoch so far."""
        epoch, last_step = divmod(self._progress.step - 1, self._loader.steps_per_epoch)
        means = self._fetch_means(last_step + 1)
        for run in range(len(self._progress.failures)):
            self._check_metrics(run, epoch + 1, {k: float(v[run]) for k, v in means.items()})
        return not all(self._progress.failures)

    def fetch(self) -> Any:
        return self._layout.fetch(self._carry), self.best_variables

    def restore(self, leaves: list[np.ndarray]) -> None:
        expected, structure = jax.tree.flatten(self.fetch())
        if [leaf.shape for leaf in leaves] != [leaf.shape for leaf in expected]:
            raise InputError(
                "The stored training state has other shapes than this run's, perhaps from another "
                "version of optax. Use that version, or a new workdir."
            )
        leaves = [leaf.astype(like.dtype) for leaf, like in zip(leaves, expected, strict=True)]
        carry, self.best_variables = jax.tree.unflatten(structure, leaves)
        self._carry = self._layout.place(carry)

    def finish(self) -> Variables:
        """Return the stage's result: the best variables if it has a score, and else the last."""
        if not self._compiled.score:
            self.best_variables = self._layout.fetch(self._get_variables())
        for run in range(len(self._progress.failures)):  # No loss has seen the last update yet.
            leaves = jax.tree.leaves(self.best_variables)
            largest = np.max([np.abs(leaf[run]).max() for leaf in leaves])
            self._check_metrics(run, self._recipe.epochs, {"largest weight": largest})
        return self.best_variables

    def _get_variables(self) -> list[Variables]:
        states = (part.state for part in self._carry)
        return [{"params": state.params, **getattr(state, "collections", {})} for state in states]

    def _fetch_means(self, step_count: int) -> dict[str, np.ndarray]:
        sums = self._layout.fetch([part.metric_sums for part in self._carry])
        return {name: total / step_count for name, total in sums.items()}

    def _update_best(self, placed: list[Variables], examples: Any) -> np.ndarray:
        """Return each run's score with these variables, and keep them where it is the best yet."""
        assert self._compiled.score
        scores = self._layout.fetch(self._compiled.score(None, placed, examples))
        best_scores, variables = self._progress.best_scores, self._layout.fetch(placed)
        leaf_pairs = list(zip(*map(jax.tree.leaves, (self.best_variables, variables)), strict=True))
        for run, score in enumerate(scores):
            if score > best_scores.get(str(run), -math.inf):
                best_scores[str(run)] = float(score)
                for best_leaf, leaf in leaf_pairs:
                    best_leaf[run] = leaf[run]
        return scores

    def _check_metrics(
        self, run: int, epoch: int, metrics: dict[str, float], is_whole_epoch: bool = False
    ) -> bool:
        """Record a failure if `metrics` show one, and return whether the run goes on.

        A part of an epoch is a noisy sample whose end depends on the clock, so only values that
        are not finite count there.
        """
        nonfinite = [name for name, value in metrics.items() if not math.isfinite(value)]
        reason = f"its {nonfinite[0]} is not finite" if nonfinite else None
        if not reason and is_whole_epoch and self._stage.detect_divergence:
            reason = self._stage.detect_divergence(metrics)
        if reason and not self._progress.failures[run]:
            rate, optimizer = self._recipe.learning_rate, self._recipe.optimizer
            has_rate = not (callable(rate) or isinstance(optimizer, optax.GradientTransformation))
            remedy = f"a learning_rate below {rate:g}" if has_rate else "a lower learning rate"
            self._progress.failures[run] = (
                f"The run diverged in epoch {epoch} of {self._stage.name}: {reason}. Try {remedy}."
            )
        return not self._progress.failures[run]
