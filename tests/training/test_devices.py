"""Several devices and hosts against one device. Each needs a process of its own."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import jaxrestore as jr
from tests.training.fault_injection import assert_same_weights, interrupt_training

BATCHED = {"model": "selfonn", "q": 2, "noise": "gaussian:25", "batch_size": 4, "epochs": 3}
MACHINE = {"model": "grbm", "patch": 3, "train_patches": 640, "epochs": 3}
FOLDED = {"model": "cnn", "noise": "gaussian:25", "folds": 5, "epochs": 2}


def start_command(command, settings, devices, *extra):
    flags = [f"--{name}={value}" for name, value in settings.items()]
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    arguments = [sys.executable, "-m", "jaxrestore", command, "--data=data.npy", "--workdir=many"]
    return subprocess.Popen([*arguments, *flags, *extra], env=environment)


def run_on_two_hosts(command, settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}"
    hosts = [
        start_command(command, settings, 2, address, "--processes=2", f"--process_id={i}")
        for i in (0, 1)
    ]
    try:
        assert [host.wait(180) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()


@pytest.fixture(autouse=True)
def data_file(training_images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", training_images)


def test_a_run_from_one_device_resumes_on_four():
    with interrupt_training(7):
        jr.train("data.npy", workdir="many", **BATCHED)
    assert start_command("train", BATCHED, 4).wait() == 0
    assert_same_weights(jr.load("many"), jr.train("data.npy", **BATCHED), atol=1e-5)


@pytest.mark.parametrize("settings", [BATCHED, MACHINE], ids=lambda settings: settings["model"])
def test_two_hosts_resume_and_share_one_model(settings):
    with interrupt_training(7):
        jr.train("data.npy", workdir="many", **settings)
    run_on_two_hosts("train", settings)
    assert_same_weights(jr.load("many"), jr.train("data.npy", **settings), atol=1e-5)


def test_two_hosts_share_the_folds_of_a_sweep():
    run_on_two_hosts("sweep", FOLDED)
    shared, alone = (jr.sweep("data.npy", workdir, **FOLDED) for workdir in ("many", "one"))
    assert [row["psnr"] for row in shared] == pytest.approx(
        [row["psnr"] for row in alone], abs=1e-3
    )
