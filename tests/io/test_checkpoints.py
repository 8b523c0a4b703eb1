import contextlib
import shutil

import numpy as np
import pytest

from jaxrestore.errors import InputError, OutputError
from jaxrestore.io.checkpoints import Checkpoints, Snapshot
from tests.write_faults import fail_each_write, limit_file_size

LEAVES = list(np.random.default_rng(0).random((2, 1, 500), np.float32))


def save_step(directory, step):
    with contextlib.closing(Checkpoints(directory)) as checkpoints:
        checkpoints.save(Snapshot([{"seed": 0}], {"step": step}, [step * leaf for leaf in LEAVES]))


def load_step(directory):
    with contextlib.closing(Checkpoints(directory)) as checkpoints:
        _, progress, leaves = checkpoints.load()
    np.testing.assert_array_equal(leaves, [progress["step"] * leaf for leaf in LEAVES])
    return progress["step"]


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    save_step(directory := tmp_path_factory.mktemp("checkpoints"), 1)
    return directory


def test_damaged_checkpoint_is_named_or_harmless(saved_directory, tmp_path):
    refusal_count = 0
    for index, path in enumerate(path for path in saved_directory.rglob("*") if path.is_file()):
        copy = shutil.copytree(saved_directory, tmp_path / str(index))
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        (copy / path.relative_to(saved_directory)).write_bytes(content)
        try:
            assert load_step(copy) == 1
        except InputError as error:
            assert "cannot be read" in str(error) and "\n" not in str(error)
            refusal_count += 1
    assert refusal_count >= 3


def test_failed_save_is_one_error_and_keeps_a_checkpoint(saved_directory, tmp_path):
    directory = tmp_path / "copy"

    def restore_copy():
        shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(saved_directory, directory)

    restore_copy()
    with limit_file_size(1000), pytest.raises(OutputError, match=r"written: File too large\.$"):
        save_step(directory, 2)
    assert load_step(directory) == 1
    for fault, outcome in fail_each_write(directory, lambda: save_step(directory, 2), restore_copy):
        assert isinstance(outcome, OutputError | None), fault
        assert load_step(directory) == 2 or outcome, fault
        save_step(directory, 3)
        assert load_step(directory) == 3, fault
