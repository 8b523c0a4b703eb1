"""Two-stage pretraining (Cho, Raiko, Ilin and Karhunen, 2012).

Stage one trains an autoencoder. In stage two its codes fill the even layers, which turns the deep
machine into a restricted one between its even and its odd layers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrestore.models.autoencoder.network import Autoencoder, encode
from jaxrestore.models.boltzmann.cast import CASTState, CoupledChains, cast_init, cast_step
from jaxrestore.models.boltzmann.inference import update_layers
from jaxrestore.models.boltzmann.machine import Machine
from jaxrestore.models.boltzmann.pcd import VARIANCE_FLOOR
from jaxrestore.models.dense import Layers, Metrics, replace_at
from jaxrestore.models.random_sampling import sample_bernoulli


class PretrainState(NamedTuple):
    """`CASTState`, and the trained autoencoder, which stays fixed."""

    params: Machine
    opt_state: optax.OptState
    chains: CoupledChains
    encoder: Autoencoder


def clamp_codes(key: Array, params: Machine, codes: Layers) -> Layers:
    """Return data states from `codes` = (v, q₂, q₄, …), which is what `encode` returns.

    Even layers are drawn as h_l ~ Bernoulli(q_l), and odd layers get their exact probabilities.
    """
    visible, *hidden = codes
    layers = (visible, *(jnp.zeros((len(visible), len(bias))) for bias in params.biases[1:]))
    for layer, code in zip(params.even, hidden, strict=True):
        layers = replace_at(layers, layer, sample_bernoulli(jax.random.fold_in(key, layer), code))
    return update_layers(params, layers, params.odd)


def pretrain_init(
    key: Array,
    params: Machine,
    encoder: Autoencoder,
    patches: Array,
    *,
    optimizer: optax.GradientTransformation,
) -> PretrainState:
    """Start stage two at (M, p) patches. `encoder` has a layer for each even hidden layer."""
    data = clamp_codes(key, params, encode(encoder, patches))
    return PretrainState(*cast_init(params, data, optimizer=optimizer), encoder)


def pretrain_step(
    key: Array,
    state: PretrainState,
    patches: Array,
    *,
    optimizer: optax.GradientTransformation,
    min_variance: float = VARIANCE_FLOOR,
) -> tuple[PretrainState, Metrics]:
    """Raise the joint likelihood of (N, p) patches and their codes by one `cast_step`."""
    code_key, chain_key = jax.random.split(key)
    data = clamp_codes(code_key, state.params, encode(state.encoder, patches))
    cast_state = CASTState(state.params, state.opt_state, state.chains)
    cast_state, metrics = cast_step(
        chain_key, cast_state, data, optimizer=optimizer, min_variance=min_variance
    )
    return PretrainState(*cast_state, state.encoder), metrics
