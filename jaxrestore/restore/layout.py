"""A user's array and masks as (S, P, H, W, C) stacks of P neighbouring planes, and back."""

import functools
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.axes import ChannelAxis, split_planes
from jaxrestore.imaging.padding import find_padding, find_spikes


def split_masked_stacks(
    image: Any, mask: Any, stack_axis: int | None, channel_axis: ChannelAxis
) -> tuple[np.ndarray, np.ndarray | None, Callable[[Any], Any]]:
    """Return NumPy stacks, their mask (None if all are valid), and the inverse of the split."""
    array = np.asarray(image)
    if array.dtype.kind not in "iuf":
        raise InputError(f"Expected an array of integers or floats, got {array.dtype}.")
    stacks, restore_layout = split_stacks(array, stack_axis, channel_axis)
    valid_mask = _find_valid_mask(image, array, mask, channel_axis, stacks.size < array.size)
    if valid_mask is not None:
        valid_mask, _ = split_stacks(valid_mask, stack_axis, channel_axis)
    return stacks, valid_mask, restore_layout


def mask_padding(stacks: np.ndarray, valid_mask: np.ndarray | None) -> np.ndarray | None:
    """Return `valid_mask` without the padding and spikes of each plane."""
    result = valid_mask
    for index in np.ndindex(stacks.shape[:2]):
        plane = stacks[index]
        if valid_mask is not None:
            plane = np.where(valid_mask[index], plane, np.float32("nan"))
        for is_invalid in (find_padding(plane), find_spikes(plane)):
            if is_invalid is not None:
                if result is None or result is valid_mask:
                    result = np.full(stacks.shape, True if result is None else result)
                result[index] &= ~is_invalid
    return result


def split_stacks(
    array: Any, stack_axis: int | None, channel_axis: ChannelAxis
) -> tuple[Any, Callable[[Any], Any]]:
    """Return `array` as (S, P, H, W, C) stacks, and a function that restores its layout."""
    if stack_axis is None:
        planes, restore_layout = split_planes(array, channel_axis)
        return planes[:, None], lambda stacks: restore_layout(stacks[:, 0])
    rank, xp = array.ndim, array.__array_namespace__()
    if channel_axis == "auto" and (rank == 3 or array.shape[-1] not in (1, 3, 4)):
        channel_axis = None
    other_axis = -1 if channel_axis == "auto" else channel_axis
    is_axis = isinstance(stack_axis, Integral) and rank > 2 and -rank <= stack_axis < rank
    if not is_axis or (
        isinstance(other_axis, int) and (rank < 4 or (other_axis - stack_axis) % rank == 0)
    ):
        raise InputError(
            f"stack_axis={stack_axis!r} does not fit shape {array.shape}: it must be an axis "
            "other than height, width and channels."
        )
    if isinstance(channel_axis, int) and -rank <= channel_axis < rank:
        channel_axis = channel_axis % rank + (channel_axis % rank < stack_axis % rank)
    planes, restore_layout = split_planes(xp.moveaxis(array, stack_axis, 0), channel_axis)

    def restore(stacks: Any) -> Any:
        planes = stacks.swapaxes(0, 1).reshape(-1, *stacks.shape[2:])
        return xp.moveaxis(restore_layout(planes), 0, stack_axis)

    return planes.reshape(array.shape[stack_axis], -1, *planes.shape[1:]).swapaxes(0, 1), restore


def _find_valid_mask(
    image: Any, array: np.ndarray, mask: Any, channel_axis: ChannelAxis, has_alpha: bool
) -> np.ndarray | None:
    """Return where `array` is valid, in its shape, or None if it is valid everywhere."""
    masks = [] if mask is None else [broadcast_mask(np.asarray(mask), array.shape, channel_axis)]
    masks += [np.isfinite(array)] if array.dtype.kind == "f" else []
    masks += [~np.ma.getmaskarray(image)] if np.ma.isMaskedArray(image) else []
    masks += [np.broadcast_to(array[..., 3:] != 0, array.shape)] if has_alpha else []
    masks = [part for part in masks if not part.all()]
    return functools.reduce(np.logical_and, masks) if masks else None


def broadcast_mask(mask: Any, shape: tuple[int, ...], channel_axis: ChannelAxis) -> Any:
    xp = mask.__array_namespace__()
    if mask.dtype.kind not in "biu":
        raise InputError(f"mask must be boolean, True where pixels are valid; got {mask.dtype}.")
    if channel_axis == "auto":
        channel_axis = -1 if len(shape) > 2 and shape[-1] in (1, 3, 4) else None
    candidates = [mask]
    if (
        isinstance(channel_axis, int)
        and (axis := channel_axis % len(shape) - len(shape)) >= -mask.ndim - 1
    ):
        candidates.append(xp.expand_dims(mask, axis))
    for candidate in candidates:
        sizes = zip(candidate.shape[::-1], shape[::-1], strict=False)
        if 2 <= candidate.ndim <= len(shape) and all(size in (1, full) for size, full in sizes):
            return xp.broadcast_to(candidate.astype(bool), shape)
    raise InputError(f"mask has shape {mask.shape}, which does not fit an image of shape {shape}.")
