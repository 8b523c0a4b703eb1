"""The corruptions that the noise grammar names, for images in [0, 1]."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def add_gaussian_noise(key: Array, image: Array, sigma: ArrayLike) -> Array:
    """Add white noise whose standard deviation is `sigma` on the scale 0–255."""
    return image + sigma / 255 * jax.random.normal(key, image.shape, image.dtype)


def add_impulse_noise(key: Array, image: Array, rate: ArrayLike) -> Array:
    """Set each value to 0 or to 1, with probability `rate` / 2 each."""
    uniform_samples = jax.random.uniform(key, image.shape, jnp.float32)
    return jnp.where(uniform_samples < rate, uniform_samples < rate / 2, image)


def add_speckle_noise(key: Array, image: Array, looks: ArrayLike) -> Array:
    """Multiply by Gamma noise of mean 1 and variance 1 / `looks`."""
    return image * _sample_gamma(key, jnp.asarray(looks, image.dtype), image.shape) / looks


def add_poisson_noise(key: Array, image: Array, peak: ArrayLike) -> Array:
    """Count photons, of which white receives `peak` on average."""
    return jax.random.poisson(key, jnp.maximum(image, 0) * peak).astype(image.dtype) / peak


def add_rician_noise(key: Array, image: Array, sigma: ArrayLike) -> Array:
    """Return the magnitude after adding complex white noise, each part with `sigma` on 0–255."""
    real, imaginary = sigma / 255 * jax.random.normal(key, (2, *image.shape), image.dtype)
    return jnp.hypot(image + real, imaginary)


def add_correlated_noise(key: Array, image: Array, sigma: ArrayLike) -> Array:
    """Add white noise filtered by [1, 2, 1] along H and W of (..., H, W, C), with `sigma` on 0–255.

    The correlation is 2/3 between adjacent pixels, 1/6 at a distance of two and 0 beyond.
    """
    *batch_shape, height, width, channels = image.shape
    white = jax.random.normal(key, (*batch_shape, height + 2, width + 2, channels), image.dtype)
    taps = jnp.array([1, 2, 1], image.dtype) / 6**0.5
    return image + sigma / 255 * _filter_separable(white, taps)


def drop_pixels(key: Array, image: Array, rate: ArrayLike) -> Array:
    """Set all channels of each pixel of (..., H, W, C) to 0 with probability `rate`."""
    return jnp.where(jax.random.uniform(key, (*image.shape[:-1], 1), jnp.float32) < rate, 0, image)


@functools.partial(jax.jit, static_argnums=2)
def blur_image(image: Array, sigma: ArrayLike, radius: int) -> Array:
    """Filter (..., H, W, C) by a Gaussian of `sigma` pixels and `radius`, mirroring the borders."""
    offsets = jnp.arange(-radius, radius + 1, dtype=image.dtype)
    taps = jax.nn.softmax(-0.5 * (offsets / jnp.maximum(sigma, 1e-3)) ** 2).astype(image.dtype)
    pads = [(0, 0)] * (image.ndim - 3) + [(radius, radius)] * 2 + [(0, 0)]
    return _filter_separable(jnp.pad(image, pads, "symmetric"), taps)


def _filter_separable(padded: Array, taps: Array) -> Array:
    """Correlate H and W of (..., H, W, C) with `taps`, without padding."""
    for axis in (-3, -2):
        size = padded.shape[axis] - len(taps) + 1
        slices = [jax.lax.slice_in_dim(padded, i, i + size, axis=axis) for i in range(len(taps))]
        terms = map(jnp.multiply, taps, slices)
        # Without the barrier, XLA may recompute the first pass for every tap of the second.
        padded = jax.lax.optimization_barrier(functools.reduce(jnp.add, terms))
    return padded


@functools.partial(jax.jit, static_argnums=2)
def _sample_gamma(key: Array, order: Array, shape: tuple[int, ...]) -> Array:
    """Sample Gamma(order) by Marsaglia and Tsang's rejection method, a whole array at a time.

    `jax.random.gamma` loops over the elements on CPU, which costs more than denoising them.
    """
    key, boost_key = jax.random.split(key)
    # Gamma(a) = Gamma(a + 1) · U^(1/a) serves orders below 1 too.
    d = order + 2 / 3

    def propose_samples(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        key, samples = carry
        key, normal_key, uniform_key = jax.random.split(key, 3)
        z = jax.random.normal(normal_key, shape, order.dtype)
        v = (1 + z / jnp.sqrt(9 * d)) ** 3
        bound = z**2 / 2 + d * (1 - v + jnp.log(jnp.abs(v)))
        is_accepted = (v > 0) & (jnp.log(jax.random.uniform(uniform_key, shape, z.dtype)) < bound)
        return key, jnp.where((samples == 0) & is_accepted, d * v, samples)

    _, samples = jax.lax.while_loop(
        lambda carry: (carry[1] == 0).any(), propose_samples, (key, jnp.zeros(shape, order.dtype))
    )
    return samples * (1 - jax.random.uniform(boost_key, shape, order.dtype)) ** (1 / order)
