"""XLA's convolution with gradients that stay fast inside a loop on CPU, where JAX's own do not."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrestore.layers.geometry import Geometry, correlate

# On GPU and TPU the default precision would round the operands of every intermediate product.
matmul = functools.partial(jnp.matmul, precision="highest")


def override_gradient(function: Callable, pullback: Callable) -> Callable:
    """Return `function` with the gradients `pullback(cotangent, *operands)`, a tuple.

    Unlike `jax.custom_vjp`, this keeps forward mode, which runs the transpose of `pullback`.
    """
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        output = wrapped(*primals)
        pushforward = jax.linear_transpose(lambda cotangent: pullback(cotangent, *primals), output)
        return output, pushforward(tuple(tangents))[0]

    return wrapped


def correlate_with_channels_last_gradient(
    x: Array, kernel: Array, geometry: Geometry, **options: Any
) -> Array:
    """Return `correlate`. JAX's gradient uses other layouts, which XLA runs by a naive method."""
    strides, dilations, pads, _ = geometry
    convolve: Callable = functools.partial(correlate, **options)

    def pullback(cotangent: Array, x: Array, kernel: Array) -> tuple[Array, Array]:
        x_pads, kernel_pads = [], []
        for axis, (before, _) in enumerate(pads):
            span = (kernel.shape[axis] - 1) * dilations[axis]
            tail = x.shape[axis + 1] + before - (cotangent.shape[axis + 1] - 1) * strides[axis] - 1
            x_pads.append((span - before, tail))
            kernel_pads.append((before, span - tail))
        flipped = jnp.flip(kernel, range(len(pads))).swapaxes(-1, -2)
        x_geometry = Geometry((1,) * len(pads), dilations, tuple(x_pads))
        x_gradient = convolve(cotangent, flipped, x_geometry, lhs_dilation=strides)
        # The batch axis acts as the channels, and the cotangent as the kernel.
        images, taps = x.swapaxes(0, -1), jnp.moveaxis(cotangent, 0, -2)
        kernel_gradient = convolve(images, taps, Geometry(dilations, strides, tuple(kernel_pads)))
        return x_gradient, jnp.moveaxis(kernel_gradient, 0, -2)

    return override_gradient(lambda *operands: convolve(*operands, geometry), pullback)(x, kernel)


def _pull_back_by_products(cotangent: Array, images: Array, kernel: Array) -> tuple[Array, Array]:
    _, height, width, channels = images.shape
    kh, kw, _, outputs = kernel.shape
    pads = (0, 0), (kh // 2, (kh - 1) // 2), (kw // 2, (kw - 1) // 2), (0, 0)
    padded = jnp.pad(cotangent, pads)
    shifted = [padded[:, i : i + height, j : j + width] for i in range(kh) for j in range(kw)]
    windows = jnp.concatenate(shifted, axis=-1).reshape(-1, kh * kw * outputs)
    image_gradient = matmul(windows, kernel[::-1, ::-1].swapaxes(2, 3).reshape(-1, channels))
    taps = matmul(images.reshape(-1, channels).T, windows).reshape(channels, kh, kw, outputs)
    return image_gradient.reshape(images.shape), jnp.moveaxis(taps, 0, 2)[::-1, ::-1]


# 2-D and "same" only. Two matrix products are up to 40 times faster than XLA's kernel gradient.
correlate_with_product_gradient = override_gradient(
    lambda images, kernel: correlate(images, kernel, precision="highest"), _pull_back_by_products
)
