"""Conversion between stored values and physical units, as NIfTI and FITS define it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.ranges import cast_saturating

_INTEGER_DTYPES = [np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "ui"]


@dataclass(frozen=True)
class LinearScaling:
    """physical = stored * slope + intercept. `to_stored` inverts `to_physical` without loss."""

    stored_dtype: np.dtype  # With the file's byte order.
    slope: float = 1
    intercept: float = 0

    def __post_init__(self) -> None:
        if not (self.slope and math.isfinite(self.slope) and math.isfinite(self.intercept)):
            raise InputError(f"invalid scaling: slope {self.slope}, intercept {self.intercept}.")

    @property
    def is_identity(self) -> bool:
        return (self.slope, self.intercept) == (1, 0)

    @cached_property
    def physical_dtype(self) -> np.dtype:
        """The smallest dtype that keeps all stored values distinct: an integer, if possible."""
        if self.is_identity:
            return self.stored_dtype.newbyteorder("=")
        if self.stored_dtype.kind == "f":
            return np.dtype(np.float64)
        limits = np.iinfo(self.stored_dtype)
        if self.slope == 1 and self.intercept % 1 == 0:
            low, high = limits.min + int(self.intercept), limits.max + int(self.intercept)
            for dtype in _INTEGER_DTYPES:
                if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                    return dtype
        step_count = limits.max + abs(self.intercept / self.slope)
        fits_float32 = step_count < 2**20 and 1e-30 < abs(self.slope) < 1e30
        return np.dtype(np.float32 if fits_float32 else np.float64)

    def to_physical(self, stored: np.ndarray) -> np.ndarray:
        values = stored.astype(self.physical_dtype, copy=False)
        if self.is_identity:
            return values
        if self.physical_dtype.kind == "f":
            return values * self.slope + self.intercept
        return values + int(self.intercept)  # The sum undoes any wrap-around in the cast.

    def to_stored(self, physical: np.ndarray) -> np.ndarray:
        """Return `physical` in `stored_dtype`; integers are rounded and saturate."""
        if self.is_identity:
            return physical.astype(self.stored_dtype, copy=False)
        if self.physical_dtype.kind == "f":
            return cast_saturating((physical - self.intercept) / self.slope, self.stored_dtype)
        limits, intercept = np.iinfo(self.stored_dtype), int(self.intercept)
        clipped = physical.clip(limits.min + intercept, limits.max + intercept)
        return (clipped - intercept).astype(self.stored_dtype)
