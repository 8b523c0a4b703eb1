"""The one way to write a file or directory tree: it is replaced whole, or not at all.

The content is built in a hidden, private staging directory beside its destination, flushed to
disk and renamed. The staging directory's name depends only on the destination's, so the next
write finds and removes what a killed process left. A failure raises a one-line `OutputError`.
"""

import errno
import hashlib
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from jaxrestore.errors import wrap_write_errors
from jaxrestore.io.locks import LockHeldError, lock_directory
from jaxrestore.io.paths import PathLike, parse_path, resolve_links
from jaxrestore.io.permissions import inherit_permissions

_PREFIX = ".jaxrestore-"
_OLD_TREES = f"{_PREFIX}old"


class _CheckedFile(io.FileIO):
    """A file that hides its descriptor, so that all writes go through Python, which checks them.

    Given a descriptor, Pillow and NumPy write from C and ignore a short write on a full disk.
    """

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def open_atomic(path: PathLike, source: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a seekable binary file that becomes `path` on success. See `atomic_path`."""
    with atomic_path(path, source) as staged, io.BufferedRandom(_CheckedFile(staged, "w+")) as file:
        yield file


def write_atomic(path: PathLike, content: bytes, source: Path | None = None) -> None:
    """Write `content` to `path`. See `atomic_path`."""
    with open_atomic(path, source) as file:
        file.write(content)


@contextmanager
def atomic_path(path: PathLike, source: Path | None = None) -> Iterator[Path]:
    """Yield an unused path of the same name; a file or tree made there becomes `path` on success.

    A symbolic link at `path` is written through. The result is no more readable than the file
    that it replaces, or than `source`, the input that it was made from.

    Prefer `open_atomic`: a library that opens the path itself must report its own short writes.
    """
    path = parse_path(path)
    if path.parent.match(f"{_PREFIX}*.partial"):  # An enclosing `atomic_path` does the rest.
        with wrap_write_errors(path):
            yield path
        return
    destination = resolve_links(path)
    key = hashlib.sha256(os.fsencode(destination.name)).hexdigest()[:16]
    staging_directory = destination.parent / f"{_PREFIX}{key}.partial"
    lock = lock_directory(destination.parent, key, wait=True, reported_path=path)
    with wrap_write_errors(path), lock:
        _remove_staging_directory(staging_directory)
        if os.path.lexists(destination) and not (destination.is_file() or destination.is_dir()):
            raise OSError(errno.EINVAL, "it is not a regular file")
        try:
            staging_directory.mkdir(mode=0o700)
            staged = staging_directory / path.name
            yield staged
            for staged_path in [*staged.rglob("*"), staged]:
                _sync_to_disk(staged_path)
            inherit_permissions(staged, source, replaced=destination)
            if staged.is_dir() and destination.is_dir():  # A rename replaces only a file.
                (staging_directory / _OLD_TREES).mkdir()
                destination.replace(staging_directory / _OLD_TREES / destination.name)
            staged.replace(destination)
            _sync_to_disk(destination.parent)
        finally:
            with suppress(OSError):  # The next write tries again.
                _remove_staging_directory(staging_directory)


def remove_partial_files(directory: Path) -> None:
    """Remove what killed processes left directly in `directory`; leave writes in progress alone."""
    for key in {path.stem.removeprefix(_PREFIX) for path in directory.glob(f"{_PREFIX}*")}:
        if len(key) == 16:
            with suppress(LockHeldError, OSError), lock_directory(directory, key):
                _remove_staging_directory(directory / f"{_PREFIX}{key}.partial")


def _remove_staging_directory(staging_directory: Path) -> None:
    if not staging_directory.exists():
        return
    for old_tree in staging_directory.glob(f"{_OLD_TREES}/*"):
        destination = staging_directory.parent / old_tree.name
        if not destination.exists():  # The write stopped between its two renames.
            old_tree.rename(destination)
    shutil.rmtree(staging_directory)


def _sync_to_disk(path: Path) -> None:
    is_directory = path.is_dir()
    # Windows, some network file systems and write-only directories cannot sync a directory.
    with suppress(OSError) if is_directory else nullcontext():
        descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
