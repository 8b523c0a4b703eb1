"""Noise functions written in NumPy, which JAX cannot trace: their detection and their calls."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrestore.errors import InputError

_KEYLESS_TRACE_COUNT = 16  # A function may draw from NumPy in only some of its calls.


def is_traceable(noise: Callable, key: Array, image: Array) -> bool:
    """Whether `noise(key, image)` traces, and always to the same computation.

    `image + np.random.normal(size=image.shape)` traces too, but to a constant, which a compiled
    program would add to every image.
    """

    def trace() -> Any:
        return jax.make_jaxpr(lambda *arguments: noise(*arguments))(key, image)  # Never cached.

    def equals_first(other: Any) -> bool:
        pairs = zip(first.consts, other.consts, strict=True)
        return str(first) == str(other) and all(a is b or np.array_equal(a, b) for a, b in pairs)

    try:
        first = trace()
        key_variable = first.jaxpr.invars[0]
        uses_key = any(key_variable is v for equation in first.eqns for v in equation.invars)
        return all(equals_first(trace()) for _ in range(1 if uses_key else _KEYLESS_TRACE_COUNT))
    except Exception:  # Libraries reject tracers with many types. A real error recurs on the host.
        return False


def call_on_host(noise: Callable, key: Array, image: Array) -> Array:
    """Return `noise(key, image)` for a NumPy copy of `image`, by a callback if either is traced."""
    key_impl = jax.random.key_impl(key)

    def call(key_data: Array, image: Array) -> np.ndarray:
        key = jax.random.wrap_key_data(key_data, impl=key_impl)
        noisy = np.asarray(noise(key, np.array(image)), image.dtype)
        if noisy.shape != image.shape:
            raise InputError(f"The noise function must return {image.shape}, got {noisy.shape}.")
        return noisy

    key_data = jax.random.key_data(key)
    if not any(isinstance(value, jax.core.Tracer) for value in (key_data, image)):
        return jax.numpy.asarray(call(key_data, image))
    output_type = jax.ShapeDtypeStruct(image.shape, image.dtype)
    return jax.pure_callback(call, output_type, key_data, image, vmap_method="sequential")
