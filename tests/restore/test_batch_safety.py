"""What `denoise_files` does on reruns, beside other jobs, and under faults."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import jaxrestore as jr
from jaxrestore import progress
from jaxrestore.cli import flags, main
from jaxrestore.errors import InputError
from jaxrestore.restore import manifest
from jaxrestore.restore.files import denoise_files
from tests.io.synthetic import halve
from tests.networks import make_untrained_model
from tests.restore.batch_fixtures import list_files, make_images, use_denoiser
from tests.write_faults import fail_each_write, limit_file_size, read_tree

__all__ = ["use_denoiser"]
MANIFEST = Path("out/.jaxrestore-manifest.jsonl")


def read_manifest():
    return [json.loads(line) for line in MANIFEST.read_text().splitlines()]


def count_outcomes(report):
    return len(report.written), len(report.skipped), len(report.failed)


def assert_denoised(name):
    assert_array_equal(Image.open(f"out/{name}"), np.asarray(Image.open(f"in/{name}")) // 2)


def run_command(*arguments):
    return main.run(flags.build_parser().parse_args(["denoise", *arguments]))


def test_manifest_lists_inputs_outputs_and_failures():
    make_images("in/a.png", "in/day/b.gif")
    Path("in/bad.png").write_text("junk")
    for _ in range(2):
        denoise_files("in", "out", strength=0.5)
        first, second, failure = sorted(read_manifest(), key=lambda r: "error" in r)
    assert (second["input"], second["output"]) == ("../in/day/b.gif", "day/b.png")
    assert (first["status"], first["settings"]["strength"]) == ("written", 0.5)
    checksum = hashlib.sha256(Path("out/a.png").read_bytes()).hexdigest()
    assert first["output_state"]["sha256"] == checksum
    assert (failure["status"], failure["input"]) == ("failed", "../in/bad.png")
    assert "not a PNG" in failure["error"]
    make_images("in/bad.png")
    assert count_outcomes(denoise_files("in", "out", strength=0.5)) == (1, 2, 0)
    assert [record["status"] for record in read_manifest()] == ["written"] * 3


def test_changed_input_is_denoised_again_whatever_its_times():
    make_images("in/a.bmp", "in/b.bmp")
    denoise_files("in", "out")
    status = Path("in/a.bmp").stat()
    make_images("in/a.bmp", seed=1)
    os.utime("in/a.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    Path("in/b.bmp").touch()
    report = denoise_files("in", "out")
    assert (report.stale, report.skipped) == ([Path("out/a.bmp")], [Path("out/b.bmp")])
    assert_denoised("a.bmp")


def test_changed_external_mask_makes_the_output_stale():
    make_images("in/a.tif")
    denoise_files("in", "out")
    noisy = tifffile.imread("in/a.tif")
    for is_valid in (np.tri(12, 20, dtype=bool), ~np.tri(12, 20, dtype=bool)):
        tifffile.imwrite("in/a.tif.msk", is_valid.astype(np.uint8) * 255)
        assert denoise_files("in", "out").stale == [Path("out/a.tif")]
        expected = np.where(is_valid[..., None], noisy // 2, noisy)
        assert_array_equal(tifffile.imread("out/a.tif"), expected)
        assert count_outcomes(denoise_files("in", "out")) == (0, 1, 0)


def test_each_setting_decides_whether_an_output_is_current():
    make_images("in/a.tif")
    Image.new("L", (20, 12), 1).save("mask.png")
    for options in [
        {},
        {"strength": 0.5},
        {"dtype": "float32"},
        {"mask": np.eye(12, 20, dtype=bool)},
        {"mask": ~np.eye(12, 20, dtype=bool)},
        {"mask": "mask.png"},
        {"stack_axis": None},
        {"channel_axis": -1},
        {"data_range": (0, 200)},
        {"model": make_untrained_model("cnn")},
        {"model": make_untrained_model("selfonn")},
        {"compare": True},
    ]:
        assert count_outcomes(denoise_files("in", "out", **options)) == (1, 0, 0), options
        assert count_outcomes(denoise_files("in", "out", **options)) == (0, 1, 0), options


def test_edited_module_makes_its_outputs_stale():
    make_images("in/a.png")
    code = """
from flax import linen as nn
class Net(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.%s(nn.Conv(1, (3, 3))(images))"""
    Path("relu.py").write_text(code % "relu")
    Path("tanh.py").write_text(code % "tanh")
    jr.save(make_untrained_model(f"{Path.cwd()}/relu.py:Net"), "net.safetensors")
    for name, expected in [("relu", (1, 0, 0)), ("relu", (0, 1, 0)), ("tanh", (1, 0, 0))]:
        report = denoise_files("in", "out", "net.safetensors", module=f"{name}.py:Net")
        assert count_outcomes(report) == expected


def test_comparison_follows_its_output():
    make_images("in/a.png")
    denoise_files("in", "out", compare=True)
    before = Path("out/a.png.compare.png").read_bytes()
    make_images("in/a.png", seed=1)
    denoise_files("in", "out")
    assert Path("out/a.png.compare.png").read_bytes() != before


def test_outputs_stay_current_when_copied_elsewhere():
    make_images("in/a.png")
    denoise_files("in", "out")
    for name in ("in", "out"):
        shutil.copytree(name, f"copy/{name}2", copy_function=shutil.copy)
    assert count_outcomes(denoise_files("copy/in2", "copy/out2")) == (0, 1, 0)
    make_images("copy/in2/a.png", seed=1)
    assert count_outcomes(denoise_files("copy/in2", "copy/out2")) == (1, 0, 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (MANIFEST.unlink, "is not in out"),
        (lambda: MANIFEST.write_bytes(b'[1]\n{"input": 1}\n\xff\n'), "is not in out"),
        (lambda: make_images("out/a.png", seed=2), "was changed after"),
        (lambda: denoise_files("other", "out", overwrite=True), "was made from other/a.png"),
    ],
)
def test_file_that_is_not_this_inputs_output_is_named_and_kept(change, cause):
    make_images("in/a.png")
    make_images("other/a.png", seed=1)
    denoise_files("in", "out")
    change()
    before = Path("out/a.png").read_bytes()
    for strength in (1, 0.5):
        report = denoise_files("in", "out", strength=strength)
        assert count_outcomes(report) == (0, 0, 1) and cause in report.failed[Path("in/a.png")]
    assert Path("out/a.png").read_bytes() == before
    assert count_outcomes(denoise_files("in", "out", overwrite=True)) == (1, 0, 0)
    assert_denoised("a.png")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("output", ["in/day2", "link", "in/day2/../day2/"])
@pytest.mark.parametrize("original", ["in/day2/a.png", "in/day2/deep/b.png"])
def test_output_directory_that_holds_originals_is_refused(overwrite, output, original):
    make_images("in/a.png", original)
    Path("link").symlink_to("in/day2")
    before = read_tree("in")
    with pytest.raises(InputError, match="may be an original"):
        denoise_files("in", output, overwrite=overwrite)
    assert read_tree("in") == before


def test_overwrite_never_replaces_an_input_mask_or_directory():
    make_images("in/a.png", "in/b.png", "mask.png", "out/b.png/keep.png", "x.zarr/keep.png")
    with pytest.raises(InputError, match="would be overwritten"):
        denoise_files("in/a.png", "mask.png", mask="mask.png", overwrite=True)
    with pytest.raises(InputError, match="directory of other files"):
        denoise_files("in/a.png", "x.zarr", overwrite=True)
    assert list(denoise_files("in", "out", overwrite=True).failed) == [Path("in/b.png")]
    Path("linked").mkdir()
    Path("linked/a.png").symlink_to("../in/b.png")
    with pytest.raises(InputError, match="would be overwritten"):
        denoise_files("in", "linked", overwrite=True)
    assert Path("out/b.png/keep.png").exists() and Path("x.zarr/keep.png").exists()


def test_jobs_at_once(use_denoiser):
    make_images("in/a.png", "in/b.png", "in/c.png")
    has_started, may_finish = threading.Event(), threading.Event()

    def block_first_job(planes):
        has_started.set()
        assert may_finish.wait(30)
        return halve(planes)

    use_denoiser(block_first_job)
    with ThreadPoolExecutor(1) as pool:
        first_job = pool.submit(denoise_files, ["in/a.png", "in/b.png"], "out")
        try:
            assert has_started.wait(30)
            use_denoiser(halve)
            with pytest.raises(InputError, match="in use by another"):
                denoise_files(["in/b.png", "in/a.png"], "out")
            assert count_outcomes(denoise_files(["in/b.png", "in/c.png"], "out")) == (2, 0, 0)
        finally:
            may_finish.set()
    assert "by another process" in first_job.result().failed[Path("in/b.png")]
    assert count_outcomes(denoise_files("in", "out")) == (0, 3, 0)
    assert len(read_manifest()) == 3


def test_outputs_are_as_private_as_their_inputs():
    make_images("in/a.png", "in/private/b.png")
    Path("in/a.png").chmod(0o600)
    Path("in/private").chmod(0o700)
    denoise_files("in", "out", compare=True)
    modes = [
        Path("out", n).stat().st_mode & 0o777 for n in ("a.png", "a.png.compare.png", "private")
    ]
    assert modes == [0o600, 0o600, 0o700]


def test_paths_as_typed(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    make_images("in/a.png")
    os.mkfifo("in/p.png")
    Path("out").mkdir()
    Path("out/a.png").symlink_to("../elsewhere.png")
    assert denoise_files("~/in", "~/out").ignored == [tmp_path / "in/p.png"]
    assert Path("out/a.png").is_symlink() and not Path("~").exists()
    assert_denoised("a.png")
    assert count_outcomes(denoise_files(["in/a.png", "in/p.png"], "out")) == (0, 1, 0)
    for inputs, output in [("", "out"), ("in", ""), ("in", "s3://bucket"), ("in/p.png", "q.png")]:
        with pytest.raises(InputError, match=r"must (name|be)|not a regular file"):
            denoise_files(inputs, output)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_latin1_names_are_denoised_recorded_and_printed(capfd):
    good_name, bad_name = (os.fsdecode(name) for name in (b"caf\xe9.png", b"\xfc\n.png"))
    make_images(f"in/{good_name}")
    Path("in", bad_name).write_text("junk")
    assert run_command("in", "-o", "out") == run_command("in", "-o", "out") == 1
    assert_denoised(good_name)
    assert {record["output"] for record in read_manifest()} == {good_name, bad_name}
    output, errors = capfd.readouterr()
    assert "1 already current" in output and errors.count("\n") == errors.count("\\udcfc") == 2


@pytest.mark.parametrize("suffix", [".jpg", ".tif", ".npy", ".png", ".bmp"])
def test_short_write_is_an_error_and_keeps_the_old_output(suffix):
    make_images("a.png")
    denoise_files("a.png", f"b{suffix}")
    before = read_tree(".")
    with (
        pytest.raises(InputError, match=rf"^a.png: b{suffix}: cannot be written: File too large"),
        limit_file_size(len(before[f"b{suffix}"]) - 1),
    ):
        denoise_files("a.png", f"b{suffix}", overwrite=True)
    assert read_tree(".") == before


@pytest.mark.parametrize(("is_rerun", "persistent"), [(False, True), (True, False)])
def test_each_write_failure_is_one_line_and_a_rerun_completes(capfd, is_rerun, persistent):
    def get_outputs():
        return {name: Path("out", name).read_bytes() for name in list_files("out")}

    arguments = ["in", "-o", "out", *["--compare"] * is_rerun]
    make_images("in/a.png", "in/day/b.jpg")
    Path("old").mkdir()
    if is_rerun:
        run_command(*arguments)
        shutil.copytree("out", "old", dirs_exist_ok=True)
    old_outputs = get_outputs()
    make_images("in/a.png", "in/day/b.jpg", seed=1)
    assert run_command(*arguments) == 0
    new_outputs = get_outputs()

    def restore_old_outputs():
        shutil.rmtree("out")
        shutil.copytree("old", "out")
        capfd.readouterr()

    for fault, status in fail_each_write(
        "out", lambda: run_command(*arguments), restore_old_outputs, persistent
    ):
        errors = capfd.readouterr().err
        assert status == 1 and errors.count("\n") == 1 and "No space left" in errors, fault
        assert ".partial" not in errors
        outputs = get_outputs()
        assert old_outputs.keys() <= outputs.keys()
        assert all(outputs[n] in (old_outputs.get(n), new_outputs[n]) for n in outputs), fault
        assert run_command(*arguments) == 0, fault
        assert get_outputs() == new_outputs and list(Path("out").rglob(".*")) == [MANIFEST]
        assert [record["status"] for record in read_manifest()] == ["written"] * 2


@pytest.mark.parametrize("is_renamed", [False, True])
def test_rerun_after_a_kill_completes_and_removes_partial_files(is_renamed):
    make_images("in/a.png", "in/b.png")
    denoise_files("in", "out")
    make_images("in/a.png", "in/b.png", seed=1)
    code = f"""
import os, pathlib
from jaxrestore.restore import files
from tests.io.synthetic import create_denoiser
rename = pathlib.Path.replace
def rename_or_exit(source, destination):
    if destination.parent.name != "out" or {is_renamed}:
        rename(source, destination)
    if destination.parent.name == "out":
        os._exit(9)
pathlib.Path.replace = rename_or_exit
files.load_denoiser = lambda *arguments, **options: create_denoiser()
files.denoise_files("in", "out")"""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 9
    assert len(list(Path("out").glob(".*"))) > 1
    with MANIFEST.open("ab") as file:
        file.write(b'{"status": "writ')
    assert count_outcomes(denoise_files("in", "out")) == (2 - is_renamed, is_renamed, 0)
    assert list(Path("out").glob(".*")) == [MANIFEST] and len(read_manifest()) == 2
    assert_denoised("a.png")


def test_short_append_leaves_the_manifest_readable():
    make_images("in/a.png")
    denoise_files("in", "out")
    journal, before = manifest.Manifest(Path("out")), MANIFEST.read_bytes()
    with pytest.raises(OSError, match="File too large"), limit_file_size(len(before) + 9):
        journal.append(journal.get_record(Path("out/a.png")))
    assert MANIFEST.read_bytes() == before


def test_log_shows_progress_within_a_file(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    np.save("stack.npy", np.zeros((6, 8, 8, 2)))
    denoise_files("stack.npy", "out.npy", channel_axis=-1)
    lines = capsys.readouterr().err.splitlines()
    assert any(line.startswith("Denoising 50%") and "1 of 1: stack.npy" in line for line in lines)


def test_zarr_directory_is_one_image():
    zarr = pytest.importorskip("zarr")
    volume = zarr.create_array("in/a.zarr", data=np.full((5, 8, 8), 10, np.uint8), chunks=(1, 8, 8))
    assert denoise_files("in", "out").stack_axes == {Path("out/a.zarr"): "pages"}
    assert count_outcomes(denoise_files("in/a.zarr", "out")) == (0, 1, 0)
    volume[2] = 30
    assert denoise_files("in", "out").stale == [Path("out/a.zarr")]
    assert zarr.open("out/a.zarr")[:, 0, 0].tolist() == [5, 5, 15, 5, 5]
    Path("out/a.zarr/notes.txt").write_text("mine")
    assert "was changed after" in str(denoise_files("in", "out", strength=0.5))
    shutil.copytree("in/a.zarr", "out/a.zarr/inner.zarr")
    for source, output in [
        ("in/a.zarr", "in/a.zarr/b.zarr"),
        ("out/a.zarr/inner.zarr", "out/a.zarr"),
    ]:
        with pytest.raises(InputError, match="overlaps an input"):
            denoise_files(source, output, overwrite=True)


def test_settings_reach_the_denoiser_and_the_outputs_metadata():
    make_images("a.tif")
    is_valid = ~np.eye(12, 20, dtype=bool)
    denoise_files("a.tif", "b.tif", mask=is_valid, dtype="float32", strength=0.5)
    noisy = tifffile.imread("a.tif").astype(np.float32)
    expected = np.where(is_valid[..., None], noisy // 2, noisy)
    assert_array_equal(tifffile.imread("b.tif"), expected, strict=True)
    assert re.search(
        rb"jaxrestore \S+; model=bundled:\w+; strength=0.5", Path("b.tif").read_bytes()
    )
    assert sorted(path.name for path in Path().iterdir()) == ["a.tif", "b.tif"]


def test_model_that_yields_nan_fails_the_command(use_denoiser, capfd):
    np.save("a.npy", np.ones((8, 8)))
    use_denoiser(lambda planes: planes * np.nan)
    assert run_command("a.npy", "-o", "out/") == 1
    assert "NaN" in capfd.readouterr().err and not list_files("out")
