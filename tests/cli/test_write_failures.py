"""A write that fails, at any point of `train`, `sweep` or `report`, loses nothing."""

import functools
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxrestore.cli import flags, main
from jaxrestore.study import figures
from jaxrestore.training import cluster, runs, settings
from tests.write_faults import fail_each_write, read_tree

COMMON = "--data data.npy --workdir run --model tests.networks:Residual --noise gaussian:25"


def run_command(line):
    return main.run(flags.build_parser().parse_args(shlex.split(line)))


def cache_results(function, make_key):
    """The faults are in the writes, so the work between them is done only once."""
    cache = {}

    def call(*arguments, **options):
        if (key := make_key(*arguments)) not in cache:
            cache[key] = function(*arguments, **options)
        return cache[key]

    return call


@pytest.mark.parametrize(
    ("earlier_line", "line"),
    [
        (f"train {COMMON} --epochs 1", f"train {COMMON} --epochs 2"),
        (f"sweep {COMMON} --epochs 1 --folds 2 --fold 0", f"sweep {COMMON} --epochs 1 --folds 2"),
        (f"train {COMMON} --epochs 1", "report run"),
    ],
    ids=["train", "sweep", "report"],
)
def test_failed_write_is_one_line_and_a_rerun_completes(
    earlier_line, line, training_images, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster, "use_cpu_devices", lambda: None)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    describe_runs = lambda configs, data: str([config.describe() for config in configs])  # noqa: E731
    monkeypatch.setattr(runs, "run_training", cache_results(runs.run_training, describe_runs))
    hash_once = cache_results(settings.fingerprint_functions, lambda *arguments: None)
    monkeypatch.setattr(settings, "fingerprint_functions", hash_once)
    monkeypatch.setattr(figures.Figure, "savefig", lambda self, file, **_: file.write(b"figure"))
    np.save("data.npy", training_images)
    assert run_command(earlier_line) == 0
    shutil.copytree("run", "earlier")
    assert run_command(line) == 0
    before, after = read_tree("earlier"), read_tree("run")

    def restore_earlier():
        shutil.rmtree("run")
        shutil.copytree("earlier", "run")
        capsys.readouterr()

    run = functools.partial(run_command, line)
    for fault, status in fail_each_write(Path("run"), run, restore_earlier, persistent=True):
        errors, actual = capsys.readouterr().err, read_tree("run")
        assert status == 1 and errors.count("\n") == 1 and "cannot be written" in errors, fault
        assert all(actual[name] in (content, after[name]) for name, content in before.items()), (
            fault
        )
        assert run() == 0 and read_tree("run") == after, fault
