"""Tiny Boltzmann machines solved exactly, in NumPy float64, by listing every hidden state."""

from itertools import pairwise, product

import numpy as np
from scipy.special import logsumexp, softmax

from jaxrestore.models.boltzmann import Machine

RESTRICTED, DEEP = (2, 4), (2, 3, 2, 1, 2)


def make_machine(sizes, seed=0):
    rng = np.random.default_rng(seed)
    weights = tuple(rng.normal(0, 0.7, shape) for shape in pairwise(sizes))
    return Machine(weights, tuple(rng.normal(0, 0.5, n) for n in sizes), np.log(0.6))


def temper(params, beta):
    weights, biases = (tuple(beta * x for x in part) for part in params[:2])
    return Machine(weights, biases, np.log(beta * np.exp(params.log_variance) + 1 - beta))


def enumerate_hidden_states(params):
    """Return every hidden state, as one (states, units) array for each layer."""
    sizes = [len(bias) for bias in params.biases[1:]]
    states = np.array(list(product([0.0, 1.0], repeat=sum(sizes))))
    return tuple(np.split(states, np.cumsum(sizes)[:-1], axis=1))


def _compute_hidden_terms(params, hidden):
    total = sum(h @ c for h, c in zip(hidden, params.biases[1:], strict=True))
    for (below, above), weight in zip(pairwise(hidden), params.weights[1:], strict=True):
        total = total + np.einsum("nj,jk,nk->n", below, weight, above)
    return total


def compute_energies(params, visible):
    """Return the (N, states) energies of each patch with each hidden state."""
    hidden, variance = enumerate_hidden_states(params), np.exp(params.log_variance)
    squares = ((visible - params.biases[0]) ** 2).sum(1, keepdims=True)
    coupling = visible @ params.weights[0] @ hidden[0].T
    return (squares / 2 - coupling) / variance - _compute_hidden_terms(params, hidden)


def compute_visible_means(params):
    return params.biases[0] + enumerate_hidden_states(params)[0] @ params.weights[0].T


def _compute_log_weights(params):
    bias, variance = params.biases[0], np.exp(params.log_variance)
    gaussian = ((compute_visible_means(params) ** 2).sum(1) - bias @ bias) / (2 * variance)
    volume = len(bias) / 2 * np.log(2 * np.pi * variance)
    return _compute_hidden_terms(params, enumerate_hidden_states(params)) + gaussian + volume


def compute_log_partition(params):
    return logsumexp(_compute_log_weights(params))


def compute_prior(params):
    return softmax(_compute_log_weights(params))


def compute_log_density(params, visible):
    return logsumexp(-compute_energies(params, visible), axis=1) - compute_log_partition(params)


def sample_states(params, count, seed=0):
    rng = np.random.default_rng(seed)
    indices = rng.choice(len(compute_prior(params)), count, p=compute_prior(params))
    mean = compute_visible_means(params)[indices]
    visible = rng.normal(mean, np.exp(params.log_variance / 2))
    return (visible, *(layer[indices] for layer in enumerate_hidden_states(params)))


def compute_conditional(params, patch, known_mask):
    """Return P(h | known pixels) over all hidden states, and the mean and covariance of v."""
    means, variance = compute_visible_means(params), np.exp(params.log_variance)
    squares = ((patch - means)[:, known_mask] ** 2).sum(1)
    posterior = softmax(_compute_log_weights(params) - squares / (2 * variance))
    means = np.where(known_mask, patch, means)
    covariance = np.cov(means.T, aweights=posterior, bias=True) + variance * np.diag(~known_mask)
    return posterior, posterior @ means, covariance


def compute_prior_distance(params, chains):
    return compute_distance(compute_prior(params), chains)


def compute_distance(probabilities, chains):
    """Return the total variation from P(h) = `probabilities` of chains that may hold means."""
    units = np.concatenate(chains[1:], axis=1)
    joint = np.ones((len(units), 1))
    for unit in units.T:
        joint = (joint[:, :, None] * np.c_[1 - unit, unit][:, None]).reshape(len(units), -1)
    return np.abs(joint.mean(0) - probabilities).sum() / 2
