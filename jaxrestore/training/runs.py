"""Take a group of runs from whatever is on disk to finished models."""

import contextlib
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxrestore.io.checkpoints import Checkpoints, Snapshot, load_snapshot, save_snapshot
from jaxrestore.io.model_files import MODEL_FILE, load, save
from jaxrestore.models.model import Model
from jaxrestore.training.config import RunConfig, is_extension, require_same_run
from jaxrestore.training.data import TrainingData
from jaxrestore.training.devices import is_primary_host, wait_for_hosts
from jaxrestore.training.finetuning.evidence import find_reason_to_keep_init
from jaxrestore.training.format1 import require_starting_weights, upgrade_snapshot
from jaxrestore.training.loop import WarmStart, merge_snapshots, run_training
from jaxrestore.training.reporting import report_progress

# It gets deleted, so no directory of the user's may have its name.
CHECKPOINT_DIRECTORY = "jaxrestore-checkpoints"
STATE_FILE = "train_state.safetensors"


class Run(NamedTuple):
    """One run, and where its model goes. If it `extends`, that holds the same with fewer epochs."""

    config: RunConfig
    data: TrainingData
    directory: Path | None = None
    extends: bool = False


class RunOutcome(NamedTuple):
    model: Model
    failure: str | None


def train_runs(
    runs: Sequence[Run],
    checkpoint_parent: Path | None = None,
    progress: bool = True,
    tensorboard_directories: Sequence[Path] = (),
) -> list[RunOutcome]:
    """Train runs that differ only in data and seed, and save those that do not diverge.

    The caller removes the checkpoints, once it has recorded the outcomes.
    """
    configs = [run.config for run in runs]
    previous = [
        load(run.directory, run.config.network) for run in runs if run.directory and run.extends
    ]
    state_files = [run.directory / STATE_FILE for run in runs if run.directory and run.extends]
    is_warm_start = not all(path.exists() for path in state_files)
    with contextlib.ExitStack() as stack:
        checkpoints, start = None, None
        if checkpoint_parent:
            checkpoints = Checkpoints(checkpoint_parent / CHECKPOINT_DIRECTORY)
            stack.callback(checkpoints.close)
            start = _load_start(
                checkpoints, checkpoint_parent, configs, [] if is_warm_start else state_files
            )
        warm_starts = [
            WarmStart(m.variables, m.record["history"], m.record["epochs"]) for m in previous
        ]
        if not (start or previous):
            require_starting_weights(configs[0])
        observe = report_progress(configs[0].label, progress, tensorboard_directories)
        results = run_training(
            configs,
            [_ensure_validation_split(run) for run in runs],
            start=start or warm_starts,
            save_checkpoint=checkpoints.save if checkpoints else None,
            observe=stack.enter_context(observe),
        )
    outcomes = []
    for index, (run, result) in enumerate(zip(runs, results, strict=True)):
        record: dict[str, Any] = {"history": result.history}
        if previous:
            extension = {"epochs": previous[index].record["epochs"], "warm_start": is_warm_start}
            record["extended_from"] = [*previous[index].record.get("extended_from", []), extension]
        model = _build_model(run, result.variables, result.example_size, **record)
        if run.directory and not result.failure and is_primary_host():
            # The model comes last, since it marks the run as finished.
            save_snapshot(result.snapshot, run.directory / STATE_FILE)
            save(model, run.directory / MODEL_FILE)
        outcomes.append(RunOutcome(model, result.failure))
    return outcomes


def keep_init_without_evidence(run: Run) -> Model | None:
    """Save and return the starting model, if self-supervised training could only harm it."""
    config, init, data = run.config, run.config.init, run.data
    if not (config.recipe.self_supervised and init and config.initial_variables and data.targets):
        return None
    if not (reason := find_reason_to_keep_init(data.images, data.targets)):
        return None
    model = _build_model(run, init.variables, init.example_size, history=[], kept_init=reason)
    if run.directory and is_primary_host():
        save(model, run.directory / MODEL_FILE)
    return model


def _build_model(run: Run, variables: Any, example_size: int, **record: Any) -> Model:
    packages = ("jaxrestore", "jax", "flax", "optax", "numpy")
    versions = {
        **{name: metadata.version(name) for name in packages},
        "platform": jax.default_backend(),
    }
    return Model.from_variables(
        run.config.network,
        variables,
        input_range=run.data.input_range,
        target_units=run.data.target_units,
        record={**run.config.describe(), "versions": versions, **record},
        channels=run.config.channels,
        example_size=example_size,
    )


def read_checkpoint_identities(checkpoint_parent: Path) -> list[dict[str, Any]]:
    with contextlib.closing(Checkpoints(checkpoint_parent / CHECKPOINT_DIRECTORY)) as checkpoints:
        snapshot = checkpoints.load()
    return snapshot.identities if snapshot else []


def remove_directory(directory: Path) -> None:
    wait_for_hosts()
    if is_primary_host():
        shutil.rmtree(directory, ignore_errors=True)  # A short run makes no checkpoint.


def _ensure_validation_split(run: Run) -> TrainingData:
    """Random crops have no fixed training set to select the best weights on."""
    needs_split = run.config.recipe.crops and not run.data.validation
    return run.data.split_validation() if needs_split else run.data


def _load_start(
    checkpoints: Checkpoints, directory: Path, configs: Sequence[RunConfig], state_files: list[Path]
) -> Snapshot | None:
    """Return the latest checkpoint, or else the final state of the runs that are extended."""
    checkpoint = checkpoints.load()
    snapshot = checkpoint or (
        merge_snapshots([*map(load_snapshot, state_files)]) if state_files else None
    )
    if snapshot is None:
        return None
    for stored, config in zip(snapshot.identities, configs, strict=True):
        if checkpoint or not is_extension(stored, config.describe()):
            require_same_run(directory, stored, config.describe())
    return upgrade_snapshot(snapshot, configs[0])
