"""Bring the runs of a sweep from whatever a kill left on disk to finished results."""

import contextlib
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io.checkpoints import load_snapshot
from jaxrestore.io.image_set import ImageSet
from jaxrestore.io.locks import lock_directory
from jaxrestore.io.model_files import load
from jaxrestore.models.hashes import hash_json
from jaxrestore.models.patch_model import PatchModel
from jaxrestore.study import results as stored
from jaxrestore.study.grid import SweepConfig, get_fold_indices
from jaxrestore.study.results import HELD_OUT, RESULT_FILE, TABLE_FILE, Result
from jaxrestore.study.scoring import TestSet, score_models
from jaxrestore.training import format1, runs
from jaxrestore.training.config import RunConfig, find_differences, is_extension, require_same_run
from jaxrestore.training.data import Sources, TrainingData, fingerprint_sources, prepare_data
from jaxrestore.training.devices import is_primary_host, wait_for_hosts
from jaxrestore.training.workdir import lock_workdir, read_json, write_json

_RUNS_PER_DEVICE = 16  # Trained side by side at most; their examples must fit in memory together.
_GROUP_FILE = "members.json"


class SweepRun(NamedTuple):
    directory: Path
    config: RunConfig
    training_indices: np.ndarray


@dataclass
class SweepRunner:
    """Several processes may share a `workdir`: each configuration has a lock, as has the table."""

    workdir: Path
    sources: Sources
    tests: Mapping[str, ImageSet]
    folds: int
    earlier_results: Sequence[Result]
    earlier_identities: Sequence[Mapping[str, Any]]
    progress: bool
    tensorboard: bool

    def __post_init__(self) -> None:
        # A directory is named by the settings that varied in its sweep, so look runs up by all.
        self._directories = {
            stored.make_run_key(result["settings"]): result["directory"]
            for result in self.earlier_results
        }
        self._format1_identities = list(filter(format1.needs_adoption, self.earlier_identities))
        self._data_fingerprints: dict[tuple[type, bool], dict[str, str | None]] = {}

    def plan_runs(
        self, entry: SweepConfig, seeds: Sequence[int], folds: Sequence[int]
    ) -> list[SweepRun]:
        """Name the runs of one configuration, and refuse before any work if a name is taken."""
        # This decodes every image, so it is repeated only for a configuration with other checks.
        key = type(entry.config.network), bool(entry.config.recipe.crops)
        if key not in self._data_fingerprints:
            sources = self._get_sources(entry.config)
            self._data_fingerprints[key] = fingerprint_sources(entry.config, sources)
        fingerprints = {**entry.config.fingerprints, **self._data_fingerprints[key]}
        del fingerprints["targets"]
        shared = dataclasses.replace(entry.config, fingerprints=fingerprints, folds=self.folds)
        planned = []
        for seed, fold in itertools.product(seeds, folds):
            indices = get_fold_indices(len(self.sources.images), self.folds, fold)
            config = dataclasses.replace(shared, seed=seed, fold=fold)
            config = format1.adopt_matching_run(config, self._format1_identities)
            default = self.workdir / entry.name / f"seed{seed}-fold{fold}"
            directory = self._directories.get(stored.make_run_key(config.describe()), default)
            planned.append(SweepRun(directory, config, indices))
            _read_own_result(planned[-1])
        return planned

    def complete_runs(self, entry: SweepConfig, planned: list[SweepRun]) -> list[Result]:
        """Train and test what is missing of one configuration, and return its results."""
        with contextlib.ExitStack() as locks:
            for directory in sorted({run.directory.parent for run in planned}):
                locks.enter_context(lock_workdir(directory, wait=True))
            by_name = {run.directory.name: run for run in planned}
            interrupted = {
                directory: members
                for directory, members in _list_groups(self.workdir, entry.name).items()
                if by_name.keys() >= set(members)
                and not _holds_other_runs(directory, [by_name[name] for name in members])
            }
            groups = list(self._group_runs(planned, interrupted))
            wait_for_hosts()  # All have read the directory before the first writes to it.
            if groups:
                data = prepare_data(entry.config, self._get_sources(entry.config))
                for group in groups:
                    self._train_group(entry, group, data)
            for directory in interrupted:
                runs.remove_directory(directory)
            if is_primary_host():
                self._add_scores(entry, planned)
                self._write_table()
            wait_for_hosts()
            return [stored.read_result(run.directory) for run in planned]

    def _get_sources(self, config: RunConfig) -> Sources:
        """Validation data are for the models that choose an epoch."""
        if isinstance(config.network, PatchModel):
            return self.sources._replace(validation=None)
        return self.sources

    def _group_runs(
        self, planned: list[SweepRun], interrupted: Mapping[Path, list[str]]
    ) -> Iterator[list[SweepRun]]:
        """Yield the groups that have a checkpoint, then other runs that can share a program."""
        pending_runs = {run.directory.name: run for run in planned}
        for directory, names in interrupted.items():
            if pending_runs.keys() >= set(names) and runs.read_checkpoint_identities(directory):
                yield [pending_runs.pop(name) for name in names]
        by_shape = defaultdict(list)
        for run in pending_runs.values():
            if not _is_finished(run):
                images = self.sources.images.select(run.training_indices)
                shapes = tuple(sorted(images.shapes)) if self.folds > 1 else ()
                by_shape[shapes, type(run.config.network), _get_start_position(run)].append(run)
        size = _RUNS_PER_DEVICE * jax.device_count()
        for compatible_runs in by_shape.values():
            yield from (
                compatible_runs[start : start + size]
                for start in range(0, len(compatible_runs), size)
            )

    def _train_group(self, entry: SweepConfig, group: list[SweepRun], data: TrainingData) -> None:
        """Leave a result without scores for each run, and a model unless it diverged."""
        names = [run.directory.name for run in group]
        group_directory = self.workdir / entry.name / f"unfinished-{hash_json(names)[:8]}"
        unfinished = [not _is_finished(run) for run in group]
        if any(unfinished):
            is_extended = all(map(_get_start_position, group))
            wait_for_hosts()
            if not (group_directory / _GROUP_FILE).exists():
                write_json(group_directory / _GROUP_FILE, {"members": names})
            outcomes = runs.train_runs(
                [
                    runs.Run(
                        run.config, data.select(run.training_indices), run.directory, is_extended
                    )
                    for run in group
                ],
                group_directory,
                self.progress,
                [run.directory for run in group if self.tensorboard],
            )
            for run, outcome in itertools.compress(zip(group, outcomes, strict=True), unfinished):
                write_json(run.directory / RESULT_FILE, stored.make_result(*outcome))
        runs.remove_directory(group_directory)

    def _add_scores(self, entry: SweepConfig, planned: list[SweepRun]) -> None:
        config = entry.config
        options = config.recipe.clip, config.channels == 1, config.data_range
        results = [(run, stored.read_result(run.directory)) for run in planned]
        for noise, (name, images) in itertools.product(entry.noises, self.tests.items()):
            test = TestSet(name, images, noise, *options)
            expected = test.describe().items()
            unscored = [
                (run, result)
                for run, result in results
                if not result["failure"]
                and not any(expected <= s.items() for s in result["scores"])
            ]
            if not unscored:
                continue
            models = [load(run.directory, run.config.network) for run, _ in unscored]
            indices = [run.training_indices if name == HELD_OUT else () for run, _ in unscored]
            for (run, result), score in zip(
                unscored, score_models(test, models, indices), strict=True
            ):
                result["scores"].append(score)
                write_json(run.directory / RESULT_FILE, result)

    def _write_table(self) -> None:
        with lock_directory(self.workdir, "results", wait=True):
            rows = stored.flatten_results(stored.read_results(self.workdir))
            stored.write_text(self.workdir / TABLE_FILE, stored.format_csv(rows))


def list_earlier_identities(workdir: Path, results: Sequence[Result]) -> list[dict[str, Any]]:
    """Return the identities of the finished runs, and of those that format 1 left unfinished."""
    identities = [result["settings"] for result in results]
    for path in workdir.glob(f"*/unfinished-*/{_GROUP_FILE}"):
        with contextlib.suppress(FileNotFoundError):  # Another sweep has just finished it.
            # Format 1 wrote a bare list. Another sweep may be saving a newer group's checkpoint.
            if isinstance(read_json(path), list):
                identities += runs.read_checkpoint_identities(path.parent)
    return identities


def _list_groups(workdir: Path, name: str) -> dict[Path, list[str]]:
    """Return the directories of a configuration's unfinished groups, with their runs' names."""
    paths = sorted((workdir / name).glob(f"unfinished-*/{_GROUP_FILE}"))
    groups = {path.parent: read_json(path) for path in paths}
    return {
        key: value if isinstance(value, list) else value["members"] for key, value in groups.items()
    }


def _holds_other_runs(group_directory: Path, members: list[SweepRun]) -> bool:
    """Whether `members` are finished and the checkpoint is not theirs, but an extension's, say."""
    if not all(map(_is_finished, members)):
        return False
    identities = runs.read_checkpoint_identities(group_directory)
    return any(map(find_differences, identities, (run.config.describe() for run in members)))


def require_own_table(workdir: Path, earlier_results: Sequence[Result]) -> None:
    if (table := workdir / TABLE_FILE).exists() and not (
        earlier_results or stored.read_results(workdir)
    ):
        raise InputError(f"The sweep would overwrite {table}; move it, or use a new workdir.")


def _read_own_result(run: SweepRun) -> Result | None:
    """Return the result in the run's directory, which must be its own or one that it extends."""
    if not (run.directory / RESULT_FILE).exists():
        return None
    result, identity = stored.read_result(run.directory), run.config.describe()
    if not is_extension(result["settings"], identity):
        require_same_run(run.directory, result["settings"], identity)
    return result


def _is_finished(run: SweepRun) -> bool:
    result = _read_own_result(run)
    return result is not None and result["settings"]["epochs"] == run.config.recipe.epochs


def _get_start_position(run: SweepRun) -> tuple[int, ...]:
    """Return nothing for a run that starts anew, and else how far its finished model has come."""
    if (result := _read_own_result(run)) is None or result["failure"]:
        return ()
    path = run.directory / runs.STATE_FILE
    step = load_snapshot(path).progress["step"] if path.exists() else 0
    return result["settings"]["epochs"], step
