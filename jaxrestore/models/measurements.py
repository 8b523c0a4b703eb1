"""Measure what a network does not declare: its receptive field, its stride and its cost."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxrestore.errors import InputError
from jaxrestore.layers.geometry import round_up
from jaxrestore.models.hashes import hash_arrays
from jaxrestore.models.network import (
    STRIDES,
    Network,
    StaticNetwork,
    Variables,
    apply_network,
    get_plane_margin,
)

# A probe is a strip of random pixels. Margins of up to a quarter of its length are measurable.
_PROBE_LENGTH, _PROBE_WIDTH = 1024, 64
_TOLERANCE = 1e-5  # Relative to the output's magnitude: above the rounding of float32 sums.


class Geometry(NamedTuple):
    """What the tiler needs to know of a network.

    Attributes:
        margin: The radius of the receptive field in pixels, a multiple of `stride`.
        stride: Shifting the input by a multiple of this shifts the output.
        plane_margin: The radius of the receptive field in planes.
        accepts_padding: Whether a tile may be padded with invalid pixels.
        max_unstreamed_planes: Beyond this depth, the network holds only a few planes at a time.
    """

    margin: int
    stride: int = 1
    plane_margin: int = 0
    accepts_padding: bool = False
    max_unstreamed_planes: float = math.inf


def get_declared_geometry(network: Network, plane_count: int) -> Geometry:
    """Return the geometry of a network that accepts padding."""
    margin, stride = network.margin, getattr(network, "stride", 1)
    margin = getattr(network, "stack_margin", margin) if plane_count > 1 else margin
    depth = getattr(network, "max_unstreamed_planes", math.inf)
    return Geometry(round_up(margin, stride), stride, get_plane_margin(network), True, depth)


def measure_geometry(
    network: Network, variables: Variables, shape: tuple[int, ...]
) -> Geometry | None:
    """Probe a plain network for an (H, W, C) image; return None if tiles would change its result.

    That is so with global pooling or normalisation, attention, circular padding, or any dependence
    on position.
    """
    height, width, channels = shape
    probe_key = _ProbeKey(StaticNetwork(network), hash_arrays(variables), variables)
    geometry = _probe_network(probe_key, channels, (0, 0))
    # A network that resizes may treat other sizes than multiples of its stride differently.
    return geometry and _probe_network(
        probe_key, channels, (height % geometry.stride, width % geometry.stride)
    )


@dataclass(frozen=True)
class _ProbeKey:
    static: StaticNetwork
    variables_hash: str
    variables: Variables = field(compare=False)


@functools.lru_cache(maxsize=16)
def _probe_network(
    probe_key: _ProbeKey, channels: int, remainders: tuple[int, int]
) -> Geometry | None:
    network, variables = probe_key.static.network, probe_key.variables

    @jax.jit
    def apply(variables: Variables, image: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return apply_network(network, variables, image[None, None])[0][0, 0]

    def measure_axis(axis: int) -> Geometry | None:
        def apply_along(strip: np.ndarray) -> np.ndarray:
            return np.asarray(apply(variables, strip.swapaxes(0, axis))).swapaxes(0, axis)

        shape = _PROBE_LENGTH + remainders[axis], _PROBE_WIDTH + remainders[1 - axis], channels
        return _measure_rows(apply_along, shape)

    try:
        rows = measure_axis(0)
        columns = rows and measure_axis(1)
    except InputError:  # The network accepts only certain sizes.
        return None
    if not rows or not columns:
        return None
    stride = max(rows.stride, columns.stride)
    return Geometry(round_up(max(rows.margin, columns.margin), stride), stride)


def _measure_rows(apply: Any, shape: tuple[int, ...]) -> Geometry | None:
    length, middle = shape[0], _PROBE_LENGTH // 2
    rng = np.random.default_rng(0)
    source = rng.uniform(-1, 1, (length + STRIDES[-1], *shape[1:])).astype(np.float32)
    probe, expected = source[:length], apply(source[:length])
    tolerance = _TOLERANCE * max(np.abs(expected).max(), 1)

    def find_radius(value: float) -> int:
        """Set each half to `value` in turn, and return how far into the other the output moves."""
        is_lower, radii = np.arange(length)[:, None, None] >= middle, [0]
        for is_replaced in (is_lower, ~is_lower):
            difference = np.abs(apply(np.where(is_replaced, np.float32(value), probe)) - expected)
            rows = np.flatnonzero((~(difference <= tolerance) & ~is_replaced).any(axis=(1, 2)))
            radii += [math.ceil(abs(row + 0.5 - middle)) for row in rows]
        return max(radii)

    # A whole half changes, since one pixel's effect on a global mean would be lost in rounding.
    margin = max(find_radius(-1), find_radius(1))
    if margin > middle // 2:
        return None
    # NaN also shows paths that are inactive on the probe, unless a Fourier transform spreads it.
    if (structural_margin := find_radius(np.nan)) <= middle // 2:
        margin = max(margin, structural_margin)
    for stride in STRIDES:
        border = round_up(margin, stride)
        shifted = apply(source[stride : stride + length])[border : length - border - stride]
        if np.abs(shifted - expected[border + stride : length - border]).max() <= tolerance:
            return Geometry(margin, stride)
    return None


def count_macs_per_pixel(network: Network, variables: Variables, shape: tuple[int, ...]) -> float:
    """Return the network's own count, or that of its convolutions and matrix products."""
    if hasattr(network, "count_macs_per_pixel"):
        return network.count_macs_per_pixel(shape[-1])
    planes = jax.ShapeDtypeStruct((1, 1, *shape), np.float32)
    traced = jax.make_jaxpr(lambda *arguments: apply_network(network, *arguments))
    return _count_macs(traced(variables, planes).jaxpr) / math.prod(shape[:2])


def _count_macs(jaxpr: core.Jaxpr) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        params, name = equation.params, equation.primitive.name
        if name in ("conv_general_dilated", "dot_general"):
            kernel, output = (v.aval.shape for v in (equation.invars[1], equation.outvars[0]))  # type: ignore[attr-defined]
            if name == "dot_general":
                summed_axes = params["dimension_numbers"][0][1]
            else:
                summed_axes = params["dimension_numbers"].rhs_spec[1:]
            total += math.prod(output) * math.prod(kernel[axis] for axis in summed_axes)
        # The last branch of a choice by platform is the default, which follows the equation.
        inner = list(core.jaxprs_in_params(params))[-1:]
        total += params.get("length", 1) * sum(map(_count_macs, inner))
    return total
