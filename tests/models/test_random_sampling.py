import jax
import numpy as np
import pytest
from scipy import stats

from jaxrestore.models.random_sampling import sample_bernoulli, sample_normal


def test_bernoulli_samples_have_their_rates_and_are_independent_within_a_word():
    rates = np.tile(np.float32([0, 0.003, 0.5, 0.9, 1]), (4 * 20_000, 1))
    samples = np.asarray(jax.jit(sample_bernoulli)(jax.random.key(0), rates))
    np.testing.assert_allclose(samples.mean(0), rates[0], rtol=0.15)
    assert samples[:, 4].all()
    # Each quarter of the rows comes from another part of the same words.
    patterns = (2 ** np.arange(4) @ samples[:, 2].reshape(4, -1)).astype(int)
    assert stats.chisquare(np.bincount(patterns)).pvalue > 0.001


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_normal_samples_are_normal_and_uncorrelated(impl):
    samples = np.asarray(
        jax.jit(sample_normal, static_argnums=1)(jax.random.key(0, impl=impl), (3, 33_333))
    )
    assert stats.kstest(samples.ravel(), "norm").pvalue > 0.001
    assert abs(np.corrcoef(samples.ravel()[:49_999], samples.ravel()[50_000:])[0, 1]) < 0.02
