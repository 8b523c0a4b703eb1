"""The default denoiser keeps what users measure: totals, means, padding and clean detail."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

import jaxrestore as jr

ROWS, COLUMNS = np.indices((128, 128))
RADIUS = np.hypot(ROWS - 64, COLUMNS - 64)
COFFEE = data.coffee()[60:316:2, 150:406:2] / 255
FAR_CORNER = np.s_[70:, 70:]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def test_a_lamp_leaves_the_rest_of_a_linear_photograph_alone(rng):
    noisy = rng.normal(COFFEE**2.2, 0.03)
    lamp = 100 * np.exp(-((ROWS - 15) ** 2 + (COLUMNS - 15) ** 2) / 50)[..., None]
    change = jr.denoise(noisy + lamp) - jr.denoise(noisy)
    assert compute_rms(change[FAR_CORNER]) < 0.05 * 0.03
    assert change.mean() == pytest.approx(lamp.mean(), rel=0.01)


def test_a_bright_cell_does_not_move_distant_counts(rng, grey_image):
    frame = np.uint16(100 + rng.poisson(15 * grey_image))
    cell = np.uint16(30_000 * (np.hypot(ROWS - 15, COLUMNS - 15) < 8))
    with_cell, without = (jr.denoise(x)[FAR_CORNER].mean() - 100 for x in (frame + cell, frame))
    assert with_cell == pytest.approx(without, rel=0.01)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("mean_count", [0.01, 0.05, 0.3, 1])
def test_photon_totals_are_kept(rng, grey_image, mean_count, dtype):
    clean = mean_count * grey_image / grey_image.mean()
    counts = rng.poisson(clean).astype(dtype)
    denoised = jr.denoise(counts)
    assert denoised.mean() == pytest.approx(counts.mean(), rel=0.05) and denoised.min() >= 0
    assert dtype == "uint8" or compute_rms(denoised - clean) < 0.3 * compute_rms(counts - clean)


@pytest.mark.parametrize(("correlation_length", "min_looks"), [(0, 49), (0.6, 20)])
def test_dark_water_in_radar_speckle_keeps_its_mean(rng, correlation_length, min_looks):
    field = ndimage.gaussian_filter(rng.normal(size=(2, 128, 128)), correlation_length, axes=(1, 2))
    noisy = np.where(ROWS < 80, 0.003, 1) * (field**2).sum(0)
    water = jr.denoise(noisy)[:64]
    assert water.mean() == pytest.approx(noisy[:64].mean(), rel=0.05)
    assert (water.mean() / water.std()) ** 2 > min_looks


@pytest.mark.parametrize("fill", [-3024, 0])
def test_padding_is_untouched_and_acts_as_a_mask(rng, fill):
    scan = np.int16(np.where(RADIUS < 62, rng.normal(np.where(RADIUS < 45, 40, -1000), 12), fill))
    denoised = jr.denoise(scan)
    assert_array_equal(denoised, jr.denoise(scan, mask=RADIUS < 62))
    assert (denoised[RADIUS >= 62] == fill).all() and denoised[RADIUS < 38].std() < 4


def test_scattered_fill_values_act_as_a_mask(rng, grey_image):
    valid_mask = rng.random((128, 128)) > 0.01
    image = np.float32(np.where(valid_mask, rng.normal(grey_image, 0.1), -3.4e38))
    assert_array_equal(jr.denoise(image), jr.denoise(image, mask=valid_mask))


@pytest.mark.parametrize(("width", "peak", "min_fraction"), [(0.64, 10, 0.9), (1.06, 5, 0.85)])
def test_stars_keep_their_flux(rng, width, peak, min_fraction):
    distance = np.hypot(ROWS % 32 - 16.3, COLUMNS % 32 - 15.8)
    noisy = rng.normal(peak * np.exp(-0.5 * (distance / width) ** 2))
    fraction = jr.denoise(noisy)[distance < 3.5 * width].sum() / noisy[distance < 3.5 * width].sum()
    assert min_fraction < fraction < 1.15


def draw_text(mode):
    page = Image.new(mode, (128, 128), "white")
    text = "\n".join(["Fig. 2: ratio, in %", "jumps over 0.5 mm"] * 4)
    ImageDraw.Draw(page).text((2, 2), text, "black", ImageFont.load_default(13))
    return np.asarray(page.convert("L"))


@pytest.mark.parametrize(
    "drawing",
    [
        draw_text("1"),
        draw_text("L"),
        np.uint8(255 * ((ROWS % 6 < 2) & (COLUMNS % 6 < 2))),
        np.uint8([[200, 30, 90], [40, 160, 220]])[(ROWS // 3 + COLUMNS // 3) % 2],
        np.uint16(ndimage.label(ndimage.gaussian_filter(COFFEE[..., 1], 1) % 0.2 > 0.1)[0]),
    ],
    ids=["bilevel text", "antialiased text", "dot screen", "chessboard", "labels"],
)
def test_clean_drawings_are_unchanged(drawing):
    assert np.mean(jr.denoise(drawing) != drawing) <= 0.001


def test_sharp_texture_beside_a_smooth_region_is_nearly_unchanged():
    scene = np.where(ROWS < 40, 200 - ROWS / 4, data.grass()[:256:2, :256:2])
    photo = np.uint8(scene[..., None] * (0.7, 1, 0.6))
    assert compute_rms(jr.denoise(photo) - photo.astype(float)) < 6


def test_each_site_of_a_mosaic_keeps_its_mean_and_is_denoised(rng):
    sites = ROWS % 2 + COLUMNS % 2
    clean = np.take_along_axis(COFFEE * (500, 1000, 600), sites[..., None], 2)[:-1, :-1, 0]
    denoised = jr.denoise(rng.normal(clean, 60))
    for site in range(3):
        is_site = sites[:-1, :-1] == site
        assert denoised[is_site].mean() == pytest.approx(clean[is_site].mean(), rel=0.02)
    assert compute_rms(denoised - clean) < 0.7 * 60


def test_unrelated_stains_are_denoised_one_by_one(rng, grey_image):
    stains = rng.poisson(np.dstack([4000 * grey_image, 100 * COFFEE[..., 0], 5 + 0 * grey_image]))
    expected = np.dstack([jr.denoise(stains[..., index], dtype=float) for index in range(3)])
    assert_allclose(jr.denoise(stains, dtype=float), expected, rtol=1e-5)


def test_enlarged_noise_is_removed(rng, grey_image):
    noisy, clean = (x.repeat(2, 0).repeat(2, 1) for x in (rng.normal(grey_image, 0.1), grey_image))
    assert compute_rms(jr.denoise(noisy) - clean) < 0.5 * 0.1


def test_impulses_are_removed_within_the_range_even_beside_a_brighter_object(rng, grey_image):
    samples = rng.random((128, 128))
    noisy = np.where(samples < 0.3, samples < 0.15, grey_image)
    denoised = jr.denoise(noisy)
    assert denoised.min() >= 0 and denoised.max() <= 1
    noisy[:8, :8] += 50
    assert jr.psnr(jr.denoise(noisy)[FAR_CORNER], grey_image[FAR_CORNER]) > 28


def test_stack_gains_from_neighbours_and_keeps_an_event_in_its_frame(rng, grey_image):
    clean = np.repeat(grey_image[None, :64, :64], 15, 0)
    noisy, is_event = rng.normal(clean, 0.08), RADIUS[32:96, 32:96] < 5
    joint = jr.denoise(noisy, stack_axis=0)
    assert compute_rms(joint - clean) < 0.85 * compute_rms(jr.denoise(noisy) - clean)
    noisy[7, is_event] += 0.25
    response = (jr.denoise(noisy, stack_axis=0) - joint)[:, is_event].mean(1) / 0.25
    assert 0.8 < response[7] < 1.1 and np.abs(np.delete(response, 7)).max() < 0.08


def test_unrelated_planes_are_denoised_one_by_one(rng, grey_image):
    stack = rng.normal([grey_image, COFFEE[..., 0], grey_image.T[::-1]], 0.08)
    assert_array_equal(jr.denoise(stack, stack_axis=0), jr.denoise(stack, channel_axis=None))


def test_impulses_on_black_are_not_taken_for_photons(rng):
    samples = rng.random((128, 128))
    noisy = np.where(samples < 0.3, 255 * (samples < 0.15), 96 * (RADIUS < 30)).astype("uint8")
    assert jr.denoise(noisy)[RADIUS < 26].mean() == pytest.approx(96, abs=5)


def test_label_volume_with_an_empty_plane_is_unchanged():
    volume = np.uint8([(radius > RADIUS) * (1 + ROWS // 20) for radius in (0, 20, 40)])
    assert_array_equal(jr.denoise(volume, stack_axis=0), volume)
