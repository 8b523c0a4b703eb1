"""Run a local function over overlapping blocks of an (H, C, W) image, so that it stays in cache."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrestore.layers.geometry import round_up

# The Fourier transform's cost is quadratic in the number of rows, so blocks are wide.
_BLOCK_ROWS = 64
_BLOCK_AREA = 64 * 256


class AxisPlan(NamedTuple):
    """The blocks along one axis. Each has `length` inputs, and `step` outputs after `margin`."""

    block_count: int
    length: int
    margin: int
    step: int


def plan_blocks(height: int, width: int, window: tuple[int, int]) -> tuple[AxisPlan, AxisPlan]:
    """Split an image for a function whose outputs each depend on a centred `window` of inputs."""

    def plan_axis(size: int, taps: int, target_length: int, multiple: int) -> AxisPlan:
        block_count = math.ceil(size / (max(target_length, 4 * taps) - taps + 1))
        length = round_up(math.ceil(size / block_count) + taps - 1, multiple)
        return AxisPlan(block_count, length, (taps - 1) // 2, length - taps + 1)

    rows = plan_axis(height, window[0], _BLOCK_ROWS, 2 if window[0] > 1 else 1)
    return rows, plan_axis(width, window[1], _BLOCK_AREA // rows.length, 16)


def fits_one_block(height: int, width: int) -> bool:
    """Whether an image is small enough to be faster unsplit."""
    return height <= 2 * _BLOCK_ROWS and height * width <= _BLOCK_AREA


def map_blocks(
    function: Callable[[Any, Array, Array], Array],
    operands: Any,
    image: Array,
    window: tuple[int, int],
) -> Array:
    """Return `function(operands, block, corner)` over the zero-padded image, as (H, O, W).

    `corner` is the image's (row, column) at the block's first pixel. What `function` returns
    within half a `window` of a block's edge is not used, and it may drop such rows, as many from
    the top as from the bottom. Pass every traced value through `operands`.
    """
    height, channels, width = image.shape
    rows, columns = plan_blocks(height, width, window)
    block_counts = rows.block_count, columns.block_count
    block_shape = rows.length, channels, columns.length
    corners: Any = np.indices(block_counts).reshape(2, -1).T * [rows.step, columns.step]

    def slice_block(padded: Array, corner: Array) -> Array:
        start = corner[0], 0 * corner[0], corner[1]
        return jax.lax.dynamic_slice(padded, start, block_shape, allow_negative_indices=False)

    @jax.jit  # So that `function` is traced once.
    def compute_centre(operands: Any, block: Array, corner: Array) -> Array:
        output = function(operands, block, corner - np.array([rows.margin, columns.margin]))
        top = rows.margin - (len(block) - len(output)) // 2
        return output[top : top + rows.step, :, columns.margin : columns.margin + columns.step]

    @jax.custom_jvp
    def map_in_place(operands: Any, padded: Array) -> Array:
        def compute_at(corner: Array) -> Array:
            return compute_centre(operands, slice_block(padded, corner), corner)

        def write_centre(output: Array, corner: Array) -> tuple[Array, None]:
            start = corner[0], 0 * corner[0], corner[1]
            return jax.lax.dynamic_update_slice(output, compute_at(corner), start), None

        centre = jax.eval_shape(compute_at, corners[0])
        shape = rows.block_count * rows.step, centre.shape[1], columns.block_count * columns.step
        # Under `jax.shard_map`, the carry must vary over the same mesh axes as `padded`.
        return jax.lax.scan(write_centre, jnp.zeros_like(padded, centre.dtype, shape), corners)[0]

    # The gradient of a slice inside a loop is as large as the image, at every iteration. Slicing
    # all blocks first is slower than `map_in_place`, but its gradient is linear in their number.
    def map_stacked(operands: Any, padded: Array) -> Array:
        blocks = jax.vmap(slice_block, (None, 0))(padded, corners)
        centres = jax.lax.map(lambda pair: compute_centre(operands, *pair), (blocks, corners))
        grid = centres.reshape(*block_counts, *centres.shape[1:]).transpose(0, 2, 3, 1, 4)
        return grid.reshape(rows.block_count * rows.step, centres.shape[2], -1)

    map_in_place.defjvp(functools.partial(jax.jvp, map_stacked))
    row_pads, column_pads = (
        (plan.margin, (plan.block_count - 1) * plan.step + plan.length - plan.margin - size)
        for plan, size in ((rows, height), (columns, width))
    )
    padded = jnp.pad(image, (row_pads, (0, 0), column_pads))
    return map_in_place(operands, padded)[:height, :, :width]
