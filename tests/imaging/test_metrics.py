import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data, metrics

import jaxrestore as jr
from jaxrestore.imaging.ranges import cast_saturating, find_robust_range


@given(st.integers(7, 30), st.integers(7, 30), st.sampled_from([1, 3]), st.integers(0, 99))
def test_psnr_and_ssim_match_scikit_image_for_each_image(height, width, channels, seed):
    clean, noise = np.random.default_rng(seed).integers(
        128, size=(2, 3, height, width, channels), dtype="u1"
    )
    pairs = list(zip(clean, clean + noise, strict=True))
    psnr = [metrics.peak_signal_noise_ratio(*pair) for pair in pairs]
    ssim = [metrics.structural_similarity(*pair, channel_axis=-1) for pair in pairs]
    assert jr.psnr(clean + noise, clean) == pytest.approx(psnr)
    assert jr.ssim(clean + noise, clean) == pytest.approx(ssim)


@pytest.mark.parametrize("metric", [jr.psnr, jr.ssim, jr.snr])
def test_the_score_is_the_same_in_any_dtype_and_compiled(metric, training_images):
    first, second = training_images[:10], training_images[10:]
    expected = metric(first, second)
    assert expected.shape == (10,)
    assert metric(first / 255, second / 255) == pytest.approx(expected)
    assert metric(first / 255, second) == pytest.approx(expected)
    assert jax.jit(metric)(first, second) == pytest.approx(expected, abs=1e-3)


def test_known_values(grey_image):
    assert jr.psnr(grey_image + 0.1, grey_image, data_range=1.0) == pytest.approx(20)
    assert jr.psnr(100 * grey_image + 10, 100 * grey_image, data_range=(-50, 50)) == pytest.approx(
        20
    )
    assert jr.snr(grey_image + grey_image.std(), grey_image) == pytest.approx(0, abs=1e-5)
    assert jr.psnr(grey_image, grey_image) == np.inf


def test_ambiguous_arguments_are_refused(grey_image):
    with pytest.raises(jr.InputError, match="data_range"):
        jr.psnr(255 * grey_image, 255 * grey_image)
    with pytest.raises(jr.InputError, match=r"\(128, 128, 1\)"):
        jr.psnr(grey_image[..., None], grey_image)


def test_ssim_of_an_image_of_many_strips():
    clean = data.astronaut()[:200, :301]
    noisy = np.roll(clean, 1, 0)
    expected = metrics.structural_similarity(clean, noisy, channel_axis=-1)
    assert jr.ssim(noisy, clean) == pytest.approx(expected, rel=1e-9)


def test_float32_ssim_is_accurate_far_from_zero():
    clean = 30000 + data.camera()[100:164, 200:264] * (200 / 255)
    noisy = np.random.default_rng(0).normal(clean, 15)
    expected = metrics.structural_similarity(clean, noisy, data_range=200)
    actual = jax.jit(jr.ssim, static_argnums=2)(noisy, clean, 200)
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("metric", [jr.psnr, jr.ssim, jr.snr])
def test_alpha_is_not_scored_and_channel_axis_selects_the_layout(metric):
    image, reference = np.random.default_rng(0).random((2, 2, 9, 8, 3))
    expected = metric(image, reference)
    rgba = [np.concatenate([x, np.ones((2, 9, 8, 1))], -1) for x in (image, reference)]
    assert metric(*rgba) == pytest.approx(expected)
    assert (metric(*rgba, channel_axis=-1) > expected).all()
    channels_first = [np.moveaxis(x, -1, 1) for x in (image, reference)]
    assert metric(*channels_first, channel_axis=1) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", [jr.psnr, jr.ssim, jr.snr])
def test_values_masked_in_either_argument_are_not_scored(metric):
    image, reference = np.random.default_rng(0).random((2, 2, 20, 20, 1), np.float32)
    expected = metric(image[0, 5:, :12], reference[0, 5:, :12])
    image[0, :5], reference[0, :, 12:], reference[1] = np.nan, -9999, -9999
    actual = metric(np.ma.masked_invalid(image), np.ma.masked_equal(reference, -9999))
    assert type(actual) is np.ndarray
    np.testing.assert_allclose(actual, [expected, np.nan])


def test_a_palette_image_is_scored_by_its_colours():
    colour = Image.fromarray(data.astronaut()[:64, :64])
    first, second = colour.quantize(16), colour.quantize(64)
    expected = metrics.peak_signal_noise_ratio(
        *(np.array(x.convert("RGB")) for x in (first, second))
    )
    assert jr.psnr(first, second) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make_image", "message"),
    [
        (lambda: np.full((9, 9), 4000, np.uint16), "4095"),
        (lambda: jax.numpy.full((9, 9), 4000, np.uint16), "4095"),
        (lambda: jax.numpy.full((9, 9), 200.0), "data_range"),
        (lambda: jax.numpy.full((9, 9), 200.0, "bfloat16"), "data_range"),
        (lambda: np.ones((2, 3, 9, 9)), "channel_axis"),
        (lambda: np.ones((32, 32, 8)), "channel_axis"),
        (lambda: np.ones((9, 9), complex), "real numbers"),
        (lambda: np.ones(99), "1-D"),
        (lambda: Image.new("CMYK", (9, 9)), "mode CMYK"),
    ],
)
@pytest.mark.parametrize("metric", [jr.psnr, jr.ssim])
def test_rejects_arrays_that_would_be_misread(metric, make_image, message):
    with pytest.raises(jr.InputError, match=message):
        metric(make_image(), make_image())


def test_integers_round_and_saturate():
    assert cast_saturating(np.array([-3, 99.9, 65540]), np.dtype("u2")).tolist() == [0, 100, 65535]
    assert cast_saturating(np.array([1e30]), np.dtype("i8")) > 2**62


@given(st.floats(1e-3, 1e3), st.floats(-1e3, 1e3), st.integers(10, 2000))
def test_a_found_range_follows_the_units_and_ignores_outliers(gain, offset, count):
    values = np.append(np.linspace(0, 1, count), [1e6, np.nan, -np.inf])
    low, high = find_robust_range(gain * values + offset)
    assert [(low - offset) / gain, (high - offset) / gain] == pytest.approx(
        [0, 1], abs=1 / (count - 1) + 0.003
    )
