"""Normal and Bernoulli samples that use every bit of Threefry's output.

Random numbers dominate a step of a small model. Threefry makes 64 bits per counter, which
`jax.random` folds into one sample; here they give two normal or four Bernoulli samples.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike


def sample_bernoulli(key: Array, probabilities: Array) -> Array:
    """Return zeros and ones in the shape and dtype of `probabilities`.

    Each probability is rounded to the nearest multiple of 2⁻¹⁶, so 0 and 1 are exact.
    """
    uniform = _sample_uniform(key, probabilities.shape, parts=2)
    return (uniform < probabilities).astype(probabilities.dtype)


def sample_normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> Array:
    """Return standard normal values: the inverse distribution function of 23 random bits."""
    return (math.sqrt(2) * lax.erf_inv(2 * _sample_uniform(key, shape, parts=1) - 1)).astype(dtype)


def _sample_uniform(key: Array, shape: tuple[int, ...], parts: int) -> Array:
    """Return the centres of equal cells of (0, 1), splitting each random word into 1 or 2 parts."""
    if jax.random.key_impl(key) != "threefry2x32":
        seed = jax.random.bits(key, (2,), jnp.uint32)
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    size, bits = math.prod(shape), min(32 // parts, 23)
    # A new key is the generator's whole output: two words.
    words = jax.random.key_data(jax.random.split(key, -(-size // (2 * parts))))
    # Not `concatenate`: whatever XLA fuses with that runs unvectorised on CPU, ten times slower.
    part = jnp.arange(2 * parts, dtype=jnp.uint32)[:, None]
    cells = jnp.where(part < parts, words[:, 0], words[:, 1]) >> (part % parts * bits)
    cells = (cells & (2**bits - 1)).astype(jnp.int32).ravel()[:size].reshape(shape)
    return (cells.astype(jnp.float32) + 0.5) * 2.0**-bits
