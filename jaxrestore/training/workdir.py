"""A run's directory. One process uses it at a time, and only the first host writes to it."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrestore.errors import InputError
from jaxrestore.io.atomic import remove_partial_files, write_atomic
from jaxrestore.io.locks import lock_directory
from jaxrestore.training.devices import is_primary_host, wait_for_hosts


@contextlib.contextmanager
def lock_workdir(directory: Path, name: str = "job", wait: bool = False) -> Iterator[None]:
    """Create `directory`, so that it fails now if it cannot be written, and hold its lock."""
    with contextlib.ExitStack() as stack:
        if is_primary_host():
            stack.enter_context(lock_directory(directory, name, wait=wait))
            remove_partial_files(directory)
        wait_for_hosts()
        yield


def write_json(path: Path, content: Any) -> None:
    if is_primary_host():
        write_atomic(path, json.dumps(content, indent=1).encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
