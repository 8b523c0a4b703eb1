from functools import partial

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from jaxrestore.models import autoencoder as ae

RNG = np.random.default_rng(0)
PARAMS = ae.Autoencoder(
    tuple(RNG.normal(size=shape) for shape in [(3, 5), (5, 4)]),
    tuple(RNG.normal(size=size) for size in (3, 5, 4)),
)
PATCHES = RNG.normal(size=(6, 3)).astype(np.float32)
(W1, W2), (B, C1, C2) = PARAMS
Y1 = expit(PATCHES @ W1 + C1)
Y2 = expit(Y1 @ W2 + C2)


def test_the_decoder_ties_weights_and_hidden_biases():
    expected = expit(Y2 @ W2.T + C1) @ W1.T + B
    assert_allclose(jax.jit(ae.reconstruct)(PARAMS, PATCHES), expected, atol=1e-5)
    loss = jax.jit(ae.finetune_loss)(PARAMS, PATCHES, 2 * PATCHES)
    assert loss == pytest.approx(((expected - 2 * PATCHES) ** 2).sum(1).mean() / 2, rel=1e-5)


def test_layer_losses_add_the_sparsity_term_to_their_error():
    first, second = ae.Autoencoder((W1,), (B, C1)), ae.Autoencoder((W2,), (C1, C2))
    squares = ((Y1 @ W1.T + B - PATCHES) ** 2).sum() / 2
    expected = (squares + 0.05 * ((0.1 - Y1) ** 2).sum()) / 6
    assert jax.jit(ae.layer_loss)(first, PATCHES, PATCHES) == pytest.approx(expected, rel=1e-5)
    output = expit(Y2 @ W2.T + C1)
    entropy = -(Y1 * np.log(output) + (1 - Y1) * np.log(1 - output)).sum()
    actual = jax.jit(partial(ae.layer_loss, output="cross_entropy"))(second, Y1, Y1)
    assert actual == pytest.approx((entropy + 0.05 * ((0.1 - Y2) ** 2).sum()) / 6, rel=1e-5)
    actual = jax.jit(partial(ae.layer_loss, output="squared", sparsity=0))(second, Y1, Y1)
    assert actual == pytest.approx(((output - Y1) ** 2).sum() / 12, rel=1e-5)


def test_corruption_masks_after_the_noise_and_does_not_rescale():
    values = np.asarray(jax.jit(ae.corrupt)(jax.random.key(0), np.ones((200, 200), np.float32)))
    kept = values[values != 0]
    assert_allclose([kept.size / values.size, kept.mean(), kept.std()], [0.8, 1, 0.1], rtol=0.015)


@pytest.mark.parametrize(
    ("layer", "expected_changes"),
    [(1, [True, False, True, True, False]), (2, [False, True, False, False, True])],
)
def test_pretraining_updates_only_its_own_layer(layer, expected_changes):
    settings = {"optimizer": optax.sgd(0.1), "layer": layer}

    @jax.jit
    def step(params):
        state = ae.layer_init(params, **settings)
        return ae.layer_step(jax.random.key(0), state, PATCHES, **settings)[0].params

    start = jax.tree.map(np.float32, PARAMS)
    is_unchanged = jax.tree.leaves(jax.tree.map(np.allclose, step(start), start))
    assert [not leaf for leaf in is_unchanged] == expected_changes
