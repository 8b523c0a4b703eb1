"""The record of which outputs in a directory are ours, and what each was made from.

It is a journal of JSON lines in which the last line for an output counts. A line is on disk
before its output is renamed into place, so a kill leaves no output that the manifest lacks.
Several processes may append to it at once.
"""

import json
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrestore.errors import wrap_write_errors
from jaxrestore.io.atomic import open_atomic
from jaxrestore.io.file_state import FileState, read_file_state
from jaxrestore.io.locks import lock_directory
from jaxrestore.io.paths import resolve_links

MANIFEST_NAME = ".jaxrestore-manifest.jsonl"
_FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Record:
    """One line of the manifest. `input` and `output` are relative to its directory."""

    input: str
    output: str
    settings: dict[str, Any]
    error: str | None = None
    input_state: FileState | None = None
    output_state: FileState | None = None
    comparison_state: FileState | None = None
    # Hashes of our earlier files, which are still there if the rename did not happen.
    replaced: tuple[str, ...] = ()

    def encode(self) -> bytes:
        line: dict[str, Any] = {"status": "failed" if self.error else "written"}
        for name in self.__dataclass_fields__:
            if value := getattr(self, name):
                line[name] = value._asdict() if isinstance(value, FileState) else value
        return json.dumps(line | {"format": _FORMAT_VERSION}).encode() + b"\n"

    @classmethod
    def decode(cls, text: bytes) -> "Record | None":
        """Return None for a line that is cut short, damaged or of another format."""
        with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            line = json.loads(text)
            states: dict[str, Any] = {
                name: FileState(**line[name]) for name in line if name.endswith("_state")
            }
            names = line["input"], line["output"]
            is_complete = line.get("error") or {"input_state", "output_state"} <= states.keys()
            if line["format"] == _FORMAT_VERSION and is_complete and "\0" not in "".join(names):
                replaced = tuple(line.get("replaced", ()))
                settings, error = dict(line["settings"]), line.get("error")
                return cls(*names, settings, error, **states, replaced=replaced)
        return None

    def owns(self, sha256: str) -> bool:
        """Whether a file with this hash is one that we wrote for this output."""
        states = self.output_state, self.comparison_state
        return sha256 in self.replaced or any(state and state.sha256 == sha256 for state in states)


class Manifest:
    """The manifest of an output directory. Unless `is_stored`, it is empty and keeps nothing."""

    def __init__(self, directory: Path, is_stored: bool = True) -> None:
        self.directory = directory
        self.path = directory / MANIFEST_NAME if is_stored else None
        self._input_directories: dict[Path, Path] = {}
        self._deferred: list[Record] = []
        self._read_records()

    def get_record(self, output_path: Path) -> Record | None:
        """Return the record of the last write of `output_path`."""
        return self._written.get(self._get_output_name(output_path))

    def create_record(self, input_path: Path, output_path: Path, **fields: Any) -> Record:
        return Record(self.get_input_name(input_path), self._get_output_name(output_path), **fields)

    def get_input_name(self, input_path: Path) -> str:
        """Return a name that stays valid when inputs and outputs move together."""
        if (directory := self._input_directories.get(input_path.parent)) is None:
            directory = resolve_links(input_path.parent)
            with suppress(ValueError):  # On another Windows drive.
                directory = Path(os.path.relpath(directory, resolve_links(self.directory)))
            self._input_directories[input_path.parent] = directory
        return (directory / input_path.name).as_posix()

    def owns(self, path: Path) -> bool:
        """Whether `path` is an output of ours that was not edited since."""
        if not (record := self.get_record(path)):
            return False
        return record.owns(read_file_state(path, record.output_state, use_ctime=False).sha256)

    def defer(self, record: Record) -> None:
        """Keep `record` for the next `append`: a kill may lose it, but it costs no disk access."""
        key = record.output, record.input
        if record != (self._failed.get(key) or self._written.get(record.output)):
            self._deferred.append(record)

    def append(self, *records: Record) -> None:
        """Put `records` on disk, or raise `OutputError` and leave the manifest unchanged."""
        if not self.path or not (records or self._deferred):
            return
        with self._lock(), wrap_write_errors(self.path), self.path.open("a+b", 0) as file:
            deferred = self._deferred.copy()
            content = b"".join(record.encode() for record in (*deferred, *records))
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            if size and file.read(1) != b"\n":  # A power failure cut the last line short.
                content = b"\n" + content
            try:
                while content:
                    content = content[file.write(content) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
            del self._deferred[: len(deferred)]
            for record in (*deferred, *records):
                self._index_record(record)

    def close(self) -> None:
        """Write deferred records, then drop superseded lines and failures whose input is gone."""
        self.append()
        if not self.path or self._line_count == len(self._list_current_records()):
            return
        with self._lock():
            self._read_records()  # Other processes may have appended.
            with open_atomic(self.path) as file:
                file.writelines(record.encode() for record in self._list_current_records())

    def _list_current_records(self) -> list[Record]:
        failures = [r for r in self._failed.values() if os.path.lexists(self.directory / r.input)]
        return [*self._written.values(), *failures]

    def _lock(self) -> AbstractContextManager[None]:
        return lock_directory(self.directory, "manifest", wait=True)

    def _get_output_name(self, output_path: Path) -> str:
        return output_path.relative_to(self.directory).as_posix()

    def _read_records(self) -> None:
        self._written: dict[str, Record] = {}
        self._failed: dict[tuple[str, str], Record] = {}
        self._line_count = 0
        if self.path and self.path.is_file():
            with self.path.open("rb") as file:
                for line in file:
                    self._index_record(Record.decode(line))

    def _index_record(self, record: Record | None) -> None:
        self._line_count += 1
        if record and record.error:
            self._failed[record.output, record.input] = record
        elif record:
            self._written[record.output] = record
            self._failed.pop((record.output, record.input), None)
