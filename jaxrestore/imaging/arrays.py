"""Users' images as arrays. Nothing here imports JAX."""

from typing import Any

import numpy as np

from jaxrestore.errors import InputError

_CHECKED_VALUE_COUNT = 2**14


def convert_to_array(image: Any) -> Any:
    """Return a NumPy or JAX array unchanged, and a Pillow image or a nested list as NumPy."""
    if hasattr(image, "getpalette"):
        if image.mode in ("P", "PA", "LA", "RGBa", "RGBX"):  # Palette indices are not intensities.
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        elif image.mode in ("CMYK", "YCbCr", "LAB", "HSV", "La"):
            raise InputError(
                f"The array of a Pillow image in mode {image.mode} would be misread; "
                'pass image.convert("RGB").'
            )
    array = image if hasattr(image, "__array_namespace__") else np.asarray(image)
    if array.dtype.kind in "cmMOSU":
        raise InputError(f"An image must hold real numbers, got dtype {array.dtype}.")
    return array


def sample_concrete_values(array: Any) -> np.ndarray | None:
    """Return an (N, 1, 1) sample of the values for range checks; None if there are none."""
    try:
        values = np.asarray(array)
    except (TypeError, RuntimeError):  # Traced, or sharded over several hosts.
        return None
    # An odd step avoids sampling the same few columns of every row.
    sample = values.flat[:: values.size // _CHECKED_VALUE_COUNT | 1].reshape(-1, 1, 1)
    if not sample.size:
        return None
    return sample.astype(np.float32) if sample.dtype.kind == "V" else sample  # V is bfloat16.
