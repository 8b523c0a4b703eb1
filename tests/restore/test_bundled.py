"""The bundled models, told nothing. None of these photographs was trained on."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import data, restoration

import jaxrestore as jr


@pytest.fixture(scope="module")
def noisy(grey_image):
    return (
        (grey_image + np.random.default_rng(0).normal(0, 0.06, grey_image.shape))
        .clip(0, 1)
        .astype("f")
    )


@pytest.fixture(scope="module")
def expected(noisy, grey_image):
    return jr.psnr(jr.denoise(noisy), grey_image)


@pytest.mark.parametrize(
    "noise", ["gaussian:25", "gaussian:75", "impulse:0.4", "speckle:5", "poisson:30"]
)
@pytest.mark.parametrize("colour", [False, True])
def test_beats_the_best_classical_filter(noise, colour, grey_image):
    clean = data.astronaut()[:256:2, 100:356:2] if colour else grey_image
    filters = [
        lambda image: ndimage.median_filter(image, 5, axes=(0, 1)),
        lambda image: ndimage.gaussian_filter(image, 1, axes=(0, 1)),
        lambda image: restoration.denoise_tv_chambolle(image, 0.1, channel_axis=-1),
        lambda image: restoration.denoise_tv_chambolle(image, 0.3, channel_axis=-1),
    ]
    best = max(jr.evaluate(restore, clean, noise)["psnr"] for restore in filters)
    assert jr.evaluate(None, clean, noise)["psnr"] > best + 1


@pytest.mark.parametrize(
    ("gain", "offset", "dtype"),
    [
        (255, 0, "u1"),
        (4095, 0, "u2"),
        (4000, -2000, "i2"),
        (3000, 50_000, "f4"),
        (0.1, 0, "f4"),
        (1e-9, 1, "f8"),
        (1e4, 1e9, ">i4"),
        (1e-28, 0, "f4"),
        (3e38, 0, "f4"),
        (65504, 0, "f2"),
    ],
)
def test_any_units_and_brightness_give_the_same_result(
    gain, offset, dtype, noisy, grey_image, expected
):
    image = noisy.astype(float) * gain + offset
    image = (image if "f" in dtype else image.round()).astype(dtype)
    result = jr.denoise(image)
    assert result.dtype == image.dtype
    restored = (result.astype(float) - offset) / gain
    assert jr.psnr(restored, grey_image) == pytest.approx(expected, abs=0.1)
    assert restored.mean() == pytest.approx(noisy.mean(), rel=0.01)


def test_a_dark_colour_image_keeps_its_channel_means():
    image = data.astronaut()[:256:2, 100:356:2] / 10 + np.random.default_rng(0).normal(
        0, 2, (128, 128, 3)
    )
    assert_allclose(jr.denoise(image).mean((0, 1)), image.mean((0, 1)), rtol=0.01)


def test_sparse_photons_on_a_detectors_floor_keep_their_mean():
    rng = np.random.default_rng(0)
    light = 0.5 + 25 * (np.hypot(*np.mgrid[-40:160, -40:160]) < 25)
    counts = rng.poisson(light)
    pulses = 3.3 * rng.normal(counts, 0.4 * np.sqrt(counts)).clip(0)
    image = np.round(rng.normal(3.3, 0.2, light.shape) + pulses)
    # Most pixels lie on the lowest level, as if clipped; undoing that would darken them.
    assert jr.denoise(image)[100:].mean() == pytest.approx(image[100:].mean(), abs=0.25)


@pytest.mark.parametrize("value", [0, 128, 255])
def test_constant_images_are_unchanged(value):
    for image in (np.full((20, 30), value, "u1"), np.full((20, 30, 3), value / 255)):
        assert_allclose(jr.denoise(image), image, rtol=1e-9, atol=1e-20)


def test_a_clean_photograph_is_nearly_unchanged(grey_image):
    assert jr.psnr(jr.denoise(grey_image), grey_image) > 40


def test_hot_pixels_and_nan_do_not_disturb_the_rest(noisy, grey_image, expected):
    image = noisy.copy()
    image[60, 60], image[30, 90], image[:, :4] = 500, np.nan, np.nan
    image[80:110, 40:80] = np.nan
    result = jr.denoise(image)
    assert result[60, 60] == pytest.approx(500, rel=1e-3)
    ordinary = image < 2
    assert jr.psnr(np.where(ordinary, result, jr.denoise(noisy)), grey_image) == pytest.approx(
        expected, abs=0.1
    )


def test_odd_sizes_are_denoised_as_well_as_even_ones():
    noisy = np.random.default_rng(0).normal(0.5, 0.3, (128, 128))
    even_error = np.abs(jr.denoise(noisy) - 0.5).max()
    for cut in (1, 2, 3):
        assert np.abs(jr.denoise(noisy[:-cut, :-cut]) - 0.5).max() < 2.5 * even_error


def test_the_brightest_specks_of_speckle_are_removed_too():
    clean = np.pad(np.full((40, 40), 0.9), 44, constant_values=0.1)
    noisy = clean * np.random.default_rng(0).gamma(5, 1 / 5, clean.shape)
    noisy[64, 64] = 4 * 0.9
    assert jr.denoise(noisy).max() < 1.5


def test_alpha_is_kept_and_grey_saved_as_colour_stays_grey(noisy):
    result = jr.denoise(np.dstack([noisy, noisy, noisy, 1 + noisy.T]))
    assert_array_equal(result, np.dstack([jr.denoise(noisy)] * 3 + [1 + noisy.T]))


def test_tiles_change_no_result():
    image = np.random.default_rng(0).random((600, 24), np.float32)
    assert_allclose(jr.denoise(image, tile=180), jax.jit(jr.denoise)(image), atol=1e-5)


def test_gradient_obeys_scaling_and_is_finite_on_flat_zeros(noisy):
    image = noisy[:24, :32]

    def compute_energy(image):
        return (jr.denoise(image) ** 2).sum()

    batch = np.stack([image, 0 * image, image * (np.arange(32) > 20)])
    energies, gradients = jax.jit(jax.vmap(jax.value_and_grad(compute_energy)))(batch)
    assert np.isfinite(gradients).all()
    # The energy is homogeneous of degree 2, so Euler's theorem gives its slope along the image.
    assert np.sum(np.array(gradients[0]) * image) == pytest.approx(2 * float(energies[0]), rel=0.01)


def test_strength_removes_that_fraction_of_the_noise(noisy):
    assert_array_equal(jr.denoise(noisy, strength=0), noisy)
    expected = 0.3 * noisy + 0.7 * jr.denoise(noisy)
    assert_allclose(jr.denoise(noisy, strength=0.7), expected, atol=1e-6)
    with pytest.raises(jr.InputError, match="strength must be a number from 0 to 1, got 70"):
        jr.denoise(noisy, strength=70)


def test_dtype_keeps_the_units_of_values_alpha_and_masked_pixels(noisy):
    image = np.dstack([np.uint8(255 * noisy)] * 3 + [np.uint8(200 * (noisy > 0.1))])
    result = jr.denoise(image, dtype="float32")
    assert result.dtype == np.float32 and (result % 1).any()
    assert_allclose(result, jr.denoise(image), atol=1)
    assert_array_equal(result[..., 3], image[..., 3])
    assert_array_equal(result[noisy <= 0.1], image[noisy <= 0.1])
    with pytest.raises(jr.InputError, match="uint8 cannot hold"):
        jr.denoise(np.where(noisy > 0.1, noisy, np.nan), dtype="uint8")


@pytest.mark.parametrize("sigma", [8, 25, 75])
def test_estimates_the_noise_inside_padding(grey_image, sigma):
    image = np.random.default_rng(0).normal(255 * grey_image, sigma)
    image[:, :40] = -3000
    assert jr.estimate_noise(image) == pytest.approx(sigma, rel=0.1)


def test_a_batch_of_different_kinds_equals_its_images(noisy):
    mosaic = noisy * np.tile([[0.3, 1], [1, 0.5]], (64, 64)).astype("f")
    batch = np.stack([mosaic, noisy, noisy[:64, :64].repeat(2, 0).repeat(2, 1), noisy.T, mosaic])
    fractions = []
    result = jr.denoise(batch, on_progress=fractions.append)
    assert_allclose(result, list(map(jr.denoise, batch)), atol=1e-5)
    assert fractions == sorted(fractions) and fractions[-1] == 1
