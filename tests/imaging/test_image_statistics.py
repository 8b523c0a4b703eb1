"""The noise floor, padding, sampling structure and rounding, on images of known construction."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from PIL import Image
from skimage import data

from jaxrestore.imaging.noise_floor import fit_noise_floor
from jaxrestore.imaging.padding import find_padding
from jaxrestore.imaging.rounding import round_keeping_means
from jaxrestore.imaging.structure import are_channels_related, find_repeated_pixels, is_mosaic

ALL_VALID = np.ones((1, 1, 1), bool)
PHOTO = data.astronaut()[:256, 128:384].astype(np.float32)
GREY = PHOTO.mean(-1, keepdims=True)
ROWS, COLUMNS = np.indices((256, 256, 1))[:2]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_noise_floor_follows_photon_noise_in_numpy_and_jax(rng):
    counts = np.float32(rng.poisson(np.linspace(100, 900, 400)[:, None, None], (400, 300, 2)))
    floor = fit_noise_floor(counts, ALL_VALID)
    # Each knot describes the dimmest tenth of the blocks that are brighter than it.
    expected = np.sqrt(0.9 * floor.intensities + 0.1 * 900)
    np.testing.assert_allclose(floor.levels, expected, rtol=0.2)
    np.testing.assert_allclose(jax.jit(fit_noise_floor)(counts, ALL_VALID), floor, rtol=0.02)


def test_noise_floor_ignores_saturation_and_finds_a_small_valid_region(rng):
    image = np.float32(rng.normal(0, 3, (1000, 1000, 1)))
    image[:500] = 99
    assert fit_noise_floor(image, ALL_VALID).levels[0, 0] == pytest.approx(3, rel=0.08)
    valid_mask = np.zeros(image.shape, bool)
    valid_mask[700:740, 100:140] = True
    assert fit_noise_floor(image, valid_mask).levels[0, 0] == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("fill", [-3024, 0, 120, 999])
def test_finds_padding_of_any_value_to_the_last_pixel(rng, fill):
    is_outside = np.hypot(ROWS - 128, COLUMNS - 128) > 126
    image = np.where(is_outside, fill, rng.normal(GREY, 10))
    np.testing.assert_array_equal(find_padding(image), is_outside)


@pytest.mark.parametrize("mean_count", [0.002, 0.05, 1, 20])
def test_zeros_between_photons_are_not_padding(rng, mean_count):
    assert find_padding(rng.poisson(mean_count * GREY**2 / (GREY**2).mean())) is None


def test_tells_a_mosaic_from_alternating_rows(rng):
    mosaic = np.take_along_axis(PHOTO * (0.5, 1, 0.6), ROWS % 2 + COLUMNS % 2, -1)
    assert is_mosaic(rng.normal(mosaic, 20), ALL_VALID)
    assert not is_mosaic(rng.normal(GREY, 20), ALL_VALID)
    assert not is_mosaic(rng.normal(GREY + 30 * (ROWS % 2), 20), ALL_VALID)


@pytest.mark.parametrize("sigma", [0, 25, 100])
def test_tells_a_photograph_from_separate_stains(rng, sigma):
    assert are_channels_related(rng.normal(PHOTO, sigma), ALL_VALID)
    stains = np.dstack([GREY, GREY.swapaxes(0, 1), GREY[::-1]])
    assert not are_channels_related(rng.normal(stains, sigma / 4), ALL_VALID)


@pytest.mark.parametrize("size", [96, 128, 200])
def test_recovers_the_source_of_repeated_pixels(rng, size):
    source = np.float32(rng.normal(size=(64, 64)))
    enlarged = np.asarray(Image.fromarray(source).resize((size, size), Image.Resampling.NEAREST))
    rows, columns = find_repeated_pixels(enlarged[None, ..., None])
    np.testing.assert_array_equal(source[np.ix_(rows, columns)], enlarged)
    assert find_repeated_pixels(source[None, ..., None]) is None
    assert find_repeated_pixels(np.float32(enlarged > 0)[None, ..., None]) is None


@pytest.mark.parametrize("level", [0.02, 0.3, 100.6])
def test_rounding_keeps_a_flat_level_beside_a_bright_object(level):
    image = np.full((1, 100, 101, 1), level)
    image[:, :10, :10] = 1e6
    assert round_keeping_means(image)[:, 16:].mean() == pytest.approx(level, abs=0.002)


@given(hnp.arrays(float, hnp.array_shapes(min_dims=4, max_dims=4), elements=st.floats(-9, 9)))
def test_rounding_gives_an_adjacent_integer(image):
    rounded = round_keeping_means(image)
    assert ((rounded == np.floor(image)) | (rounded == np.ceil(image))).all()


def test_rounding_is_to_nearest_where_values_spread(rng):
    image = rng.normal(0, 20, (2, 32, 32, 3))
    np.testing.assert_array_equal(round_keeping_means(image), np.rint(image))
