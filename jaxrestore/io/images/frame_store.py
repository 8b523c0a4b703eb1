"""Random access to frames that may not fit in memory."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from jaxrestore.errors import wrap_write_errors
from jaxrestore.io.images.series import ImageSeries
from jaxrestore.io.paths import resolve_links


class FrameStore:
    """Holds frames in memory, or, given `output_path`, in a temporary file in its directory.

    The file has no name, so a killed process leaves nothing behind. It is not memory-mapped,
    since a full disk would then raise SIGBUS instead of an error.
    """

    def __init__(self, output_path: Path | None = None) -> None:
        self._output_path = output_path or Path()
        self._frames: list[np.ndarray] = []
        self._file, self._byte_count = None, 0
        if output_path:
            with wrap_write_errors(output_path):
                directory = resolve_links(output_path).parent
                directory.mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=directory, prefix=".")  # noqa: SIM115

    def add_frame(self, frame: np.ndarray) -> int:
        """Store `frame`, and return its key for `create_series`."""
        if self._file is None:
            self._frames.append(frame)
            return len(self._frames) - 1
        with wrap_write_errors(self._output_path):
            offset = self._file.seek(self._byte_count)
            self._byte_count += self._file.write(np.ascontiguousarray(frame).data)
            self._file.flush()
        return offset

    def create_series(self, template: ImageSeries, keys: np.ndarray) -> ImageSeries:
        """Return `template` with the frames of `keys`, which have its shape and dtype."""
        return replace(template, decode=partial(self._read_frames, template, keys), seekable=True)

    def copy_series(self, series: ImageSeries) -> ImageSeries:
        """Decode `series` once, and return a seekable copy."""
        keys = np.fromiter(map(self.add_frame, series.iterate_frames()), np.int64)
        return self.create_series(series, keys)

    def close(self) -> None:
        self._frames.clear()
        if self._file:
            self._file.raw.close()  # Unlike `close`, does not repeat a write that has failed.

    def _read_frames(
        self, template: ImageSeries, keys: np.ndarray, indices: Sequence[int]
    ) -> Iterator[np.ndarray]:
        for index in indices:
            if self._file is None:
                yield self._frames[keys[index]]
            else:
                self._file.seek(keys[index])
                content = self._file.read(template.frame_nbytes)
                yield np.frombuffer(content, template.dtype).reshape(template.frame_shape)
