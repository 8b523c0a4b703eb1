"""Select the axis along which the frames of a series are each other's neighbours."""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io.images.guards import wrap_file_errors
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.series import ImageSeries

# "auto", None or "none", a key of `_LETTERS`, or the index of an axis.
StackAxisOption: TypeAlias = str | int | None

_LETTERS = {"z": "Z", "depth": "Z", "t": "T", "time": "T", "pages": "I"}
_PREFERRED_LENGTH = 5  # A shorter axis offers too few neighbours, however similar they are.
_SAMPLED_PAIR_COUNT, _SAMPLED_PIXEL_COUNT = 7, 2**16


class StackAxis(NamedTuple):
    """A frame axis. The neighbours of frame i are i - stride and i + stride."""

    name: str
    length: int
    stride: int

    def iterate_stacks(self, frame_count: int) -> Iterator[range]:
        """Yield the frame indices of each stack along this axis."""
        span = self.length * self.stride
        for start in range(0, frame_count, span):
            for offset in range(self.stride):
                yield range(start + offset, start + span, self.stride)


def parse_stack_axis(option: StackAxisOption) -> StackAxisOption:
    """Return `option` as "auto", None, a key of `_LETTERS` or an integer."""
    text = str(option).lower()
    if text.removeprefix("-").isdecimal():
        return int(text)
    if text not in ("auto", "none", *_LETTERS):
        raise InputError(
            f"stack_axis must be auto, none, {', '.join(_LETTERS)} or an integer, got {option!r}."
        )
    return None if text == "none" else text


def select_stack_axis(series: ImageSeries, option: StackAxisOption = "auto") -> StackAxis | None:
    """Return the axis that `option` names, or None if the frames are independent.

    "auto" never selects channels. Of several other axes it selects the one whose neighbouring
    frames differ least, for which it decodes a few frames.
    """
    candidates = find_stack_axes(series, option)
    candidates = [axis for axis in candidates if axis.length >= _PREFERRED_LENGTH] or candidates
    if len(candidates) <= 1:
        return candidates[0] if candidates else None
    return min(candidates, key=lambda axis: (_measure_difference(series, axis), -axis.length))


def find_stack_axes(series: ImageSeries, option: StackAxisOption) -> list[StackAxis]:
    """Return the axes that `option` allows, without decoding; raise if it names no such axis."""
    option, layout = parse_stack_axis(option), series.layout
    if option is None or series.frame_count == 1:
        return []
    frame_axes = [index for index, letter in enumerate(layout.axes) if letter not in "YXS"]
    indices = [i for i in frame_axes if layout.axes[i] != "C" and layout.shape[i] > 1]
    with wrap_file_errors(series.path):
        if isinstance(option, int):
            indices = [layout.resolve_axis(option, "stack_axis")]
        elif option != "auto" and [layout.axes[index] for index in indices] != ["I"]:
            # If the only axis is unnamed, it is whatever the user calls it.
            indices = [index for index in frame_axes if layout.axes[index] == _LETTERS[option]]
        if option != "auto" and (len(indices) != 1 or indices[0] not in frame_axes):
            raise InputError(
                f"stack_axis={option} must name one axis of {layout} other than Y, X and S."
            )
    return [_describe_axis(layout, index) for index in indices if layout.shape[index] > 1]


def _describe_axis(layout: Layout, index: int) -> StackAxis:
    name = layout.axes[index]
    if name == "I":
        is_only_axis = len(layout.frame_axes) == 1
        name = "pages" if is_only_axis else f"axis {layout.library_order.index(index)}"
    faster_axes = Layout(layout.axes[index + 1 :], layout.shape[index + 1 :])
    return StackAxis(name, layout.shape[index], faster_axes.frame_count)


def _measure_difference(series: ImageSeries, axis: StackAxis) -> float:
    """Return the mean absolute difference between sampled pairs of neighbours along `axis`."""
    step = max(1, math.isqrt(series.height * series.width // _SAMPLED_PIXEL_COUNT))
    # The same frames for every axis; the golden ratio avoids aliasing with the other axes.
    fractions = np.arange(1, _SAMPLED_PAIR_COUNT + 1) * (math.sqrt(5) - 1) / 2 % 1
    differences = []
    for index in (fractions * series.frame_count).astype(int).tolist():
        is_last = index // axis.stride % axis.length == axis.length - 1
        first_index = index - axis.stride * is_last
        samples, mask = series.read_masked([first_index, first_index + axis.stride])
        first, second = samples[:, ::step, ::step]
        is_valid = np.s_[...] if mask is None else mask[:, ::step, ::step].all(axis=0)
        differences.append(np.abs(first[is_valid].astype(float) - second[is_valid]).ravel())
    pooled = np.concatenate(differences)
    # Duplicated frames share their noise, so they are of no use as neighbours.
    return float(pooled.mean()) if pooled.any() else math.inf
