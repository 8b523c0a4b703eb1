"""The bundled network: a blind U-Net for images and stacks, in any units."""

import functools
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxrestore.errors import InputError, require_positive
from jaxrestore.imaging.noise_floor import NoiseFloor, fit_noise_floor
from jaxrestore.layers.convolution import correlate_same
from jaxrestore.models.networks.plane_stream import (
    delay_planes,
    extend_planes,
    is_streaming,
    stream_planes,
)
from jaxrestore.models.networks.unet_features import (
    FEATURE_RADIUS,
    compute_features,
    compute_plane_steps,
    fold_pixels,
    unfold_pixels,
)

NEURONS = ("gated", "relu", "generative")


class UNet(nn.Module):
    """Residual blocks at half size and below, whose output is added to the input.

    It reads only ratios of local differences to the local noise, so scaling or shifting the input
    scales or shifts the output. Invalid pixels and planes act like the outside of the image.

    Attributes:
        channels: 1 for grey, 3 for colour.
        widths: The feature count at each level, from half size down.
        blocks: The residual blocks at each level, on the way down and again on the way up.
        neuron: What is inside a block: "gated", "relu" or "generative" (Q = 2).
        q: The order of the generative neurons that read the image.
        dtype: Of the hidden layers. The input and the correction stay in float32.
    """

    takes_raw_values: ClassVar[bool] = True
    # A deeper stack is streamed, which bounds memory but takes `plane_margin` extra steps.
    max_unstreamed_planes: ClassVar[int] = 12

    channels: int = 1
    widths: tuple[int, ...] = (32, 64, 96)
    blocks: tuple[int, ...] = (2, 2, 1)
    neuron: str = "gated"
    q: int = 1
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        if not self.widths or len(self.widths) != len(self.blocks):
            raise InputError(f"widths {self.widths} and blocks {self.blocks} need one per level.")
        require_positive(widths=min(self.widths), blocks=min(self.blocks), q=self.q)
        if self.neuron not in NEURONS:
            raise InputError(f"Unknown neuron {self.neuron!r}; choose from {', '.join(NEURONS)}.")
        super().__post_init__()

    @property
    def label(self) -> str:
        return f"U-Net-{self.q}" if self.q > 1 else "U-Net"

    @property
    def stride(self) -> int:
        """Height, width and the origins of tiles must be multiples of this."""
        return 2 ** len(self.widths)

    @property
    def margin(self) -> int:
        """How many pixels of a tile of single planes its edge affects."""
        return self._compute_margin(0)

    @property
    def stack_margin(self) -> int:
        """The same for a tile of several planes."""
        return self._compute_margin(1)

    @property
    def plane_margin(self) -> int:
        """How many planes on each side affect an output plane."""
        return 2 * len(self.widths) - 1

    @nn.nowrap
    def compute_statistics(self, planes: Any, valid_mask: Any) -> NoiseFloor:
        """Measure whole (..., H, W, C) planes, in NumPy or JAX, before they are cut into tiles."""
        return fit_noise_floor(planes, valid_mask)

    def __call__(self, planes: Array, valid_mask: Array, statistics: NoiseFloor) -> Array:
        """Denoise (N, P, H, W, C). Only P > 1 uses, or initialises, the layers across planes."""
        arguments = planes, valid_mask, statistics
        if planes.shape[1] > self.max_unstreamed_planes and not self.is_initializing():
            correction = stream_planes(self, UNet._compute_correction, arguments, self.plane_margin)
        else:
            correction = self._compute_correction(*arguments)
        return planes + correction

    @nn.compact
    def _compute_correction(self, planes: Array, valid_mask: Array, floor: NoiseFloor) -> Array:
        valid = fold_pixels(valid_mask).astype(planes.dtype)
        image, steps = fold_pixels(jnp.where(valid_mask, planes, 0)), None
        if planes.shape[1] > 1 or is_streaming(self):
            extended = extend_planes(self, "pixels", (image, valid), -3)
            image, valid = (array[..., 1:-1, :, :] for array in extended)
            steps, floor = compute_plane_steps(*extended), delay_planes(self, "floor", floor, 1, 1)
        features = compute_features(image, valid, floor, steps)
        mask = (valid.max((0, 1, 2)) > 0)[..., None]

        hidden = self._encode("stem", features.inputs)
        if features.stack_inputs:
            hidden += self._encode("stack_stem", features.stack_inputs)
        hidden = _apply_gate(hidden, _Linear(hidden.shape[-1], name="stem_gate")(hidden))
        hidden = self._apply_levels(_Linear(self.widths[0], name="stem_output")(hidden), mask, 0)
        bypass = features._replace(inputs=[], stack_inputs=[])
        features = delay_planes(self, "features", bypass, self.plane_margin - 1, -3)

        gate, replacement, residual, *weights = self._decode(
            "head", hidden, 3 + len(features.bases)
        )
        if features.stack_bases:
            weights += self._decode("stack_head", hidden, len(features.stack_bases))
        # Both gates can close fully, which leaves a clean image exactly as it is.
        gate = _compute_hard_sigmoid(2 * gate + 1)
        replacement = features.is_candidate * _compute_hard_sigmoid(4 * replacement - 1)
        bases = features.bases + features.stack_bases
        correction = (
            gate * sum(weight * basis for weight, basis in zip(weights, bases, strict=True))
            + replacement * features.inpainting
            + (gate + replacement) * residual * features.inlier_level
        )
        return unfold_pixels(features.is_adjustable * correction)

    @nn.nowrap
    def _encode(self, name: str, inputs: list[Array]) -> Array:
        stacked = jnp.concatenate([array.reshape(-1, *array.shape[-4:]) for array in inputs])
        powers = [jnp.tanh(stacked) ** power for power in range(2, self.q + 1)]
        stacked = jnp.concatenate([stacked, *powers]).astype(self.dtype)
        return _Linear(3 * self.widths[0] // 2, name=name)(jnp.moveaxis(stacked, 0, -1))

    @nn.nowrap
    def _decode(self, name: str, hidden: Array, count: int) -> list[Array]:
        heads = _Linear(count * 4 * self.channels, gain=0.02, name=name)(hidden)
        heads = jnp.moveaxis(heads, -1, 0).astype(jnp.float32)
        return list(heads.reshape(count, 2, 2, self.channels, *heads.shape[1:]))

    @nn.nowrap
    def _apply_levels(self, hidden: Array, mask: Array, level: int) -> Array:
        """Run this level's blocks before and after the coarser levels, or once if it is last."""
        is_last = level + 1 == len(self.widths)
        block = functools.partial(_ResidualBlock, self.neuron)

        def apply_blocks(name: str, hidden: Array, mask: Array) -> tuple[Array, Array]:
            for index in range(self.blocks[level]):
                hidden += block(name=f"{name}{level}_{index}")(hidden, mask)
                if index == 0 and not is_last and (hidden.shape[1] > 1 or is_streaming(self)):
                    extended = extend_planes(self, f"{name}{level}", (hidden, mask), 1)
                    hidden, mask = (array[:, 1:-1] for array in extended)
                    mixed = _PlaneMixer(name=f"{name}{level}_mixer")(*extended)
                    hidden += block(name=f"{name}{level}_stack")(mixed, mask)
            return hidden, mask

        hidden, mask = apply_blocks("encoder", hidden, mask)
        if is_last:
            return hidden
        coarse = _Linear(self.widths[level + 1], name=f"down{level}")(_merge_blocks(hidden * mask))
        coarse = self._apply_levels(coarse, _merge_blocks(mask).any(-1, keepdims=True), level + 1)
        coarse = _Linear(4 * self.widths[level], gain=0.5, name=f"up{level}")(coarse)
        lag = 2 * (len(self.widths) - level - 2)
        hidden, mask = delay_planes(self, f"skip{level}", (hidden, mask), lag, 1)
        return apply_blocks("decoder", hidden + _split_blocks(coarse), mask)[0]

    @nn.nowrap
    def _compute_margin(self, stack_block_count: int) -> int:
        margin = FEATURE_RADIUS
        *upper_levels, (last_step, last_count) = (
            (2 ** (level + 1), count) for level, count in enumerate(self.blocks)
        )
        radii = [2 * step * (count + stack_block_count) for step, count in upper_levels]
        for (step, _), radius in zip(upper_levels, radii, strict=True):
            margin += radius
            margin += -margin % (2 * step)  # Downsampling spreads it over a whole coarse pixel.
        return margin + 2 * last_step * last_count + sum(radii)


class _Linear(nn.Module):
    """A `size`×`size` convolution of (N, P, H, W, C), in the dtype of its input."""

    features: int
    size: int = 1
    gain: float = 1.0

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        initializer = nn.initializers.variance_scaling(self.gain**2, "fan_in", "normal")
        shape = (self.size, self.size, inputs.shape[-1], self.features)
        kernel = self.param("kernel", initializer, shape, jnp.float32).astype(inputs.dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        if self.size == 1:
            outputs = inputs @ kernel[0, 0]
        else:
            outputs = correlate_same(inputs.reshape(-1, *inputs.shape[-3:]), kernel)
        return outputs.reshape(*inputs.shape[:-1], -1) + bias.astype(inputs.dtype)


class _ResidualBlock(nn.Module):
    """Two 3×3 convolutions. The three kinds of neuron between them cost about the same."""

    neuron: str

    @nn.compact
    def __call__(self, inputs: Array, mask: Array) -> Array:
        width, inputs = inputs.shape[-1], inputs * mask
        if self.neuron == "gated":
            hidden = _Linear(width, 3, name="input")(inputs)
            hidden = _apply_gate(hidden, _Linear(width, name="gate")(hidden))
        elif self.neuron == "relu":
            hidden = nn.relu(_Linear(width * 17 // 16, 3, 1.4, name="input")(inputs))
        else:
            hidden = jnp.tanh(_Linear(max(width * 11 // 16, 1), 3, name="input")(inputs))
            hidden = jnp.concatenate([hidden, hidden**2], axis=-1)
        return _Linear(width, 3, 0.3, name="output")(hidden * mask)


class _PlaneMixer(nn.Module):
    """Combine each inner plane with its differences from both neighbours, where similar."""

    @nn.compact
    def __call__(self, hidden: Array, mask: Array) -> Array:
        width = hidden.shape[-1]
        step = jnp.diff(hidden, axis=1) * (mask[:, 1:] & mask[:, :-1])
        step = _apply_gate(step, _Linear(width, gain=0.3, name="similarity")(abs(step)))
        joined = jnp.concatenate([hidden[:, 1:-1], step[:, 1:], -step[:, :-1]], axis=-1)
        return _Linear(width, name="output")(joined)


def _apply_gate(values: Array, gate: Array) -> Array:
    return values * jnp.clip(0.5 + gate, 0, 1)


def _compute_hard_sigmoid(logits: Array) -> Array:
    return jnp.clip(1.06 * nn.sigmoid(logits) - 0.03, 0, 1)


def _merge_blocks(hidden: Array) -> Array:
    """(..., H, W, C) → (..., H / 2, W / 2, 4 C)."""
    *leading, height, width, _ = hidden.shape
    blocks = hidden.reshape(*leading, height // 2, 2, width // 2, -1).swapaxes(-3, -2)
    return blocks.reshape(*leading, height // 2, width // 2, -1)


def _split_blocks(hidden: Array) -> Array:
    """Invert `_merge_blocks`."""
    *leading, height, width, _ = hidden.shape
    blocks = hidden.reshape(*leading, height, width, 2, -1).swapaxes(-3, -2)
    return blocks.reshape(*leading, 2 * height, 2 * width, -1)
