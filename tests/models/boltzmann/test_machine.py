"""Energies, conditionals, mean field and gradients against enumeration."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax

from jaxrestore.errors import InputError
from jaxrestore.models import boltzmann as bm
from tests.models.boltzmann import enumeration as exact

both_depths = pytest.mark.parametrize("sizes", [exact.RESTRICTED, exact.DEEP])
PATCHES = np.random.default_rng(1).normal(size=(5, 2))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def pair_with_all_states(params, patch):
    hidden = exact.enumerate_hidden_states(params)
    return (np.tile(patch, (len(hidden[0]), 1)), *hidden)


def test_partition_function_matches_quadrature_of_the_free_energy():
    params, axis = exact.make_machine(exact.RESTRICTED), np.arange(-12, 12, 0.2)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    integral = logsumexp(-np.asarray(jax.jit(bm.free_energy)(params, grid))) + 2 * np.log(0.2)
    assert integral == pytest.approx(exact.compute_log_partition(params), abs=1e-9)


@both_depths
def test_energy_and_tempered_free_energy_match_enumeration(sizes):
    params = exact.make_machine(sizes)
    layers = pair_with_all_states(params, PATCHES[0])
    assert_allclose(jax.jit(bm.energy)(params, layers), exact.compute_energies(params, PATCHES)[0])
    even = np.concatenate(layers[::2], axis=1)
    same_even = (even[:, None] == even).all(-1)
    for beta in (1.0, 0.6, 0.0):
        energies = exact.compute_energies(exact.temper(params, beta), PATCHES)[0]
        actual = jax.jit(bm.free_energy)(params, layers, np.full(len(even), beta))
        assert_allclose(actual, -logsumexp(-energies, axis=1, b=same_even))


def test_conditionals_match_enumeration():
    params = exact.make_machine(exact.DEEP)
    layers = pair_with_all_states(params, PATCHES[0])
    posterior = softmax(-exact.compute_energies(params, PATCHES)[0])
    actual = jax.jit(lambda: [bm.hidden_probabilities(params, layers, k) for k in (1, 2, 3, 4)])()
    for layer, probabilities in enumerate(actual, 1):
        rest = np.concatenate(layers[:layer] + layers[layer + 1 :], axis=1)
        weights = (rest[:, None] == rest).all(-1) * posterior
        assert_allclose(probabilities, weights @ layers[layer] / weights.sum(1, keepdims=True))


def test_a_restricted_machine_takes_bare_patches():
    params = exact.make_machine(exact.RESTRICTED)
    expected = softmax(-exact.compute_energies(params, PATCHES), 1)
    expected = expected @ exact.enumerate_hidden_states(params)[0]
    assert_allclose(
        jax.jit(bm.hidden_probabilities, static_argnums=2)(params, PATCHES, 1), expected
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda params: bm.hidden_probabilities(params, PATCHES, 1), "at least 3"),
        (lambda params: bm.hidden_probabilities(params, PATCHES, 0), "layer must be"),
        (lambda params: bm.free_energy(params, PATCHES), "at least 5"),
        (lambda params: bm.energy(params, PATCHES), "at least 5"),
        (lambda params: bm.variational_bound(params, PATCHES), "at least 5"),
        (lambda params: bm.mean_field_update(params, PATCHES), "at least 4"),
        (lambda params: bm.likelihood_gradient(params, PATCHES, PATCHES), "at least 5"),
        (lambda params: bm.gibbs_sweep(jax.random.key(0), params, PATCHES), "at least 5"),
        (lambda params: bm.couple(PATCHES), "must be a tuple"),
        (lambda params: bm.mean_field(params, PATCHES.T), r"got shapes \[\(2, 5\)\]"),
        (lambda params: bm.mean_field(params, PATCHES, known_mask=np.ones(5)), "known_mask must"),
        (lambda params: bm.project_filters(params, 5), "layer must be"),
    ],
)
def test_rejects_arguments_that_would_be_misread(call, message):
    with pytest.raises(InputError, match=message):
        call(exact.make_machine(exact.DEEP))


@both_depths
def test_clamped_mean_field_is_exact_to_first_order_in_the_weights(sizes):
    params, known_mask = exact.make_machine(sizes), np.array([True, False])
    params = params._replace(weights=tuple(0.05 * weight for weight in params.weights))
    patches = np.where(known_mask, PATCHES, np.nan)
    visible, *hidden = bm.mean_field(params, patches, known_mask=known_mask)
    states = np.concatenate(exact.enumerate_hidden_states(params), axis=1)
    for index, patch in enumerate(PATCHES):
        posterior, mean, _ = exact.compute_conditional(params, patch, known_mask)
        assert_allclose(visible[index], mean, atol=1e-4)
        assert_allclose(np.concatenate(hidden, axis=1)[index], posterior @ states, atol=5e-4)


@pytest.mark.parametrize("layer", [1, 2, 3, 4])
def test_projected_filters_are_the_effect_of_a_unit_at_small_weights(layer):
    params = exact.make_machine(exact.DEEP)
    weights = tuple(1e-2 * weight for weight in params.weights)
    params = bm.Machine(weights, tuple(map(np.zeros_like, params.biases)), 0.0)
    units, prior = exact.enumerate_hidden_states(params)[layer - 1], exact.compute_prior(params)
    on, off = (prior * x.T / (prior @ x)[:, None] for x in (units, 1 - units))
    expected = (on - off) @ exact.compute_visible_means(params)
    # The slope of the sigmoid at 0 is 1/4.
    assert_allclose(bm.project_filters(params, layer) / 4 ** (layer - 1), expected, rtol=0.01)


def test_mean_field_raises_a_true_lower_bound():
    params = exact.make_machine(exact.DEEP)

    @jax.jit
    def run_updates():
        states = [bm.mean_field_init(params, PATCHES)]
        for indices in [params.even, params.odd] * 3:
            states.append(bm.update_layers(params, states[-1], indices))
        return states, [bm.variational_bound(params, layers) for layers in states]

    states, bounds = run_updates()
    assert (np.diff(bounds, axis=0) > 0).all()
    assert (
        bounds[-1]
        < exact.compute_log_density(params, PATCHES) + exact.compute_log_partition(params)
    ).all()
    below = PATCHES / 0.6
    for layer, factor in enumerate([2, 2, 2, 1]):
        below = expit(factor * below @ params.weights[layer] + params.biases[layer + 1])
        assert_allclose(states[0][layer + 1], below)
    denoised = jax.jit(partial(bm.reconstruct, iterations=3))(params, PATCHES)
    assert_allclose(denoised, params.biases[0] + states[-1][1] @ params.weights[0].T)


def test_restricted_likelihood_is_exact_even_where_units_saturate():
    params, patches = exact.make_machine(exact.RESTRICTED), np.r_[PATCHES, 1e4 * PATCHES]
    actual = jax.jit(bm.log_likelihood)(params, patches, exact.compute_log_partition(params))
    assert_allclose(actual, exact.compute_log_density(params, patches))


def test_free_energy_is_differentiable_where_inputs_are_zero():
    params = jax.tree.map(np.zeros_like, exact.make_machine(exact.RESTRICTED))
    slope = jax.jit(jax.grad(lambda params: bm.free_energy(params, PATCHES).mean()))(params)
    assert_allclose(slope.biases[1], -0.5)


@both_depths
def test_gradient_matches_finite_differences_of_the_likelihood(sizes):
    params = exact.make_machine(sizes)
    data = pair_with_all_states(params, PATCHES[0])
    model = (exact.compute_visible_means(params), *data[1:])

    # The gradient is linear in the pair's statistics, so pairs of to_float32 states are averaged.
    def compute_pair_gradient(data, model):
        rows = jax.tree.map(lambda x: x[None], (data, model))
        return ravel_pytree(bm.likelihood_gradient(params, *rows))[0]

    pairs = jax.jit(jax.vmap(jax.vmap(compute_pair_gradient, (None, 0)), (0, None)))(data, model)
    posterior = softmax(-exact.compute_energies(params, PATCHES)[0])
    actual = np.einsum("d,m,dmk->k", posterior, exact.compute_prior(params), pairs)
    actual[-1] -= sizes[0] / 2  # The model's v varies about the mean that stood in for it.

    leaves, tree = jax.tree.flatten(jax.tree.map(np.array, params))
    expected = []
    for leaf in leaves:
        for index in np.ndindex(leaf.shape):
            sides = []
            for shift in (1e-5, -2e-5):
                leaf[index] += shift
                sides.append(exact.compute_log_density(tree.unflatten(leaves), PATCHES[:1])[0])
            leaf[index] += 1e-5
            expected.append((sides[0] - sides[1]) / 2e-5)
    assert_allclose(actual, expected, atol=1e-9)


def flip(params, data, model):
    """Exchange the two states of hidden unit 0."""
    (weight,), (visible, hidden), log_variance = params
    sign = np.array([-1, 1, 1, 1])
    return (
        bm.Machine((weight * sign,), (visible + weight[:, 0], hidden * sign), log_variance),
        data,
        model,
    )


def shift(params, data, model):
    """Move the origin of the pixels."""
    (weight,), (visible, hidden), log_variance = params
    by = np.array([0.7, -1.2])
    biases = (visible - by, hidden + by @ weight / np.exp(log_variance))
    return bm.Machine((weight,), biases, log_variance), data - by, model - by


@pytest.mark.parametrize("change", [flip, shift])
def test_only_the_enhanced_step_commutes_with_a_change_of_coordinates(change):
    start = exact.make_machine(exact.RESTRICTED), PATCHES, PATCHES[:3] ** 2

    def compute_mismatch(gradient):
        @jax.jit
        def step(params, data, model):
            slope = gradient(params, bm.mean_field(params, data), bm.mean_field(params, model))
            if change is shift:
                slope = slope._replace(log_variance=0.0)
            return jax.tree.map(lambda x, g: x + 0.1 * g, params, slope), data, model

        orders = step(*change(*start))[0], change(*jax.device_get(step(*start)))[0]
        return max(
            jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - np.array(b)).max(), *orders))
        )

    assert compute_mismatch(bm.enhanced_gradient) < 1e-12
    assert compute_mismatch(bm.likelihood_gradient) > 1e-3


def test_gains_of_candidate_rates_approach_the_exact_ones():
    params, direction = (exact.make_machine(exact.RESTRICTED, seed) for seed in (0, 3))
    rates, samples = np.array([-0.1, 0.05, 0.1]), exact.sample_states(params, 100_000)[0]
    gains = jax.jit(bm.likelihood_gains)(params, direction, rates, PATCHES, samples)
    for rate, gain in zip(rates, gains, strict=True):
        candidate = jax.tree.map(lambda x, g, rate=rate: x + rate * g, params, direction)
        expected = exact.compute_log_density(candidate, PATCHES) - exact.compute_log_density(
            params, PATCHES
        )
        assert gain == pytest.approx(expected.mean(), abs=0.004)


def test_adaptive_rate_rises_to_its_bound_falls_when_overshooting_and_anneals():
    params = exact.make_machine(exact.RESTRICTED)
    patches = np.random.default_rng(0).normal(3, 1, (256, 2))

    @jax.jit
    def run_steps(rate, scale):
        optimizer = optax.sgd(rate)
        state = bm.adaptive_init(params, 0 * patches, optimizer=optimizer)
        state = state._replace(pending=patches, rate_scale=scale)
        step = partial(bm.adaptive_step, optimizer=optimizer, anneal_after=3)
        keys = jax.random.split(jax.random.key(0), 6)
        return jax.lax.scan(lambda state, key: step(key, state, patches), state, keys)[1]

    rising = [0.98 * 1.01, 0.98 * 1.01**2, 1, 1, 1 / 2, 1 / 3]
    assert_allclose(run_steps(1e-4, np.float64(0.98))["rate_scale"], rising)
    assert run_steps(3.0, np.float64(1))["rate_scale"][0] == pytest.approx(0.99)
