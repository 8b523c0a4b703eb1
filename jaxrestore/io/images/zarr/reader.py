"""Find the images in a Zarr directory."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.io.images.content import ImageFile, Metadata
from jaxrestore.io.images.formats import is_zarr
from jaxrestore.io.images.guards import require_memory
from jaxrestore.io.images.layout import Layout, infer_array_layout
from jaxrestore.io.images.series import ImageSeries
from jaxrestore.io.images.zarr import nodes

_BATCH_BYTES = 2**25
_MAX_GROUP_DEPTH = 4  # A plate has rows, wells and fields.


class Pyramid(NamedTuple):
    """Paths relative to the root directory."""

    group: Path
    levels: list[Path]  # The arrays, from the full resolution down.


def read_file(path: Path, channel_axis: ChannelAxis) -> ImageFile:
    if nodes.is_array(path):
        array = _open_level(path)
        layout, channels = infer_array_layout(array.shape, channel_axis)
        series = [_create_series(path, path, array, layout, channels)]
        native_only = ("Zarr attributes",) if nodes.read_attributes(path) else ()
        return ImageFile(
            "zarr", series, native=[Pyramid(Path(), [Path()])], native_only=native_only
        )

    series, pyramids, copied = [], [], []
    for group, attributes in _walk_groups(path, Path()):
        for multiscale in nodes.get_multiscales(attributes)[:1]:
            levels = [group / dataset["path"] for dataset in multiscale["datasets"]]
            array = _open_pyramid(path, levels)
            layout = _get_layout(multiscale, array.shape)
            series.append(_create_series(path, path / levels[0], array, layout, "L"))
            pyramids.append(Pyramid(group, levels))
        if len(nodes.get_multiscales(attributes)) > 1:
            copied.append(f"further multiscales in {group.as_posix()}")
        if (path / group / "labels").is_dir():
            copied.append((group / "labels").as_posix())
    if not series:
        raise InputError("the Zarr group has no OME multiscales; give the path of an array in it.")
    return ImageFile("zarr", series, Metadata(calibration=True), pyramids, copied=tuple(copied))


def _walk_groups(root: Path, group: Path) -> Iterator[tuple[Path, Any]]:
    yield group, nodes.read_attributes(root / group)
    for child in sorted((root / group).iterdir()) if len(group.parts) < _MAX_GROUP_DEPTH else ():
        if child.name != "labels" and is_zarr(child) and not nodes.is_array(child):
            yield from _walk_groups(root, group / child.name)


def _open_pyramid(root: Path, levels: list[Path]) -> Any:
    """Check the arrays of `levels`, and return the first."""
    if len(set(levels)) < len(levels) or any(p.is_absolute() or ".." in p.parts for p in levels):
        raise InputError("the multiscales must name distinct arrays inside the Zarr directory.")
    arrays = [_open_level(root / level) for level in levels]
    for finer, coarser, level in zip(arrays, arrays[1:], levels[1:], strict=False):
        sizes = zip(finer.shape, coarser.shape, strict=False)
        if finer.rank != coarser.rank or not all(a >= b > 0 for a, b in sizes):
            raise InputError(
                f"level {level} has shape {coarser.shape}, which is no reduction of {finer.shape}."
            )
    return arrays[0]


def _open_level(directory: Path) -> Any:
    array = nodes.open_array(directory)
    chunk_bytes = math.prod(array.chunk_layout.read_chunk.shape) * array.dtype.numpy_dtype.itemsize
    require_memory(4 * chunk_bytes, "one Zarr chunk")
    return array


def _get_layout(multiscale: Any, shape: tuple[int, ...]) -> Layout:
    axes = multiscale.get("axes", "tczyx")  # Names alone, or nothing, before version 0.4.
    by_type = {"time": "T", "channel": "C", "space": "Z"}
    by_name = {"t": "T", "c": "C", "z": "Z", "y": "Z", "x": "Z"}
    letters = "".join(
        by_name.get(axis, "I")
        if isinstance(axis, str)
        else by_type.get(axis.get("type")) or by_name.get(axis["name"], "I")
        for axis in axes
    )
    if len(letters) != len(shape) or not letters.endswith("ZZ"):
        raise InputError(f"the OME axes must match shape {shape}, and end with two spatial axes.")
    return Layout(f"{letters[:-2]}YX", shape)


def _create_series(
    root: Path, directory: Path, array: Any, layout: Layout, channels: str
) -> ImageSeries:
    decode = partial(_decode_frames, directory, layout)
    return ImageSeries(root, layout, channels, array.dtype.numpy_dtype, decode, seekable=True)


def _decode_frames(directory: Path, layout: Layout, indices: Sequence[int]) -> Iterator[np.ndarray]:
    frames = layout.view_frames(nodes.open_array(directory))[None]
    # Reading in batches decodes a chunk that spans several frames less often.
    frame_bytes = math.prod(frames.shape[-3:]) * frames.dtype.numpy_dtype.itemsize
    batch_size = max(1, _BATCH_BYTES // frame_bytes)
    for start in range(0, len(indices), batch_size):
        positions = np.unravel_index(indices[start : start + batch_size], (1, *layout.frame_grid))
        yield from frames[positions].read().result()
