"""What the U-Net reads and what it builds its correction from, in units of the local noise.

Pixel arrays are folded, (2, 2, C, N, P, H / 2, W / 2): one plane for each position in a block of
2×2. Smooth quantities have one value for each block, (C, N, P, H / 2, W / 2), and broadcast.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrestore.imaging.noise_floor import KNOT_COUNT, NoiseFloor

FEATURE_RADIUS = 16  # In pixels, for tiles that start on whole blocks.
_DETAIL_PER_SIGMA = 0.61  # The uncorrected level of white noise with σ = 1.
_EPSILON = 1e-12  # The caller scales the values to about 1.

# XLA would otherwise recompute a filter's operand for each of its taps.
_materialize = lax.optimization_barrier


class Features(NamedTuple):
    """The inputs are invariant to the image's offset and scale; the rest scale with it."""

    inputs: list[Array]
    bases: list[Array]  # The correction is a learned combination of these.
    stack_inputs: list[Array]  # Empty for single planes.
    stack_bases: list[Array]
    is_candidate: Array  # 1 where a pixel may be an impulse.
    is_adjustable: Array  # 0 where a pixel must stay as it is.
    inpainting: Array  # From a candidate to the mean of its other neighbours.
    inlier_level: Array  # The local detail without the candidates.


def fold_pixels(planes: Array) -> Array:
    """(N, P, H, W, C) → (2, 2, C, N, P, H / 2, W / 2)."""
    count, plane_count, height, width, channels = planes.shape
    blocks = planes.reshape(count, plane_count, height // 2, 2, width // 2, 2, channels)
    return blocks.transpose(3, 5, 6, 0, 1, 2, 4)


def unfold_pixels(folded: Array) -> Array:
    """Invert `fold_pixels`."""
    *_, channels, count, plane_count, height, width = folded.shape
    blocks = folded.transpose(3, 4, 5, 0, 6, 1, 2)
    return blocks.reshape(count, plane_count, 2 * height, 2 * width, channels)


def compute_plane_steps(image: Array, valid: Array) -> Array:
    """Return the next and the previous plane minus each inner plane, stacked on axis 2."""
    step = valid[..., 1:, :, :] * valid[..., :-1, :, :] * jnp.diff(image, axis=-3)
    return _materialize(jnp.stack([step[..., 1:, :, :], -step[..., :-1, :, :]], 2))


def compute_features(
    image: Array, valid: Array, noise_floor: NoiseFloor, steps: Array | None
) -> Features:
    """Describe a folded `image`, and in a stack its `steps` from `compute_plane_steps`.

    `valid` is 0 or 1, and `image` is 0 where it is 0.
    """
    valid_channels = jnp.broadcast_to(valid, image.shape)
    extremum_sign, is_extremum = _find_extrema(image, valid)
    inlier = valid - is_extremum
    # One filter over stacked operands compiles several times as fast as one filter for each.
    operands = _materialize(
        jnp.stack([image, valid_channels, image * inlier, inlier, extremum_sign], 2)
    )
    near, pyramid = _blur_pixels(operands[:, :, :4]), _build_pyramid(_average_blocks(operands))
    near_mean = _divide(near[:, :, 0], near[:, :, 1])
    means = [_divide(total, weight) for total, weight, *_ in pyramid]
    inlier_means = [
        (total + 1e-3 * mean) / (weight + 1e-3)
        for (_, _, total, weight, _), mean in zip(pyramid, means, strict=True)
    ]
    estimate = (near[:, :, 2] + 0.02 * inlier_means[0]) / (near[:, :, 3] + 0.02)
    inpainting = is_extremum * (estimate - image)
    inlier_detail = image + inpainting - inlier_means[1]

    # Averaging square roots keeps an edge or an outlier from raising the level much.
    details = _materialize(jnp.stack([near_mean - image, inlier_detail, inpainting], 2))
    fine_detail, inlier_detail, inpainting = jnp.unstack(details, axis=2)
    magnitudes = _average_blocks(abs(details[:, :, :2]) * valid[:, :, None])
    roots = _build_pyramid(jnp.sqrt(magnitudes * _average_blocks(valid) + _EPSILON**2))
    knots, floors = (jnp.transpose(array, (3, 2, 0, 1))[..., None, None] for array in noise_floor)
    floor = _interpolate(means[1], knots, floors)
    level = _divide(roots[2][0], pyramid[2][1]) ** 2 / _DETAIL_PER_SIGMA
    level += 0.01 * floor + 1e-6 * abs(means[1]) + _EPSILON  # Rounding errors are not detail.
    floor = jnp.clip(floor, level / 30, 2 * level)
    inlier_level = 1.3 * _divide(roots[1][1], pyramid[1][1]) ** 2 + 0.01 * level

    detail = image - means[1]
    pixel_inputs = [
        _compress(fine_detail / level),
        _compress(0.7 * detail / level),
        _compress(0.6 * detail / floor),
        _compress(inlier_detail / inlier_level),
        extremum_sign,
    ]
    block_inputs = [
        _compress(2 * (means[0] - means[1]) / level),
        _compress(3 * (means[1] - means[2]) / level),
        _compute_log_ratio(inlier_level, level),
        _compute_log_ratio(floor, level),
        0.5 * _compute_log_ratio(floors[0], level),
        *(0.4 * jnp.arcsinh((means[1] - knots[index]) / level) for index in (0, -1)),
    ]
    bases = [level, floor, fine_detail, detail]
    if image.shape[2] > 1:
        chroma = detail - _average_channels(detail * valid)
        pixel_inputs.append(_compress(0.7 * chroma / floor))
        block_inputs.append(_compute_log_ratio(level, _average_channels(level)))
        bases.append(chroma)
    inputs = [*(feature * valid for feature in pixel_inputs), *block_inputs, valid[:, :, 0] - 1]

    stack_inputs, stack_bases = [], []
    if steps is not None:
        mean_steps = [
            _divide(total, weight)
            for total, (_, weight, *_) in zip(
                _build_pyramid(_average_blocks(steps)), pyramid, strict=True
            )
        ]
        stack_inputs = [
            _compress(gain * difference / level)
            for gain, difference in ((0.7, steps), (2, mean_steps[0]), (4, mean_steps[1]))
        ]
        stack_bases = [*jnp.unstack(steps, axis=2), *mean_steps[0]]

    # Frequent minima without as many maxima are the zeros between photons, not impulses.
    _, weight, _, inlier_weight, sign_total = pyramid[2]
    minima, maxima = ((weight - inlier_weight + sign * sign_total) / 2 for sign in (-1, 1))
    is_candidate = is_extremum * ((extremum_sign > 0) | (minima < 0.08 * weight + 2.5 * maxima))
    # A peak far beyond the range of the image is a star or a particle, which users measure.
    is_peak = (extremum_sign > 0) & (
        image - knots[-1] > 20 * (knots[-1] - knots[0] + 3 * floors[0])
    )
    return Features(
        inputs,
        bases,
        stack_inputs,
        stack_bases,
        is_candidate,
        valid * ~is_peak,
        inpainting,
        inlier_level,
    )


def _compress(ratio: Array) -> Array:
    """The identity up to about 4, a square root beyond it, and constant past ±200."""
    ratio = jnp.clip(ratio, -200, 200)
    return ratio * lax.rsqrt(jnp.sqrt(1 + (ratio / 5) ** 2))


def _compute_log_ratio(numerator: Array, denominator: Array) -> Array:
    return jnp.log(jnp.clip(numerator / denominator, 0.01, 100))


def _divide(total: Array, weight: Array) -> Array:
    return total / jnp.where(weight > 0, weight, 1)


def _average_blocks(folded: Array) -> Array:
    # On CPU, `mean` over leading axes takes five times as long.
    return (folded[0, 0] + folded[0, 1] + folded[1, 0] + folded[1, 1]) / 4


def _average_channels(array: Array) -> Array:
    return sum(jnp.split(array, array.shape[-5], axis=-5), jnp.zeros(())) / array.shape[-5]


def _pad_blocks(array: Array, width: int, fill: float = 0) -> Array:
    padding = [(0, 0)] * (array.ndim - 2) + [(width, width)] * 2
    return _materialize(jnp.pad(array, padding, constant_values=fill))


def _blur_pixels(folded: Array) -> Array:
    """Apply [1, 2, 1] / 4 along rows and columns of the unfolded image, with zero padding."""
    even, odd = _pad_blocks(folded, 1)
    blurred = jnp.stack(
        [
            2 * even[..., 1:-1, :] + odd[..., 1:-1, :] + odd[..., :-2, :],
            2 * odd[..., 1:-1, :] + even[..., 1:-1, :] + even[..., 2:, :],
        ]
    )
    even, odd = jnp.unstack(_materialize(blurred), axis=1)
    blurred = jnp.stack(
        [
            2 * even[..., 1:-1] + odd[..., 1:-1] + odd[..., :-2],
            2 * odd[..., 1:-1] + even[..., 1:-1] + even[..., 2:],
        ],
        1,
    )
    return _materialize(blurred) / 16


def _build_pyramid(blocks: Array) -> list[Array]:
    """Blur to standard deviations of about 1.5, 3 and 6.5 pixels, with zero padding."""
    height, width = blocks.shape[-2:]
    blocks, results = _pad_blocks(blocks, 7), []
    for step, border in ((1, 6), (2, 4), (4, 0)):
        rows = (
            blocks[..., : -2 * step, :]
            + 2 * blocks[..., step:-step, :]
            + blocks[..., 2 * step :, :]
        )
        blocks = rows[..., : -2 * step] + 2 * rows[..., step:-step] + rows[..., 2 * step :]
        blocks = _materialize(blocks / 16)
        results.append(blocks[..., border : border + height, border : border + width])
    return results


def _find_extrema(image: Array, valid: Array) -> tuple[Array, Array]:
    """Mark the pixels that no valid pixel within two blocks exceeds: as ±1, and as 1."""
    signs = jnp.array([1, -1], image.dtype).reshape(2, 1, 1, 1, 1, 1)
    signed = jnp.where(valid[:, :, None] > 0, signs * image[:, :, None], -jnp.inf)
    largest = _pad_blocks(jnp.maximum(*jnp.maximum(*lax.stop_gradient(signed))), 2, -jnp.inf)
    for axis in (-2, -1):
        size = largest.shape[axis] - 4
        taps = (lax.slice_in_dim(largest, start, start + size, axis=axis) for start in range(5))
        largest = _materialize(functools.reduce(jnp.maximum, taps))
    is_maximum, is_minimum = valid * (image == largest[0]), valid * (-image == largest[1])
    return is_maximum - is_minimum, jnp.maximum(is_maximum, is_minimum)


def _interpolate(intensity: Array, knots: Array, levels: Array) -> Array:
    result = levels[0]
    for index in range(1, KNOT_COUNT):
        fraction = (intensity - knots[index - 1]) / (knots[index] - knots[index - 1] + _EPSILON)
        result += jnp.clip(fraction, 0, 1) * (levels[index] - levels[index - 1])
    return result
