"""What the Self-ONN, the CNN and the ONN share: convolutional layers at full resolution."""

from itertools import pairwise

import jax.numpy as jnp
from flax import linen
from jax import Array

from jaxrestore.errors import InputError, require_positive

PAPER_KERNEL_SIZES = (11, 7, 3)
_MAX_LAYERS, _MAX_KERNEL_SIZE = 256, 63
_MAX_INPUT = 8.0  # So that no power of a hot pixel overflows.


class LayerStack(linen.Module):
    """The fields and shapes of a stack of layers with zero "same" padding.

    Attributes:
        widths: The neurons in each hidden layer. The output layer has one for each channel.
        kernel_sizes: The odd side of each layer's kernels, the output layer's last. By default
            the paper's 11, 7 and 3, continued with 3.
    """

    widths: tuple[int, ...] = (6, 10)
    kernel_sizes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self.widths = tuple(self.widths)
        layer_count = len(self.widths) + 1
        if not 2 <= layer_count <= _MAX_LAYERS:
            raise InputError(f"widths needs 1 to {_MAX_LAYERS - 1} entries, got {layer_count - 1}.")
        default_sizes = (*PAPER_KERNEL_SIZES[:2], *(3,) * layer_count)[: layer_count - 1]
        self.kernel_sizes = tuple(self.kernel_sizes) or (*default_sizes, PAPER_KERNEL_SIZES[-1])
        require_positive(widths=min(self.widths))
        if len(self.kernel_sizes) != layer_count:
            raise InputError(
                f"kernel_sizes needs one entry more than widths={self.widths}, for the output "
                f"layer; got {self.kernel_sizes}."
            )
        if any(size not in range(1, _MAX_KERNEL_SIZE + 1, 2) for size in self.kernel_sizes):
            raise InputError(
                f"kernel_sizes must be odd, from 1 to {_MAX_KERNEL_SIZE}; got {self.kernel_sizes}."
            )
        super().__post_init__()

    @property
    def margin(self) -> int:
        return sum(size // 2 for size in self.kernel_sizes)

    @property
    def order(self) -> int:
        """The weights for each connection and tap."""
        return 1

    @linen.nowrap
    def get_kernel_shapes(self, channels: int) -> list[tuple[int, ...]]:
        """Return each layer's (size, size, inputs, outputs)."""
        features = pairwise((channels, *self.widths, channels))
        return [(size, size, *pair) for size, pair in zip(self.kernel_sizes, features, strict=True)]

    @linen.nowrap
    def count_macs_per_pixel(self, channels: int) -> int:
        """Every weight and bias acts once on each pixel, as the Self-ONN paper counts."""
        shapes = self.get_kernel_shapes(channels)
        return sum((self.order * size**2 * inputs + 1) * out for size, _, inputs, out in shapes)


def prepare_inputs(images: Array, valid_mask: Array | None) -> tuple[Array, Array]:
    """Return (N, H, W, C) images, limited and zero where invalid, and their (N, H, W, 1) mask."""
    if images.ndim != 4:
        raise InputError(f"images must have shape (N, H, W, C), got {images.shape}.")
    images = jnp.clip(images, -_MAX_INPUT, _MAX_INPUT)
    if valid_mask is None:
        return images, jnp.ones((*images.shape[:-1], 1), bool)
    return jnp.where(valid_mask, images, 0), valid_mask
