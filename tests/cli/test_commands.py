import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxrestore as jr
from jaxrestore.cli import flags, main
from jaxrestore.models import BUILTIN_NETWORKS
from jaxrestore.models.registry import get_builtin_class
from jaxrestore.training import cluster
from jaxrestore.training.settings import list_settings


@pytest.fixture
def run(training_images, tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds `images`; return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster, "use_cpu_devices", lambda: None)  # JAX has started already.
    for folder in ("images", "empty"):
        Path(folder).mkdir()
    for number, image in enumerate(training_images):
        Image.fromarray(image).save(f"images/{number:02}.png")

    def run(line):
        try:
            status = main.run(flags.build_parser().parse_args(shlex.split(line)))
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def test_train_info_evaluate_denoise_and_report(run, training_images):
    Path("flags.txt").write_text("# A comment\n--model=selfonn\n--q=2\n--noclip\n")
    line = "train --flagfile=flags.txt --data images --noise gaussian:-5dB --epochs 2"
    assert run(f"{line} --workdir run")[0] == 0
    described = json.loads(run("info run/model.safetensors --json")[1])
    assert (described["label"], described["parameters"], described["clip"]) == (
        "SelfONN-2",
        7529,
        False,
    )
    scores = json.loads(run("evaluate --model run --data images --noise speckle:5 --json")[1])
    assert scores["psnr"] == pytest.approx(jr.evaluate("run", training_images, "speckle:5")["psnr"])
    assert "gaussian:-5dB, not clipped" in run("evaluate --model run --data images")[1]
    assert run("denoise images/03.png -o clean.png --model run/model.safetensors")[0] == 0
    np.testing.assert_array_equal(Image.open("clean.png"), jr.denoise(training_images[3], "run"))
    assert run("report run")[0] == 0 and Path("run/report/curves.png").exists()


def test_sweep_prints_its_table(run):
    line = "sweep --model cnn --data images --noise impulse:0.4 --seed 0..1 --folds 2 --fold 1"
    status, output, _ = run(f"{line} --epochs 1 --workdir run")
    assert status == 0 and "| CNN-1 | 3,773 |" in output
    assert len(Path("run/results.csv").read_text().splitlines()) == 3


def test_commands_take_a_users_module(run, training_images):
    Path("nets.py").write_text("from tests.networks import Residual\nclass MyNet(Residual): pass")
    line = "sweep --model nets.py:MyNet --q 1..2 --loss l1 --validation_data images --data images"
    status, output, _ = run(
        f"{line} --noise gaussian:25 --folds 2 --fold 0 --epochs 1 --workdir run"
    )
    assert status == 0 and "| MyNet-2 | 113 |" in output
    model = "run/mynet-2_gaussian-25/seed0-fold0/model.safetensors"
    assert "--module nets.py:MyNet" in run(f"evaluate --data images --model {model}")[2]
    assert "PSNR" in run(f"evaluate --data images --model {model} --module nets.py:MyNet")[1]
    assert json.loads(run(f"info {model} --json")[1])["loss"] == "l1"


def test_info_gives_an_images_noise(run):
    noisy = np.random.default_rng(0).normal(1000, 20, (128, 128)).astype(np.uint16)
    Image.fromarray(noisy).save("noisy.png")
    described = json.loads(run("info noisy.png --json")[1])
    assert (described["shape"], described["range"]) == ([128, 128, 1], [noisy.min(), noisy.max()])
    assert described["noise"] == pytest.approx(20, rel=0.1)


def test_demo(run):
    status, output, _ = run("demo --output here")
    assert status == 0 and Image.open("here/demo.png").width > 600
    for line in output.splitlines()[:3]:
        *_, before, _, _, after, _ = line.split()
        assert float(after) > float(before) + 8


def test_one_bad_file_is_named_and_fails_the_command(run):
    Path("images/cut.png").write_bytes(Path("images/00.png").read_bytes()[:90])
    status, _, errors = run("denoise images -o clean")
    assert status == 1 and "cut.png" in errors and len(list(Path("clean").glob("*.png"))) == 20


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --data images --workdir run --qq 3", "--qq"),
        ("train --data images --workdir run --q three", "--q"),
        ("train --data empty --workdir run", "empty holds no images"),
        ("train --data images --workdir run --model cnn --noise pink:3", "pink:3"),
        ("train --data images --workdir images/00.png --model cnn --noise gaussian:5", "00.png"),
        ("sweep --data images --workdir run --model cnn --noise gaussian:5 --folds 30", "folds"),
        ("sweep --data images --workdir run --model cnn --depth 2 --folds 2", "depth"),
        ("evaluate --data images --model images/00.png", "not a usable model file"),
        ("evaluate --data images --noise gaussian:5 --data_range 9..1", "data_range"),
        ("denoise missing.png -o out.png", "missing.png"),
        ("train --flagfile=missing.txt", "missing.txt"),
        ("train --data images --workdir run --search_epochs 2", "needs --search"),
        ("train --data images --targets images --workdir run --search", "clean images"),
        ("denoise images/00.png -o out.png --data_range 1", "data_range"),
        ("sweep --data images --workdir run --q 1,5..3", "5..3 must run from low to high"),
        ("sweep --data images --workdir run --test images,", "empty value"),
        ("report empty", "no finished run"),
    ],
)
def test_errors_are_one_line_that_names_the_cause(run, line, cause):
    status, _, errors = run(line)
    assert status != 0 and errors.count("\n") == 1 and cause in errors


def test_every_setting_of_every_network_has_a_flag():
    offered = {name for group in flags._SETTINGS.values() for name in group}
    settings = {key for name in BUILTIN_NETWORKS for key in list_settings(get_builtin_class(name))}
    assert settings - offered == {"self_supervised", "dtype"}  # Not swept; for Python only.


def test_help_imports_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "jaxrestore", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--learning_rate" in result.stdout and "jaxlib" not in result.stderr
