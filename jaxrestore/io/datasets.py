"""Images to train and evaluate on, from directories, files, arrays and TensorFlow Datasets."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.io import tfds
from jaxrestore.io.image_set import Entry, ImageSet
from jaxrestore.io.images import FORMATS, StackAxisOption, get_image_suffix, open_image
from jaxrestore.io.images.folders import (
    assign_channel_axes,
    find_images,
    is_image_directory,
    is_special_file,
)
from jaxrestore.io.images.guards import wrap_file_errors
from jaxrestore.io.images.stack_axis import parse_stack_axis
from jaxrestore.io.paths import PathLike, parse_path
from jaxrestore.io.planes import FrameCache, list_planes, wrap_array

Source: TypeAlias = str | os.PathLike[str] | np.ndarray | Iterable[Any]


def load_images(
    source: Source, channel_axis: ChannelAxis = "auto", stack_axis: StackAxisOption = "auto"
) -> ImageSet:
    """Return the images in `source` as a lazy sequence of (H, W, C) arrays with C 1 or 3.

    Stacks and channels other than RGB give one image for each plane, and alpha is left out. An
    image with masked pixels (no-data, alpha 0, NaN, a mask) is a `numpy.ma` array.

    Args:
        source: A directory, an image or stack file, an .npz file, `tfds:NAME[:SPLIT]`, an array,
            or a list of arrays.
        channel_axis: For arrays and files without named axes, as in `denoise`.
        stack_axis: Decides the result's `stacks`. With "auto", a file's planes are neighbours as
            in `denoise_files`, and an array's are independent.
    """
    return _load_sources([source], channel_axis, stack_axis)[0]


def load_pairs(
    noisy: Source,
    targets: Source,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxisOption = "auto",
) -> tuple[ImageSet, ImageSet]:
    """Return noisy images and their targets in the same order.

    Two directories are matched by relative name without extension; anything else by position.
    """
    inputs, target_images = _load_sources([noisy, targets], channel_axis, stack_axis)
    if all(_is_path(side) and is_image_directory(parse_path(side)) for side in (noisy, targets)):
        target_images = _match_by_name(inputs, target_images)
    if len(inputs) != len(target_images):
        raise InputError(f"There are {len(inputs)} noisy images but {len(target_images)} targets.")
    for name, shape, target_shape in zip(
        inputs.names, inputs.shapes, target_images.shapes, strict=True
    ):
        if shape != target_shape:
            raise InputError(f"{name} has shape {shape}, but its target has {target_shape}.")
    return inputs, target_images


def _match_by_name(inputs: ImageSet, targets: ImageSet) -> ImageSet:
    input_indices, target_indices = _index_by_stem(inputs), _index_by_stem(targets)
    unmatched = {
        "No target for": [
            inputs.names[i] for stem, i in input_indices.items() if stem not in target_indices
        ],
        "No noisy image for": [
            targets.names[i] for stem, i in target_indices.items() if stem not in input_indices
        ],
    }
    if problems := [
        f"{text} {_format_names(names)}." for text, names in unmatched.items() if names
    ]:
        raise InputError(" ".join(problems))
    return targets.select([target_indices[stem] for stem in input_indices])


def _index_by_stem(images: ImageSet) -> dict[str, int]:
    stems = list(map(_remove_suffix, images.names))
    counts = Counter(stems)
    if duplicates := [name for name, s in zip(images.names, stems, strict=True) if counts[s] > 1]:
        raise InputError(
            f"Cannot pair names that differ only in extension: {_format_names(duplicates)}."
        )
    return {stem: index for index, stem in enumerate(stems)}


def _remove_suffix(name: str) -> str:
    """Turn a/b.nii.gz[3] into a/b[3]."""
    file_name = re.sub(r"\[\d+\]$", "", name)
    stem_length = len(file_name) - len(get_image_suffix(Path(file_name)))
    return name[:stem_length] + name[len(file_name) :]


def _format_names(names: list[str], max_count: int = 5) -> str:
    remainder = f" and {len(names) - max_count} more" if names[max_count:] else ""
    return ", ".join(names[:max_count]) + remainder


def _is_path(source: Any) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike) and not _is_tfds(source)


def _is_tfds(source: Any) -> bool:
    return isinstance(source, str) and source.startswith(tfds.PREFIX)


def _load_sources(
    sources: list[Any], channel_axis: ChannelAxis, stack_axis: StackAxisOption
) -> list[ImageSet]:
    stack_axis = parse_stack_axis(stack_axis)
    files = [_find_files(parse_path(s, "data")) if _is_path(s) else {} for s in sources]
    has_arrays = not all(_is_path(source) for source in sources)
    paths = [path for named_paths in files for path in named_paths.values()]
    channel_axes = assign_channel_axes(paths, channel_axis, has_arrays)
    image_sets = []
    for source, named_paths in zip(sources, files, strict=True):
        if isinstance(source, ImageSet):
            image_sets.append(source)
            continue
        cache = FrameCache()
        entries = [] if named_paths else _list_source(source, channel_axis, stack_axis, cache)
        for name, path in named_paths.items():
            entries += _list_file(name, path, channel_axes[path], stack_axis, cache)
        if not entries:
            raise InputError(f"{source if _is_path(source) else 'The data'} holds no images.")
        image_sets.append(ImageSet(entries))
    return image_sets


def _find_files(path: Path) -> dict[str, Path]:
    """Return the files at `path`, by their names relative to it."""
    if not path.exists():
        raise InputError(f"{path}: no such file or directory.")
    if is_special_file(path):
        raise InputError(f"{path}: not a regular file or a directory.")
    if not is_image_directory(path):
        return {path.name: path}
    if not (files := find_images(path)[0]):
        raise InputError(f"{path} holds no images ({' '.join(FORMATS)}).")
    return {file.relative_to(path).as_posix(): file for file in files}


def _list_file(
    name: str, path: Path, channel_axis: ChannelAxis, stack_axis: StackAxisOption, cache: FrameCache
) -> list[Entry]:
    if path.suffix.lower() != ".npz":
        all_series = open_image(path, channel_axis).series
        all_series = [series for series in all_series if not series.is_preview] or all_series
        return _name_entries(
            name, [e for s in all_series for e in list_planes(s, stack_axis, cache)]
        )
    with wrap_file_errors(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        arrays = {key: archive[key] for key in (["images"] if "images" in archive else archive)}
        # Labels and settings are not images.
        arrays = {key: array for key, array in arrays.items() if np.ndim(array) >= 2}
        return _list_arrays(arrays, channel_axis, stack_axis, cache)


def _list_source(
    source: Any, channel_axis: ChannelAxis, stack_axis: StackAxisOption, cache: FrameCache
) -> list[Entry]:
    if _is_tfds(source):
        split = tfds.Split(source)
        loaders = (partial(_load_record, split, index) for index in range(len(split)))
        return _name_entries(source, [Entry("", load, None) for load in loaders])
    if hasattr(source, "shape") or hasattr(source, "__array_interface__"):
        return _list_arrays({"image": source}, channel_axis, stack_axis, cache)
    if isinstance(source, Iterable):
        arrays = {f"image[{index}]": array for index, array in enumerate(source)}
        return _list_arrays(arrays, channel_axis, stack_axis, cache)
    raise InputError(f"Expected a path, an array or a list of arrays, got {source!r}.")


def _list_arrays(
    arrays: dict[str, Any],
    channel_axis: ChannelAxis,
    stack_axis: StackAxisOption,
    cache: FrameCache,
) -> list[Entry]:
    stack_axis = None if stack_axis == "auto" else stack_axis  # An array may be a batch.
    entries = []
    for name, array in arrays.items():
        series = wrap_array(name, array, channel_axis)
        entries += _name_entries(name, list(list_planes(series, stack_axis, cache)))
    return entries


def _load_record(split: tfds.Split, index: int) -> np.ndarray:
    return load_images(split.decode_image(index))[0]


def _name_entries(name: str, entries: list[Entry]) -> list[Entry]:
    if len(entries) == 1:
        return [entries[0]._replace(name=name)]
    return [entry._replace(name=f"{name}[{index}]") for index, entry in enumerate(entries)]
