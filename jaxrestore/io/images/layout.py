"""The axes of a stored array, and how they map to frames of (H, W, S) samples."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.axes import ChannelAxis, split_planes

FrameAxes = Iterable[tuple[str, int]]  # The letter and the size of each axis, slowest first.


@dataclass(frozen=True)
class Layout:
    """The shape of a stored array, slowest axis first, with a letter for each axis.

    Y and X are the rows and columns of a frame, and the optional S is the samples of a pixel.
    The other axes index frames: Z is depth, T time, C channels, and I is an unnamed axis.
    """

    axes: str
    shape: tuple[int, ...]
    is_reversed: bool = False  # The format's own library lists the axes fastest first.

    @classmethod
    def from_frames(
        cls, frame_axes: FrameAxes, height: int, width: int, sample_count: int = 1
    ) -> "Layout":
        """Return the layout of consecutive frames with interleaved samples."""
        axes = [*frame_axes, ("Y", height), ("X", width)]
        if sample_count > 1:
            axes.append(("S", sample_count))
        return cls("".join(letter for letter, _ in axes), tuple(int(size) for _, size in axes))

    @property
    def frame_axes(self) -> list[tuple[str, int]]:
        return [axis for axis in zip(self.axes, self.shape, strict=True) if axis[0] not in "YXS"]

    @property
    def frame_grid(self) -> tuple[int, ...]:
        return tuple(size for _, size in self.frame_axes)

    @property
    def frame_count(self) -> int:
        return math.prod(self.frame_grid)

    @property
    def library_order(self) -> list[int]:
        """The axes' indices in the order of the format's own library, which users refer to."""
        indices = list(range(len(self.axes)))
        if self.is_reversed:
            return sorted(indices, key=lambda index: (self.axes[index] == "S", -index))
        return indices

    def get_size(self, letter: str) -> int:
        return self.shape[self.axes.index(letter)] if letter in self.axes else 1

    def view_frames(self, array: Any) -> Any:
        """Return a NumPy or TensorStore `array` of this layout as (*frame_grid, H, W, S)."""
        order = sorted(range(len(self.axes)), key=lambda index: "YXS".find(self.axes[index]))
        transposed = array.transpose(order)
        return transposed if "S" in self.axes else transposed[..., None]

    def resolve_axis(self, axis: object, parameter_name: str) -> int:
        """Return the index into `axes` of a user's `axis`, which counts in `library_order`."""
        if not isinstance(axis, Integral) or not -len(self.axes) <= int(axis) < len(self.axes):
            raise InputError(f"{parameter_name}={axis!r} is not an axis of {self}.")
        return self.library_order[int(axis)]

    def __str__(self) -> str:
        letters = "".join(self.axes[index] for index in self.library_order)
        return f"shape {tuple(self.shape[index] for index in self.library_order)} ({letters})"


def infer_array_layout(shape: tuple[int, ...], channel_axis: ChannelAxis) -> tuple[Layout, str]:
    """Return the layout and `ImageSeries.channels` of a bare array, as `split_planes` reads it."""
    planes, _ = split_planes(np.broadcast_to(np.uint8(0), shape), channel_axis)
    has_alpha = planes.size < math.prod(shape)
    if channel_axis == "auto":
        channel_axis = -1 if len(shape) > 2 and shape[-1] in (1, 3, 4) else None
    if channel_axis is None:
        return Layout("YX".rjust(len(shape), "I"), shape), "L"
    letters = list("YX".rjust(len(shape) - 1, "I"))
    index = int(channel_axis) % len(shape)
    channel_count = shape[index]
    if channel_count != 3 and index < len(shape) - 2:
        letters.insert(index, "C")
        return Layout("".join(letters), shape), "L"
    letters.insert(index, "S")
    channels = "RGBA" if has_alpha else "RGB" if channel_count == 3 else "L"
    return Layout("".join(letters), shape), channels.ljust(channel_count, "X")


def apply_channel_axis(layout: Layout, channel_axis: ChannelAxis) -> Layout:
    """Mark the unnamed `channel_axis` as channels; raise `InputError` if the file disagrees."""
    if channel_axis == "auto":
        return layout
    has_channels = layout.get_size("C") * layout.get_size("S") > 1
    if channel_axis is None:
        if not has_channels:
            return layout
    else:
        index = layout.resolve_axis(channel_axis, "channel_axis")
        if layout.axes[index] in "CS":
            return layout
        if layout.axes[index] == "I" and not has_channels:
            return replace(layout, axes=f"{layout.axes[:index]}C{layout.axes[index + 1 :]}")
    raise InputError(
        f"channel_axis={channel_axis} contradicts the file, which has {layout}, where C and S are "
        "channels and Y and X are rows and columns. Leave channel_axis out."
    )
