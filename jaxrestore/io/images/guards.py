"""Size limits, and one-line errors for files that cannot be used."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from jaxrestore.errors import InputError, OutputError

MAX_PLANE_PIXELS = 4 * 10**9
MAX_FRAMES = 10**6

_CGROUP_MEMORY_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def require_within(limit: int, amount: int, unit: str) -> None:
    if amount > limit:
        raise InputError(f"too large: {amount:,} {unit}, and the limit is {limit:,}.")


def require_memory(byte_count: int, purpose: str) -> None:
    """Raise `InputError` if `byte_count` exceeds the memory of the machine or container."""
    if byte_count > get_memory_limit():
        raise InputError(
            f"too large: {purpose} needs {byte_count / 1e9:,.1f} GB of memory, and the machine "
            f"has {get_memory_limit() / 1e9:,.1f} GB."
        )


@functools.cache
def get_memory_limit() -> int:
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_MEMORY_LIMITS:
        with suppress(OSError, ValueError):  # No such controller, or the limit is "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_real(dtype: np.dtype) -> None:
    if dtype.kind not in "uif":
        raise InputError(f"Images must hold integers or floats, not {dtype}.")


@contextmanager
def wrap_file_errors(source: Path | str, action: str = "read") -> Iterator[None]:
    """Turn any failure but an `OutputError` into a one-line `InputError` that names `source`."""
    try:
        yield
    except OutputError:
        raise
    except InputError as error:
        if str(error).startswith(f"{source}: "):
            raise
        raise InputError(f"{source}: {error}") from error
    except Exception as error:  # Decoders raise every kind of error on damaged files.
        raise InputError(f"{source}: cannot be {action}: {get_first_line(error)}") from error


def get_first_line(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]
