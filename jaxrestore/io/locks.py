"""Locks between processes. The operating system releases them when a process is killed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from jaxrestore.errors import InputError, wrap_write_errors


class LockHeldError(InputError):
    """Another process or thread holds the lock."""


@contextmanager
def lock_directory(
    directory: Path, name: str = "job", *, wait: bool = False, reported_path: Path | None = None
) -> Iterator[None]:
    """Create `directory` and hold its exclusive lock `name`, which is not reentrant.

    If the lock is held elsewhere, block when `wait` is set and raise `LockHeldError` otherwise.
    A failure to create the lock is an `OutputError` that names `reported_path` or `directory`.
    """
    lock_path = directory / f".jaxrestore-{name}.lock"
    with ExitStack() as stack:
        with wrap_write_errors(reported_path or directory):
            directory.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(lock_path, blocking=wait))
            except Timeout:
                message = f"{directory} is in use by another jaxrestore process"
                raise LockHeldError(f"{message}; wait for it, or use another directory.") from None
        try:
            yield
        finally:
            # Safe only while the lock is held: filelock makes a waiter reopen an unlinked file.
            # Windows refuses the unlink, and filelock removes the file there itself.
            with suppress(OSError):
                lock_path.unlink()
