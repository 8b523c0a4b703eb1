"""Several generative layers on CPU, run block by block so that feature maps stay in cache."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxrestore.layers.cpu.blocks import fits_one_block, map_blocks
from jaxrestore.layers.cpu.planar import correlate_planar
from jaxrestore.layers.geometry import round_up

Layers: TypeAlias = Sequence[Mapping[str, Array]]  # "kernel" (Q, k, k, C, O) with k odd; "bias".
Activation: TypeAlias = Callable[[Array, int], Array]  # Of feature maps and their channel axis.

_FRAME = 4  # Zeros after a small image, which serve as the padding of every layer.


def apply_fused_layers(
    activate: Activation, layers: Layers, images: Array, valid_mask: Array, gains: Sequence[Any]
) -> Array:
    """Return the last layer's pre-activation for (N, H, W, C) images.

    Each hidden layer's output is `activate(bias + Σ_q correlate(x**q, kernel[q − 1]))`, times its
    (N, O) entry of `gains` unless that is None, and zero where `valid_mask` (N, H, W, 1) is False.
    """
    apply = functools.partial(_apply_to_image, activate, layers)
    if len(images) == 1:
        return apply(jax.tree.map(lambda leaf: leaf[0], (images, valid_mask, gains)))[None]
    return jax.lax.map(apply, (images, valid_mask, gains))


def _apply_to_image(activate: Activation, layers: Layers, example: tuple) -> Array:
    image, valid_mask, gains = example
    height, width, _ = image.shape
    # The mask is a last channel, so that every block and its zero padding carry their own.
    planes = jnp.concatenate([image.swapaxes(1, 2), valid_mask.swapaxes(1, 2)], axis=1)
    if fits_one_block(height, width):
        rows, columns = round_up(height + _FRAME, 2), round_up(width + _FRAME, 4)
        framed = jnp.pad(planes, ((0, rows - height), (0, 0), (0, columns - width)))
        output = _apply_to_block(activate, None, (layers, gains), framed)[:height, :, :width]
    else:
        margin = sum(layer["kernel"].shape[1] // 2 for layer in layers)
        apply = functools.partial(_apply_to_block, activate, margin)
        output = map_blocks(apply, (layers, gains), planes, (2 * margin + 1,) * 2)
    return output.swapaxes(1, 2)


def _apply_to_block(
    activate: Activation, margin: int | None, operands: tuple, block: Array, *_: Array
) -> Array:
    """Map an (H, C + 1, W) block that has a frame of zeros, or else `margin` pixels to discard."""
    layers, gains = operands
    block, valid_mask = block[:, :-1], block[:, -1:] > 0
    for index, layer in enumerate(layers):
        block = correlate_planar(block, layer["kernel"], _FRAME if margin is None else margin)
        if margin and (radius := layer["kernel"].shape[1] // 2):
            # These rows have wrapped around, so later layers can skip them.
            block, valid_mask = block[radius:-radius], valid_mask[radius:-radius]
        block += layer["bias"][:, None]
        if index < len(gains):
            block = activate(block, 1)
            block = block if gains[index] is None else block * gains[index][:, None]
            block = _zero_invalid(block, valid_mask)
    return block


def _zero_invalid(block: Array, valid_mask: Array) -> Array:
    # The branch also keeps XLA from fusing tanh with a reshape, which it cannot vectorise.
    return jax.lax.cond(valid_mask.all(), lambda: block, lambda: jnp.where(valid_mask, block, 0))
