"""Gradients of the log-likelihood, as differences D[·] between data and model means."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.models.boltzmann.machine import Machine, check_layers
from jaxrestore.models.dense import Layers, dot, sum_matrix


def likelihood_gradient(params: Machine, data: Layers, model: Layers) -> Machine:
    """Return the gradient of the mean log-likelihood, from N data states and M model states.

    States are (v, h₁, …, h_L), each (N or M, units).
    With x = v / σ²: D[x h₁ᵀ] for W, D[h_l h_(l+1)ᵀ] for U_l, D[x] for b, D[h_l] for c_l, and
    D[|v − b|² / 2 − vᵀW h₁] / σ² for log σ².
    """
    data, model = check_layers(params, data), check_layers(params, model)
    data_units, model_units = _scale_visible(params, data), _scale_visible(params, model)
    weights = tuple(
        _compute_pair_means(data_units, layer) - _compute_pair_means(model_units, layer)
        for layer in range(params.depth)
    )
    biases = tuple(d.mean(0) - m.mean(0) for d, m in zip(data_units, model_units, strict=True))
    data_square, model_square = (
        sum_matrix((layers[0] - params.biases[0]) ** 2) / len(layers[0]) for layers in (data, model)
    )
    squares = (data_square - model_square) / (2 * params.variance)
    return Machine(weights, biases, squares - sum_matrix(params.weights[0] * weights[0]))


def enhanced_gradient(params: Machine, data: Layers, model: Layers) -> Machine:
    """Return the enhanced gradient of a restricted machine (Cho, Raiko and Ilin, 2011).

    It does not depend on which state of a hidden unit is called 1. With x = v / σ², and x̄ and h̄
    the averages of the data and model means, it is e = Cov_data(x, h) − Cov_model(x, h) for W,
    D[x] − e h̄ for b and D[h] − eᵀx̄ for c. That of log σ² is unchanged.
    """
    if params.depth != 1:
        raise InputError(f"The enhanced gradient needs one hidden layer, got {params.depth}.")
    (pairs,), (visible, hidden), log_variance = likelihood_gradient(params, data, model)
    visible_mean, hidden_mean = jax.tree.map(
        lambda d, m: (d.mean(0) + m.mean(0)) / 2,
        _scale_visible(params, data),
        _scale_visible(params, model),
    )
    weight = pairs - jnp.outer(visible, hidden_mean) - jnp.outer(visible_mean, hidden)
    biases = (visible - dot(weight, hidden_mean), hidden - dot(visible_mean, weight))
    return Machine((weight,), biases, log_variance)


def _scale_visible(params: Machine, layers: Layers) -> Layers:
    return (layers[0] / params.variance, *layers[1:])


def _compute_pair_means(units: Layers, layer: int) -> Array:
    return dot(units[layer].T / len(units[layer]), units[layer + 1])
