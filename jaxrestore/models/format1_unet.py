"""The U-Net of model files of format 1. It exists only so that those files open and resume."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen
from jax import Array

from jaxrestore.imaging.ranges import find_robust_range, sample_values
from jaxrestore.imaging.scaling import Scaling
from jaxrestore.layers.convolution import correlate_same
from jaxrestore.models.network import map_planes

_NOISE_RADIUS = 7  # Of the window in which the noise level is estimated, in blocks of 2×2.
_MIN_NOISE = 0.07
_DETAIL_GAIN = 0.7
_OUTLIER_LEVEL = 5  # The range ends at 1, and the long tail of speckle stays below this.
_BIAS_GAIN = 0.1


class Format1UNet(linen.Module):
    """Residual blocks at half size and below, on images scaled by their own percentiles."""

    takes_raw_values: ClassVar[bool] = True
    needs_filling: ClassVar[bool] = True

    channels: int = 1
    widths: tuple[int, ...] = (32, 64)
    blocks: tuple[int, ...] = (3, 3)
    neuron: str = "gated"
    q: int = 1

    def __post_init__(self) -> None:
        sizes = (*self.blocks, len(self.widths), self.q)
        if len(self.widths) != len(self.blocks) or not all(1 <= size <= 32 for size in sizes):
            raise ValueError(
                f"widths={self.widths}, blocks={self.blocks} or q={self.q} is invalid."
            )
        super().__post_init__()

    @property
    def label(self) -> str:
        return f"U-Net-{self.q}" if self.q > 1 else "U-Net"

    @property
    def stride(self) -> int:
        return 2 ** len(self.widths)

    @property
    def margin(self) -> int:
        # Two 3×3 convolutions a block, twice on every level but the last; the stem and the head.
        radii = [2 ** (level + 3) * count for level, count in enumerate(self.blocks)]
        return sum(radii) - radii[-1] // 2 + 4 + 2 * _NOISE_RADIUS + self.stride

    @linen.nowrap
    def compute_statistics(self, planes: Any, valid_mask: Any, scaling: Scaling) -> tuple[Any, Any]:
        """Return each plane's offset and scale, from the declared range or its percentiles."""
        xp = planes.__array_namespace__()

        def measure(plane: Any, valid_mask: Any) -> tuple[Any, Any]:
            if bounds := scaling.data_range:
                low, high = ((bound - scaling.offset) / scaling.scale for bound in bounds)
            else:
                is_valid = sample_values(xp.broadcast_to(valid_mask, plane.shape))
                low, high = find_robust_range(xp.where(is_valid, sample_values(plane), xp.nan))
            # A constant image gets so small a scale that no output changes it.
            offset, scale = low / 2 + high / 2, high / 2 - low / 2 + 1e-25
            return xp.asarray(offset, xp.float32), xp.asarray(scale, xp.float32)

        return map_planes(measure, planes, valid_mask)

    @linen.compact
    def __call__(self, planes: Array, valid_mask: Array, statistics: tuple[Array, Array]) -> Array:
        offset, scale = (leaf.reshape(-1, 1, 1, 1) for leaf in statistics)
        images = (planes.reshape(-1, *planes.shape[2:]) - offset) / scale
        valid_mask = valid_mask.reshape(-1, *valid_mask.shape[2:])[..., 0]
        extents = jnp.stack([valid_mask[:, :, 0].sum(1), valid_mask[:, 0].sum(1)], axis=1)
        features, inside_mask, context = jax.vmap(self._compute_features)(images, extents)
        feature_maps = self._convolve("stem", features * inside_mask, self.widths[0], 3)
        feature_maps = self._apply_levels(feature_maps, inside_mask, 0)
        heads = self._convolve("head", feature_maps * inside_mask, 12 * self.channels, 3)
        corrections = jax.vmap(_compute_correction)(heads, *context)
        return planes + (corrections * scale).reshape(planes.shape)

    @linen.nowrap
    def _convolve(self, name: str, feature_maps: Array, outputs: int, size: int) -> Array:
        shapes = {"kernel": (size, size, feature_maps.shape[-1], outputs), "bias": (outputs,)}
        layer = self.param(name, lambda _: {k: jnp.zeros(v, "float32") for k, v in shapes.items()})
        if size == 1:
            return feature_maps @ layer["kernel"][0, 0] + _BIAS_GAIN * layer["bias"]
        return correlate_same(feature_maps, layer["kernel"]) + _BIAS_GAIN * layer["bias"]

    @linen.nowrap
    def _apply_levels(self, feature_maps: Array, inside_mask: Array, level: int) -> Array:
        for index in range(self.blocks[level]):
            feature_maps += self._apply_block(f"encoder{level}_{index}", feature_maps, inside_mask)
        if level + 1 == len(self.widths):
            return feature_maps
        count, height, width, features = feature_maps.shape
        grid = count, height // 2, width // 2
        folded = feature_maps.reshape(count, height // 2, 2, width // 2, -1).swapaxes(2, 3)
        coarse = self._convolve(
            f"down{level}", folded.reshape(*grid, -1), self.widths[level + 1], 1
        )
        coarse = self._apply_levels(coarse, inside_mask[:, ::2, ::2], level + 1)
        coarse = self._convolve(f"up{level}", coarse, 4 * features, 1)
        feature_maps += coarse.reshape(*grid, 2, -1).swapaxes(2, 3).reshape(feature_maps.shape)
        for index in range(self.blocks[level]):
            feature_maps += self._apply_block(f"decoder{level}_{index}", feature_maps, inside_mask)
        return feature_maps

    @linen.nowrap
    def _apply_block(self, name: str, feature_maps: Array, inside_mask: Array) -> Array:
        features = feature_maps.shape[-1]
        sixteenths = {"gated": 16, "relu": 17, "generative": 11}[self.neuron]
        hidden = feature_maps * inside_mask
        hidden = self._convolve(f"{name}_in", hidden, features * sixteenths // 16, 3)
        if self.neuron == "gated":
            hidden *= jnp.clip(0.5 + self._convolve(f"{name}_gate", hidden, features, 1), 0, 1)
        elif self.neuron == "relu":
            hidden = jax.nn.relu(hidden)
        else:
            hidden = jnp.concatenate([jnp.tanh(hidden), jnp.tanh(hidden) ** 2], axis=-1)
        return self._convolve(f"{name}_out", hidden * inside_mask, features, 3)

    @linen.nowrap
    def _compute_features(self, image: Array, extent: Array) -> tuple[Array, Array, tuple]:
        """Return half-size features, their mask, and the arguments of `_compute_correction`."""
        inside = []
        for axis in (0, 1):  # The last block of `stride` pixels is completed by mirroring.
            index = jnp.arange(image.shape[axis])
            sources = jnp.clip(2 * extent[axis] - 2 - index, 0, index)
            image = jnp.take(image, sources, axis, mode="clip")
            inside.append(index // self.stride * self.stride < extent[axis])
        planes = image.transpose(2, 0, 1)
        present = jnp.outer(inside[0], inside[1])[None].astype(image.dtype)

        # Values at the ends of the range may be impulses; those far past it are hot pixels.
        hot_weight = jnp.clip(jnp.abs(planes) - _OUTLIER_LEVEL, 0, 1)
        impulse_weight = jnp.clip(1 - 100 * jnp.abs(jnp.abs(planes) - 1), 0, 1)
        outlier_weight = jnp.maximum(impulse_weight, hot_weight) * present
        bounded = jnp.clip(planes, -_OUTLIER_LEVEL - 1, _OUTLIER_LEVEL + 1)
        inlier_weight = (1.001 - outlier_weight) * present
        nearby, weight = _fold(_smooth(bounded * inlier_weight)), _fold(_smooth(inlier_weight))
        present, hot_weight, outlier_weight, bounded, inlier_weight = map(
            _fold, (present, hot_weight, outlier_weight, bounded, inlier_weight)
        )
        mean = _smooth(sum(bounded * inlier_weight)) / (_smooth(sum(inlier_weight)) + 1e-12)
        filled = (nearby + 0.3 * mean) / (weight + 0.3)
        detail = (bounded + outlier_weight * (filled - bounded) - mean) * present

        diagonal = jnp.abs(detail[0] - detail[1] - detail[2] + detail[3]).mean(0)
        level = _sum_window(diagonal) / (_sum_window(present[0, 0]) + 1e-12)
        level = jnp.sqrt(math.pi / 8 * level**2 + _MIN_NOISE**2)
        unit, clipped = level / _DETAIL_GAIN, jnp.clip(bounded, -1, 1)
        features = [detail / unit, mean, jnp.log(6 * level), outlier_weight * clipped]
        features += [outlier_weight, *(clipped**power * present for power in range(2, self.q + 1))]
        stacked = jnp.concatenate([feature.reshape(-1, *level.shape) for feature in features])
        context = unit, filled - bounded, outlier_weight, hot_weight
        return stacked.transpose(1, 2, 0), present[0, 0, ..., None], context


def _compute_correction(
    heads: Array, unit: Array, fill_correction: Array, outlier_weight: Array, hot_weight: Array
) -> Array:
    heads = heads.transpose(2, 0, 1).reshape(3, *outlier_weight.shape)
    replaced_weight = outlier_weight * jnp.clip(0.75 + heads[2], 0, 1) * (1 - hot_weight)
    correction = (1 - outlier_weight) * heads[0] * unit
    correction += replaced_weight * (fill_correction + heads[1] * unit)
    _, channels, height, width = correction.shape
    blocks = correction.reshape(2, 2, channels, height, width).transpose(3, 0, 4, 1, 2)
    return blocks.reshape(2 * height, 2 * width, channels)


def _fold(planes: Array) -> Array:
    """(C, H, W) → (4, C, H/2, W/2): one plane for each position in a block of 2×2."""
    channels, height, width = planes.shape
    blocks = planes.reshape(channels, height // 2, 2, width // 2, 2)
    return blocks.transpose(2, 4, 0, 1, 3).reshape(4, channels, height // 2, width // 2)


def _smooth(planes: Any) -> Array:
    """Blur (C, H, W) by 1, 4, 1 along both axes, without normalising."""
    padded = jnp.pad(planes, ((0, 0), (1, 1), (1, 1)))
    rows = padded[:, :-2] + 4 * padded[:, 1:-1] + padded[:, 2:]
    return rows[..., :-2] + 4 * rows[..., 1:-1] + rows[..., 2:]


def _sum_window(plane: Array) -> Array:
    """Sum (H, W) over a triangular window, as two products with banded matrices."""

    def make_band(size: int) -> Array:
        distance = jnp.abs(jnp.arange(size)[:, None] - jnp.arange(size))
        return jnp.maximum(_NOISE_RADIUS + 1 - distance, 0).astype(plane.dtype)

    return make_band(plane.shape[0]) @ plane @ make_band(plane.shape[1])
