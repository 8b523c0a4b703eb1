"""Train one model."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrestore import fork_guard
from jaxrestore.errors import DivergenceError, InputError
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.ranges import DataRange
from jaxrestore.io.datasets import Source, load_images, load_pairs
from jaxrestore.io.model_files import MODEL_FILE, load, read_model_description
from jaxrestore.io.paths import PathLike, parse_path
from jaxrestore.models.model import Model
from jaxrestore.training import format1, runs
from jaxrestore.training.config import RunConfig, get_identity, is_extension, require_same_run
from jaxrestore.training.data import Sources, fingerprint_sources, prepare_data
from jaxrestore.training.devices import is_primary_host, wait_for_hosts
from jaxrestore.training.reporting import print_training_summary
from jaxrestore.training.settings import build_run_config
from jaxrestore.training.workdir import lock_workdir


def train(
    data: Source,
    targets: Source | None = None,
    *,
    validation_data: Source | None = None,
    validation_targets: Source | None = None,
    seed: int = 0,
    workdir: PathLike | None = None,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: int | str | None = "auto",
    progress: bool = True,
    tensorboard: bool = False,
    **settings: Any,
) -> Model:
    """Train a model on `data`, and return it. Its `record["history"]` has every epoch's metrics.

    Args:
        data: A directory, a stack, an .npy or .npz file, `tfds:NAME`, an array or a list of arrays.
            The images are clean, unless `targets` or `self_supervised` is given. Masked pixels
            and NaN do not count.
        targets: The clean counterparts of `data`, or second noisy shots, matched by name.
        validation_data: Images like `data`, on which the best epoch is chosen.
        validation_targets: Their counterparts, if there are `targets`.
        seed: Decides the initial weights, the noise and the order of examples.
        workdir: Where to keep checkpoints and `model.safetensors`. The same call resumes there,
            and the same call with more `epochs` extends a finished run.
        data_range: The value of white, or (black, white), if not the dtype's.
        channel_axis: For arrays, as in `denoise`.
        stack_axis: The axis of neighbouring planes, as in `load_images`.
        progress: Whether to report progress, and print a summary at the end.
        tensorboard: Whether to stream metrics to `workdir`.
        **settings: `model` (a built-in name, a Linen module or its class, or "nets.py:MyNet") and
            its fields such as `q`; `channels`; the fields of `Recipe`, such as `noise`, `epochs`,
            `loss` and `optimizer`; and `init` (a model or its file, or "none" for random weights).

    Raises:
        InputError: For a bad setting, unusable data, or a `workdir` that holds another run.
        DivergenceError: If training diverges. The last checkpoint stays, and no model is written.

    Example:
        >>> model = train(images, model="selfonn", q=3, noise="impulse:0.4")  # doctest: +SKIP
    """
    fork_guard.require_usable_jax()
    directory = None if workdir is None else parse_path(workdir, "workdir")
    if tensorboard and directory is None:
        raise InputError("tensorboard needs a workdir to write to.")
    if (validation_targets is not None) != (targets is not None and validation_data is not None):
        raise InputError(
            "validation_targets is needed with, and only with, targets and validation_data."
        )
    sources = _load_sources(data, targets, channel_axis, stack_axis)
    if validation_data is not None:
        validation = _load_sources(validation_data, validation_targets, channel_axis, stack_axis)
        sources = sources._replace(validation=validation)
    config = build_run_config(settings, sources, data_range, seed)
    with lock_workdir(directory) if directory else contextlib.nullcontext():
        model = _train_in_directory(config, sources, directory, progress, tensorboard)
    if progress and is_primary_host():
        print_training_summary(model)
    return model


def _load_sources(
    data: Source, targets: Source | None, channel_axis: ChannelAxis, stack_axis: Any
) -> Sources:
    if targets is None:
        return Sources(load_images(data, channel_axis, stack_axis))
    return Sources(*load_pairs(data, targets, channel_axis, stack_axis))


def _train_in_directory(
    config: RunConfig, sources: Sources, directory: Path | None, progress: bool, tensorboard: bool
) -> Model:
    is_finished = directory is not None and (directory / MODEL_FILE).exists()
    stored: Mapping[str, Any] = {}
    if directory and is_finished:
        stored = get_identity(read_model_description(directory)["record"])
    elif directory:
        stored = next(iter(runs.read_checkpoint_identities(directory)), {})
    wait_for_hosts()  # All have read the directory before the first writes to it.
    if stored:
        sources = format1.restore_file_order(sources, {stored.get("data")})
        config = format1.adopt_stored_run(config, stored)
    fingerprints = {**config.fingerprints, **fingerprint_sources(config, sources)}
    config = dataclasses.replace(config, fingerprints=fingerprints)
    if directory and is_finished and not is_extension(stored, config.describe()):
        require_same_run(directory, stored, config.describe())
        return load(directory, config.network)

    run = runs.Run(config, prepare_data(config, sources), directory, extends=is_finished)
    if kept_model := runs.keep_init_without_evidence(run):
        return kept_model
    tensorboard_directories = [directory / "tensorboard"] if directory and tensorboard else []
    ((model, failure),) = runs.train_runs([run], directory, progress, tensorboard_directories)
    if failure:
        raise DivergenceError(failure)
    if directory:
        runs.remove_directory(directory / runs.CHECKPOINT_DIRECTORY)
    return model
