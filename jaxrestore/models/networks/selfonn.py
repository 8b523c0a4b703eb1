"""The Self-ONNs of Malik, Kiranyaz and Gabbouj, and the CNNs that they are compared with."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen
from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.layers.cpu.dispatch import dispatch_by_platform
from jaxrestore.layers.cpu.fused import Activation, Layers, apply_fused_layers
from jaxrestore.layers.generative import generative_conv
from jaxrestore.models.networks.layer_stack import LayerStack, prepare_inputs

MAX_ORDER = 32
_PAPER_CNN_WIDTHS = {1: (6, 10), 3: (11, 18), 5: (14, 24), 7: (18, 27)}


class SelfONN(LayerStack):
    """Generative layers, each followed by tanh, from (N, H, W, C) in [−1, 1] to the same.

    The defaults are the paper's SelfONN-3. `widths` and `kernel_sizes` are as in `LayerStack`.

    Attributes:
        q: The order of every layer's polynomials.
        residual: Whether the output layer is linear and is added to the input.
        dropout: The fraction of hidden feature maps dropped in training.
        normalize: Whether each pixel's hidden features are standardised before tanh.
    """

    q: int = 3
    residual: bool = False
    dropout: float = 0.0
    normalize: bool = False

    def __post_init__(self) -> None:
        _require_order(self.q)
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be in [0, 1), got {self.dropout}.")
        super().__post_init__()

    @property
    def label(self) -> str:
        return f"{type(self).__name__}-{self.q}"

    @property
    def order(self) -> int:
        return self.q

    @linen.compact
    def __call__(
        self, images: Array, train: bool = False, valid_mask: Array | None = None
    ) -> Array:
        inputs, valid_mask = prepare_inputs(images, valid_mask)
        shapes = [(self.order, *shape) for shape in self.get_kernel_shapes(images.shape[-1])]
        initial = _init_layers(self.make_rng("params") if self.is_initializing() else None, shapes)
        layers = [
            self.param(f"layer_{index}", lambda _, layer: layer, layer)
            for index, layer in enumerate(initial)
        ]
        dropout = linen.Dropout(self.dropout, deterministic=False)
        gains = [
            dropout(jnp.ones((len(images), width), inputs.dtype))
            if train and self.dropout
            else None
            for width in self.widths
        ]
        activate = _standardize_and_tanh if self.normalize else _tanh
        apply = functools.partial(_apply_layers, activate)
        if not self.is_initializing():  # Tracing the fast path would only slow `init` down.
            apply_fused = functools.partial(apply_fused_layers, activate)
            apply = functools.partial(dispatch_by_platform, apply_fused, apply)
        output = apply(layers, inputs, valid_mask, gains)
        return images + output if self.residual else jnp.tanh(output)


def _apply_layers(
    activate: Activation, layers: Layers, images: Array, valid_mask: Array, gains: Sequence[Any]
) -> Array:
    """Return the last layer's pre-activation. `apply_fused_layers` computes the same on CPU."""
    convolve = functools.partial(generative_conv, algorithm="plain")
    for layer, gain in zip(layers[:-1], gains, strict=True):
        images = activate(convolve(images, layer["kernel"], layer["bias"]), -1)
        images = jnp.where(valid_mask, images if gain is None else images * gain[:, None, None], 0)
    return convolve(images, layers[-1]["kernel"], layers[-1]["bias"])


def _tanh(feature_maps: Array, channel_axis: int) -> Array:
    return jnp.tanh(feature_maps)


def _standardize_and_tanh(feature_maps: Array, channel_axis: int) -> Array:
    return jnp.tanh(jax.nn.standardize(feature_maps, channel_axis, epsilon=1e-2))


def _init_layers(key: Array | None, shapes: list[tuple[int, ...]]) -> list[dict[str, Any]]:
    """Draw (Q, k, k, C, O) kernels and their biases from U(±1/√(k·k·C)); zeros without a key."""
    size = sum(math.prod(shape) + shape[-1] for shape in shapes)
    # One draw for all layers compiles several times faster than one for each.
    values: Any = np.zeros(size, np.float32)
    values = values if key is None else jax.random.uniform(key, (size,), jnp.float32, -1, 1)
    layers, start = [], 0
    for shape in shapes:
        middle, bound = start + math.prod(shape), math.prod(shape[1:4]) ** -0.5
        kernel, bias = values[start:middle].reshape(shape), values[middle : middle + shape[-1]]
        layers.append({"kernel": bound * kernel, "bias": bound * bias})
        start = middle + shape[-1]
    return layers


def _require_order(q: int) -> None:
    if not 1 <= q <= MAX_ORDER:
        raise InputError(f"q must be positive and at most {MAX_ORDER}, got {q}.")


class CNN(SelfONN):
    """CNN-Q: ordinary convolutions, by default widened to the parameter count of SelfONN-Q."""

    widths: tuple[int, ...] = ()
    q: int = 1

    def __post_init__(self) -> None:
        _require_order(self.q)
        self.widths = self.widths or find_matching_widths(self.q)
        super().__post_init__()

    @property
    def order(self) -> int:
        return 1


@functools.cache
def find_matching_widths(q: int) -> tuple[int, int]:
    """Return the paper's widths for CNN-Q, or else the closest match in about its proportions."""
    if q in _PAPER_CNN_WIDTHS:
        return _PAPER_CNN_WIDTHS[q]
    expected = SelfONN(q=q, parent=None).count_macs_per_pixel(1)
    # The paper's second layers are 1.5 to 1.72 times as wide as its first.
    candidates = [(a, b) for a in range(6, 50) for b in range(a, 2 * a) if 1.5 <= b / a <= 1.75]
    return min(
        candidates,
        key=lambda widths: abs(LayerStack(widths, parent=None).count_macs_per_pixel(1) - expected),
    )
