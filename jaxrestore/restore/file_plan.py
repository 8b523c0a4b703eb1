"""Decide where each input goes, and refuse a plan that would lose a file."""

import functools
import os
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jaxrestore.errors import InputError, wrap_write_errors
from jaxrestore.io.atomic import remove_partial_files
from jaxrestore.io.images import FORMATS, get_image_suffix, get_output_name
from jaxrestore.io.images.folders import (
    find_images,
    get_comparison_path,
    is_image_directory,
    is_special_file,
)
from jaxrestore.io.paths import PathLike, parse_path, resolve_links
from jaxrestore.io.permissions import inherit_permissions
from jaxrestore.restore.manifest import MANIFEST_NAME, Manifest


class FilePair(NamedTuple):
    input_path: Path
    output_path: Path

    @property
    def comparison_path(self) -> Path:
        return get_comparison_path(self.output_path)


@dataclass
class FilePlan:
    manifest: Manifest
    pairs: list[FilePair] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)  # Inputs that are not images.
    earlier_outputs: list[Path] = field(default_factory=list)  # Found beside their own inputs.
    # The input directory that each output directory mirrors.
    directories: dict[Path, Path] = field(default_factory=dict)


def plan_files(
    input_paths: Sequence[Path], output: PathLike, compare: bool, protected_paths: Iterable[Path]
) -> FilePlan:
    """Pair each image with its output. No output may replace an input or `protected_paths`."""
    output_path = parse_path(output, "output")
    if not input_paths:
        raise InputError("There are no inputs to denoise.")
    for path in input_paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory.")
    is_zarr_output = get_image_suffix(output_path) == ".zarr"
    is_directory = not is_zarr_output and (
        os.fspath(output).endswith(("/", os.sep)) or output_path.is_dir()
    )
    is_one_image = len(input_paths) == 1 and not is_image_directory(input_paths[0])
    if is_one_image and output_path.suffix and not is_directory:
        plan = FilePlan(Manifest(output_path.parent, is_stored=False))
        plan.pairs.append(FilePair(input_paths[0], output_path))
    elif (output_path.exists() and not is_image_directory(output_path)) or (
        get_image_suffix(output_path) and not is_directory
    ):
        raise InputError(f"{output_path} names a file, but the output must be a directory here.")
    else:
        plan = _mirror_inputs(input_paths, output_path)
    if not plan.pairs:
        raise InputError(f"No images in {', '.join(map(str, input_paths))} ({' '.join(FORMATS)}).")
    _refuse_collisions(plan.pairs, compare, [*protected_paths, *plan.earlier_outputs])
    return plan


def prepare_directories(plan: FilePlan) -> None:
    """Create the mirrored directories, no more readable than their inputs', and remove litter."""
    for directory, input_directory in sorted(plan.directories.items()):
        # An obstacle here fails only the files under it, when they are written.
        obstacles = FileExistsError, NotADirectoryError, PermissionError
        with wrap_write_errors(directory), suppress(*obstacles):
            directory.mkdir(parents=True)
            inherit_permissions(directory, input_directory)
    for directory in {plan.manifest.directory, *plan.directories}:
        remove_partial_files(directory)


def _mirror_inputs(input_paths: Sequence[Path], output_directory: Path) -> FilePlan:
    plan = FilePlan(Manifest(output_directory))
    for path in input_paths:
        if is_special_file(path):
            plan.ignored.append(path)
        elif not is_image_directory(path):
            plan.pairs.append(FilePair(path, output_directory / get_output_name(path)))
        else:
            # Several directories keep their names, so that their files stay apart.
            name = resolve_links(path).name if len(input_paths) > 1 else ""
            _mirror_directory(path, output_directory / name, plan)
    plan.pairs = list(dict.fromkeys(plan.pairs))
    return plan


def _mirror_directory(input_directory: Path, output_directory: Path, plan: FilePlan) -> None:
    images, other_files = find_images(input_directory)
    resolve_directory = functools.cache(resolve_links)
    output_root = resolve_links(plan.manifest.directory)
    is_input_in_output = resolve_links(input_directory).is_relative_to(output_root)

    def is_in_output(path: Path) -> bool:
        return not is_input_in_output and resolve_directory(path.parent).is_relative_to(output_root)

    plan.ignored += [path for path in other_files if not is_in_output(path)]
    earlier_outputs = _find_earlier_outputs(input_directory, images)
    for path in images:
        if is_in_output(path):
            name = (resolve_directory(path.parent) / path.name).relative_to(output_root)
            if not plan.manifest.owns(plan.manifest.directory / name):
                raise InputError(
                    f"The output directory {plan.manifest.directory} is inside the input, and "
                    f"{path} in it may be an original, which would be overwritten or left out; "
                    "choose another output."
                )
            continue
        if path in earlier_outputs:
            plan.earlier_outputs.append(path)
            continue
        subdirectory = path.parent.relative_to(input_directory)
        output_path = output_directory / subdirectory / get_output_name(path)
        plan.pairs.append(FilePair(path, output_path))
        if output_path.parent not in plan.directories:
            for ancestor in (subdirectory, *subdirectory.parents):
                plan.directories[output_directory / ancestor] = input_directory / ancestor


def _find_earlier_outputs(input_directory: Path, images: Sequence[Path]) -> set[Path]:
    """Return the `images` that are unedited outputs of other `images`, by a manifest among them."""
    resolve_directory = functools.cache(resolve_links)
    image_paths = {resolve_directory(path.parent) / path.name for path in images}

    @functools.cache
    def list_manifests(directory: Path) -> list[Manifest]:
        outer = [] if directory == input_directory else list_manifests(directory.parent)
        is_readable = os.access(directory / MANIFEST_NAME, os.R_OK)
        return [*outer, Manifest(directory)] if is_readable else outer

    outputs = set()
    for path in images:
        for manifest in list_manifests(path.parent):
            if record := manifest.get_record(path):
                original = manifest.directory / record.input
                has_original = resolve_directory(original.parent) / original.name in image_paths
                with suppress(OSError):  # An unreadable file stays an input, and fails by name.
                    if has_original and manifest.owns(path):
                        outputs.add(path)
    return outputs


def _refuse_collisions(
    pairs: Sequence[FilePair], compare: bool, protected_paths: Iterable[Path]
) -> None:
    inputs = [*protected_paths, *(pair.input_path for pair in pairs)]
    inputs_by_identity = {_get_identity(path): path for path in inputs if path.exists()}
    # Replacing a Zarr directory deletes all that is in it.
    input_parents = set(map(resolve_links, {path.parent for path in inputs}))
    input_ancestors = input_parents.union(*(path.parents for path in input_parents))
    input_trees = {resolve_links(path) for path in inputs if path.is_dir()}
    inputs_by_output_name: dict[str, Path] = {}
    for pair in pairs:
        for path in (pair.output_path, pair.comparison_path)[: 1 + compare]:
            resolved_path = resolve_links(path)
            if path.exists() and (input_path := inputs_by_identity.get(_get_identity(path))):
                raise InputError(
                    f"The input {input_path} would be overwritten; choose another output."
                )
            if resolved_path in input_ancestors or (
                input_trees and not input_trees.isdisjoint(resolved_path.parents)
            ):
                raise InputError(f"The output {path} overlaps an input; choose another output.")
            # macOS and Windows treat names that differ in case or normalisation as one file.
            name = unicodedata.normalize("NFC", str(resolved_path)).casefold()
            if name in inputs_by_output_name:
                raise InputError(
                    f"{inputs_by_output_name[name]} and {pair.input_path} would both be written "
                    f"to {path}; rename one, or denoise them separately."
                )
            inputs_by_output_name[name] = pair.input_path


def _get_identity(path: Path) -> tuple[int, int]:
    """Return a value that is equal for every name and link of one file."""
    status = path.stat()
    return status.st_dev, status.st_ino
