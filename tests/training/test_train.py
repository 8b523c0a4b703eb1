import os
import re

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn

import jaxrestore as jr
from jaxrestore.io.checkpoints import Checkpoints
from jaxrestore.io.locks import lock_directory
from jaxrestore.training import loop
from jaxrestore.training.data import Sources
from jaxrestore.training.runs import CHECKPOINT_DIRECTORY
from jaxrestore.training.settings import build_run_config
from tests.networks import Residual, StackFilter
from tests.training.fault_injection import assert_same_weights, forbid_training, interrupt_training

SELFONN = {"model": "selfonn", "q": 2, "noise": "impulse:0.4"}
PATCHES = {"patch": 3, "train_patches": 640}
CROPS = {"model": StackFilter, "patch": 16, "crops": 20, "batch_size": 4, "optimizer": "adam"}
RESIDUAL = {"model": Residual, "noise": "gaussian:25"}


def test_self_onn_learns_to_remove_impulses(training_images, tmp_path):
    model = jr.train(training_images[:15], **SELFONN, epochs=60, workdir=tmp_path, tensorboard=True)
    scores = jr.evaluate(tmp_path, training_images[15:])
    assert scores["psnr"] > scores["noisy_psnr"] + 8
    assert model.record["clip"] and model.record["momentum"] == 0.9
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "model.safetensors",
        "tensorboard",
        "train_state.safetensors",
    ]
    assert b"training/psnr" in next((tmp_path / "tensorboard").iterdir()).read_bytes()


def test_steps_are_the_papers_momentum_sgd(training_images):
    clean = training_images[:1] // 2 + training_images[1:2] // 8 + 60
    target, network = clean[..., None] / np.float32(255), jr.SelfONN(q=2)
    start = jr.Model.from_variables(network, jax.jit(network.init)(jax.random.key(0), target))
    options = {"init": start, "epochs": 2, "max_gradient": 0, "learning_rate": 1e-3}
    model = jr.train(clean, noise=lambda key, image: image**2, **options)

    def compute_loss(params):
        return ((network.apply({"params": params}, 2 * target**2 - 1) - 2 * target + 1) ** 2).mean()

    compute_gradient = jax.jit(jax.grad(compute_loss))
    params, velocity = start.params, optax.tree.zeros_like(start.params)
    for _ in range(2):
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, compute_gradient(params))
        params = jax.tree.map(lambda w, v: w - 1e-3 * v, params, velocity)
    assert_same_weights(model, jr.Model(network, params), atol=1e-7)


@pytest.mark.parametrize(
    ("settings", "stage"),
    [
        (SELFONN, 0),
        ({"model": "grbm", **PATCHES}, 0),
        ({"model": "gdbm", **PATCHES}, 1),
        (CROPS, 0),
    ],
    ids=["selfonn", "grbm", "gdbm", "blind mix"],
)
def test_interrupted_run_ends_as_an_uninterrupted_one(settings, stage, training_images, tmp_path):
    uninterrupted = jr.train(training_images, **settings, epochs=3)
    with interrupt_training(7, stage):
        jr.train(training_images, **settings, epochs=3, workdir=tmp_path)
    with pytest.raises(jr.InputError, match="seed 0, not 1"):
        jr.train(training_images, **settings, epochs=3, workdir=tmp_path, seed=1)
    resumed = jr.train(training_images, **settings, epochs=3, workdir=tmp_path)
    assert_same_weights(resumed, uninterrupted)
    assert resumed.record["history"] == uninterrupted.record["history"]


def test_finished_workdir_is_reused_extended_or_refused(training_images, tmp_path, monkeypatch):
    options = {**SELFONN, "epochs": 3, "workdir": tmp_path}
    jr.train(training_images, **{**options, "epochs": 1})
    extended = jr.train(training_images, **options)
    assert_same_weights(extended, jr.train(training_images, **SELFONN, epochs=3))
    assert extended.record["extended_from"] == [{"epochs": 1, "warm_start": False}]
    forbid_training(monkeypatch)
    assert_same_weights(jr.train(training_images, **options), extended)
    for changes, cause in [({"q": 3}, "q 2, not 3"), ({"epochs": 2}, "epochs 3, not 2")]:
        with pytest.raises(jr.InputError, match=cause):
            jr.train(training_images, **{**options, **changes})
    with pytest.raises(jr.InputError, match="other data"):
        jr.train(training_images[1:], **options)
    with pytest.raises(jr.InputError, match="other validation_data"):
        jr.train(training_images, **options, validation_data=training_images[:2])
    with lock_directory(tmp_path), pytest.raises(jr.InputError, match="in use by another"):
        jr.train(training_images, **options)


@pytest.mark.parametrize(
    "settings",
    [
        SELFONN,
        {"model": "grbm", **PATCHES},
        {"model": "gdbm", **PATCHES},
        {"model": "dae", **PATCHES},
        {**RESIDUAL, "optimizer": "adam"},
    ],
    ids=["selfonn", "grbm", "gdbm", "dae", "module"],
)
def test_divergence_is_an_error_and_leaves_no_model(settings, training_images, tmp_path):
    with pytest.raises(jr.DivergenceError, match="learning_rate below 100"):
        jr.train(training_images, **settings, epochs=5, learning_rate=100, workdir=tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


def test_divergence_keeps_the_last_good_checkpoint(training_images, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    optimizer = optax.sgd(lambda step: jax.numpy.where(step < 7, 0.01, np.nan))
    with pytest.raises(jr.DivergenceError, match=r"epoch 2 .* not finite"):
        jr.train(training_images, **RESIDUAL, optimizer=optimizer, workdir=tmp_path)
    checkpoints = Checkpoints(tmp_path / CHECKPOINT_DIRECTORY)
    assert 0 < checkpoints.load().progress["step"] <= 7
    checkpoints.close()


def test_users_own_files_in_the_workdir_survive(training_images, tmp_path):
    for path in (paths := [tmp_path / "checkpoints/1/weights.pt", tmp_path / "results.csv"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    jr.train(training_images, **SELFONN, epochs=1, workdir=tmp_path)
    with pytest.raises(jr.InputError, match=r"overwrite .*results\.csv"):
        jr.sweep(training_images, tmp_path, **SELFONN, epochs=1, folds=2)
    assert [path.read_text() for path in paths] == ["mine", "mine"]


def test_best_epoch_is_kept_not_the_last(training_images):
    optimizer = optax.sgd(lambda step: jax.numpy.where(step < 200, 0.01, -3e-4))
    model = jr.train(
        training_images, model="cnn", noise="gaussian:0", epochs=11, optimizer=optimizer
    )
    tenth, last = (row["score"] for row in model.record["history"][-2:])
    assert tenth > last
    assert jr.evaluate(model, training_images)["psnr"] == pytest.approx(tenth, abs=1e-3)


def test_time_budget_ends_training(training_images):
    model = jr.train(training_images, **RESIDUAL, epochs=10**7, minutes=0.005)
    assert "score" in model.record["history"][-1]


def test_progress_is_plain_lines_in_a_log(training_images, monkeypatch, capsys):
    monkeypatch.setattr("jaxrestore.progress.LOG_INTERVAL_SECONDS", 0)
    jr.train(training_images, **RESIDUAL, epochs=3)
    log = capsys.readouterr().err
    assert "\r" not in log and re.search(r"Residual-1 100%, .* loss [\d.]+, psnr [\d.]+\n$", log)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": "resnet"}, "Unknown model"),
        ({"model": "missing.py:Net"}, "Cannot import missing.py:Net"),
        ({"model": dict}, "linen.Module"),
        ({"model": "selfonn"}, "give noise"),
        ({"model": "grbm", "q": 3}, "no setting q"),
        ({"model": "grbm", "loss": "l1"}, "no setting loss"),
        ({"model": "grbm", "validation_data": np.eye(9)}, "no validation_data"),
        ({"model": "grbm", "hidden_factor": 10**6}, "parameters, and the limit"),
        ({"model": "dae", "patch": 5000}, "GiB, and the limit"),
        ({"model": "gdbm", "depth": 10**6}, "depth must be"),
        ({**CROPS, "patch": 10**5}, "GiB, and the limit"),
        ({"model": "unet", "q": 10**6}, "q can be at most"),
        ({**SELFONN, "q": 0}, "q must be positive"),
        ({**SELFONN, "optimizer": "lbfgs"}, "Unknown optimizer"),
        ({**SELFONN, "optimizer": optax.adam(1e-3), "momentum": 0.5}, "momentum has no effect"),
        ({**SELFONN, "optimizer": optax.adam(1e-3), "learning_rate": 1}, "learning_rate has no"),
        ({**SELFONN, "loss": "l3"}, "Unknown loss"),
        ({**SELFONN, "loss": lambda output: output}, "loss cannot be traced"),
        ({**SELFONN, "self_supervised": True}, "leave out noise"),
        ({**SELFONN, "seed": -1}, "seed"),
        ({**SELFONN, "q": [1, 3]}, "q must be like 3"),
        ({**SELFONN, "noise": 25}, "must be text"),
        ({**SELFONN, "noise": "gaussian:0.1"}, "0–255"),
    ],
)
def test_bad_settings_are_named(settings, cause, training_images):
    with pytest.raises(jr.InputError, match=cause):
        jr.train(training_images, **settings)


def test_unusable_data_is_named(training_images):
    with pytest.raises(jr.InputError, match="would learn to copy"):
        jr.train(training_images, training_images.copy(), model="selfonn")
    with pytest.raises(jr.InputError, match=r"patch matrix.*reshape\(-1, 4, 4\)"):
        jr.train(training_images.reshape(-1, 16).repeat(8, 0), model="grbm", patch=4)


def test_workdir_name_that_is_not_utf8_is_refused_before_training(training_images, tmp_path):
    with pytest.raises(jr.InputError, match="path is UTF-8"):
        jr.train(training_images, **RESIDUAL, workdir=tmp_path / os.fsdecode(b"caf\xe9"))


def build_config(images, **settings):
    return build_run_config({**RESIDUAL, **settings}, Sources(jr.load_images(images)))


@pytest.mark.parametrize(
    ("setting", "make_value"),
    [
        ("optimizer", lambda n: optax.adam(optax.piecewise_constant_schedule(1e-3, {n: 0.1}))),
        ("optimizer", lambda n: lambda rate: optax.adamw(rate, weight_decay=n * 1e-12)),
        ("learning_rate", lambda n: optax.cosine_decay_schedule(1e-3, n)),
        ("loss", lambda n: lambda output, target: optax.huber_loss(output, target, delta=n)),
        ("noise", lambda n: lambda key, image: image.at[n:].set(0)),
        ("model", lambda n: nn.Sequential([nn.Conv(1, (1, 1)), lambda x: x.clip(max=n)])),
    ],
)
def test_code_that_agrees_on_a_small_sample_is_told_apart(setting, make_value, training_images):
    first, same, other = (
        build_config(training_images, **{setting: make_value(n)}) for n in (200, 200, 300)
    )
    assert first.describe() == same.describe() != other.describe()


def test_momentum_reaches_adam(training_images):
    recipe = build_config(training_images, optimizer="adam", momentum=0.5).recipe
    updates = []
    for optimizer in (recipe.build_optimizer(0.1), optax.adam(0.1, b1=0.5)):
        _, state = optimizer.update(np.float32(1), optimizer.init(np.float32(0)))
        updates.append(optimizer.update(np.float32(-0.5), state)[0])
    assert updates[0] == pytest.approx(updates[1])
