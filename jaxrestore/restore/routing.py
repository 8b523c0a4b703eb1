"""Give each stack to the bundled model, and in the arrangement, that suits how it was sampled.

Every function takes (S, P, H, W, C) stacks and their mask, which is None if all values are valid.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrestore.imaging.axes import is_grey
from jaxrestore.imaging.ranges import cast_saturating, copy_values
from jaxrestore.imaging.rounding import round_keeping_means
from jaxrestore.imaging.structure import (
    are_channels_related,
    find_repeated_pixels,
    has_sparse_counts,
    is_mosaic,
    is_piecewise_constant,
)

Restore = Callable[[np.ndarray, Any], np.ndarray]
_PLANE_PAIR_COUNT = 7
_MAX_TOTAL_GAIN = 1.5


def restore_routed(
    restore: Callable[..., np.ndarray],
    stacks: np.ndarray,
    valid_mask: np.ndarray | None,
    dtype: np.dtype,
    on_progress: Callable[[float], None] | None,
) -> np.ndarray:
    """Call `restore(stacks, valid_mask, dtype=, on_progress=)` for the stacks of each route."""
    groups = collections.defaultdict(list)
    for index, stack in enumerate(stacks):
        route = _choose_route(stack, None if valid_mask is None else valid_mask[index], dtype)
        groups[route].append(index)

    def report_progress(done_count: int, count: int, fraction: float) -> None:
        if on_progress:
            on_progress((done_count + fraction * count) / len(stacks))

    parts: list[np.ndarray] = []
    for route, indices in groups.items():
        report = functools.partial(report_progress, sum(map(len, parts)), len(indices))
        apply = functools.partial(restore, dtype=dtype, on_progress=report)
        for step in reversed(route):
            apply = functools.partial(step, apply)
        if len(groups) == 1:
            return apply(stacks, valid_mask)
        parts.append(apply(stacks[indices], None if valid_mask is None else valid_mask[indices]))
    return np.concatenate(parts)[np.argsort(np.concatenate(list(groups.values())))]


def _choose_route(stack: np.ndarray, valid_mask: Any, dtype: np.dtype) -> tuple[Callable, ...]:
    """Return the rearrangements for one (P, H, W, C) stack, outermost first."""
    mask = np.broadcast_to(True if valid_mask is None else valid_mask, stack.shape)
    stack = stack if valid_mask is None or valid_mask.all() else np.where(valid_mask, stack, 0)
    middle = len(stack) // 2
    route: tuple[Callable, ...] = ()
    repeats = find_repeated_pixels(stack[middle][None])
    # The other planes and the mask must repeat alike, or some of their values would be lost.
    if repeats and all((_expand(_shrink(x, repeats), repeats) == x).all() for x in (stack, mask)):
        route += (functools.partial(_restore_enlarged, repeats),)
        stack, mask = _shrink(stack, repeats), _shrink(mask, repeats)
    if all(map(is_piecewise_constant, stack, mask)):
        return (_restore_unchanged,)
    if len(stack) > 1 and not _are_planes_related(stack, mask):
        route += (_restore_by_plane,)
    plane, plane_mask = stack[middle], mask[middle]
    if stack.shape[-1] == 3 and is_grey(stack):
        route += (_restore_as_grey,)
        plane, plane_mask = plane[..., :1], plane_mask[..., :1]
    if plane.shape[-1] == 3 and not are_channels_related(plane, plane_mask):
        route += (_restore_by_channel,)
    elif plane.shape[-1] == 1 and is_mosaic(plane, plane_mask):
        route += (_restore_by_site,)
    if has_sparse_counts(plane, plane_mask):
        route += (_make_total_keeper(dtype),)
    return route


def _are_planes_related(stack: np.ndarray, mask: np.ndarray) -> bool:
    """Whether any of a few pairs of adjacent planes show one scene."""
    starts = np.unique(np.linspace(0, len(stack) - 2, _PLANE_PAIR_COUNT).round().astype(int))
    return any(
        are_channels_related(
            *(np.moveaxis(x[start : start + 2, ..., 0], 0, -1) for x in (stack, mask))
        )
        for start in starts
    )


def _restore_unchanged(restore: Restore, stacks: np.ndarray, valid_mask: Any) -> np.ndarray:
    return restore(stacks, np.zeros(stacks.shape, bool))


@functools.cache  # Equal routes must compare equal.
def _make_total_keeper(dtype: np.dtype) -> Callable:
    """Return a step that keeps each plane's total: few photons leave the network a biased mean."""

    def restore_keeping_totals(restore: Any, stacks: np.ndarray, valid_mask: Any) -> np.ndarray:
        restored = restore(stacks, valid_mask, dtype=np.result_type(stacks.dtype, np.float32))
        mask = np.broadcast_to(True if valid_mask is None else valid_mask, stacks.shape)
        result = np.empty(stacks.shape, dtype)
        for index in np.ndindex(stacks.shape[:2]):
            plane = _match_total(restored[index], stacks[index], mask[index])
            if dtype.kind != "f":
                plane = round_keeping_means(plane[None], (index[-1], 0, 0))[0]
            result[index] = cast_saturating(plane, dtype)
        return _keep_invalid(result, stacks, valid_mask)

    return restore_keeping_totals


def _match_total(restored: np.ndarray, noisy: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Scale (H, W, 1 or 3) `restored` about the lowest value, so that it sums to `noisy`."""
    if not mask.any():
        return np.zeros(noisy.shape)
    lowest, highest = float(noisy[mask].min()), float(noisy[mask].max())
    before, after = (np.where(mask, x.astype(float) - lowest, 0).clip(0) for x in (noisy, restored))
    gains = before.sum((0, 1)) / np.maximum(after.sum((0, 1)), np.finfo(np.float32).tiny)
    # A larger difference is not a bias: the network has removed impulses.
    return np.minimum(lowest + np.where(gains < _MAX_TOTAL_GAIN, gains, 1) * after, highest)


def _restore_by_plane(restore: Restore, stacks: np.ndarray, valid_mask: Any) -> np.ndarray:
    def split_planes(array: np.ndarray) -> np.ndarray:
        return array.reshape(-1, 1, *array.shape[2:])

    return restore(split_planes(stacks), _map_mask(split_planes, valid_mask)).reshape(stacks.shape)


def _restore_as_grey(restore: Restore, stacks: np.ndarray, valid_mask: Any) -> np.ndarray:
    grey_mask = None if valid_mask is None else valid_mask.all(-1, keepdims=True)
    return _keep_invalid(np.repeat(restore(stacks[..., :1], grey_mask), 3, -1), stacks, valid_mask)


def _restore_by_channel(restore: Restore, stacks: np.ndarray, valid_mask: Any) -> np.ndarray:
    def split_channels(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, -1, 0).reshape(-1, *array.shape[1:-1], 1)

    restored = restore(split_channels(stacks), _map_mask(split_channels, valid_mask))
    return np.moveaxis(restored.reshape(-1, *stacks.shape[:-1]), 0, -1)


def _restore_by_site(restore: Restore, stacks: np.ndarray, valid_mask: Any) -> np.ndarray:
    """Denoise the four positions of a mosaic's 2×2 blocks as images of their own."""
    height, width = stacks.shape[2:4]

    def split_sites(array: np.ndarray) -> np.ndarray:
        array = np.pad(array, [(0, 0), (0, 0), (0, height % 2), (0, width % 2), (0, 0)], "reflect")
        return np.concatenate([array[:, :, row::2, column::2] for row, column in np.ndindex(2, 2)])

    sites = restore(split_sites(stacks), _map_mask(split_sites, valid_mask))
    blocks = sites.reshape(2, 2, -1, *sites.shape[1:]).transpose(2, 3, 4, 0, 5, 1, 6)
    return blocks.reshape(*stacks.shape[:2], height + height % 2, -1, 1)[:, :, :height, :width]


def _restore_enlarged(
    repeats: tuple[np.ndarray, ...], restore: Restore, stacks: np.ndarray, valid_mask: Any
) -> np.ndarray:
    shrink = functools.partial(_shrink, repeats=repeats)
    restored = _expand(restore(shrink(stacks), _map_mask(shrink, valid_mask)), repeats)
    return _keep_invalid(restored, stacks, valid_mask)


def _shrink(array: np.ndarray, repeats: tuple[np.ndarray, ...]) -> np.ndarray:
    rows, columns = (np.unique(indices, return_index=True)[1] for indices in repeats)
    return array.take(rows, -3).take(columns, -2)


def _expand(array: np.ndarray, repeats: tuple[np.ndarray, ...]) -> np.ndarray:
    return array.take(repeats[0], -3).take(repeats[1], -2)


def _map_mask(function: Callable[[np.ndarray], np.ndarray], valid_mask: Any) -> Any:
    return None if valid_mask is None else function(valid_mask)


def _keep_invalid(restored: np.ndarray, stacks: np.ndarray, valid_mask: Any) -> np.ndarray:
    if valid_mask is not None:
        copy_values(restored, stacks, ~valid_mask)
    return restored
