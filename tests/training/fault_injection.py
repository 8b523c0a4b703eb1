"""Stop training as a kill would, just after a checkpoint."""

import contextlib

import jax
import numpy as np
import pytest

from jaxrestore.io.checkpoints import Checkpoints
from jaxrestore.training import loop


class Interrupted(BaseException):
    pass


@contextlib.contextmanager
def interrupt_training(step, stage=0):
    """Run one step at a time, and stop after the checkpoint of this `stage` and `step`."""
    save = Checkpoints.save

    def save_and_stop(self, snapshot):
        if (snapshot.progress["stage"], snapshot.progress["step"]) == (stage, step):
            save(self, snapshot)
            raise Interrupted

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop, "_CALL_SECONDS", 0)
        patch.setattr(Checkpoints, "save", save_and_stop)
        yield


def forbid_training(monkeypatch):
    monkeypatch.delattr(loop, "DataLoader")


def assert_same_weights(actual, expected, atol=0):
    jax.tree.map(
        lambda *leaves: np.testing.assert_allclose(*leaves, rtol=0, atol=atol),
        actual.variables,
        expected.variables,
    )
