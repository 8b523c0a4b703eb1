"""What the numbers in an image mean: which is black and which is white."""

import math
from typing import Any

import numpy as np

from jaxrestore.errors import InputError

Range = tuple[float, float]
DataRange = float | tuple[float, float] | None  # One number means from zero to it.

_SAMPLE_SIZE = 2**16
_TAIL = 0.002  # The fraction of values at each end that a robust range leaves out.


def parse_data_range(data_range: DataRange) -> Range | None:
    """Return (low, high), or None if no range is given."""
    if data_range is None:
        return None
    bounds = np.ravel(data_range).tolist()
    bounds = [0, *bounds] if len(bounds) == 1 else bounds
    if len(bounds) != 2 or not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise InputError(
            f"data_range must be a positive number or a rising (low, high), got {data_range}."
        )
    return float(bounds[0]), float(bounds[1])


def get_dtype_range(dtype: Any) -> Range:
    """Return the whole range of an integer type of up to 16 bits, and (0, 1) for floats."""
    if not np.issubdtype(dtype, np.integer):
        return 0.0, 1.0
    limits = np.iinfo(dtype)
    if limits.bits > 16:
        raise InputError(f"The value range of {np.dtype(dtype)} data is unknown; give data_range.")
    return float(limits.min), float(limits.max)


def sample_values(image: Any) -> Any:
    """Return up to 65,536 pixels of an (H, W, C) image, flat, scattered evenly over it."""
    height, width, _ = image.shape
    if height * width <= _SAMPLE_SIZE:
        return image.reshape(-1)
    # A golden-ratio lattice cannot fall in step with stripes or a sensor's mosaic.
    index = np.arange(_SAMPLE_SIZE)
    columns = (index * (math.sqrt(5) - 1) / 2 % 1 * width).astype(int)
    return image[index * height // _SAMPLE_SIZE, columns].reshape(-1)


def sample_valid_values(image: np.ndarray) -> np.ndarray:
    """As `sample_values`, without masked and non-finite values. Never empty: it falls back on 0."""
    values = (
        np.ma.compressed(sample_values(image))
        if np.ma.is_masked(image)
        else np.asarray(sample_values(image))
    )
    values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return values if values.size else np.zeros(1, image.dtype)


def find_robust_range(values: Any) -> tuple[Any, Any]:
    """Return the range of the finite `values`, NumPy or JAX, without their rare extremes."""
    xp = values.__array_namespace__()
    finite = xp.isfinite(values)
    ordered = xp.sort(xp.where(finite, values.astype(float), xp.inf))
    last = finite.sum() - 1
    # At least one value is left out, so that a small image can have a hot pixel too.
    skipped = xp.minimum(xp.ceil(last * _TAIL).astype(last.dtype), last // 4)
    bounds = ordered[skipped], ordered[last - skipped]
    low, high = (xp.where(last >= 0, bound, 0) for bound in bounds)
    return low, high


def require_in_range(image: np.ndarray, bounds: Range, name: str, range_tolerance: float) -> None:
    """Raise `InputError` if many values lie more than `range_tolerance` widths outside `bounds`."""
    low, high = bounds
    floor, ceiling = low - range_tolerance * (high - low), high + range_tolerance * (high - low)
    values = sample_valid_values(image)
    if values.min() >= low - (high - low) / 2 and values.max() <= ceiling:
        return
    lowest, highest = find_robust_range(values)
    # Noise does not take a sixth of the values far below black, but a range of −1 to 1 does.
    if lowest < floor or highest > ceiling or np.mean(values < low - (high - low) / 2) > 1 / 6:
        raise InputError(
            f"{name} has values from {lowest:.4g} to {highest:.4g}, but {low:g} to {high:g} is "
            "expected; give the right data_range."
        )


def select_declared_range(dtype: np.dtype, declared: Range | None) -> Range | None:
    """Return `declared`, unless an 8-bit image meets the range of its deeper neighbours."""
    return None if declared and dtype.itemsize == 1 and declared[1] > 256 else declared


def resolve_range(
    image: np.ndarray, declared: Range | None, name: str, range_tolerance: float
) -> Range:
    """Return the declared range or else the dtype's, if the values of `image` agree with it."""
    declared = select_declared_range(image.dtype, declared)
    low, high = declared or get_dtype_range(image.dtype)
    if declared or image.dtype.kind == "f":
        require_in_range(image, (low, high), name, range_tolerance)
    elif image.itemsize > 1:
        lowest, highest = find_robust_range(
            sample_valid_values(image)
        )  # A hot pixel says nothing of the depth.
        largest = int(max(highest, -lowest))
        if 0 < largest < 2**12:  # Twelve bits in sixteen would pass for an all but blank image.
            raise InputError(
                f"{name} is {image.dtype} but nearly all within {largest}; give data_range, such "
                "as 4095 for 12 bits or 65535 for 16."
            )
    return low, high


def get_dtype_category(dtype: np.dtype) -> str:
    """Name what a dtype says about units: floats of any precision say the same."""
    return "float" if dtype.kind == "f" else dtype.name


def scale_to_unit(image: np.ndarray, bounds: Range) -> np.ndarray:
    """Return `image` as float32, with `bounds` mapped to [0, 1]."""
    low, high = bounds
    values = image.astype(np.result_type(image.dtype, np.float32), copy=False)
    return ((values - low) / (high - low)).astype(np.float32, copy=False)


def convert_channels(image: np.ndarray, channels: int) -> np.ndarray:
    """Return a float (H, W, C) image as grey (the mean of R, G and B) or as colour."""
    if image.shape[-1] == channels:
        return image
    if channels == 1:
        return image @ np.full((3, 1), 1 / 3, image.dtype)
    return np.repeat(image, channels, axis=-1)


def convert_alpha(alpha: Any, dtype: np.dtype) -> Any:
    """Convert opacities to `dtype`, so that opaque stays opaque."""
    if get_dtype_category(alpha.dtype) == get_dtype_category(dtype):
        return alpha.astype(dtype)
    return cast_saturating(
        alpha / get_dtype_range(alpha.dtype)[1] * get_dtype_range(dtype)[1], dtype
    )


def cast_saturating(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert floats to `dtype`, rounding to integers, and saturating rather than overflowing."""
    if dtype.kind == "f":
        if not np.can_cast(values.dtype, dtype):
            largest = np.finfo(dtype).max
            values = np.where(np.isinf(values), values, np.clip(values, -largest, largest))
        return values.astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    # The largest 64-bit integer rounds up as a float, and would wrap.
    ceiling = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
    return np.clip(np.rint(values), limits.min, ceiling).astype(dtype)


def copy_values(target: np.ndarray, source: np.ndarray, where: Any = True) -> None:
    """Copy `source` into `target`: exactly if its dtype allows, and else as `cast` does."""
    if not np.can_cast(source.dtype, target.dtype):
        source = cast_saturating(np.where(where, source, 0).astype(float), target.dtype)
    np.copyto(target, source, where=where)


def parse_dtype(dtype: Any) -> np.dtype | None:
    if dtype is None:
        return None
    try:
        parsed = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        parsed = None
    if parsed is None or parsed.kind not in "uif" or parsed.itemsize > 8:
        raise InputError(f"dtype must be an integer or float type such as float32, got {dtype!r}.")
    return parsed
