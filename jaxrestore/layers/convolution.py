"""The ordinary 2-D convolution, for networks that mix it with generative layers."""

from jax import Array

from jaxrestore.layers.cpu.dispatch import dispatch_by_platform
from jaxrestore.layers.cpu.gradients import correlate_with_product_gradient
from jaxrestore.layers.geometry import correlate


def correlate_same(images: Array, kernel: Array) -> Array:
    """Correlate (N, H, W, C) images with a (kh, kw, C, O) kernel, with zero "same" padding."""
    return dispatch_by_platform(correlate_with_product_gradient, correlate, images, kernel)
