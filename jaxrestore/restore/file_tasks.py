"""Decide whether one output must be made, and replace it only if that loses nothing."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from jaxrestore.errors import InputError, OutputError
from jaxrestore.io.atomic import atomic_path
from jaxrestore.io.file_state import FileState, measure_size, read_file_state, read_stat_key
from jaxrestore.io.images.folders import is_image_directory
from jaxrestore.io.images.formats import get_mask_sidecar_path
from jaxrestore.restore.file_plan import FilePair
from jaxrestore.restore.manifest import Manifest, Record

_Result = TypeVar("_Result")
_STATE_NAMES = "output_state", "comparison_state"


@dataclass(frozen=True)
class FileTask:
    """An output to make."""

    pair: FilePair
    input_size: int
    # The output, then any comparison, each with its stat key when the task was planned.
    stat_keys: dict[Path, str]
    replaced: tuple[str, ...] = ()  # Hashes of our stale files at those paths.
    is_stale: bool = False


def plan_task(
    pair: FilePair, manifest: Manifest, settings: dict[str, Any], *, compare: bool, overwrite: bool
) -> FileTask | None:
    """Return None if the output is current; raise `InputError` if it may not be replaced."""
    record = manifest.get_record(pair.output_path)
    paths = [pair.output_path]
    # An earlier comparison would no longer show the new output, so it is made again too.
    if compare or (record and record.comparison_state and pair.comparison_path.exists()):
        paths.append(pair.comparison_path)
    stat_keys = {path: read_stat_key(path) for path in paths}
    existing_paths = [path for path in paths if stat_keys[path]]
    for path in existing_paths:
        if is_image_directory(path) and any(path.iterdir()):
            raise InputError(f"{path} is a directory of other files; choose another output.")
    if not record:
        if manifest.path and existing_paths and not overwrite:
            raise _create_refusal(f"{existing_paths[0]} exists, but is not in {manifest.path}")
        if stat_keys[pair.output_path] and not overwrite:
            raise _create_refusal(f"{pair.output_path} exists")
        return FileTask(pair, measure_size(pair.input_path), stat_keys)

    input_name = manifest.get_input_name(pair.input_path)
    if existing_paths and not overwrite and _is_current(pair, paths, record, manifest, settings):
        return None
    # Before a file is replaced, its content is checked and not only its times.
    hashes = {path: read_file_state(path).sha256 for path in existing_paths}
    if existing_paths and not overwrite:
        for path, sha256 in hashes.items():
            if not record.owns(sha256):
                raise _create_refusal(f"{path} was changed after jaxrestore wrote it")
        if record.input != input_name and not _has_content(
            read_input_state(pair.input_path), record.input_state
        ):
            other_input = os.path.normpath(manifest.directory / record.input)
            raise _create_refusal(f"{existing_paths[0]} was made from {other_input}")
    replaced = tuple(filter(record.owns, hashes.values()))
    is_stale = pair.output_path in hashes and not overwrite
    return FileTask(pair, measure_size(pair.input_path), stat_keys, replaced, is_stale)


def commit_task(
    task: FileTask,
    write_files: Callable[..., _Result],
    manifest: Manifest,
    settings: dict[str, Any],
    input_state: FileState,
) -> _Result:
    """Call `write_files(output_path[, comparison_path])`, then record and rename the files."""
    input_path = task.pair.input_path
    with ExitStack() as stack:
        staged = {p: stack.enter_context(atomic_path(p, input_path)) for p in task.stat_keys}
        # `atomic_path` holds a lock on each path, so no other job can write it after this check.
        for path, stat_key in task.stat_keys.items():
            if read_stat_key(path) != stat_key:
                raise InputError(f"{path} was written by another process meanwhile, and is kept.")
        try:
            result = write_files(*staged.values())
        except (InputError, OutputError) as error:
            for path, staged_path in staged.items():
                error.args = (str(error).replace(str(staged_path), str(path)),)
            raise
        if manifest.path:
            states = [read_file_state(path, use_ctime=False) for path in staged.values()]
            fields: dict[str, Any] = dict(zip(_STATE_NAMES, states, strict=False))
            manifest.append(
                manifest.create_record(
                    *task.pair,
                    settings=settings,
                    input_state=input_state,
                    replaced=task.replaced,
                    **fields,
                )
            )
    return result


def read_input_state(path: Path, known: FileState | None = None) -> FileState:
    """Return the state of an input, with that of its external mask if it has one."""
    state = read_file_state(path, known)
    # Unlike `Path.is_file`, this accepts a name that the suffix makes too long.
    if path.is_dir() or not os.path.isfile(mask_path := get_mask_sidecar_path(path)):  # noqa: PTH113
        return state
    mask_state = read_file_state(mask_path)
    return FileState(*map("+".join, zip(state, mask_state, strict=True)))


def _is_current(
    pair: FilePair, paths: list[Path], record: Record, manifest: Manifest, settings: dict[str, Any]
) -> bool:
    if record.settings != settings or not all(path.exists() for path in paths):
        return False
    states = {"input_state": read_input_state(pair.input_path, record.input_state)}
    for name, path in zip(_STATE_NAMES, paths, strict=False):
        states[name] = read_file_state(path, getattr(record, name), use_ctime=False)
    if not all(_has_content(state, getattr(record, name)) for name, state in states.items()):
        return False
    changes: dict[str, Any] = {"input": manifest.get_input_name(pair.input_path), **states}
    manifest.defer(replace(record, **changes))  # After a move, this saves hashing them again.
    return True


def _has_content(state: FileState, expected: FileState | None) -> bool:
    return expected is not None and state.sha256 == expected.sha256


def _create_refusal(reason: str) -> InputError:
    return InputError(f"{reason}; pass --overwrite to replace it.")
