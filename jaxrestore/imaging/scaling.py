"""Pixel values to a network's units and back, for NumPy and JAX arrays alike."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrestore.imaging.ranges import (
    Range,
    get_dtype_range,
    require_in_range,
    resolve_range,
    sample_values,
)

# Unclipped noise leaves the value range, but not by this many times its width.
NOISY_RANGE_TOLERANCE = 5


class Scaling(NamedTuple):
    """The network sees `(values - offset) / scale` as float32.

    Attributes:
        data_range: The (black, white) that the user declared, in the original units, if any.
    """

    offset: Any
    scale: Any
    data_range: Range | None = None

    @classmethod
    def from_range(cls, bounds: Range) -> "Scaling":
        """Return the scaling that maps `bounds` to [−1, 1]."""
        low, high = bounds
        return cls((low + high) / 2, (high - low) / 2)

    def to_network(self, values: Any) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):
            return ((_promote(values) - self.offset) / self.scale).astype(np.float32)

    def from_network(self, output: Any, values: Any, inputs: Any = None) -> Any:
        """Return a network's `output` for `values` in their units, as floats of their precision.

        Given the network's `inputs`, only its correction is scaled, so that a pixel which it
        leaves alone keeps its exact value.
        """
        values = _promote(values)
        if inputs is None:
            return output.astype(values.dtype) * self.scale + self.offset
        with np.errstate(over="ignore", invalid="ignore"):
            return values + (output - inputs).astype(values.dtype) * self.scale


def fit_scaling(
    stack: Any, valid_mask: Any, data_range: Range | None, takes_raw_values: bool
) -> Scaling:
    """Return the one scaling of a (P, H, W, C) stack. `valid_mask` has its shape, or is None.

    For a plain network it maps `data_range`, or the range of the dtype, to [−1, 1]. A raw network
    is equivariant to offset and scale, so its scaling only keeps float32 precise. NumPy values
    that contradict the range raise `InputError`.
    """
    if isinstance(stack, np.ndarray) and (data_range or not takes_raw_values):
        sample = sample_values(stack[len(stack) // 2])
        if valid_mask is not None:
            sample = sample[sample_values(valid_mask[len(stack) // 2])]
        sample = sample.reshape(-1, 1, 1)
        if sample.size and data_range:
            require_in_range(sample, data_range, "The image", NOISY_RANGE_TOLERANCE)
        elif sample.size:
            resolve_range(sample, None, "The image", NOISY_RANGE_TOLERANCE)
    if not takes_raw_values:
        return Scaling.from_range(data_range or get_dtype_range(stack.dtype))

    xp = stack.__array_namespace__()
    low, high = _find_extremes(stack, valid_mask)
    offset = xp.clip(xp.zeros_like(low), low, high)
    _, exponent = xp.frexp(xp.maximum(high - offset, offset - low))
    return Scaling(offset, xp.ldexp(xp.ones_like(offset), exponent - 1), data_range)


def find_output_bounds(stack: Any, valid_mask: Any, keeps_range: bool) -> tuple[Any, Any]:
    """Return the range of the valid values, or else only a floor of 0 if none is negative."""
    xp = stack.__array_namespace__()
    low, high = _find_extremes(stack, valid_mask)
    return (low, high) if keeps_range else (xp.where(low < 0, -np.inf, 0 * low), high + np.inf)


def _find_extremes(stack: Any, valid_mask: Any) -> tuple[Any, Any]:
    xp = stack.__array_namespace__()
    stack = stack if xp is np else jax.lax.stop_gradient(stack)
    limits = xp.iinfo(stack.dtype) if stack.dtype.kind in "iu" else xp.finfo(stack.dtype)
    options = {} if valid_mask is None else {"where": valid_mask}
    low = _promote(xp.min(stack, initial=limits.max, **options))
    high = _promote(xp.max(stack, initial=limits.min, **options))
    return xp.where(low <= high, low, 0), xp.where(low <= high, high, 0)


def _promote(values: Any) -> Any:
    """Return floats as precise as the dtype needs: a small signal may sit on a large offset."""
    values = values if hasattr(values, "astype") else np.float64(values)
    return values.astype(values.__array_namespace__().result_type(values.dtype, np.float32))
