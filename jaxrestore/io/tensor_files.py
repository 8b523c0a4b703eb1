"""Named arrays and a JSON description in one safetensors file, with a checksum of both."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxrestore.errors import InputError

FORMAT_VERSION = 2
_METADATA_KEY = "jaxrestore"
_LENGTH_BYTES = 8  # The JSON header's length comes first.


def encode_tensors(tensors: Mapping[str, Any], description: Mapping[str, Any]) -> bytes:
    # Safetensors scrambles an array that is not in C order.
    arrays = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    # It cannot read NumPy's extension types, such as bfloat16, which float32 holds exactly.
    arrays = {name: x.astype("f") if x.dtype.kind == "V" else x for name, x in arrays.items()}
    description = json.loads(json.dumps({"format_version": FORMAT_VERSION, **description}))
    checked = {**description, "checksum": compute_checksum(arrays, description)}
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(checked)})


def decode_tensors(content: bytes) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays and the description, or raise `InputError` with the cause."""
    try:
        tensors = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:  # KeyError names a dtype.
        raise InputError(f"safetensors cannot read it ({error}).") from None
    # The library returns metadata only for a path, and only for one that is UTF-8.
    header_end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    metadata = json.loads(content[_LENGTH_BYTES:header_end]).get("__metadata__") or {}
    try:
        description = dict(json.loads(metadata[_METADATA_KEY]))
        version = int(description["format_version"])
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise InputError("jaxrestore did not write it, or its header is damaged.") from None
    if version > FORMAT_VERSION:
        raise InputError(f"its format {version} is newer than this release; upgrade jaxrestore.")
    checksum = description.pop("checksum", None)  # Format 1 has none.
    if checksum is not None and checksum != compute_checksum(tensors, description):
        raise InputError("its checksum does not match, so it is damaged.")
    return tensors, description


def compute_checksum(tensors: Mapping[str, np.ndarray], description: Any) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.shape}{tensor.dtype}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()
