"""Short hashes of arrays, plain values and traced computations."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def hash_arrays(tree: Any) -> str:
    return _hash_bytes(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree)))


def hash_json(value: Any) -> str:
    return _hash_bytes(json.dumps(value, sort_keys=True).encode())


def hash_computation(function: Callable, *arguments: Any) -> str:
    """Hash the program that `function` lowers to in this version of JAX, with its constants."""
    # A new lambda bypasses JAX's cache, which would miss a changed closure and add the name.
    with jax.enable_x64(False):
        traced = jax.jit(lambda *arguments: function(*arguments)).trace(*arguments)
        return _hash_bytes(traced.lower(lowering_platforms=("cpu",)).as_text().encode())[:10]


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
