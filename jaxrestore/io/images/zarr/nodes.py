"""The directories of Zarr groups and arrays, in format 2 or 3."""

import json
from pathlib import Path
from typing import Any

import tensorstore

from jaxrestore.errors import InputError

METADATA_FILES = ("zarr.json", ".zarray", ".zattrs")


def is_version_3(directory: Path) -> bool:
    return (directory / "zarr.json").is_file()


def is_array(directory: Path) -> bool:
    if is_version_3(directory):
        return bool(read_json(directory / "zarr.json")["node_type"] == "array")
    return (directory / ".zarray").is_file()


def get_array_metadata_path(directory: Path) -> Path:
    return directory / ("zarr.json" if is_version_3(directory) else ".zarray")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2))


def read_attributes(directory: Path) -> Any:
    if is_version_3(directory):
        return read_json(directory / "zarr.json").get("attributes") or {}
    return read_json(directory / ".zattrs") if (directory / ".zattrs").is_file() else {}


def write_attributes(directory: Path, attributes: Any) -> None:
    if is_version_3(directory):
        path = directory / "zarr.json"
        write_json(path, read_json(path) | {"attributes": attributes})
    else:
        write_json(directory / ".zattrs", attributes)


def get_multiscales(attributes: Any) -> list[Any]:
    return list(attributes.get("ome", attributes).get("multiscales", []))


def open_array(directory: Path, *, write: bool = False) -> Any:
    metadata = read_json(get_array_metadata_path(directory))
    # numcodecs adds this Zstandard option, which TensorStore refuses and decoding does not need.
    (metadata.get("compressor") or {}).pop("checksum", None)
    specification = {
        "driver": "zarr3" if is_version_3(directory) else "zarr",
        "kvstore": {"driver": "file", "path": f"{directory.resolve()}/"},
        "metadata": metadata,
        "context": {"file_io_sync": False},  # `atomic_path` flushes the whole tree at the end.
    }
    try:
        return tensorstore.open(
            specification, read=True, write=write, open=True, assume_metadata=True
        ).result()
    except ValueError as error:
        cause = str(error).partition(" [")[0]  # The rest repeats the specification.
        raise InputError(f"cannot open the Zarr array {directory.name}: {cause}") from error
