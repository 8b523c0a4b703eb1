"""Write series as Zarr arrays with the input's chunks and codecs, and rebuild their pyramids."""

import itertools
import math
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from jaxrestore.errors import InputError
from jaxrestore.io.images.content import ImageFile
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.series import ImageSeries
from jaxrestore.io.images.zarr import nodes
from jaxrestore.io.images.zarr.reader import Pyramid

_BLOCK_BYTES = 2**24
_MAX_SHARD_BYTES = 2**27
_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


def check_writable(image: ImageFile) -> None:
    if image.native is None:
        _name_ome_axes(image.series[0].layout)


def write_directory(directory: Path, image: ImageFile, provenance: str) -> list[str]:
    """Create `directory`. Returns the names of the metadata left out, of which there are none."""
    pyramids, axis_order = image.native or [Pyramid(Path(), [Path("0")])], None
    if image.native is None:
        axis_order = _create_group(directory, image.series[0])
    else:
        _copy_tree(image.series[0].path, directory, {p for item in pyramids for p in item.levels})
    try:
        for series, pyramid in zip(image.series, pyramids, strict=True):
            levels = [_open_level(directory / level, series.dtype) for level in pyramid.levels]
            _write_frames(levels[0].transpose(axis_order) if axis_order else levels[0], series)
            for finer, coarser in itertools.pairwise(levels):
                _downsample_level(finer, coarser)
            _update_attributes(directory / pyramid.group, provenance, len(levels) > 1)
    except ValueError as error:  # TensorStore gives the errno only in its message.
        if match := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(match[1]), os.strerror(int(match[1]))) from error
        raise
    for group in {parent for item in pyramids for parent in [item.group, *item.group.parents]}:
        _update_consolidated_metadata(directory / group)
    return []


def _copy_tree(source: Path, destination: Path, levels: set[Path], node: Path = Path()) -> None:
    """Copy all but the chunks of the arrays in `levels`."""
    (destination / node).mkdir()
    for entry in sorted((source / node).iterdir()):
        is_chunk = node in levels and entry.name not in nodes.METADATA_FILES
        if is_chunk or destination.is_relative_to(entry.resolve()):  # Or the output, if inside.
            continue
        if entry.is_dir():
            _copy_tree(source, destination, levels, node / entry.name)
        else:
            shutil.copyfile(entry, destination / node / entry.name)


def _open_level(directory: Path, dtype: np.dtype) -> Any:
    """Open an array for writing, after changing its metadata to `dtype` if necessary."""
    if nodes.open_array(directory).dtype.numpy_dtype != dtype:
        path = nodes.get_array_metadata_path(directory)
        metadata = nodes.read_json(path) | {"fill_value": 0}
        metadata |= {"data_type": dtype.name} if "data_type" in metadata else {"dtype": dtype.str}
        _set_byte_order(metadata.get("codecs", []))
        nodes.write_json(path, metadata)
    return nodes.open_array(directory, write=True)


def _set_byte_order(codecs: list[Any]) -> None:
    """Add the byte order that an 8-bit array may leave out."""
    for codec in codecs:
        if codec["name"] == "bytes":
            codec["configuration"] = {"endian": "little"}
        _set_byte_order(codec.get("configuration", {}).get("codecs", []))


def _iterate_blocks(array: Any) -> Iterator[tuple[slice, ...]]:
    """Yield regions of whole chunks that cover `array`, so that no chunk is written twice."""
    itemsize, chunk_layout = array.dtype.numpy_dtype.itemsize, array.chunk_layout
    block = [size or 1 for size in chunk_layout.write_chunk.shape]
    if math.prod(block) * itemsize > _MAX_SHARD_BYTES:
        block = [size or 1 for size in chunk_layout.read_chunk.shape]
    for axis in reversed(range(array.rank)):
        factor = max(1, _BLOCK_BYTES // (math.prod(block) * itemsize))
        block[axis] = min(array.shape[axis], block[axis] * factor)
    return itertools.product(
        *(
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(array.shape, block, strict=True)
        )
    )


def _write_frames(array: Any, series: ImageSeries) -> None:
    frames = series.layout.view_frames(array)
    frame_indices = np.arange(series.frame_count).reshape(series.layout.frame_grid)
    for block in _iterate_blocks(frames):
        indices = np.ravel(frame_indices[block[:-3]]).tolist()
        crops = [frame[block[-3:]].copy() for frame in series.iterate_frames(indices)]
        frames[block].write(np.reshape(crops, frames[block].shape)).result()


def _downsample_level(finer: Any, coarser: Any) -> None:
    sizes = list(zip(finer.shape, coarser.shape, strict=True))
    reduced = tensorstore.downsample(finer, [round(a / b) for a, b in sizes], "mean")
    for axis, (size, expected_size) in enumerate(zip(reduced.shape, coarser.shape, strict=True)):
        if size - expected_size not in (0, 1):  # The factor is not an integer.
            indices = ((np.arange(expected_size) + 0.5) * size / expected_size).astype(int)
            reduced = reduced[tensorstore.d[axis].oindex[indices]]
    for block in _iterate_blocks(coarser):
        coarser[block].write(reduced[block].read().result()).result()


def _update_attributes(group: Path, provenance: str, is_downsampled: bool) -> None:
    attributes = nodes.read_attributes(group)
    for multiscale in nodes.get_multiscales(attributes)[:1] if is_downsampled else ():
        if "type" in multiscale:
            multiscale["type"] = "mean"
        if multiscale.get("metadata"):
            multiscale["metadata"] = {"method": "tensorstore.downsample", "args": ["mean"]}
    if provenance:
        attributes["jaxrestore"] = [*attributes.get("jaxrestore", []), provenance]
    nodes.write_attributes(group, attributes)


def _update_consolidated_metadata(group: Path) -> None:
    """Refresh the copies of other nodes' metadata, which readers prefer to the originals."""
    if (path := group / ".zmetadata").is_file():
        content = nodes.read_json(path)
        for file in [*group.rglob(".zattrs"), *group.rglob(".zarray")]:
            content["metadata"][file.relative_to(group).as_posix()] = nodes.read_json(file)
        nodes.write_json(path, content)
    if nodes.is_version_3(group):
        content = nodes.read_json(group / "zarr.json")
        members = (content.get("consolidated_metadata") or {}).get("metadata", {})
        for path in group.glob("*/**/zarr.json") if members else ():
            if member := members.get(path.parent.relative_to(group).as_posix()):
                current = nodes.read_json(path)
                current.pop("consolidated_metadata", None)
                member |= current
        nodes.write_json(group / "zarr.json", content)


def _name_ome_axes(layout: Layout) -> str:
    """Return an OME axis letter for each axis of `layout`."""
    letters = layout.axes.replace("S", "C")
    for letter in "ZTC":
        if letter not in letters:
            letters = letter.join(letters.rsplit("I", 1))
    if "I" in letters or len(set(letters)) < len(letters):
        raise InputError(f"OME-Zarr has the axes TCZYX, which cannot hold {layout}.")
    return letters


def _create_group(directory: Path, series: ImageSeries) -> list[int]:
    """Create the metadata of a one-level OME-Zarr 0.4 for a series from another format.

    Returns the order that transposes the new array to the layout of `series`.
    """
    sizes = dict(zip(_name_ome_axes(series.layout), series.layout.shape, strict=True))
    letters = [letter for letter in _AXIS_TYPES if letter in sizes]
    scale = {"type": "scale", "scale": [1.0] * len(letters)}
    multiscale = {
        "version": "0.4",
        "axes": [{"name": letter.lower(), "type": _AXIS_TYPES[letter]} for letter in letters],
        "datasets": [{"path": "0", "coordinateTransformations": [scale]}],
    }
    array = {
        "zarr_format": 2,
        "shape": [sizes[letter] for letter in letters],
        "chunks": [min(sizes[letter], 1024) if letter in "YX" else 1 for letter in letters],
        "dtype": series.dtype.str,
        "compressor": {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1},
        **{"fill_value": 0, "order": "C", "filters": None, "dimension_separator": "/"},
    }
    (directory / "0").mkdir(parents=True)
    nodes.write_json(directory / ".zgroup", {"zarr_format": 2})
    nodes.write_attributes(directory, {"multiscales": [multiscale]})
    nodes.write_json(directory / "0" / ".zarray", array)
    return [letters.index(letter) for letter in sizes]
