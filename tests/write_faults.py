"""Make writes fail as they do on a full disk."""

import errno
import itertools
import os
import resource
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from jaxrestore.io import atomic

_active_faults = []


class WriteFault:
    """Fails write number `write_index` under `directory`, and all later ones if `persistent`."""

    def __init__(self, directory, write_index, persistent):
        self.directory, self.write_index = os.path.realpath(directory), write_index
        self.persistent = persistent
        self.triggered = False
        self.description = ""
        self._counter = itertools.count()
        self._lock = threading.Lock()

    def check_write(self, operation, path):
        if not os.path.realpath(os.fsdecode(path)).startswith(self.directory):
            return
        with self._lock:
            if next(self._counter) == self.write_index:
                self.triggered, self.description = True, f"{operation} {path}"
            elif not (self.triggered and self.persistent):
                return
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def __repr__(self):
        return f"write {self.write_index}: {self.description}"


def _audit_writes(event, arguments):
    if not _active_faults or event not in ("open", "os.mkdir", "os.rename"):
        return
    path = arguments[1 if event == "os.rename" else 0]
    if isinstance(path, int) or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        return
    # Neither needs space: mkdir of an existing directory, and filelock's O_TMPFILE probe of one.
    if event == "os.rename" or not Path(os.fsdecode(path)).is_dir():
        _active_faults[0].check_write(event, path)


sys.addaudithook(_audit_writes)


@contextmanager
def inject_write_failure(directory, write_index, persistent=False):
    """Fail one write under `directory`, and yield a `WriteFault` that says whether it happened.

    A write is any open for writing, mkdir or rename in Python, or a write to an `open_atomic`
    file. Native code such as Orbax's is not reached: use `limit_file_size` for that.
    """
    fault = WriteFault(directory, write_index, persistent)
    write = atomic._CheckedFile.write

    def write_or_fail(file, content):
        fault.check_write("write", file.name)
        return write(file, content)

    _active_faults.append(fault)
    try:
        with mock.patch.object(atomic._CheckedFile, "write", write_or_fail):
            yield fault
    finally:
        _active_faults.clear()


def fail_each_write(directory, run, prepare=lambda: None, persistent=False):
    """Call `prepare()`, then `run()` with its first write failing; then its second, and so on.

    Yields (fault, what `run` returned or raised) with writes working again, and stops when a
    run ends before the failing write.
    """
    for write_index in itertools.count():
        prepare()
        with inject_write_failure(directory, write_index, persistent) as fault:
            try:
                outcome = run()
            except (Exception, SystemExit) as error:
                outcome = error
        if not fault.triggered:
            assert write_index > 0, f"Nothing was written under {directory}: {outcome!r}"
            return
        yield fault, outcome


@contextmanager
def limit_file_size(byte_count):
    """As `ulimit -f`: the kernel cuts short each write past `byte_count`, in native code too."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_tree(directory):
    """Return the content of every file under `directory`, hidden ones too, by relative path."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
