"""The encoder and the decoder, which share their weights and hidden biases."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrestore.models.dense import Layers, dot

SPARSITY_TARGET = 0.1


class Autoencoder(NamedTuple):
    """The parameters of an autoencoder with k encoder layers.

    Attributes:
        weights: W₁ … W_k; W_l has shape (units of layer l − 1, units of layer l).
        biases: The output bias b, then the hidden biases c₁ … c_k.
    """

    weights: Layers
    biases: Layers


def init_autoencoder(key: Array, sizes: Sequence[int]) -> Autoencoder:
    """Return untrained parameters for layers of `sizes` units, the pixels first.

    Weights are uniform on ±√(6 / (fan in + fan out)). Hidden units start at the sparsity target:
    with zero biases the paper's rate diverges on patches of 8×8 and more.
    """
    init_weight = jax.nn.initializers.glorot_uniform()
    shapes = list(pairwise(sizes))
    keys = jax.random.split(key, len(shapes))
    weights = tuple(
        init_weight(key, shape, jnp.float32) for key, shape in zip(keys, shapes, strict=True)
    )
    logit = math.log(SPARSITY_TARGET / (1 - SPARSITY_TARGET))
    hidden = (jnp.full(size, logit, jnp.float32) for size in sizes[1:])
    return Autoencoder(weights, (jnp.zeros(sizes[0], jnp.float32), *hidden))


def encode(params: Autoencoder, patches: Array) -> Layers:
    """Return y₀ … y_k, where y₀ is the (N, p) `patches` and y_l = sigmoid(y_(l−1) W_l + c_l)."""
    layers = [patches]
    for weight, bias in zip(params.weights, params.biases[1:], strict=True):
        layers.append(jax.nn.sigmoid(dot(layers[-1], weight) + bias))
    return tuple(layers)


def decode(params: Autoencoder, code: Array) -> Array:
    """Return (N, p) patches d₁ W₁ᵀ + b; d_k = `code`, d_l = sigmoid(d_(l+1) W_(l+1)ᵀ + c_l)."""
    for layer in range(len(params.weights) - 1, 0, -1):
        code = jax.nn.sigmoid(dot(code, params.weights[layer].T) + params.biases[layer])
    return dot(code, params.weights[0].T) + params.biases[0]


def reconstruct(params: Autoencoder, patches: Array) -> Array:
    """Denoise (N, p) standardised patches: encode them, then decode."""
    return decode(params, encode(params, patches)[-1])
