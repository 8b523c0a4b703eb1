"""Paths as users type them."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from jaxrestore.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


def parse_path(value: PathLike, parameter_name: str = "path") -> Path:
    """Return `value` as a local path, with `~` expanded.

    Call this before `Path(value)`, which turns "" (an unset shell variable) into the current
    directory and "gs://bucket" into a directory named "gs:".
    """
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{parameter_name} must be a path, got {type(value).__name__}.")
    text = os.fspath(value)
    if not text.strip() or "\0" in text:
        raise InputError(f"{parameter_name} must name a file or directory, got {text!r}.")
    if re.match(r"[a-z][a-z0-9+]+://", text, re.IGNORECASE):
        raise InputError(f"{parameter_name} must be a local path, got the URL {text}.")
    try:
        os.fsencode(text)
    except UnicodeError:
        raise InputError(
            f"{parameter_name} {text!a} does not fit the locale's encoding; set PYTHONUTF8=1."
        ) from None
    # Path.expanduser raises on a file name such as "~old.png", which a shell leaves unchanged.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def resolve_links(path: Path) -> Path:
    """Return the absolute path that `path` leads to. Unlike `Path.resolve`, a loop is no error."""
    return Path(os.path.realpath(path))
