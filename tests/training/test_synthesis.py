import numpy as np
import pytest
from skimage import data

from jaxrestore.training.synthesis import noises
from jaxrestore.training.synthesis.loss import compute_blind_loss
from jaxrestore.training.synthesis.mix import sample_example
from jaxrestore.training.synthesis.sampler import Sampler

PHOTOS = [data.astronaut()[:200, :150], data.camera()[:20, :300, None] / np.float32(255)]
VOLUMES = [np.stack([data.camera()[row : row + 40, :40] for row in range(3)])]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("channels", "plane_count"), [(1, 1), (3, 1), (1, 4), (3, 4)])
def test_examples_are_finite_and_follow_from_the_seed(channels, plane_count):
    def sample_examples(count):
        sampler = Sampler(np.random.default_rng(1), PHOTOS, VOLUMES, 32, channels, plane_count)
        return np.array([sample_example(sampler) for _ in range(count)])

    examples = sample_examples(200 // plane_count)
    assert examples.shape[1:] == (3, plane_count, 32, 32, channels)
    assert np.isfinite(examples).all() and (examples[:, 2] >= 0).all()
    np.testing.assert_array_equal(sample_examples(5), examples[:5])


@pytest.mark.parametrize(
    "add_noise", [noises.add_photon_noise, noises.add_scanner_noise, noises.add_rician_noise]
)
def test_targets_have_the_mean_of_their_noisy_images(add_noise):
    sampler = Sampler(np.random.default_rng(2), PHOTOS, VOLUMES, 96)
    examples = [add_noise(sampler, np.float32(PHOTOS[0][:96, :96, :1] / 255)) for _ in range(30)]
    ratios = [example.noisy.mean() / example.clean.mean() for example in examples]
    assert np.median(ratios) == pytest.approx(1, abs=0.005)


def test_loss_skips_masked_pixels_and_weighs_bias_more_than_noise():
    clean, tolerance = np.zeros((1, 32, 32, 1), np.float32), np.ones((1, 32, 32, 1), np.float32)
    alternating = np.float32(np.indices(clean.shape).sum(0) % 2 * 2 - 1)
    assert compute_blind_loss(alternating, clean, tolerance) == pytest.approx(np.log(2))
    assert compute_blind_loss(clean + 1, clean, tolerance) == pytest.approx(np.log(18))
    tolerance[:, :16], alternating[:, :16] = 0, np.nan
    assert compute_blind_loss(alternating, clean, tolerance) == pytest.approx(np.log(2))
