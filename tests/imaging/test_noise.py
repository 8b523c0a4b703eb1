import io
import random
from functools import partial

import jax
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats
from skimage import data

import jaxrestore as jr
from jaxrestore.imaging.noise import corrupt_batch, parse_noise

GREY = np.full((300, 300), 0.5, np.float32)


def corrupt_image(noise, image=GREY, seed=0, **options):
    return np.asarray(jr.corrupt(jax.random.key(seed), image, noise, **options))


def test_gaussian_sigma_is_on_the_8_bit_scale():
    assert (
        stats.kstest(corrupt_image("gaussian:25").ravel(), stats.norm(0.5, 25 / 255).cdf).pvalue
        > 0.01
    )


def test_gaussian_snr_follows_the_image(grey_image):
    error = np.mean((corrupt_image("gaussian:-5dB", grey_image) - grey_image) ** 2)
    assert 10 * np.log10(grey_image.var() / error) == pytest.approx(-5, abs=0.1)


@pytest.mark.parametrize("rate", [0, 0.4, 1])
def test_impulse_rate_is_the_fraction_of_pixels(rate):
    image = corrupt_image(f"impulse:{rate}")
    fractions = [np.mean(image == value) for value in (0, 1, 0.5)]
    assert fractions == pytest.approx([rate / 2, rate / 2, 1 - rate], abs=0.006)


@pytest.mark.parametrize("looks", [0.5, 1, 5])
def test_speckle_is_gamma_with_mean_one(looks):
    factors = corrupt_image(f"speckle:{looks}").ravel() / 0.5
    assert stats.kstest(factors, "gamma", (looks, 0, 1 / looks)).pvalue > 0.01
    assert factors.var() / factors.mean() ** 2 == pytest.approx(1 / looks, rel=0.03)


def test_plus_applies_noises_in_turn():
    image = corrupt_image("poisson:30+gaussian:20")
    assert image.mean() == pytest.approx(0.5, abs=0.002)
    assert image.var() == pytest.approx(0.5 / 30 + (20 / 255) ** 2, rel=0.02)
    assert np.isin(corrupt_image("gaussian:20+impulse:1"), [0, 1]).all()


def test_a_range_draws_one_level_for_each_image():
    images = corrupt_batch(0, np.zeros((200, 40, 40), "f"), "gaussian:5..80", clip=False)
    assert stats.kstest(255 * images.std(axis=(1, 2)), "uniform", (5, 75)).pvalue > 0.01


def test_seeds_clipping_and_functions():
    assert (corrupt_image("speckle:1") == corrupt_image("speckle:1")).all()
    assert (corrupt_image("speckle:1") != corrupt_image("speckle:1", seed=1)).any()
    assert (corrupt_image("speckle:1", clip=True) == corrupt_image("speckle:1").clip(0, 1)).all()
    assert (corrupt_image(lambda key, image: image + 1) == 1.5).all()


@pytest.mark.parametrize(
    ("variant", "plain"),
    [
        (" Gaussian : −5db ", "gaussian:-5dB"),
        ("gaussian:-5dB..5dB", "gaussian:-5..5dB"),
        ("poisson:1e+2 + impulse:.4", "poisson:100+impulse:0.4"),
        ("gaussian:25 / 255", "gaussian:25"),
    ],
)
def test_spellings(variant, plain):
    assert parse_noise(variant) == parse_noise(plain)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "gaussian",
        "salt:1",
        "impulse:40",
        "impulse:5dB",
        "speckle:0",
        "gaussian:9..1",
        "gaussian:1,2",
        "gaussian:1e999",
        "gaussian:-1e9dB",
        "blur:99",
        "blur:1/255",
        "rician:5dB",
        "jpeg:0",
        "pixel_dropout:2",
        "gaussian:5+" * 99 + "gaussian:5",
    ],
)
def test_bad_specifications_are_refused(text):
    with pytest.raises(jr.InputError, match="noise"):
        parse_noise(text)


@pytest.mark.parametrize("text", ["gaussian:0.1", "rician:0..0.1", "blur:1+correlated:.1"])
def test_a_sigma_in_unit_scale_is_refused_unless_confirmed(text):
    with pytest.raises(jr.InputError, match=r"on 0–255.*:25\.5"):
        parse_noise(text)
    assert 0 < 255 * corrupt_image(text + "/255", GREY[:32, :32]).std() < 0.11


def test_mutated_specifications_are_refused_or_give_finite_images():
    rng = random.Random(0)
    seeds = ["gaussian:-5dB..5dB+impulse:0.4", "speckle:1..5+poisson:30", "rician:0.5/255+jpeg:30"]
    seeds += ["blur:0.5+correlated:25", "pixel_dropout:.5+gaussian:1e+2"]
    fragments = [*"+-.:/e0159 \n\0٣−", "", "", "..", "dB", "nan", "e99", "e-99", "+jpeg:1"]
    chains = set()
    for _ in range(5000):
        characters = list(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(characters))
            characters[index : index + rng.randint(0, 2)] = [rng.choice(fragments)]
        try:
            chains.add(parse_noise("".join(characters)))
        except jr.InputError as error:
            assert "noise" in str(error) and "\n" not in str(error)
    assert len(chains) > 50
    # Each radius of a blur is a compilation.
    for chain in (c for c in chains if all(t.name != "blur" or t.high < 0.6 for t in c.terms)):
        assert np.isfinite(corrupt_image(chain, GREY[:32, :32])).all(), chain


@pytest.mark.parametrize("shape", [(40, 33), (5, 3, 3), (2, 9, 8, 1)])
@pytest.mark.parametrize("sigma", [0, 1.5])
def test_blur_matches_scipy(shape, sigma):
    image = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.gaussian_filter(image, sigma, axes=(1, 2) if len(shape) == 4 else (0, 1))
    np.testing.assert_allclose(corrupt_image(f"blur:{sigma}", image), expected, atol=1e-6)


@pytest.mark.parametrize("quality", [5, 30, 90])
@pytest.mark.parametrize("load_photograph", [data.camera, data.astronaut])
def test_jpeg_matches_libjpeg(load_photograph, quality):
    image, file = load_photograph()[60:183, 150:267], io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality)
    expected = np.asarray(Image.open(file), float)
    actual = 255 * corrupt_image(f"jpeg:{quality}", image / 255)
    # libjpeg's integer transform rounds a few coefficients the other way.
    assert np.abs(actual - expected).mean() < 0.15 * np.abs(image - expected).mean()


def test_pixel_dropout_sets_whole_pixels_to_black():
    image = corrupt_image("pixel_dropout:0.3", np.full((200, 200, 3), 0.5))
    assert set(np.unique(image.sum(-1))) == {0, 1.5}
    assert stats.binomtest((image[..., 0] == 0).sum(), 200 * 200, 0.3).pvalue > 0.01


@pytest.mark.parametrize("value", [0, 0.2])
def test_rician_noise_has_the_rice_distribution(value):
    sigma, samples = 25 / 255, corrupt_image("rician:25", 0 * GREY + value).ravel()
    assert stats.kstest(samples, stats.rice(value / sigma, scale=sigma).cdf).pvalue > 0.01


def test_correlated_noise_has_the_autocovariance_of_its_filter():
    noise = (corrupt_image("correlated:25") - 0.5) * 255 / 25
    actual = [[np.mean(noise * np.roll(noise, (i, j), (0, 1))) for j in range(4)] for i in range(4)]
    np.testing.assert_allclose(actual, np.outer(*[[1, 2 / 3, 1 / 6, 0]] * 2), atol=0.03)


def test_spatial_corruptions_follow_channel_axis_and_apply_to_a_batch_of_one():
    image = np.random.default_rng(0).random((5, 3, 3), np.float32)
    expected = ndimage.gaussian_filter(image, 1.5, axes=(0, 1))
    actual = corrupt_image("blur:1.5", np.moveaxis(image, -1, 0), channel_axis=0)
    np.testing.assert_allclose(np.moveaxis(actual, 0, -1), expected, atol=1e-6)
    actual = corrupt_batch(0, image[None], "blur:1.5", clip=False)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("image", "noise", "message"),
    [
        (255 * GREY, "gaussian:25", "from 127.5 to 127.5"),
        (GREY - 1.4, "impulse:0.1", r"in \[0, 1\]"),
        (Image.new("P", (4, 4)), "gaussian:25", "uint8"),
        (GREY[0], "blur:1", "1-D"),
        (GREY, lambda key, image: np.asarray(image)[1:], r"must return \(300, 300\)"),
    ],
)
def test_rejects_images_that_would_be_misread(image, noise, message):
    with pytest.raises(jr.InputError, match=message):
        corrupt_image(noise, image)


def test_half_precision_keeps_its_dtype():
    image = corrupt_image("speckle:1e5", GREY[:32, :32].astype(np.float16))
    assert image.dtype == np.float16 and np.abs(image - 0.5).max() < 0.01


def test_x64_does_not_change_float32_noise():
    arguments = 0, np.stack([GREY[:8, :8]] * 2), "speckle:1..5+impulse:0.1+gaussian:5dB+jpeg:90"
    expected = corrupt_batch(*arguments, clip=False)
    with jax.enable_x64(True):
        np.testing.assert_allclose(corrupt_batch(*arguments, clip=False), expected, strict=True)


def add_seeded_numpy_noise(key, image):
    image += np.random.default_rng(jax.random.key_data(key).tolist()).normal(0, 0.1, image.shape)
    return image


def test_a_numpy_function_gives_the_same_noise_eagerly_compiled_and_in_a_batch():
    images = np.zeros((3, 8, 8), np.float32)
    keys = [jax.random.fold_in(jax.random.key(0), index) for index in range(3)]
    expected = np.stack([add_seeded_numpy_noise(key, images[0].copy()) for key in keys])
    corrupt = partial(jr.corrupt, noise=add_seeded_numpy_noise)
    np.testing.assert_array_equal(corrupt(keys[0], images[0]), expected[0])
    np.testing.assert_array_equal(
        jax.jit(jax.vmap(corrupt))(jax.numpy.stack(keys), images), expected
    )
    np.testing.assert_array_equal(
        corrupt_batch(0, images, add_seeded_numpy_noise, clip=False), expected
    )
    assert not images.any()


@pytest.mark.parametrize("size", [None, (8, 8)])
def test_numpy_randomness_is_not_compiled_into_a_constant(size):
    rng, images = np.random.default_rng(0), np.zeros((4, 8, 8), np.float32)
    noisy = corrupt_batch(0, images, lambda key, image: image + rng.random(size), clip=False)
    assert len(set(noisy[:, 0, 0])) == 4


def test_a_jax_function_stays_traced():
    def compute_total(gain):
        return jr.corrupt(jax.random.key(0), GREY[:2, :2], lambda key, image: gain * image).sum()

    assert jax.grad(compute_total)(3.0) == 2
    program = jax.make_jaxpr(
        partial(jr.corrupt, noise=lambda key, x: x + jax.random.normal(key, x.shape))
    )
    assert "callback" not in str(program(jax.random.key(0), GREY[:36, :36, None]))
