"""Training on pairs and on noisy images alone."""

import re

import jax
import numpy as np
import optax
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage import data

import jaxrestore as jr
from jaxrestore.imaging.noise import corrupt_batch
from jaxrestore.models.model import TargetUnits
from jaxrestore.training.data import Sources, prepare_data
from jaxrestore.training.finetuning.evidence import find_reason_to_keep_init
from jaxrestore.training.finetuning.noise_estimation import (
    fit_noise_model,
    recorrupt,
    sample_noise,
    sample_squares,
)
from jaxrestore.training.finetuning.units import fit_target_units
from jaxrestore.training.reporting import print_training_summary
from jaxrestore.training.settings import build_run_config
from jaxrestore.training.tasks import build_task
from tests.networks import Residual, StackFilter, make_untrained_model
from tests.training.fault_injection import assert_same_weights

QUICK = {"patch": 32, "crops": 64, "batch_size": 4, "optimizer": "adam", "learning_rate": 3e-4}
FILTER = {**QUICK, "model": StackFilter, "learning_rate": 0.01, "warmup_steps": 0}


def add_stripes(clean, seed):
    rng = np.random.default_rng(seed)
    return clean + rng.normal(0, 0.08, (len(clean), 1)) + rng.normal(0, 0.02, clean.shape)


def test_pairs_improve_on_the_bundled_model_and_answer_in_the_targets_units(grey_image):
    clean = data.coins() / 255
    model = jr.train([add_stripes(clean, 0)], [10 * clean + 100], **QUICK, epochs=8)
    scores = [row["score"] for row in model.record["history"]]
    assert max(scores) > scores[0] + 1
    noisy = add_stripes(grey_image, 1)
    restored = (jr.denoise(noisy, model) - 100) / 10
    assert jr.psnr(restored, grey_image) > jr.psnr(jr.denoise(noisy), grey_image) + 1


def test_training_that_only_harms_keeps_its_start(grey_image):
    start = make_untrained_model(StackFilter, deviation=0.0)
    ascent = {**FILTER, "optimizer": lambda rate: optax.adam(-rate)}
    assert_same_weights(
        jr.train([grey_image], noise="gaussian:25", init=start, epochs=1, **ascent), start
    )


def test_training_that_overshoots_is_blended_with_its_start(grey_image):
    """The optimiser ignores the data, and moves the output bias twice as far as it should."""
    start = make_untrained_model(Residual(), deviation=0.0)
    step = jax.tree.map(lambda leaf: np.full_like(leaf, 0.1 * (leaf.shape == (1,))), start.params)
    optimizer = optax.stateless(lambda gradient, params: step)
    options = {"init": start, "optimizer": optimizer, "crops": 16, "patch": 16, "epochs": 1}
    model = jr.train([grey_image], noise=lambda key, image: image - 0.1, clip=False, **options)
    assert model.params["Conv_1"]["bias"] == pytest.approx([0.2], abs=1e-6)


@pytest.mark.parametrize("is_paired", [True, False], ids=["pairs", "noisy alone"])
def test_stacks_learn_from_neighbouring_planes(is_paired, grey_image):
    clean, rng = np.stack([grey_image] * 10), np.random.default_rng(0)
    noisy, test = clean + rng.normal(0, 0.1, (2, *clean.shape))
    options = {
        **FILTER,
        "epochs": 6,
        **({"targets": clean} if is_paired else {"self_supervised": True}),
    }
    model = jr.train(noisy, stack_axis=0, **options)
    assert model.params["kernel"][[0, 2]].sum() > 0.3
    together, apart = jr.denoise(test, model, stack_axis=0), jr.denoise(test, model)
    assert jr.psnr(together, clean).mean() > jr.psnr(apart, clean).mean() + 1


@pytest.mark.parametrize(
    "settings",
    [
        {"model": Residual, "noise": "blur:1+gaussian:0dB", "patch": 32},
        {**FILTER, "crops": 8},
        {**FILTER, "crops": 8, "self_supervised": True},
        {**FILTER, "crops": 8, "targets": True},
        {"model": "grbm", "patch": 3, "train_patches": 640},
    ],
    ids=["squares", "blind mix", "noisy alone", "pairs", "patches"],
)
def test_values_under_a_mask_do_not_reach_the_examples(settings, grey_image):
    is_masked, settings = np.zeros(grey_image.shape, bool), dict(settings)
    is_masked[:70, :70] = is_masked[100, 100] = True
    targets = settings.pop("targets", None) and jr.load_images(2 * grey_image)

    def make_examples(fill_value):
        image = np.ma.MaskedArray(
            np.where(is_masked, fill_value, add_stripes(grey_image, 0)), is_masked
        )
        sources = Sources(jr.load_images(image), targets)
        config = build_run_config(settings, sources)
        return build_task(config).make_examples(
            np.random.default_rng(0), prepare_data(config, sources)
        )

    jax.tree.map(np.testing.assert_array_equal, make_examples(-9999), make_examples(np.nan))


@pytest.mark.parametrize("network", [Residual(), StackFilter()], ids=["plain", "raw"])
def test_masked_pixels_do_not_count(network, grey_image):
    """The targets equal the starting model's output wherever they count."""
    image, start = grey_image[:40, :40].copy(), make_untrained_model(network, deviation=0.0)
    target = image.copy()
    image[:20, :20], target[25:, 25:] = np.nan, np.nan
    options = {"init": start, "crops": 0, "patch": 20, "loss": "l2", "epochs": 1}
    (row,) = jr.train([image], [target], **options).record["history"]
    assert row["loss"] == 0 and row["psnr"] > 100


def test_directories_pair_by_name_in_any_depth(training_images, tmp_path):
    for side, extension in (("noisy", "png"), ("clean", "tif")):
        (tmp_path / side).mkdir()
        for index, image in enumerate(training_images):
            image = image.astype("u2") * 257 if side == "clean" else image
            Image.fromarray(image).save(tmp_path / side / f"{index}.{extension}")
    model = jr.train(tmp_path / "noisy", tmp_path / "clean", model="cnn", epochs=30)
    assert jr.denoise(training_images[0], model).dtype == np.uint16
    assert jr.evaluate(model, tmp_path / "noisy", targets=tmp_path / "clean")["psnr"] > 20
    (tmp_path / "clean" / "7.tif").unlink()
    with pytest.raises(jr.InputError, match=r"No target for 7\.png"):
        jr.train(tmp_path / "noisy", tmp_path / "clean", model="cnn")


@pytest.mark.parametrize("noise", ["impulse:0.4", "gaussian:75", "speckle:1"])
def test_severe_noise_is_not_mistaken_for_other_units(noise, grey_image):
    first, second = corrupt_batch(0, np.stack([grey_image, grey_image]), noise, clip=True)
    for target in (grey_image, second):
        assert fit_target_units(jr.load_images([first]), jr.load_images([target])) is None


def fit_units(inputs, targets):
    return fit_target_units(jr.load_images(list(inputs)), jr.load_images(list(targets)))


@given(st.floats(1, 30), st.sampled_from([0, 1]), st.integers(0, 99))
def test_two_dim_shots_have_no_gain_between_them(photons, drift, seed):
    rng, light = np.random.default_rng(seed), photons * (data.camera()[::2, ::2] / 255) ** 4
    first, second = 100 + rng.poisson(light, (2, 256, 256)) + rng.normal(0, 4, (2, 256, 256))
    units = fit_units([first], [second + drift])
    assert units is None or units.gain == pytest.approx(1, abs=0.03)


@given(st.sampled_from([-3, 0.01, 2, 16]), st.floats(-100, 100), st.integers(0, 99))
def test_gain_and_offset_are_found_under_heavy_noise(gain, offset, seed):
    clean = data.camera()[::2, ::2] / 255
    noisy = clean + np.random.default_rng(seed).normal(0, 0.3, clean.shape)
    units = fit_units([noisy], [gain * clean + offset])
    assert units.gain * 0.5 + units.offset == pytest.approx(gain / 2 + offset, abs=abs(gain) / 100)
    assert units.gain == pytest.approx(gain, rel=0.03)


def test_a_black_background_neither_hides_a_gain_nor_invents_one(grey_image):
    clean, rng = np.pad(grey_image, 64), np.random.default_rng(0)
    first, second = rng.poisson(3 * clean, (2, *clean.shape)) / 3
    assert fit_units([first], [10 * clean]).gain == pytest.approx(10, rel=0.03)
    assert fit_units([first], [second]) is None
    assert fit_units(corrupt_batch(0, clean[None], "impulse:0.4", clip=True), [clean]) is None


def test_pairs_that_fit_no_one_conversion_are_refused():
    scenes = np.stack([f()[:256, :256] / 255 for f in (data.camera, data.grass, data.moon)])
    with pytest.raises(jr.InputError, match="check how they are paired"):
        fit_units(scenes, np.roll(scenes, 1, 0))
    with pytest.raises(jr.InputError, match=r"2 for image\[0\] but 4 for image\[1\]"):
        fit_units([scenes[0] / 2, scenes[0] / 4], scenes[[0, 0]])


def test_the_majority_of_mixed_depths_decides_the_units(grey_image):
    shallow = np.uint8(255 * grey_image)
    deep = 3 * shallow.astype("u2") + 100
    for inputs in ([shallow, deep, deep], [deep, deep, shallow]):
        assert fit_units(inputs, [shallow] * 3).gain == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "noise", ["pixel_dropout:0.7", "pixel_dropout:0.6+gaussian:15", "blur:3", "blur:8+gaussian:5"]
)
def test_dropped_or_blurred_pixels_are_no_gain(noise):
    clean = np.stack([load()[:256, :256] / np.float32(255) for load in (data.camera, data.brick)])
    for images in (clean, clean[1:]):
        assert fit_units(corrupt_batch(0, images[..., None], noise, clip=False), images) is None


def prepare(images, targets=None, **settings):
    sources = Sources(jr.load_images(images), targets and jr.load_images(targets))
    config = build_run_config(settings, sources)
    return config, prepare_data(config, sources)


def test_blank_border_is_not_what_is_held_out(grey_image):
    _, prepared = prepare([np.pad(grey_image, [(0, 64), (0, 0)])], **FILTER)
    assert np.ptp(prepared.split_validation().validation.images[0], axis=2).all()


def test_constant_padding_of_noisy_images_is_masked(grey_image):
    padded = np.pad(add_stripes(grey_image, 0), 20, constant_values=-3)
    _, prepared = prepare([padded], self_supervised=True, **FILTER)
    np.testing.assert_array_equal(np.isnan(prepared.images[0][0, ..., 0]), padded == -3)


def test_grey_saved_as_colour_starts_from_the_grey_model(grey_image):
    assert prepare([np.dstack([grey_image] * 3)])[0].channels == 1
    assert prepare([np.dstack([grey_image] * 3), data.astronaut()])[0].channels == 3


def test_too_small_file_is_named_before_training(grey_image, tmp_path):
    tifffile.imwrite(tmp_path / "thumb.tif", grey_image[:12, :12])
    with pytest.raises(jr.InputError, match=r"thumb\.tif is too small"):
        jr.train(tmp_path, self_supervised=True)


@pytest.mark.parametrize(
    ("best", "self_supervised", "summary"),
    [
        (30.5, False, "Better .* by 0.50 dB"),
        (30.001, False, "No better .* under"),
        (29, False, "No better .* kept"),
        (37, True, "Trained .* gain is unknown"),
    ],
)
def test_summary_gives_a_known_gain_and_the_units(best, self_supervised, summary, capsys):
    history = [{"epoch": 0, "score": 30}, {"epoch": 1, "score": best}]
    record = {"history": history, "init": "a", "self_supervised": self_supervised}
    units = TargetUnits(10, -3, "uint16", "float32")
    print_training_summary(jr.Model(Residual(), None, None, units, record))
    assert re.match(rf"{summary}.*\n.*float32, as 10 \* input -3", capsys.readouterr().out)


def test_pairs_of_mixed_depth_share_one_scale(training_images):
    deep = training_images.astype("u2") * 257
    _, prepared = prepare([training_images[0], deep[1]], list(deep[:2]), model="cnn")
    np.testing.assert_allclose(
        list(prepared.targets), training_images[:2, None, ..., None] / 255, atol=1e-5
    )


def test_snr_holds_for_the_whole_image_not_for_each_square():
    image = np.repeat([0.2, 0.8], 60 * 60).astype("f").reshape(120, 60)
    config, prepared = prepare([image], model="cnn", noise="gaussian:0dB", clip=False)
    noisy, clean, *_ = build_task(config).make_examples(np.random.default_rng(0), prepared)
    assert (noisy - clean).std(axis=(1, 2, 3, 4)) / 2 == pytest.approx([0.3, 0.3], rel=0.05)


def measure_noise(rng, image, initial_estimate):
    return fit_noise_model(sample_squares(rng, image[None], initial_estimate[None]))


def make_pair(rng, image, initial_estimate):
    estimate = measure_noise(rng, image, initial_estimate)
    return recorrupt(rng, estimate, image[None], initial_estimate[None])[:, 0]


def test_recorrupted_views_have_uncorrelated_noises_though_neighbours_share_theirs():
    rng = np.random.default_rng(0)
    clean = np.linspace(0.1, 0.9, 256, dtype="f")[:, None, None] * np.ones((256, 1))
    noise = 0.1 * np.sqrt(clean) * ndimage.uniform_filter1d(rng.normal(size=clean.shape), 2, 1)
    noisy = clean + noise
    first, second = make_pair(rng, noisy, noisy) - clean
    for lag in (0, 1):
        assert (noise * np.roll(noise, lag, 1)).mean() > 0.45 * noise.var()
        assert abs((first * np.roll(second, lag, 1)).mean()) < 0.12 * noise.var()


@pytest.mark.parametrize(
    ("kernel", "lag"), [(np.ones((1, 301)), (0, 30)), (np.eye(5), (2, 2))], ids=["rows", "slanted"]
)
def test_fresh_noise_has_the_length_and_direction_of_the_measured(kernel, lag):
    rng = np.random.default_rng(0)
    noise = ndimage.convolve(rng.normal(size=(384, 384)), kernel, mode="wrap")[..., None]
    noise = 0.05 * noise / noise.std() + rng.normal(0, 0.02, noise.shape)
    measured = measure_noise(rng, 0.5 + noise, 0.5 + noise)
    fresh = np.stack([sample_noise(rng, measured, 0.5 + noise[:64, :64]) for _ in range(50)])
    for shift in ((0, 0), lag, (lag[1], -lag[0])):
        actual, expected = (
            (view * np.roll(view, shift, (-3, -2))).mean() for view in (fresh, noise)
        )
        assert actual == pytest.approx(expected, abs=0.2 * noise.var())


def test_a_lattice_and_impulses_are_not_taken_for_gaussian_noise(grey_image):
    rng, (rows, columns, _) = np.random.default_rng(0), np.indices((128, 128, 1))
    lattice = np.sin(0.9 * rows + 0.4 * columns) + rng.normal(0, 0.1, rows.shape)
    assert not measure_noise(rng, lattice, lattice).power.any()
    clean = grey_image[..., None]
    noisy = corrupt_batch(0, clean[None], "impulse:0.3", clip=True)[0]
    first, _ = make_pair(rng, noisy, clean)
    np.testing.assert_array_equal(first[noisy % 1 == 0], noisy[noisy % 1 == 0])


@pytest.mark.parametrize(
    ("load_image", "noise", "reason"),
    [
        (data.grass, "gaussian:6", "cannot be told from texture"),
        (data.gravel, "gaussian:0", "cannot be told from texture"),
        (data.camera, "impulse:0.2", "too little measurable noise"),
        (data.camera, "gaussian:25", "too little measurable noise"),
    ],
)
def test_self_supervised_training_keeps_its_start_without_evidence(
    load_image, noise, reason, capsys
):
    clean = load_image()[None, 100:356, 100:356, None] / np.float32(255)
    model = jr.train(corrupt_batch(0, clean, noise, clip=False), self_supervised=True)
    assert re.fullmatch(f"Kept the model it started from: .*{reason}.*\n", capsys.readouterr().out)
    assert_same_weights(model, jr.bundled_model())


@pytest.mark.parametrize("is_everywhere", [True, False])
def test_grain_on_one_surface_is_no_evidence_of_noise(is_everywhere):
    rng, (rows, columns) = np.random.default_rng(0), np.indices((256, 256))
    image = np.where(columns < 170, 0.2, 0.7 + 0.1 * np.sin(rows / 2) * (not is_everywhere))
    image = (image + rng.normal(0, 0.01, image.shape))[None, ..., None]
    assert (find_reason_to_keep_init([image], [image]) is None) == is_everywhere


def test_self_supervised_training_learns_stripes_from_noisy_images_alone(grey_image):
    noisy = [add_stripes(data.coins() / 255, seed) for seed in (0, 1)]
    model, test = (
        jr.train(noisy, self_supervised=True, **QUICK, epochs=8),
        add_stripes(grey_image, 2),
    )
    assert jr.psnr(jr.denoise(test, model), grey_image) > jr.psnr(jr.denoise(test), grey_image) + 2
