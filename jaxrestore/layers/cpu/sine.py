"""Fast sines. XLA's own is not vectorised on CPU, and an operational layer takes millions."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrestore.layers.cpu.dispatch import dispatch_by_platform
from jaxrestore.layers.generative import generative_conv

_TWO_PI_HIGH_BITS = 6.28125  # 2π to nine bits, so that its multiples are exact.
# A number of terms, and the largest |frequency · sample| for which their error is under 1e-6.
EXPANSIONS = ((6, 3.5), (12, 11.7))


@jax.custom_jvp
@jax.jit
def sin(x: Array) -> Array:
    """Return sin(x); in float32 on CPU by a polynomial, within 1e-6 for |x| up to 10⁴."""
    return _approximate(jnp.sin, lambda a: a * _interpolate(lambda u: np.sinc(u / np.pi), a), x)


@jax.custom_jvp
@jax.jit
def _cos(x: Array) -> Array:
    return _approximate(jnp.cos, functools.partial(_interpolate, np.cos), x)


sin.defjvps(lambda tangent, _, x: tangent * _cos(x))
_cos.defjvps(lambda tangent, _, x: -tangent * sin(x))


def sum_sines(x: Array, frequencies: Array, fallback: Callable[[Array, Array], Array]) -> Array:
    """Return Σ sin(frequency · sample) over each window and all channels.

    As a function of the frequency f, sin(f·y) is close to its interpolant Σₘ Lₘ(f)·sin(fₘ·y) at a
    few Chebyshev nodes fₘ. The sum is then an ordinary convolution of the maps sin(fₘ·y).

    Args:
        x: (..., H, W, C).
        frequencies: (kh, kw, C, O).
        fallback: Computes the same from the same, for angles beyond every one of `EXPANSIONS`.
    """
    # The margin keeps the slope of the arcsine in `_sum_interpolated` finite.
    max_frequency = jax.lax.stop_gradient(1.02 * jnp.abs(frequencies).max() + 1e-3)
    max_angle = max_frequency * jnp.abs(x).max()
    index = sum(jnp.where(max_angle <= limit, 0, 1) for _, limit in EXPANSIONS)
    branches = [functools.partial(_sum_interpolated, n, max_frequency) for n, _ in EXPANSIONS]
    # Without the checkpoint, every branch would fill the fallback's residuals with zeros.
    return jax.lax.switch(index, [*branches, jax.checkpoint(fallback)], x, frequencies)


def _sum_interpolated(terms: int, max_frequency: Array, x: Array, frequencies: Array) -> Array:
    kh, kw, _, outputs = frequencies.shape
    angles, degrees = (np.arange(terms) + 0.5) * np.pi / (2 * terms), 2 * np.arange(terms) + 1
    nodes = max_frequency * np.sin(angles).astype(x.dtype)
    # Up to its sign, the Chebyshev polynomial of odd degree n is sin(n·arcsin u).
    arcs = jax.lax.optimization_barrier(jnp.arcsin(frequencies / max_frequency))
    chebyshev = sin(arcs[:, :, None] * degrees[:, None, None].astype(x.dtype))
    to_nodes = (2 / terms * np.sin(np.outer(angles, degrees))).astype(x.dtype)
    kernel = jnp.einsum("mn,ijnco->ijmco", to_nodes, chebyshev)
    # The barriers keep transposes and pads out of the sines' loop, which then vectorises.
    planes = jax.lax.optimization_barrier(x.swapaxes(-1, -2))
    sines = jax.lax.optimization_barrier(jnp.concatenate([sin(planes * f) for f in nodes], -2))
    return generative_conv(sines.swapaxes(-1, -2), kernel.reshape(1, kh, kw, -1, outputs))


def _approximate(function: Callable, polynomial: Callable, x: Array) -> Array:
    """Return the 2π-periodic `function(x)`, which `polynomial` approximates on [−π, π]."""

    def evaluate_polynomial(x: Array) -> Array:
        turns = jnp.floor(x * (0.5 / np.pi) + 0.5)
        angle = x - turns * _TWO_PI_HIGH_BITS - turns * (2 * np.pi - _TWO_PI_HIGH_BITS)
        # A huge x has no digits left for its angle, but its sine must stay bounded.
        return polynomial(jnp.clip(angle, -3.15, 3.15))

    cpu_function = evaluate_polynomial if x.dtype == jnp.float32 else function
    return dispatch_by_platform(cpu_function, function, x)


def _interpolate(function: Callable[[np.ndarray], np.ndarray], angle: Array) -> Array:
    """Evaluate the interpolant of an even function on [−π, π], of degree 12."""
    fit = np.polynomial.Chebyshev.interpolate(lambda s: function(np.sqrt(s)), 6, (0, np.pi**2))
    highest, *others = fit.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()
    square = angle * angle
    return functools.reduce(lambda total, term: total * square + term, others, highest)
