import csv
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxrestore as jr
from jaxrestore.study.grid import expand_grid, get_fold_indices
from jaxrestore.study.results import format_csv, read_results
from jaxrestore.study.summary import build_psnr_table, group_results
from jaxrestore.study.tables import Table
from jaxrestore.training.data import Sources
from tests.networks import Residual
from tests.training.fault_injection import assert_same_weights, forbid_training, interrupt_training

SETTINGS = {"model": "selfonn", "q": [1, 2], "noise": "impulse:0.4", "folds": 4, "epochs": 3}


@pytest.fixture(scope="module")
def finished(training_images, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("sweep")
    return workdir, jr.sweep(training_images, workdir, **SETTINGS)


@given(st.integers(1, 200), st.integers(1, 20))
def test_folds_are_equal_contiguous_and_disjoint(count, folds):
    folds = min(folds, count)
    indices = np.stack([get_fold_indices(count, folds, fold) for fold in range(folds)])
    assert indices.ravel().tolist() == list(range(count - count % folds))


def test_a_fold_trains_on_its_part_and_is_tested_on_the_rest(finished, training_images):
    workdir, rows = finished
    alone = jr.train(training_images[5:10], model="selfonn", q=2, noise="impulse:0.4", epochs=3)
    assert_same_weights(
        jr.load(workdir / "selfonn-2_impulse-0.4" / "seed0-fold1"), alone, atol=1e-6
    )
    each = [image["psnr"] for image in jr.evaluate(alone, training_images)["images"]]
    (row,) = (row for row in rows if (row["q"], row["fold"]) == (2, 1))
    assert row["psnr"] == pytest.approx(np.mean(each[:5] + each[10:]), abs=1e-3)


def test_finished_runs_are_skipped_and_others_refused(
    finished, training_images, tmp_path, monkeypatch
):
    workdir = shutil.copytree(finished[0], tmp_path / "copy")
    forbid_training(monkeypatch)
    assert jr.sweep(training_images, workdir, **SETTINGS) == finished[1]
    assert (
        len(jr.sweep(training_images, workdir, **SETTINGS, test={"more": training_images[:2]}))
        == 16
    )
    assert len(jr.sweep(training_images, workdir, **SETTINGS, learning_rate=[0.01, 0.01])) == 16
    with pytest.raises(jr.InputError, match="epochs 3, not 2"):
        jr.sweep(training_images, workdir, **{**SETTINGS, "epochs": 2})


def test_interrupted_sweep_resumes(finished, training_images, tmp_path):
    settings = {**SETTINGS, "q": 1}
    with interrupt_training(7):
        jr.sweep(training_images, tmp_path, **settings)
    assert jr.sweep(training_images, tmp_path, **settings, seed=[0, 1])[:4] == finished[1][:4]
    assert not list(tmp_path.rglob("unfinished-*"))


def test_the_table_does_not_depend_on_the_order_of_finishing(finished, training_images, tmp_path):
    workdir = shutil.copytree(finished[0], tmp_path / "copy")
    shutil.rmtree(workdir / "selfonn-1_impulse-0.4")
    jr.sweep(training_images, workdir, **SETTINGS)
    assert (workdir / "results.csv").read_text() == (finished[0] / "results.csv").read_text()


def test_finished_sweep_is_extended_with_more_epochs(finished, training_images, tmp_path):
    jr.sweep(training_images, tmp_path, **{**SETTINGS, "q": 1, "epochs": 2})
    assert jr.sweep(training_images, tmp_path, **{**SETTINGS, "q": 1}) == finished[1][:4]


def test_checkpoint_of_an_extension_survives_the_shorter_sweep(finished, training_images, tmp_path):
    workdir, settings = shutil.copytree(finished[0], tmp_path / "copy"), {**SETTINGS, "q": 1}
    with interrupt_training(17):
        jr.sweep(training_images, workdir, **{**settings, "epochs": 4})
    assert jr.sweep(training_images, workdir, **settings) == finished[1][:4]
    assert list(workdir.glob("*/unfinished-*/jaxrestore-checkpoints"))


@pytest.mark.parametrize("orders", [(1, 2), ([1, 2], 2)], ids=["disjoint", "overlapping"])
def test_two_sweeps_at_once_keep_all_rows(finished, training_images, tmp_path, orders):
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(lambda q: jr.sweep(training_images, tmp_path, **{**SETTINGS, "q": q}), orders)
        )
    assert (tmp_path / "results.csv").read_text() == (finished[0] / "results.csv").read_text()


def test_each_test_set_and_each_run_counts_once(finished, training_images, tmp_path):
    workdir = shutil.copytree(finished[0], tmp_path / "copy")
    shutil.copytree(workdir / "selfonn-1_impulse-0.4", workdir / "a backup")
    latin_1 = os.fsdecode(b"caf\xe9")
    for parent, images in (
        ("a", training_images[:2]),
        (latin_1, training_images[2:4]),
        ("c", training_images[:2]),
    ):
        (tmp_path / parent).mkdir()
        np.save(tmp_path / parent / "val.npy", images)
        jr.sweep(training_images, workdir, **SETTINGS, test=tmp_path / parent / "val.npy")
    rows = list(csv.DictReader((workdir / "results.csv").read_text().splitlines()))
    assert [row["test"] for row in rows] == ["held-out", "val.npy", r"caf\udce9/val.npy"] * 8
    np.save(tmp_path / "deep.npy", 16 * training_images[0].astype("u2"))
    assert "udce9" in jr.report(workdir, data=tmp_path / "deep.npy", data_range=4095)


def expand(images, **settings):
    return expand_grid({"noise": "gaussian:25", **settings}, Sources(jr.load_images(images)), None)


def test_bundled_weights_start_all_configurations_or_none(training_images):
    assert [entry.config.init for entry in expand(training_images, q=[1, 3])] == [None, None]
    assert all(entry.config.init for entry in expand(training_images, learning_rate=[1e-3, 1e-4]))


def test_settings_go_to_the_modules_that_have_them(training_images):
    models = [Residual, Residual(features=2), "onn"]
    grid = expand(training_images, model=models, q=[1, 2])
    assert len({entry.name for entry in grid}) == len(grid) == 5
    assert [entry.config.network for entry in grid[:2]] == [Residual(1, 4), Residual(1, 2)]


def test_a_diverged_run_is_recorded_and_the_rest_go_on(training_images, tmp_path):
    noises = ["gaussian:25", "impulse:0.1"]
    settings = {"model": "dae", "patch": 3, "train_patches": 256, "epochs": 3, "noise": noises}
    failed, *scored = jr.sweep(
        training_images,
        tmp_path,
        test={"t": training_images[:1]},
        learning_rate=[100, 0.05],
        **settings,
    )
    assert "diverged" in failed["failure"]
    assert [row["noise"] for row in scored] == noises
    assert len(list(tmp_path.rglob("model.safetensors"))) == 1  # One blind model serves both.
    assert "1 diverged" in jr.report(tmp_path)


def test_report_gives_mean_and_spread_in_each_format(finished, tmp_path):
    workdir, rows = finished
    scores = [row["psnr"] for row in rows if row["q"] == 2]
    mean, spread = np.mean(scores), np.std(scores, ddof=1)
    assert f"| SelfONN-2 | 7,529 | {mean:.2f} ± {spread:.2f} |" in jr.report(workdir, tmp_path)
    assert rf"{mean:.2f} $\pm$ {spread:.2f} \\" in (tmp_path / "table.tex").read_text()
    *_, last = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert float(last["psnr_std"]) == pytest.approx(spread)
    assert len(list(tmp_path.glob("*.png"))) == 5


def test_a_table_keeps_apart_what_is_not_comparable(finished):
    run = read_results(finished[0])[0]

    def table(**settings):
        other = {**run, "label": "Other", "settings": {**run["settings"], **settings}}
        return build_psnr_table(group_results([run, other])).format_markdown()

    assert "| Other | " in table() and "clipped" not in table()
    assert "held-out unclipped | impulse:0.4 held-out clipped |" in table(clip=False)
    assert "| Other epochs=7 |" in table(epochs=7) and "| SelfONN-1 epochs=3 |" in table(epochs=7)
    assert "| Other data=abc |" in table(data="abc")


@pytest.mark.parametrize("setting", ["network", "model", "q"])
def test_networks_with_one_label_get_separate_rows(setting, finished):
    run = read_results(finished[0])[0]
    changes = [{setting: value, "epochs": n} for value in ("<a>", "<b>") for n in (1, 2)]
    runs = [{**run, "settings": {**run["settings"], **change}} for change in changes]
    assert len(group_results(runs)) == 4


def test_text_stays_text():
    table = Table(["a|b\n<i>"], [[r"\input{x} 5% & _"]])
    assert table.format_markdown().splitlines()[0] == r"| a\|b \<i> |"
    assert r"\textbackslash{}input\{x\} 5\% \& \_" in table.format_latex()
    assert format_csv([{"test": "=1+1", "snr": -5}]).splitlines()[1] == "'=1+1,-5"


def test_operator_search_is_greedy_and_resumes(training_images, tmp_path, monkeypatch):
    options = {"candidates": [0, 7], "passes": 1, "restarts": 1, "epochs": 2, "widths": (2, 2)}
    options |= {"noise": "gaussian:25", "workdir": tmp_path}
    search = jr.search_operators(training_images, **options)
    assert len(search.losses) == 3  # The second layer's best is met again in the first's turn.
    assert search.losses[search.operator_sets] == min(search.losses.values())
    forbid_training(monkeypatch)
    assert jr.search_operators(training_images, **options) == search
