"""Layer-wise pretraining and fine-tuning. Losses are summed over units and averaged over rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrestore.models.autoencoder.network import (
    SPARSITY_TARGET,
    Autoencoder,
    decode,
    encode,
    reconstruct,
)
from jaxrestore.models.dense import Metrics, replace_at, softplus
from jaxrestore.models.random_sampling import sample_bernoulli, sample_normal

NOISE = 0.1
MASKING = 0.2
SPARSITY_WEIGHT = 0.1
ERRORS = {
    "linear": lambda z, clean: (z - clean) ** 2 / 2,
    "squared": lambda z, clean: (jax.nn.sigmoid(z) - clean) ** 2 / 2,
    "cross_entropy": lambda z, clean: softplus(z) - clean * z,
}


class AutoencoderState(NamedTuple):
    """The state of a trainer between updates.

    Attributes:
        params: The whole autoencoder.
        opt_state: The state of the optimiser.
        output_bias: While a layer is pretrained, the bias of its reconstruction.
    """

    params: Autoencoder
    opt_state: optax.OptState
    output_bias: Array | None = None


def corrupt(key: Array, inputs: Array, noise: float = NOISE, masking: float = MASKING) -> Array:
    """Add Gaussian noise of deviation `noise`, then zero each value with probability `masking`.

    `inputs` is (N, units): standardised patches, or the codes of a lower layer.
    """
    noise_key, mask_key = jax.random.split(key)
    if noise:
        inputs = inputs + noise * sample_normal(noise_key, inputs.shape, inputs.dtype)
    return inputs * sample_bernoulli(mask_key, jnp.full_like(inputs, 1 - masking))


def layer_loss(
    layer: Autoencoder,
    corrupted: Array,
    clean: Array,
    *,
    output: str = "linear",
    sparsity: float = SPARSITY_WEIGHT,
) -> Array:
    """Return a one-layer autoencoder's error on (N, units) inputs, plus λ/2 · Σⱼ (0.1 − yⱼ)².

    λ is `sparsity` and y the code of `corrupted`. With z the decoder's output, the error is
    |z − clean|² / 2 if `output` is "linear", |sigmoid(z) − clean|² / 2 if it is "squared", and the
    cross-entropy of sigmoid(z) if it is "cross_entropy".
    """
    code = encode(layer, corrupted)[-1]
    error = ERRORS[output](decode(layer, code), clean)
    return (error.sum() + sparsity / 2 * ((SPARSITY_TARGET - code) ** 2).sum()) / len(clean)


def finetune_loss(params: Autoencoder, corrupted: Array, clean: Array) -> Array:
    """Return the mean over (N, p) patches of |reconstruct(corrupted) − clean|² / 2."""
    return ((reconstruct(params, corrupted) - clean) ** 2).sum() / (2 * len(clean))


def layer_init(
    params: Autoencoder, *, optimizer: optax.GradientTransformation, layer: int = 1
) -> AutoencoderState:
    """Return the state from which `layer_step` pretrains `layer`, counted from 1."""
    input_bias = params.biases[layer - 1]
    # A copy, so that a loop may donate the state.
    output_bias = jnp.array(input_bias) if layer == 1 else jnp.zeros_like(input_bias)
    return AutoencoderState(
        params, optimizer.init(_extract_layer(params, output_bias, layer)), output_bias
    )


def layer_step(
    key: Array,
    state: AutoencoderState,
    patches: Array,
    *,
    optimizer: optax.GradientTransformation,
    layer: int = 1,
    noise: float = NOISE,
    masking: float = MASKING,
    sparsity: float = SPARSITY_WEIGHT,
    upper_loss: str = "squared",
) -> tuple[AutoencoderState, Metrics]:
    """Lower `layer_loss` of one layer on the clean codes of (N, p) patches in the layer below.

    Layers above the first get masking only, and `upper_loss`. "loss" is reported per unit.
    """
    params, opt_state, output_bias = state
    assert output_bias is not None, "Start from layer_init."
    clean = encode(Autoencoder(params.weights[: layer - 1], params.biases[:layer]), patches)[-1]
    corrupted = corrupt(key, clean, noise if layer == 1 else 0, masking)
    layer_params = _extract_layer(params, output_bias, layer)
    loss, grads = jax.value_and_grad(layer_loss)(
        layer_params,
        corrupted,
        clean,
        output="linear" if layer == 1 else upper_loss,
        sparsity=sparsity,
    )
    updates, opt_state = optimizer.update(grads, opt_state, layer_params)
    (weight,), (output_bias, hidden_bias) = optax.apply_updates(layer_params, updates)
    biases = replace_at(params.biases, layer, hidden_bias)
    if layer == 1:
        biases = replace_at(biases, 0, output_bias)
    params = Autoencoder(replace_at(params.weights, layer - 1, weight), biases)
    return AutoencoderState(params, opt_state, output_bias), {"loss": loss / clean.shape[1]}


def finetune_init(
    params: Autoencoder, *, optimizer: optax.GradientTransformation
) -> AutoencoderState:
    """Return the state from which `finetune_step` trains all layers together."""
    return AutoencoderState(params, optimizer.init(params))


def finetune_step(
    key: Array,
    state: AutoencoderState,
    patches: Array,
    *,
    optimizer: optax.GradientTransformation,
    noise: float = NOISE,
    masking: float = MASKING,
) -> tuple[AutoencoderState, Metrics]:
    """Lower `finetune_loss` on (N, p) patches. "loss" is reported per pixel."""
    corrupted = corrupt(key, patches, noise, masking)
    loss, grads = jax.value_and_grad(finetune_loss)(state.params, corrupted, patches)
    updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
    params = optax.apply_updates(state.params, updates)
    return AutoencoderState(params, opt_state), {"loss": loss / patches.shape[1]}


def _extract_layer(params: Autoencoder, output_bias: Array, layer: int) -> Autoencoder:
    """Return `layer` as a one-layer autoencoder."""
    return Autoencoder((params.weights[layer - 1],), (output_bias, params.biases[layer]))
