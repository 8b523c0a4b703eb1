"""Which axes of an array are height, width and channels, and conversions between layouts."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Literal, TypeAlias

from jaxrestore.errors import InputError
from jaxrestore.imaging.ranges import convert_alpha

ChannelAxis: TypeAlias = int | Literal["auto"] | None
Array: TypeAlias = Any  # NumPy or JAX. Naming both would import JAX.


def split_planes(
    array: Array, channel_axis: ChannelAxis = "auto"
) -> tuple[Array, Callable[[Array], Array]]:
    """Return `array` as (N, H, W, C) planes, and a function that restores its layout.

    The last two axes that are not `channel_axis` are height and width. Three channels stay
    together as colour; any other number is split into grey planes. `None` means no channel axis.

    "auto" takes (H, W) as grey, (..., H, W, 1) and (..., H, W, 3) as channels last,
    (..., H, W, 4) as RGBA, whose alpha is excluded, and (N, H, W) as a grey stack.
    It refuses a shape with two plausible readings, such as (3, H, W) or (128, 128, 8).
    """
    shape = array.shape
    if 0 in shape:
        raise InputError(f"An image needs a height and a width, got an array of shape {shape}.")
    if channel_axis == "auto" and array.ndim > 2:
        if shape[-1] == 4:
            return _split_rgba(array)
        # A first axis of 1 or 2 gives grey planes whether it counts channels or slices.
        if shape[-1] == 2 or (shape[-1] > 4 and (shape[0] in (3, 4) or shape[1] <= 4)):
            raise _make_ambiguity_error(shape)
    images, restore_layout = move_channels_last(array, channel_axis)
    destination = -1 if images.shape[-1] == 3 else -3
    moved = images.__array_namespace__().moveaxis(images, -1, destination)
    moved_shape = moved.shape

    def restore(planes: Array) -> Array:
        moveaxis = planes.__array_namespace__().moveaxis
        return restore_layout(moveaxis(planes.reshape(moved_shape), destination, -1))

    plane_shape = moved_shape[-3:] if destination == -1 else (*moved_shape[-2:], 1)
    return moved.reshape(-1, *plane_shape), restore


def move_channels_last(
    array: Array, channel_axis: ChannelAxis = "auto"
) -> tuple[Array, Callable[[Array], Array]]:
    """Return `array` as (..., H, W, C), and a function that restores its layout.

    "auto" takes a last axis of at most 4 as channels, and (H, W) and (N, H, W) as grey. It refuses
    other shapes, and an (N, H, W) whose W is at most a third of both N and H.
    """
    shape = array.shape
    if array.ndim < 2:
        raise InputError(
            f"An image needs a height and a width, got a {array.ndim}-D array of shape {shape}."
        )
    if channel_axis == "auto":
        channel_axis = -1 if array.ndim > 2 and shape[-1] <= 4 else None
        is_grey_stack = array.ndim == 3 and 3 * shape[2] > min(shape[:2])
        if channel_axis is None and array.ndim > 2 and not is_grey_stack:
            raise _make_ambiguity_error(shape)
    if channel_axis is None:
        return array[..., None], lambda images: images[..., 0]
    if not isinstance(channel_axis, Integral):
        raise InputError(f"channel_axis must be an integer, None or 'auto', got {channel_axis!r}.")
    if array.ndim == 2 or not -array.ndim <= channel_axis < array.ndim:
        raise InputError(
            f"channel_axis={channel_axis} does not fit shape {shape}: "
            "it must be one of the axes and leave two for height and width."
        )
    moved = array.__array_namespace__().moveaxis(array, channel_axis, -1)
    return moved, lambda images: images.__array_namespace__().moveaxis(images, -1, channel_axis)


def _split_rgba(array: Array) -> tuple[Array, Callable[[Array], Array]]:
    colour, restore_colour = split_planes(array[..., :3], -1)

    def restore(planes: Array) -> Array:
        alpha = convert_alpha(array[..., 3:], planes.dtype)
        return planes.__array_namespace__().concat([restore_colour(planes), alpha], axis=-1)

    return colour, restore


def _make_ambiguity_error(shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"The axes of shape {shape} are ambiguous: set channel_axis to the axis that holds "
        "the channels, or to None for a stack of grey images."
    )


def is_grey(planes: Array) -> bool:
    """Whether (N, H, W, C) planes have one channel, or are grey saved as colour."""
    rows = (row for plane in planes for row in plane)
    return planes.shape[-1] == 1 or all((row == row[:, :1]).all() for row in rows)
