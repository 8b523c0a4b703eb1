"""The one tiler: any model on any number of stacks of any size, on all cores."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.imaging.filling import fill_invalid
from jaxrestore.imaging.ranges import Range, cast_saturating, copy_values
from jaxrestore.imaging.rounding import round_keeping_means
from jaxrestore.imaging.scaling import Scaling, find_output_bounds, fit_scaling
from jaxrestore.models import network as networks
from jaxrestore.models.measurements import get_declared_geometry
from jaxrestore.models.model import Model
from jaxrestore.restore.threads import count_workers, is_cpu_backend
from jaxrestore.restore.tile_plan import TileSlices, get_max_side, plan_tiles


def restore_stacks(
    model: Model,
    stacks: np.ndarray,
    valid_mask: np.ndarray | None,
    *,
    strength: float = 1.0,
    keeps_range: bool = False,
    data_range: Range | None = None,
    tile: int | None = None,
    dtype: Any = None,
    on_progress: Callable[[float], None] | None = None,
) -> np.ndarray:
    """Denoise (S, P, H, W, C) stacks that have the model's number of channels.

    `valid_mask` has their shape and is False wherever a value is masked or not finite; None means
    that all are valid. Invalid values are returned as they are. The result has `dtype`, by default
    that of the model's targets or else of `stacks`.

    A network that takes masks also gets two exact rules: its output is clipped to
    `find_output_bounds`, and rounding to integers keeps local means.
    """
    network, (_, plane_count, height, width, _) = model.network, stacks.shape
    geometry = None
    if networks.accepts_padding(network):
        geometry = get_declared_geometry(network, plane_count)
    elif max(height, width) > get_max_side(0, tile):  # Measuring costs two compilations.
        geometry = model.measure_geometry(height, width)
    plan = plan_tiles(stacks.shape[:4], geometry, tile, count_workers())
    gain, shift, _, default_dtype = model.target_units or (1, 0, None, stacks.dtype)
    result = np.empty(stacks.shape, default_dtype if dtype is None else dtype)
    has_exact_rules = not networks.needs_filling(network)
    device_model = jax.device_put(model)
    mask = np.broadcast_to(True, stacks.shape) if valid_mask is None else valid_mask

    def measure_plane(index: tuple[int, ...]) -> Any:
        scaling = scalings[index[0]]
        plane = scaling.to_network(stacks[index])
        return networks.compute_statistics(network, plane, mask[index], scaling)

    def restore_tile(job: tuple[int, tuple[TileSlices, ...]]) -> None:
        first, slices = job
        batch = slice(first, first + plan.shape[0])
        read = (batch, *(axis.read for axis in slices))
        write = (batch, *(axis.write for axis in slices))
        keep = (slice(None), *(axis.keep for axis in slices))
        offsets, scales, _ = zip(*scalings[batch], strict=True)
        precision = np.result_type(stacks.dtype, np.float32)
        scaling = Scaling(*np.array([offsets, scales], precision)[..., None, None, None, None])
        inputs = scaling.to_network(stacks[read])
        is_valid = np.isfinite(inputs) if valid_mask is None else np.isfinite(inputs) & mask[read]
        tile_statistics = jax.tree.map(lambda leaf: leaf[read[:2]], statistics)
        output = _run_tile(device_model, inputs, is_valid, tile_statistics, plan.shape)[keep]
        values, is_invalid = stacks[write], ~is_valid[keep]
        restored = scaling.from_network(
            output, values, inputs[keep] if model.takes_raw_values else None
        )
        if not (np.isfinite(output) | is_invalid).all():
            raise InputError(f"{model.label} gives NaN or infinite values for this image.")
        if has_exact_rules:
            restored = restored.clip(*bounds[batch].T[..., None, None, None, None])
        restored[is_invalid] = 0
        if strength < 1:
            original = np.where(is_invalid, 0, values)
            restored = original + strength * (restored - original)
        if model.target_units:
            restored = gain * restored.astype(float) + shift
        if has_exact_rules and result.dtype.kind != "f":
            restored = round_keeping_means(restored, [axis.write.start for axis in slices])
        result[write] = cast_saturating(restored, result.dtype)
        if is_invalid.any():
            copy_values(result[write], values, is_invalid)

    pairs = list(
        zip(stacks, [None] * len(stacks) if valid_mask is None else valid_mask, strict=True)
    )
    scalings = [fit_scaling(*pair, data_range, model.takes_raw_values) for pair in pairs]
    bounds = np.array([find_output_bounds(*pair, keeps_range) for pair in pairs if has_exact_rules])
    jobs = list(itertools.product(range(0, len(stacks), plan.shape[0]), plan.tiles))
    pool = ThreadPoolExecutor(count_workers())
    try:
        map_jobs: Callable[..., Any] = pool.map if len(jobs) > 1 else map
        statistics = None
        if model.takes_raw_values:
            by_plane = list(map_jobs(measure_plane, np.ndindex(stacks.shape[:2])))
            statistics = jax.tree.map(
                lambda leaf: leaf.reshape(*stacks.shape[:2], *leaf.shape[1:]),
                networks.stack_trees(by_plane),
            )
        for done_count, _ in enumerate(map_jobs(restore_tile, jobs), start=1):
            if on_progress:
                on_progress(done_count / len(jobs))
    finally:
        pool.shutdown(cancel_futures=True)  # So that Ctrl-C does not wait for every tile.
    return result


def _run_tile(
    model: Model, inputs: np.ndarray, is_valid: np.ndarray, statistics: Any, shape: tuple[int, ...]
) -> np.ndarray:
    """Pad scaled (S, P, h, w, C) tiles to `shape`, and return the network's output for them."""
    region = tuple(map(slice, inputs.shape[:4]))
    padded = np.zeros((*shape, inputs.shape[-1]), np.float32)
    if networks.needs_filling(model.network):
        padded_mask = np.zeros((*shape, 1), bool)
        padded[region], padded_mask[region] = fill_invalid(inputs, is_valid), True
    else:
        padded_mask = np.zeros(padded.shape, bool)
        padded[region], padded_mask[region] = np.where(is_valid, inputs, 0), is_valid
    indices = np.ix_(*(np.arange(shape[axis]).clip(0, inputs.shape[axis] - 1) for axis in (0, 1)))
    statistics = jax.tree.map(lambda leaf: leaf[indices], statistics)
    # A plain network's mask marks padding only, and applying it costs a tenth of its time.
    needs_mask = model.takes_raw_values or inputs.shape[2:4] != shape[2:]
    with jax.enable_x64(False):
        output = _apply_model(model, padded, padded_mask if needs_mask else None, statistics)
        return np.asarray(output)[region]


@jax.jit
def _apply_model(model: Model, tiles: Array, valid_mask: Any, statistics: Any) -> Array:
    def apply(batch: tuple[Array, Array, Any]) -> Array:
        return networks.apply_network(model.network, model.variables, *batch)[0]

    batch = tiles, valid_mask, statistics
    # The default on recent GPUs keeps 10 bits, which would band a 16-bit image.
    with jax.default_matmul_precision("highest"):
        if len(tiles) == 1 or not is_cpu_backend():
            return apply(batch)
        return jax.lax.map(apply, jax.tree.map(lambda leaf: leaf[:, None], batch))[:, 0]
