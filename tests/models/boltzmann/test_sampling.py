"""Gibbs sampling, CAST, AIS and learning against enumeration."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from jaxrestore.errors import InputError
from jaxrestore.models import boltzmann as bm
from jaxrestore.models.autoencoder import init_autoencoder
from tests.models.boltzmann import enumeration as exact

SIZES = (2, 2, 1, 2)  # Few states, so that a few thousand chains measure P(h) closely.


def iterate(step, state, count):
    def body(index, state):
        return step(jax.random.fold_in(jax.random.key(0), index), state)

    return jax.device_get(jax.jit(lambda state: jax.lax.fori_loop(0, count, body, state))(state))


def to_float32(tree):
    return jax.tree.map(lambda x: np.asarray(x, np.float32), tree)


@pytest.mark.parametrize(("sizes", "beta"), [(exact.RESTRICTED, 1.0), (SIZES, 0.5)])
def test_gibbs_sweeps_keep_the_exact_distribution(sizes, beta):
    params = exact.make_machine(sizes)
    target = exact.temper(params, beta)
    start = exact.sample_states(target, 20_000)
    chains = iterate(
        lambda key, x: bm.gibbs_sweep(key, to_float32(params), x, beta), to_float32(start), 10
    )
    assert exact.compute_prior_distance(target, chains) < 0.015
    assert_allclose(np.cov(chains[0].T), np.cov(start[0].T), atol=0.05)


def test_a_restricted_sweep_starts_from_the_visible_layer():
    params, patch = exact.make_machine(exact.RESTRICTED), np.array([2.0, -3.0])
    posterior = softmax(-exact.compute_energies(params, patch[None])[0])
    visible, sweep = np.tile(patch, (20_000, 1)), jax.jit(bm.gibbs_sweep)
    for chains in visible, (visible, np.zeros((20_000, 4))):
        actual = sweep(jax.random.key(0), to_float32(params), to_float32(chains))[0]
        assert_allclose(actual.mean(0), posterior @ exact.compute_visible_means(params), atol=0.03)


@pytest.mark.parametrize("sizes", [(3, 4), (3, 2, 1, 2)])
def test_clamped_sampling_matches_the_exact_conditional(sizes):
    params, key = exact.make_machine(sizes), jax.random.key(0)
    patch, known_mask = np.array([0.5, -2, 1]), np.array([False, True, False])
    posterior, mean, covariance = exact.compute_conditional(params, patch, known_mask)
    params, patches = to_float32((params, np.tile(patch, (20_000, 1))))
    sweep = partial(bm.gibbs_sweep, params=params, known_mask=known_mask)
    chains = iterate(lambda key, x: sweep(key, chains=x), bm.mean_field(params, patches), 30)
    assert exact.compute_distance(posterior, chains) < 0.015

    patches[:, ~known_mask] = np.nan
    samples = bm.inpaint_patches(key, params, patches, known_mask, 30, return_means=False)
    for visible in chains[0], np.asarray(samples):
        assert (visible[:, 1] == -2).all()
        assert_allclose(visible.mean(0, float), mean, atol=0.03)
        assert_allclose(np.cov(visible.T), covariance, atol=0.05)


def test_inpainting_estimates_the_conditional_mean_of_each_patch():
    params = exact.make_machine((3, 2, 1, 2))
    patches, known_mask = np.random.default_rng(0).normal(size=(4, 3)), np.tri(4, 3, -1, bool)
    pairs = zip(patches, known_mask, strict=True)
    expected = [exact.compute_conditional(params, *pair)[1] for pair in pairs]
    actual = bm.inpaint_patches(jax.random.key(0), to_float32(params), patches, known_mask, 20_000)
    assert_allclose(actual, expected, atol=0.02)


def test_exact_cast_keeps_each_level_exact_and_visits_all_alike():
    params, count = exact.make_machine(SIZES), 12_000
    ladder = bm.Ladder(levels=3, base=0.0, lag=5, gamma=0.0, periodic=True)
    targets = [exact.temper(params, beta) for beta in (1, 0.5, 0)]
    weights = np.tile([exact.compute_log_partition(target) for target in targets], (count, 1))
    start = bm.couple(to_float32(exact.sample_states(params, count)), ladder)
    start = start._replace(log_weights=to_float32(weights))
    chains = iterate(lambda key, x: bm.cast_sweep(key, to_float32(params), x, ladder), start, 60)
    assert exact.compute_prior_distance(params, chains.slow) < 0.02
    assert_allclose(np.bincount(chains.level) / count, 1 / 3, atol=0.015)
    assert ((chains.age == 0) == (chains.level == 0)).all()
    for level, target in enumerate(targets):
        assert (
            exact.compute_prior_distance(target, [x[chains.level == level] for x in chains.fast])
            < 0.035
        )


def test_cast_penalises_visited_levels_and_swaps_only_old_pairs_at_level_zero():
    # Opposite states that both hold for ever show which chain ended where.
    params = to_float32(bm.Machine((np.full((1, 1), 20),), (np.full(1, -10), np.zeros(1)), 0))
    slow, fast = ((np.zeros((64, 1)), np.full((64, 1), on)) for on in (0, 1))
    age = np.repeat(np.int32([48, 49]), 32)
    start = bm.couple(to_float32(slow))._replace(fast=to_float32(fast), age=age)
    start = start._replace(log_weights=np.zeros((64, 52), np.float32), level=np.int32([0, 9] * 32))
    chains = iterate(lambda key, x: bm.cast_sweep(key, params, x), start, 1)
    swapped = (age == 49) & (chains.level == 0)
    assert swapped.any()
    assert ((chains.slow[0][:, 0] > 0) == swapped).all()
    assert ((chains.fast[0][:, 0] < 0) == swapped).all()
    assert (chains.age == np.where(swapped, 0, age + 1)).all()
    assert_allclose(chains.log_weights, np.log(11) * np.eye(52)[chains.level], rtol=1e-6)


@pytest.mark.parametrize("sizes", [exact.RESTRICTED, SIZES])
def test_ais_finds_the_partition_function(sizes):
    params = exact.make_machine(sizes)
    actual = jax.jit(partial(bm.ais, runs=100, steps=1000))(jax.random.key(0), to_float32(params))
    assert actual.log_partition == pytest.approx(exact.compute_log_partition(params), abs=0.03)
    assert 90 < actual.effective_runs <= 100


def test_samples_have_the_moments_of_the_model():
    params = exact.make_machine(exact.RESTRICTED)
    actual = jax.jit(partial(bm.sample, count=10_000, sweeps=40))(
        jax.random.key(0), to_float32(params)
    )
    expected = exact.sample_states(params, 100_000)[0]
    assert_allclose(np.mean(np.asarray(actual), 0), expected.mean(0), atol=0.04)
    assert_allclose(np.cov(np.asarray(actual).T), np.cov(expected.T), atol=0.06)


def test_sampled_means_are_those_of_the_hidden_states_at_their_probabilities():
    params = exact.make_machine(exact.RESTRICTED)
    means = bm.sample(jax.random.key(0), to_float32(params), 10_000, 40, return_means=True)
    distances = np.abs(np.asarray(means)[:, None] - exact.compute_visible_means(params)).sum(-1)
    assert distances.min(1).max() < 1e-5
    frequencies = np.bincount(distances.argmin(1), minlength=16) / len(means)
    assert_allclose(frequencies, exact.compute_prior(params), atol=0.015)


def test_x64_leaves_the_trainers_states_in_float32():
    key, patches, options = jax.random.key(0), np.ones((4, 2), "f"), {"optimizer": optax.sgd(0.1)}

    def run_trainers():
        restricted, deep = bm.init_machine(key, (2, 3)), bm.init_machine(key, (2, 3, 2))
        adaptive = bm.adaptive_init(restricted, patches, **options)
        pretraining = bm.pretrain_init(key, deep, init_autoencoder(key, (2, 2)), patches, **options)
        return (
            bm.adaptive_step(key, adaptive, patches, anneal_after=1, **options),
            bm.pretrain_step(key, pretraining, patches, **options),
            bm.sample(key, deep, 3),
            bm.ais(key, deep),
            bm.inpaint_patches(key, deep, patches, patches > 0),
        )

    with jax.enable_x64(True):
        leaves = jax.tree.leaves(jax.eval_shape(run_trainers))
    assert {leaf.dtype.name for leaf in leaves} == {"float32", "int32"}


def test_pcd_with_momentum_reaches_the_likelihood_of_the_true_model():
    true_params = exact.make_machine(exact.RESTRICTED)
    patches = exact.sample_states(true_params, 500)[0]
    optimizer = optax.sgd(0.01, momentum=0.8)
    start = to_float32(exact.make_machine(exact.RESTRICTED, seed=5))
    state = bm.pcd_init(start, to_float32(patches), optimizer=optimizer)
    step = partial(bm.pcd_step, patches=to_float32(patches), optimizer=optimizer, enhanced=True)
    learned = iterate(lambda key, state: step(key, state)[0], state, 1000).params
    before, after, best = (
        exact.compute_log_density(p, patches).mean() for p in (start, learned, true_params)
    )
    assert before < best - 0.3
    assert after > best - 0.02


def test_clamped_codes_fill_the_even_layers_and_fix_the_odd_ones():
    params = to_float32(exact.make_machine(exact.DEEP))
    codes = to_float32((np.ones((4000, 2)), np.full((4000, 2), 0.2), np.full((4000, 2), 0.7)))
    layers = jax.device_get(jax.jit(bm.clamp_codes)(jax.random.key(0), params, codes))
    assert set(np.unique([layers[2], layers[4]])) == {0, 1}
    assert_allclose([layers[2].mean(), layers[4].mean()], [0.2, 0.7], atol=0.02)
    inputs = layers[2] @ params.weights[2] + layers[4] @ params.weights[3].T + params.biases[3]
    assert_allclose(layers[3], 1 / (1 + np.exp(-inputs)), atol=1e-6)


def test_mosaic_scales_each_patch_into_its_own_cell():
    image = bm.mosaic(np.array([[2, -2, 0, 1], [0, 0, 0, 0], [0, 0, 0, -9]]))
    assert image.shape == (7, 7, 1)
    assert_allclose(image[1:3, 1:, 0], [[1, 0, 0, 0.5, 0.5, 0], [0.5, 0.75, 0, 0.5, 0.5, 0]])
    assert_allclose(image[4:6, 1:3, 0], [[0.5, 0.5], [0.5, 0]])
    with pytest.raises(InputError, match=r"\(2, 12\)"):
        bm.mosaic(np.ones((2, 12)))
