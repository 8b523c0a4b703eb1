"""Train and test every combination of some settings, so that a kill loses nothing."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from jaxrestore import fork_guard
from jaxrestore.errors import InputError, parse_seed
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.ranges import DataRange, parse_data_range
from jaxrestore.io import tfds
from jaxrestore.io.datasets import Source, load_images
from jaxrestore.io.image_set import ImageSet
from jaxrestore.io.paths import PathLike, parse_path
from jaxrestore.restore.trials import require_plausible_range
from jaxrestore.study.grid import expand_grid, list_choices
from jaxrestore.study.results import HELD_OUT, Result, flatten_results, read_results
from jaxrestore.study.runner import SweepRunner, list_earlier_identities, require_own_table
from jaxrestore.training import format1
from jaxrestore.training.data import Sources


def sweep(
    data: Source,
    workdir: PathLike,
    *,
    folds: int = 1,
    fold: int | list[int] | range | None = None,
    seed: int | list[int] | range = 0,
    test: Mapping[str, Source] | Iterable[PathLike] | PathLike = (),
    validation_data: Source | None = None,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    progress: bool = True,
    tensorboard: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Train and test each combination of `settings`; return a row per run, noise and test set.

    The same call resumes: finished runs are skipped, and more values, epochs or test sets may be
    added. A run that diverges is recorded with its "failure", and the others go on. Results are
    kept in `workdir`, as results.csv and as a result.json and a model for each run.

    Args:
        data: Clean images, as for `train`.
        workdir: The sweep's directory.
        folds: Into how many parts to cut `data`. Each run trains on one and is tested on the rest.
        fold: Which of the parts to run, from 0. By default, all.
        seed: One seed or a list.
        test: More clean test sets: paths, or a mapping from names to anything `data` can be.
        validation_data, data_range, channel_axis, progress, tensorboard: As for `train`.
        **settings: Those of `train`. A list or a range is swept over; a tuple is one value.
    """
    fork_guard.require_usable_jax()
    if settings.get("self_supervised"):
        raise InputError("A sweep tests against clean images, so it cannot be self_supervised.")
    if not isinstance(folds, Integral):
        raise InputError(f"folds must be an integer, got {folds!r}.")
    directory = parse_path(workdir, "workdir")
    earlier_results = read_results(directory)
    require_own_table(directory, earlier_results)
    sources = Sources(load_images(data, channel_axis))
    if validation_data is not None:
        sources = sources._replace(validation=Sources(load_images(validation_data, channel_axis)))
    tests = _load_test_sets(test, channel_axis, earlier_results)
    identities = list_earlier_identities(directory, earlier_results)
    sources = format1.restore_file_order(sources, {identity.get("data") for identity in identities})
    for images in tests.values():
        require_plausible_range(images, parse_data_range(data_range))
    if folds > 1:
        tests = {HELD_OUT: sources.images, **tests}
    elif not tests:
        raise InputError(
            f"sweep requires test data, got folds={folds} and test={test!r}. Set folds to 2 or "
            "more, or set test to a data source."
        )
    runner = SweepRunner(
        directory, sources, tests, int(folds), earlier_results, identities, progress, tensorboard
    )
    seeds = list(dict.fromkeys(map(parse_seed, list_choices(seed))))
    fold_choices = list_choices(range(max(folds, 1)) if fold is None else fold)
    fold_indices = list(dict.fromkeys(map(int, fold_choices)))
    grid = expand_grid(settings, sources, data_range)
    plan = [(entry, runner.plan_runs(entry, seeds, fold_indices)) for entry in grid]
    return flatten_results(result for entry in plan for result in runner.complete_runs(*entry))


def _load_test_sets(
    test: Any, channel_axis: ChannelAxis, earlier_results: Sequence[Result]
) -> dict[str, ImageSet]:
    """Return each distinct set under a name that no other set in the workdir has."""
    scores = (score for result in earlier_results for score in result["scores"])
    names = {score["test_data"]: score["test"] for score in scores if score["test"] != HELD_OUT}
    if isinstance(test, Mapping):
        candidates = [([str(name)], source) for name, source in test.items()]
    else:
        paths = [test] if isinstance(test, str | os.PathLike) else list(test)
        candidates = [(_list_path_names(path), path) for path in paths]
    tests = {}
    for (name, *longer_names), source in candidates:
        if name == HELD_OUT:
            raise InputError(
                f"The name {HELD_OUT} is taken by the other folds; rename that test set."
            )
        images = format1.restore_file_order(
            Sources(load_images(source, channel_axis)), names
        ).images
        choices = [name, *longer_names, f"{name} {images.fingerprint()[:6]}"]
        free_name = next((choice for choice in choices if choice not in names.values()), name)
        tests[names.setdefault(images.fingerprint(), free_name)] = images
    return tests


def _list_path_names(path: Any) -> list[str]:
    if isinstance(path, str) and path.startswith(tfds.PREFIX):
        return [path]
    resolved = parse_path(path, "test").resolve()
    return [resolved.name, f"{resolved.parent.name}/{resolved.name}"]
