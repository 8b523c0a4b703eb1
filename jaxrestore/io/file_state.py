"""Tell whether a file or directory tree still has the content that it had."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple


class FileState(NamedTuple):
    sha256: str
    stat_key: str  # While this is unchanged, the content need not be hashed again.


def read_file_state(
    path: Path, known: FileState | None = None, *, use_ctime: bool = True
) -> FileState:
    """Return the state of `path`, which is `known` if the file system reports no change since.

    The change time reveals an edit that restored the modification time, but a rename moves it.
    """
    stat_key = read_stat_key(path, use_ctime=use_ctime)  # First, so that a later edit changes it.
    if known and known.stat_key == stat_key:
        return known
    if not path.is_dir():
        return FileState(_hash_file(path), stat_key)
    digest = hashlib.sha256()
    for file in _list_files(path):
        digest.update(os.fsencode(f"{file.relative_to(path).as_posix()}\0{_hash_file(file)}"))
    return FileState(digest.hexdigest(), stat_key)


def read_stat_key(path: Path, *, use_ctime: bool = True) -> str:
    """Hash the sizes and times of the files at `path`; return "" if it does not exist."""
    if not path.exists():
        return ""
    digest = hashlib.sha256()
    for file in _list_files(path):
        status = file.stat()
        ctime = status.st_ctime_ns if use_ctime else None
        name = file.relative_to(path).as_posix()
        digest.update(ascii((name, status.st_size, status.st_mtime_ns, ctime)).encode())
    return digest.hexdigest()[:16]


def measure_size(path: Path) -> int:
    """Return the number of bytes in the files at `path`."""
    return sum(file.stat().st_size for file in _list_files(path))


def _list_files(path: Path) -> list[Path]:
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def _hash_file(path: Path) -> str:
    if path.exists() and not path.is_file():  # Opening a FIFO would block.
        raise OSError("not a regular file")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
