"""The operational neural network of Kiranyaz et al., which Self-ONNs are compared with."""

import jax
import jax.numpy as jnp
from flax import linen
from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.layers.operational import operational_conv
from jaxrestore.layers.operators import init_operational_weights, resolve_operator_set, steepness
from jaxrestore.models.networks.layer_stack import LayerStack, prepare_inputs

_DEFAULT_SET, _OUTPUT_SET = 9, 0


class ONN(LayerStack):
    """Operational layers from (N, H, W, C) in [−1, 1] to the same. The last has operator set 0.

    One departure from the authors. They limit steep operators by scaling each sample's responses
    to at most 4, which makes every output depend on the whole image, so that tiles would not
    match. Here each kernel is stored multiplied by its set's `steepness` instead, so that a
    gradient step moves an output no further than it would in a CNN.

    Attributes:
        operator_sets: Each hidden layer's index into `OPERATOR_SETS`. By default all are 9: sine,
            sum and lin-cut.
    """

    operator_sets: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self.operator_sets = tuple(self.operator_sets) or (_DEFAULT_SET,) * len(self.widths)
        if len(self.operator_sets) != len(self.widths):
            raise InputError(
                f"operator_sets needs one index for each of the {len(self.widths)} hidden layers, "
                f"got {self.operator_sets}."
            )
        for set_index in self.operator_sets:
            resolve_operator_set(set_index)
        super().__post_init__()

    @property
    def label(self) -> str:
        return "ONN"

    @linen.compact
    def __call__(self, images: Array, valid_mask: Array | None = None) -> Array:
        images, valid_mask = prepare_inputs(images, valid_mask)
        shapes = self.get_kernel_shapes(images.shape[-1])
        for index, set_index in enumerate((*self.operator_sets, _OUTPUT_SET)):
            layer = self.param(f"layer_{index}", _init_layer, shapes[index], set_index)
            kernel = layer["kernel"] / steepness(set_index)
            images = operational_conv(images, kernel, layer["bias"], operators=set_index)
            images = jnp.where(valid_mask, images, 0)
        return images


def _init_layer(key: Array, shape: tuple[int, ...], set_index: int) -> dict[str, Array]:
    """Draw a (k, k, C, O) kernel and its bias from U(±1/k²)."""
    kernel_key, bias_key = jax.random.split(key)
    tap_count = shape[0] * shape[1]
    return {
        "kernel": steepness(set_index) * init_operational_weights(kernel_key, shape, tap_count),
        "bias": init_operational_weights(bias_key, shape[-1:], tap_count),
    }
