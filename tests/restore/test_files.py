from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from jaxrestore.errors import InputError
from jaxrestore.restore import file_denoising
from jaxrestore.restore.files import denoise_files
from tests.io.synthetic import camera_exif, noise
from tests.restore.batch_fixtures import list_files, make_images, use_denoiser

__all__ = ["use_denoiser"]


@pytest.mark.parametrize("overlap_bytes", [0, 2**20])
def test_mirrors_a_tree(monkeypatch, overlap_bytes):
    monkeypatch.setattr(file_denoising, "SMALL_FILE_BYTES", overlap_bytes)
    make_images("in/a/x.tif", "in/b/x.tif", "in/café 1.PNG", "in/y.gif")
    report = denoise_files("in", "out")
    assert list_files("out") == ["a/x.tif", "b/x.tif", "café 1.PNG", "y.png"]
    assert report.written == [Path("out", name) for name in list_files("out")]
    assert_array_equal(tifffile.imread("out/b/x.tif"), noise(12, 20, 3) // 2)


def test_a_deeper_result_keeps_alpha_and_states_its_depth(use_denoiser):
    use_denoiser(lambda planes: planes.astype("u2") * 257)
    grey, rgba = noise(12, 20), noise(12, 20, 4) | 1
    Image.fromarray(grey).save("a.pgm")
    Image.fromarray(rgba).save("b.png")
    tifffile.imwrite("c.tif", grey, ome=True)
    denoise_files(["a.pgm", "b.png", "c.tif"], "out")
    assert_array_equal(Image.open("out/a.pgm"), grey.astype("u2") * 257)
    assert_array_equal(imagecodecs.imread("out/b.png"), rgba.astype("u2") * 257)
    assert 'Type="uint16"' in tifffile.tiffcomment("out/c.tif")


def test_earlier_comparisons_are_not_inputs():
    make_images("in/x.png", "in/x.png.compare.png", "in/y.compare.png")
    denoise_files("in", "out")
    assert list_files("out") == ["x.png", "y.compare.png"]


def test_several_directories_keep_their_names():
    make_images("a/x.tif", "b/x.tif", "y.png")
    denoise_files(["a", "b", "y.png", "y.png"], "out")
    assert list_files("out") == ["a/x.tif", "b/x.tif", "y.png"]


@pytest.mark.parametrize(
    ("inputs", "output", "cause"),
    [
        (["a/x.tif", "b/x.tif"], "out", "both be written"),
        (["a/y.png", "b/y.PNG"], "out", "both be written"),
        (["a/y.png", "y.gif"], "out", "both be written"),
        ("a", "a", "would be overwritten"),
        ("a/x.tif", "b/../a/x.tif", "would be overwritten"),
        ("a", "out.png", "must be a directory"),
        (["a", "absent"], "out", "absent: no such"),
        ("empty", "out", "No images"),
        ("a/x.tif", "out.heic", "extension"),
    ],
)
def test_refusals_come_before_any_work(inputs, output, cause):
    make_images("a/x.tif", "b/x.tif", "a/y.png", "b/y.PNG", "y.gif")
    Path("empty").mkdir()
    before = {name: Path(name).read_bytes() for name in list_files(".")}
    with pytest.raises(InputError, match=cause):
        denoise_files(inputs, output, overwrite=True)
    assert {name: Path(name).read_bytes() for name in list_files(".")} == before


def test_output_inside_the_input_is_not_read_again():
    make_images("in/x.png")
    for _ in range(2):
        denoise_files("in", "in/clean", overwrite=True)
    assert list_files("in") == ["clean/x.png", "x.png"]


def test_outputs_of_an_earlier_job_are_not_inputs_beside_their_originals():
    make_images("in/x.png", "in/day/y.gif", "in/deleted.png", "in/edited.png")
    denoise_files("in", "in/clean")
    Path("in/deleted.png").unlink()
    make_images("in/clean/edited.png", seed=1)
    report = denoise_files("in", "in/clean2", strength=0.5)
    expected = ["clean/deleted.png", "clean/edited.png", "day/y.png", "edited.png", "x.png"]
    assert list_files("in/clean2") == expected and "2 outputs of earlier jobs" in str(report)
    assert len(denoise_files("in/clean", "second_pass").written) == 4


def test_single_file_needs_overwrite():
    make_images("x.png")
    denoise_files("x.png", "y.tif")
    with pytest.raises(InputError, match="--overwrite"):
        denoise_files("x.png", "y.tif")
    assert denoise_files("x.png", "y.tif", overwrite=True).written == [Path("y.tif")]


def test_interrupted_run_continues(use_denoiser):
    make_images("in/1.png", "in/2.png", "in/3.png")
    calls = []

    def interrupt_second(planes):
        calls.append(planes)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return planes

    use_denoiser(interrupt_second)
    with pytest.raises(KeyboardInterrupt):
        denoise_files("in", "out")
    assert list_files("out") == ["1.png"]
    report = denoise_files("in", "out")
    assert (len(report.skipped), len(report.written), len(calls)) == (1, 2, 4)


def test_one_bad_file_is_named_and_the_rest_go_on():
    make_images("in/a.png", "in/cut.jpg", "in/z.png")
    Path("in/cut.jpg").write_bytes(Path("in/cut.jpg").read_bytes()[:-100])
    for junk in ("notes.txt", ".DS_Store", "._a.png"):
        Path("in", junk).write_text("junk")
    report = denoise_files("in", "out")
    assert list_files("out") == ["a.png", "z.png"]
    assert (list(report.failed), report.ignored) == ([Path("in/cut.jpg")], [Path("in/notes.txt")])
    assert "cut.jpg" in str(report) and "2 written, 1 failed" in str(report)


def test_unwritable_output_fails_only_its_file():
    make_images("in/a/x.png", "in/b.png")
    Path("out").mkdir()
    Path("out/a").write_text("in the way")
    report = denoise_files("in", "out")
    assert (list(report.failed), report.written) == ([Path("in/a/x.png")], [Path("out/b.png")])


def test_float_answers_need_a_format_that_holds_them(use_denoiser):
    make_images("in/x.png", "in/y.tif")
    use_denoiser(lambda planes: 10 * planes.astype(np.float32) + 100)
    report = denoise_files("in", "out", compare=True)
    assert "float32" in report.failed[Path("in/x.png")]
    assert list_files("out") == ["y.tif", "y.tif.compare.png"]
    assert_array_equal(tifffile.imread("out/y.tif"), 10.0 * noise(12, 20, 3) + 100)


def test_comparison_is_upright_and_shows_both_images():
    make_images("x.png", exif=camera_exif())
    denoise_files("x.png", "y.png", compare=True)
    sheet = np.asarray(Image.open("y.png.compare.png"))
    upright = np.rot90(noise(12, 20, 3), -1)
    assert_array_equal(sheet[24::10, :120:10], upright)
    assert_array_equal(sheet[24::10, 200:320:10], upright // 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data", [[[np.nan]], [[3.0, 3.0]], [[np.nan, 1e4], [-5.0, 2.0]]])
def test_comparison_of_awkward_values(data):
    np.save("x.npy", data)
    denoise_files("x.npy", "out/", compare=True)
    assert list_files("out") == ["x.npy", "x.npy.compare.png"]
