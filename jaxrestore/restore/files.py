"""Denoise files and directory trees."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from jaxrestore.errors import InputError
from jaxrestore.fork_guard import require_usable_jax
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.ranges import DataRange, parse_data_range
from jaxrestore.io.file_state import read_file_state
from jaxrestore.io.images import StackAxisOption
from jaxrestore.io.images.guards import wrap_file_errors
from jaxrestore.io.images.stack_axis import parse_stack_axis
from jaxrestore.io.locks import lock_directory
from jaxrestore.io.paths import PathLike, parse_path
from jaxrestore.restore.file_batch import FileBatch
from jaxrestore.restore.file_denoising import FileOptions, load_denoiser
from jaxrestore.restore.file_plan import FilePlan, plan_files, prepare_directories
from jaxrestore.restore.file_report import FileReport

if TYPE_CHECKING:
    from jaxrestore.io.model_files import ModelSource
    from jaxrestore.models.model import Model

_WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"


def denoise_files(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    model: "ModelSource" = None,
    *,
    module: Any = None,
    strength: float = 1.0,
    mask: np.ndarray | PathLike | None = None,
    dtype: DTypeLike | None = None,
    stack_axis: StackAxisOption = "auto",
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    overwrite: bool = False,
    compare: bool = False,
    progress: bool = True,
) -> FileReport:
    """Denoise image files and directory trees into `output`, keeping formats and metadata.

    An output directory gets a manifest. By it, the next call skips each output whose input, model
    and settings are unchanged, and makes the others again. A bad file goes into the report's
    `failed` and the rest go on; if the input is a single file, it raises `InputError` instead.

    Args:
        inputs: Files and directories.
        output: A directory, or for one input file a file whose extension selects the format.
        model: A `Model` or its file. By default, the bundled blind model.
        module: The user's network that the model file belongs to, as in `load`.
        strength: The fraction of the estimated noise to remove.
        mask: An array or image file. Where it is zero, pixels neither change nor have influence.
        dtype: The outputs' type, in the inputs' units. By default, each input's.
        stack_axis: The axis whose planes are neighbours: "auto", None, "z", "t", or an index.
        data_range: As in `denoise`.
        channel_axis: For files without named axes, such as .npy; as in `denoise`.
        overwrite: Whether to replace every existing output, also one that the manifest does not
            list or that was edited. Inputs are never replaced.
        compare: Whether to add NAME.compare.png beside each output.
        progress: Whether to report progress on standard error.
    """
    require_usable_jax()
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    input_paths = [parse_path(path, "input") for path in inputs]
    if isinstance(mask, str | os.PathLike):
        mask = parse_path(mask, "mask")
    resolved_model = _resolve_model(model, module)
    options = FileOptions(channel_axis, parse_stack_axis(stack_axis), mask, dtype)
    settings = _describe_settings(resolved_model, strength, data_range, options)
    options = dataclasses.replace(options, provenance=_format_provenance(settings))

    plan = plan_files(input_paths, output, compare, [mask] if isinstance(mask, Path) else [])
    batch = FileBatch(plan, options, settings, progress)
    with ExitStack() as stack:
        prepare_directories(plan)
        if plan.manifest.path:
            stack.enter_context(lock_directory(plan.manifest.directory, _hash_outputs(plan)))
        if tasks := batch.plan_tasks(compare=compare, overwrite=overwrite):
            denoiser = load_denoiser(resolved_model, data_range=data_range, strength=strength)
            batch.run_tasks(tasks, denoiser)
        report = batch.finish()
    if report.failed and input_paths == [plan.pairs[0].input_path]:
        raise InputError(next(iter(report.failed.values())))
    return report


def _resolve_model(model: "ModelSource", module: Any) -> "Model | None":
    if model is None and module is None:
        return None
    # Imported late, so that a refusal or a finished directory does not wait for JAX.
    from jaxrestore.io.model_files import resolve_model

    return resolve_model(model, module)


def _describe_settings(
    model: "Model | None", strength: float, data_range: DataRange, options: FileOptions
) -> dict[str, Any]:
    """Return all but the input that decides an output, as it comes back from JSON."""
    bundled_hash = None if model else read_file_state(_WEIGHTS_DIRECTORY).sha256[:16]
    bounds = parse_data_range(data_range)
    settings = {
        "version": metadata.version("jaxrestore"),
        "model": model.fingerprint() if model else f"bundled:{bundled_hash}",
        "strength": float(strength),
        "dtype": None if options.dtype is None else np.dtype(options.dtype).name,
        "mask": None if options.mask is None else _hash_mask(options.mask),
        "stack_axis": str(options.stack_axis).lower(),
        "channel_axis": str(options.channel_axis).lower(),
        "data_range": bounds and "{!r}..{!r}".format(*bounds),
    }
    return {name: value for name, value in settings.items() if value not in (None, "auto")}


def _hash_mask(mask: Any) -> str:
    if isinstance(mask, Path):
        with wrap_file_errors(mask):
            return read_file_state(mask).sha256[:16]
    is_valid = np.asarray(mask) != 0
    return hashlib.sha256(str(is_valid.shape).encode() + is_valid.tobytes()).hexdigest()[:16]


def _format_provenance(settings: dict[str, Any]) -> str:
    parts = [f"{name}={value}" for name, value in settings.items() if name != "version"]
    return "; ".join([f"jaxrestore {settings['version']}", *parts])


def _hash_outputs(plan: FilePlan) -> str:
    """Name the job's lock, so that the same job cannot run twice but other jobs can join it."""
    names = sorted(str(path.relative_to(plan.manifest.directory)) for _, path in plan.pairs)
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]
