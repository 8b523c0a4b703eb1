"""The errors that users can act on. The command line prints them as one line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral


class InputError(ValueError):
    """A setting, array or file cannot be used; the message names the cause."""


class OutputError(OSError):
    """A file cannot be written; the message names its path and the cause."""


class DivergenceError(RuntimeError):
    """Training diverged; the message names the reason and a remedy."""


@contextmanager
def wrap_write_errors(path: os.PathLike[str]) -> Iterator[None]:
    """Turn an `OSError` into an `OutputError` that names `path` and keeps the `errno`."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        output_error = OutputError(f"{path}: cannot be written: {error.strerror or error}.")
        output_error.errno = error.errno
        raise output_error from error


def require_positive(**values: float) -> None:
    """Raise `InputError` for the first value that is not above zero."""
    for name, value in values.items():
        if not value > 0:
            raise InputError(f"{name} must be positive, got {value}.")


def parse_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**31:
        raise InputError(f"seed must be an integer from 0 to 2**31 - 1, got {seed}.")
    return int(seed)
