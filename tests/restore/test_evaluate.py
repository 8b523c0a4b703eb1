from dataclasses import replace

import numpy as np
import pytest
import tifffile

import jaxrestore as jr
from jaxrestore.models.model import TargetUnits
from jaxrestore.restore import trials
from tests.networks import StackFilter, make_untrained_model


def return_input(image):
    return image


def test_psnr_is_the_mean_over_images_not_of_the_errors():
    clean = [np.full((9, 9), 0.5), np.full((12, 20), 0.5)]
    scores = jr.evaluate(return_input, [clean[0] + 0.1, clean[1] + 0.01], targets=clean)
    assert [image["psnr"] for image in scores["images"]] == pytest.approx([20, 40], abs=1e-3)
    assert scores["psnr"] == pytest.approx(30, abs=1e-3)


def test_an_images_noise_does_not_depend_on_its_batch(training_images):
    batched = jr.evaluate(return_input, training_images[:6], "gaussian:20")["images"]
    apart = jr.evaluate(
        return_input,
        [*training_images[:2], training_images[2, :9], *training_images[3:6]],
        "gaussian:20",
    )["images"]
    assert [row["psnr"] for row in batched[3:]] == [row["psnr"] for row in apart[3:]]
    assert len({row["noisy_psnr"] for row in batched}) == 6


def test_clipping_and_noise_follow_the_model(training_images):
    plain = make_untrained_model("selfonn")
    model = jr.Model(plain.network, plain.params, record={"noise": "gaussian:90", "clip": True})
    followed, unclipped = (
        jr.evaluate(model, training_images),
        jr.evaluate(model, training_images, clip=False),
    )
    assert (followed["noise"], followed["clip"]) == ("gaussian:90", True)
    assert unclipped["noisy_psnr"] == pytest.approx(20 * np.log10(255 / 90), abs=0.2)
    assert followed["noisy_psnr"] > unclipped["noisy_psnr"] + 1
    with pytest.raises(jr.InputError, match="noise"):
        jr.evaluate(plain, training_images)


def test_a_declared_range_serves_the_deep_images_of_a_mixed_set(grey_image):
    mixed = [(255 * grey_image).round().astype("u1"), (4095 * grey_image).round().astype("u2")]
    shallow, deep = jr.evaluate(np.zeros_like, mixed, "gaussian:0", data_range=4095)["images"]
    assert shallow["psnr"] == pytest.approx(deep["psnr"], abs=0.01)


def test_floats_in_the_units_of_integer_targets_need_a_range(training_images):
    noisy = training_images + np.float32(5)
    for score in (jr.psnr, lambda a, b: jr.evaluate(return_input, a, targets=b)):
        with pytest.raises(jr.InputError, match="data_range"):
            score(noisy, training_images)
    scores = jr.evaluate(return_input, noisy, targets=training_images, data_range=255)
    assert scores["noisy_psnr"] == pytest.approx(20 * np.log10(255 / 5))
    assert jr.snr(noisy, training_images.astype(float)) == pytest.approx(
        jr.snr(noisy / 255, training_images), 1e-4
    )


def test_the_noisy_score_of_a_model_that_converts_is_in_the_targets_units(grey_image):
    model = replace(
        make_untrained_model("cnn"), target_units=TargetUnits(10, 100, "float", "float32")
    )
    scores = jr.evaluate(
        model, [grey_image + 0.1], targets=[10 * grey_image + 100], data_range=(100, 110)
    )
    assert scores["noisy_psnr"] == pytest.approx(20, abs=0.01)


@pytest.mark.parametrize("noise", ["poisson:30", "speckle:5", "gaussian:10dB", "impulse:0.01"])
def test_blank_image_is_named_and_left_out(noise):
    images = list(np.random.default_rng(0).integers(256, size=(4, 16, 16), dtype=np.uint8))
    expected = jr.evaluate(return_input, images, noise)
    scores = jr.evaluate(return_input, [*images, np.zeros((16, 16), np.uint8)], noise)
    assert scores["excluded"] == expected["excluded"] | {"image[4]": "it is blank"}
    assert np.isfinite(scores["psnr"])
    assert [scores[name] for name in ("psnr", "snr")] == [expected["psnr"], expected["snr"]]


def test_pair_without_noise_is_left_out_unless_all_are(grey_image):
    scores = jr.evaluate(np.sqrt, [grey_image, grey_image / 2], targets=[grey_image, grey_image])
    assert scores["excluded"] == {"image[0]": "it has no noise"}
    assert scores["psnr"] == pytest.approx(jr.psnr(np.sqrt(grey_image / 2), grey_image))
    assert not jr.evaluate(np.sqrt, [grey_image, grey_image / 2], "gaussian:0")["excluded"]


@pytest.mark.parametrize("data_range", [255, 4095, (-1024, 3071)])
def test_wide_range_on_unit_floats_is_refused(grey_image, data_range):
    png = (255 * grey_image).astype(np.uint8)
    for data, options in [
        ([grey_image], {"noise": "gaussian:25"}),
        ([png, grey_image], {"noise": "gaussian:25"}),
        ([png], {"targets": [grey_image]}),
        ([grey_image], {"targets": [png]}),
    ]:
        with pytest.raises(jr.InputError, match=r"data_range is .* lie within"):
            jr.evaluate(return_input, data, data_range=data_range, **options)


def test_one_dark_image_does_not_contradict_the_range(grey_image):
    scores = jr.evaluate(
        return_input, [grey_image, 255 * grey_image], "gaussian:25", data_range=255
    )
    assert scores["noisy_psnr"] == pytest.approx(20 * np.log10(255 / 25), abs=0.1)


@pytest.mark.parametrize("noise", ["gaussian:10dB", "blur:1+gaussian:5"])
def test_masked_values_change_no_score(grey_image, noise):
    is_masked = np.arange(128) >= 64 + 0 * grey_image
    first, second = (
        jr.evaluate(
            return_input,
            [
                np.ma.MaskedArray(np.where(is_masked, value, grey_image), is_masked),
                np.nan * grey_image,
            ],
            noise,
        )
        for value in (-9999, np.nan)
    )
    assert first == second and first["excluded"] == {"image[1]": "all of it is masked"}
    if noise == "gaussian:10dB":
        assert first["noisy_psnr"] == pytest.approx(
            10 - 10 * np.log10(grey_image[:, :64].var()), abs=0.2
        )


def test_pairs_are_scored_where_both_are_unmasked(grey_image):
    noisy, clean = grey_image + np.float32(0.1) * (0.5 - grey_image), grey_image.copy()
    expected = jr.evaluate(return_input, noisy[20:100], targets=clean[20:100])
    noisy[:20], clean[100:] = np.nan, np.inf
    scores = jr.evaluate(return_input, noisy, targets=clean)
    for name in ("psnr", "ssim", "snr", "noisy_psnr"):
        assert scores[name] == pytest.approx(expected[name])


def test_stack_is_scored_as_its_file_is_denoised(grey_image, tmp_path, monkeypatch):
    model, rng = make_untrained_model(StackFilter), np.random.default_rng(0)
    clean = np.broadcast_to(grey_image[:16, :16] / 2 + 0.25, (7, 2, 16, 16))
    noisy = clean + rng.normal(0, 0.05, clean.shape).astype(np.float32)
    noisy[3, 0, :4] = np.nan
    paths = [tmp_path / name for name in ("noisy.tif", "clean.tif")]
    for path, stack in zip(paths, (noisy, clean), strict=True):
        tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZCYX"})
    restored = jr.denoise(noisy, model, channel_axis=1, stack_axis=0).clip(0, 1)
    expected = -10 * np.log10(np.nanmean((restored - clean) ** 2, axis=(2, 3))).ravel()

    def list_psnrs(*arguments, **options):
        return [row["psnr"] for row in jr.evaluate(model, *arguments, **options)["images"]]

    whole_stack_psnrs = list_psnrs(paths[1], "gaussian:20")
    monkeypatch.setattr(trials, "_STACK_CHUNK_SIZE", 3 * 16 * 16)
    assert list_psnrs(paths[0], targets=paths[1]) == pytest.approx(expected, abs=1e-3)
    assert list_psnrs(paths[1], "gaussian:20") == pytest.approx(whole_stack_psnrs, abs=1e-3)
    independent_psnrs = list_psnrs(paths[1], "gaussian:20", stack_axis=None)
    assert independent_psnrs != pytest.approx(whole_stack_psnrs, abs=0.01)
