"""Strides, dilations and padding: their normal form, and XLA's convolution, which takes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrestore.errors import InputError

PerAxis = int | Sequence[int] | None
Padding = str | int | Sequence[int | tuple[int, int]]

_PAD_MODES = {"CIRCULAR": "wrap", "REFLECT": "reflect", "REPLICATE": "edge"}
_PADDING_NAMES = ("SAME", "SAME_LOWER", "VALID", "CAUSAL", *_PAD_MODES)


class Geometry(NamedTuple):
    """The placement of a window along each spatial axis. `pad_mode` is a mode of `jnp.pad`."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    pad_mode: str = "constant"


def correlate(x: Array, kernel: Array, geometry: Geometry | None = None, **options: Any) -> Array:
    """Correlate (N, *spatial, C) with (*window, C, O); by default with zero "same" padding.

    `options` are those of `jax.lax.conv_general_dilated`.
    """
    axes = "DHW"[2 - x.ndim :]
    pads: Any
    strides, dilations, pads, _ = geometry or ((1,) * len(axes), None, "SAME", None)
    if pads != "SAME" and np.min(pads) < 0:  # XLA's CPU kernel would read out of bounds.
        gaps = np.subtract(options.pop("lhs_dilation", (1,) * len(axes)), 1)
        x, pads = pad_spatial_axes(x, np.c_[pads, gaps]), "VALID"
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    return jax.lax.conv_general_dilated(
        x, kernel, strides, pads, rhs_dilation=dilations, dimension_numbers=layout, **options
    )


def pad_spatial_axes(x: Array, widths: np.ndarray) -> Array:
    """Add (before, after, interior) zeros to the last spatial axes; a negative number crops."""
    config = np.pad(widths, ((x.ndim - len(widths) - 1, 1), (0, 0)))
    return jax.lax.pad(x, np.zeros((), x.dtype), tuple(map(tuple, config.tolist())))


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def broadcast_to_axes(name: str, value: PerAxis, rank: int) -> tuple[int, ...]:
    """Return the argument `name` as one positive integer for each of `rank` axes; None means 1."""
    values = np.asarray(1 if value is None else value)
    if values.shape not in ((), (rank,)) or values.dtype.kind not in "iu" or values.min() < 1:
        raise InputError(f"{name} must be a positive integer or {rank} of them, got {value}.")
    return tuple(np.broadcast_to(values, rank).tolist())


def resolve_geometry(
    sizes: Sequence[int],
    window: Sequence[int],
    strides: PerAxis,
    padding: Padding,
    dilations: PerAxis,
) -> Geometry:
    """Read the arguments as `flax.linen.Conv` does, for an input of spatial shape `sizes`."""
    rank = len(window)
    strides = broadcast_to_axes("strides", strides, rank)
    dilations = broadcast_to_axes("dilations", dilations, rank)
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(window, dilations, strict=True)]
    name = padding.upper() if isinstance(padding, str) else ""
    if not isinstance(padding, str):
        pads = parse_pads(padding, rank)
    elif name not in _PADDING_NAMES:
        raise InputError(f"Unknown padding {padding!r}; choose from {', '.join(_PADDING_NAMES)}.")
    elif name in _PAD_MODES:
        pads = [((span - 1) // 2, span // 2) for span in spans]
    elif name != "CAUSAL":
        pads = jax.lax.padtype_to_pads(sizes, spans, strides, name)
    elif rank == 1:
        pads = [(spans[0] - 1, 0)]
    else:
        raise InputError(f"CAUSAL padding is for 1-D signals, but the window is {tuple(window)}.")
    if any(size + sum(pad) < span for size, pad, span in zip(sizes, pads, spans, strict=True)):
        raise InputError(
            f"A window spanning {tuple(spans)} does not fit an input of {tuple(sizes)} with "
            f"padding {padding!r}; pad more or use a smaller kernel."
        )
    pairs = tuple((int(before), int(after)) for before, after in pads)
    return Geometry(strides, dilations, pairs, _PAD_MODES.get(name, "constant"))


def parse_pads(padding: Any, rank: int) -> list[tuple[int, int]]:
    """Return a numeric `padding` as one (before, after) pair for each of `rank` axes."""
    entries: Any = padding if np.iterable(padding) else [padding] * rank
    pads: Any = [entry if np.iterable(entry) else (entry, entry) for entry in entries]
    if list(map(np.shape, pads)) != [(2,)] * rank or np.array(pads).dtype.kind not in "iu":
        raise InputError(f"padding needs {rank} integers or (before, after) pairs, got {padding}.")
    return pads
