"""The state of training on disk: Orbax checkpoints while it runs, and one file when it ends."""

import functools
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrestore.errors import InputError, OutputError
from jaxrestore.io.atomic import write_atomic
from jaxrestore.io.format1 import upgrade_settings
from jaxrestore.io.tensor_files import compute_checksum, decode_tensors, encode_tensors


class Snapshot(NamedTuple):
    """All that resuming a group of runs needs. It is tied to no number of devices.

    Attributes:
        identities: Each run's `RunConfig.describe()`.
        progress: The loop's position and histories, as plain values.
        leaves: The arrays of the training state by position, each with a leading axis over runs.
    """

    identities: list[dict[str, Any]]
    progress: dict[str, Any]
    leaves: list[np.ndarray]


class Checkpoints:
    """Numbered checkpoints: a kill at any moment leaves the last one whole. All hosts take part."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()  # Orbax refuses relative paths.
        try:
            os.fspath(self._directory).encode()
        except UnicodeError:
            raise InputError(
                f"Checkpoints need a workdir whose path is UTF-8, got {os.fsencode(directory)!r}."
            ) from None

    @functools.cached_property
    def _checkpointer(self) -> Any:
        # Imported late: a short run never saves, and Orbax takes half a second to import.
        from orbax.checkpoint import v1 as ocp

        policy = ocp.training.preservation_policies.LatestN(1)
        return ocp.training.Checkpointer(
            self._directory, preservation_policy=policy, cleanup_tmp_directories=True
        )

    def load(self) -> Snapshot | None:
        """Return the latest snapshot, or None if there is none."""
        if not self._directory.exists():
            return None
        with _report_damage(self._directory):
            if self._checkpointer.latest is None:
                return None
            metadata = dict(self._checkpointer.metadata().custom_metadata)
            tensors = {name: np.array(leaf) for name, leaf in self._checkpointer.load().items()}
            checksum = metadata.pop("checksum", None)  # Format 1 has none.
            if checksum is not None and checksum != compute_checksum(tensors, metadata):
                raise ValueError("its checksum does not match")
            return _decode_snapshot(tensors, metadata)

    def save(self, snapshot: Snapshot) -> None:
        tensors, metadata = _encode_snapshot(snapshot)
        metadata["checksum"] = compute_checksum(tensors, metadata)
        try:
            latest = self._checkpointer.latest
            step = latest.step + 1 if latest else 0
            with _silence_orbax():
                self._checkpointer.save(step, tensors, custom_metadata=metadata)
        except (OSError, ValueError) as error:  # TensorStore raises the second on a full disk.
            raise OutputError(
                f"{self._directory}: cannot be written: {_summarize_error(error)}."
            ) from None

    def close(self) -> None:
        if "_checkpointer" in vars(self):
            # Closing repeats the error of a failed save.
            with suppress(OSError, ValueError), _silence_orbax():
                self._checkpointer.close()


def save_snapshot(snapshot: Snapshot, path: Path) -> None:
    """Write the final state of a run. Orbax would add a second and ten files to each run."""
    write_atomic(path, encode_tensors(*_encode_snapshot(snapshot)))


def load_snapshot(path: Path) -> Snapshot:
    with _report_damage(path):
        return _decode_snapshot(*decode_tensors(path.read_bytes()))


def _encode_snapshot(snapshot: Snapshot) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    metadata = json.loads(json.dumps({"position": snapshot.progress, "owner": snapshot.identities}))
    return {str(index): leaf for index, leaf in enumerate(snapshot.leaves)}, metadata


def _decode_snapshot(tensors: dict[str, np.ndarray], metadata: dict[str, Any]) -> Snapshot:
    identities = [upgrade_settings(identity) for identity in metadata["owner"]]
    leaves = [np.array(tensors[str(index)]) for index in range(len(tensors))]
    return Snapshot(identities, metadata["position"], leaves)


@contextmanager
def _report_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore raise many types.
        raise InputError(
            f"The training state in {path} cannot be read ({_summarize_error(error)}); restore it "
            "from a backup, or delete it to train without it."
        ) from None


@contextmanager
def _silence_orbax() -> Iterator[None]:
    """Orbax and its threads print several tracebacks for an error that it then raises."""
    logger = logging.getLogger("absl")
    previous = logger.disabled, sys.unraisablehook
    logger.disabled, sys.unraisablehook = True, lambda _: None
    try:
        yield
    finally:
        logger.disabled, sys.unraisablehook = previous


def _summarize_error(error: Exception) -> str:
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
