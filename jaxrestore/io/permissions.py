"""Keep an output as private as the files that it comes from."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

# FAT, SMB and FUSE mounts that have one fixed mode refuse `chmod` with one of these.
_FIXED_MODE_ERRNOS = (errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


def inherit_permissions(path: Path, source: Path | None, replaced: Path | None = None) -> None:
    """Give the new `path` the mode of `replaced`, less any access that `source` denies.

    Without `replaced`, the umask's mode is the upper bound. The owner's access never depends on
    `source`, so that read-only originals give ordinary outputs.
    """
    replaced_status = [replaced.stat()] if replaced and replaced.exists() else []
    mode = stat.S_IMODE((replaced_status or [path.stat()])[0].st_mode)
    for status in replaced_status + ([source.stat()] if source else []):
        allowed_mode = status.st_mode | stat.S_IRWXU | stat.S_ISGID
        if path.is_dir() and not stat.S_ISDIR(status.st_mode):
            allowed_mode |= (allowed_mode & 0o044) >> 2  # Reading a tree needs the search bit.
        mode &= allowed_mode
        group_only_bits = mode & stat.S_IRWXG & ~(status.st_mode << 3)
        if group_only_bits and path.stat().st_gid != status.st_gid:
            # These bits were granted to another group: use that group, or drop them.
            with suppress(OSError):
                if not replaced_status or replaced_status[0].st_gid == status.st_gid:
                    os.chown(path, -1, status.st_gid)
            if path.stat().st_gid != status.st_gid:
                mode &= ~group_only_bits
    try:
        path.chmod(mode)
    except OSError as error:
        if error.errno not in _FIXED_MODE_ERRNOS:
            raise
