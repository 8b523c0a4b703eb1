"""Find the images in a directory tree."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.io.images.formats import get_image_suffix, is_image, is_zarr
from jaxrestore.io.images.guards import wrap_file_errors
from jaxrestore.io.paths import resolve_links

COMPARISON_SUFFIX = ".compare.png"


def find_images(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the images under `directory` in natural order, and the files of other types.

    Hidden files and directories, and our comparison pictures, are in neither list.
    """
    images: list[Path] = []
    other_files: list[Path] = []
    for path in _walk_directory(directory, frozenset()):
        if not _is_comparison(path):
            (images if is_image(path) and not is_special_file(path) else other_files).append(path)
    return images, other_files


def assign_channel_axes(
    paths: Sequence[Path], channel_axis: ChannelAxis, has_arrays: bool = False
) -> dict[Path, ChannelAxis]:
    """Give `channel_axis` to the NumPy files of `paths`; with none and no arrays, to all."""
    numpy_paths = {path for path in paths if path.suffix.lower() in (".npy", ".npz")}
    selected_paths = numpy_paths if numpy_paths or has_arrays else set(paths)
    return {path: channel_axis if path in selected_paths else "auto" for path in paths}


def is_image_directory(path: Path) -> bool:
    """Whether `path` is a directory to search for images. A Zarr directory is one image."""
    return path.is_dir() and not is_zarr(path)


def is_special_file(path: Path) -> bool:
    """Whether `path` is a FIFO, socket or device. A broken link is none: it is a missing image."""
    return not path.is_file() and not path.is_dir() and path.exists()


def get_comparison_path(output_path: Path) -> Path:
    return output_path.with_name(output_path.name + COMPARISON_SUFFIX)


def _is_comparison(path: Path) -> bool:
    output_name = path.name.removesuffix(COMPARISON_SUFFIX)
    return output_name != path.name and bool(get_image_suffix(Path(output_name)))


def _get_natural_key(name: str) -> tuple[list[str | int], str]:
    """Sort f2 before f10, and otherwise as plain strings sort."""
    key: list[str | int] = []
    for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name):
        key += [f"{text}0", int(digits)] if digits else [text, -1]
    return key, name


def _walk_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    ancestors |= {resolve_links(directory)}  # A link back to an ancestor would loop.
    with wrap_file_errors(directory):
        names = [name for name in os.listdir(directory) if not name.startswith(".")]  # noqa: PTH208
    for name in sorted(names, key=_get_natural_key):
        path = directory / name
        if not is_image_directory(path):
            yield path
        elif resolve_links(path) not in ancestors:
            yield from _walk_directory(path, ancestors)
