"""Workdirs that release 0.1.0 wrote: finished, and killed at step 7 of the same command."""

import shutil
from pathlib import Path

import numpy as np
import optax
import pytest
from PIL import Image

import jaxrestore as jr
from tests.training.fault_injection import assert_same_weights, forbid_training

SELFONN = {"model": "selfonn", "q": 2, "widths": (2, 2), "noise": "impulse:0.4", "epochs": 3}
SETTINGS = {
    "selfonn": SELFONN,
    "gdbm": {"model": "gdbm", "patch": 2, "hidden_factor": 2, "train_patches": 640, "epochs": 3},
    "functions": {**SELFONN, "noise": lambda key, image: image**2, "optimizer": optax.adam(1e-3)},
}
UNET = {"model": "unet", "widths": (4,), "blocks": (1,), "patch": 16, "crops": 20, "batch_size": 4}
SWEEP = {**SELFONN, "q": [1, 2], "folds": 2}


@pytest.fixture(autouse=True)
def unpack_workdirs(tmp_path, monkeypatch):
    archive = Path(__file__).with_name("fixtures") / "format1_workdirs.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", SETTINGS)
def test_checkpoint_resumes_to_the_released_weights(name, monkeypatch):
    resumed = jr.train("images.npy", workdir=f"{name}_unfinished", **SETTINGS[name])
    forbid_training(monkeypatch)
    released = jr.train("images.npy", workdir=f"{name}_finished", **SETTINGS[name])
    assert_same_weights(resumed, released, atol=1e-4)


def test_unet_checkpoint_resumes_with_its_own_network():
    settings = {**UNET, "noise": "gaussian:25", "epochs": 3}
    resumed = jr.train("images.npy", workdir="unet_unfinished", **settings)
    released = jr.train("images.npy", workdir="unet_finished", **settings)
    assert resumed.network == released.network
    assert resumed.record["history"][:2] == released.record["history"][:2]
    assert [row["epoch"] for row in resumed.record["history"]] == [0, 1, 2, 3]


def test_unet_run_with_another_schedule_is_refused():
    settings = {**UNET, "noise": "gaussian:25", "epochs": 3, "warmup_steps": 5}
    with pytest.raises(jr.InputError, match="warmup_steps 40, not 5"):
        jr.train("images.npy", workdir="unet_finished", **settings)


def test_unet_sweep_resumes_with_its_own_network():
    settings = {**UNET, "noise": "gaussian:25", "epochs": 3, "folds": 2, "fold": 0}
    (row,) = jr.sweep("images.npy", "unet_sweep_unfinished", **settings)
    assert row["model"] == "unet_format1" and row["psnr"] > 15
    assert jr.sweep("images.npy", "unet_sweep_unfinished", **settings) == [row]


def test_finished_run_is_extended_by_a_warm_start(capsys):
    released = jr.load("selfonn_finished")
    model = jr.train("images.npy", workdir="selfonn_finished", **{**SELFONN, "epochs": 6})
    assert "a warm start" in capsys.readouterr().out
    history = model.record["history"]
    assert history[:3] == released.record["history"] and history[3]["loss"] < history[2]["loss"]
    assert [row["epoch"] for row in history] == [1, 2, 3, 4, 5, 6]


def test_run_on_files_in_lexical_order_is_recognised(monkeypatch):
    images = jr.load_images("images.npy")
    names = sorted(f"f{index}.png" for index in range(len(images)))
    Path("files").mkdir()
    for name, image in zip(names, images, strict=True):
        Image.fromarray(image[..., 0]).save(Path("files", name))
    forbid_training(monkeypatch)
    assert jr.train("files", workdir="selfonn_finished", **SELFONN).record["epochs"] == 3
    assert len(jr.sweep("files", "sweep_finished", **SWEEP)) == 4


def test_sweep_reports_and_resumes(monkeypatch):
    resumed = jr.sweep("images.npy", "sweep_unfinished", **{**SWEEP, "q": 1})
    forbid_training(monkeypatch)
    released = jr.sweep("images.npy", "sweep_finished", **SWEEP)
    actual, expected = ([row["psnr"] for row in rows] for rows in (resumed, released[:2]))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert jr.report("sweep_finished") == Path("sweep_table.md").read_text(encoding="utf-8")
