"""The "spectral" and "shifts" algorithms, for large kernels or few channels, where XLA is slow.

Both take a block (H, C, W) that fits in cache and a kernel (Q, kh, kw, C, O), and return (H, O, W)
with zero "same" padding.

Both wrap around at the edges, so they first append zeros. `existing_padding` is how many of these
they can omit: the caller holds that many last rows and columns at zero and discards them from the
output, or discards every output that depends on the padding.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrestore.layers.cpu.gradients import matmul
from jaxrestore.layers.cpu.shifted import sum_shifted_products
from jaxrestore.layers.geometry import round_up


def correlate_spectral(block: Array, kernel: Array, existing_padding: int) -> Array:
    """Correlate vertically by a real Fourier transform, and horizontally by shifts."""
    height, _, width = block.shape
    order, kh, kw, _, outputs = kernel.shape
    period = _get_padded_size(height, kh, existing_padding, 2)
    length = _get_padded_size(width, kw, existing_padding, 4)
    basis, rotations = (jnp.asarray(a, block.dtype) for a in _make_fourier_basis(period, kh))

    def expand_weights(weights: Array, transposed: bool) -> Array:
        # One product with a block diagonal yields real 2×2 blocks, in the order that they are used.
        _, rows, columns = weights.shape
        flat = weights.reshape(-1, columns)
        halves = [jnp.pad(flat, ((0, 0), pad)) for pad in ((0, columns), (columns, 0))]
        table = rotations.swapaxes(1, 2) if transposed else rotations
        matrices = matmul(table.reshape(period, -1), jnp.concatenate(halves).reshape(2 * kh, -1))
        return matrices.reshape(-1, 2 * rows, 2 * columns)

    rows = jnp.pad(block, ((0, 0), (0, 0), (0, length - width))).reshape(height, -1)
    powers = jnp.concatenate([rows**q for q in range(1, order + 1)], axis=1)
    spectrum = matmul(basis[:, :height], powers).reshape(period // 2, -1, length)
    taps = jnp.moveaxis(kernel, 0, 2).reshape(kh, kw, -1, outputs)
    response = sum_shifted_products(spectrum, taps, _get_offsets(kw), expand_weights)
    output = matmul(basis.T[:height], response.reshape(period, -1))
    return output.reshape(height, outputs, length)[..., :width]


def correlate_shifts(block: Array, kernel: Array, existing_padding: int) -> Array:
    """Correlate by one matrix product and a shift for every tap."""
    height, channels, width = block.shape
    order, kh, kw, _, outputs = kernel.shape
    # With an odd number of rows, planes are not a power of two apart, which would thrash the cache.
    rows = _get_padded_size(height, kh, existing_padding, 1) | 1
    length = _get_padded_size(width, kw, existing_padding, 4)
    planes = jnp.pad(block.swapaxes(0, 1), ((0, 0), (0, rows - height), (0, length - width)))
    powers = _stack_plane_powers(planes.reshape(channels, -1), order)
    taps = jnp.moveaxis(kernel, 0, 2).reshape(1, kh * kw, -1, outputs)
    offsets = [row * length + column for row in _get_offsets(kh) for column in _get_offsets(kw)]
    response = sum_shifted_products(powers[None], taps, offsets, lambda weights, _: weights)
    return response.reshape(outputs, rows, length)[:, :height, :width].swapaxes(0, 1)


def correlate_planar(block: Array, kernel: Array, existing_padding: int) -> Array:
    """Correlate by the algorithm with the lowest estimated cost."""
    costs = estimate_costs(len(block), block.shape[2], kernel.shape)
    return min(costs, key=costs.__getitem__)(block, kernel, existing_padding)


def estimate_costs(height: int, width: int, kernel_shape: tuple[int, ...]) -> dict[Callable, float]:
    """Estimate each algorithm's time for one block, in multiply-accumulates at full speed."""
    order, kh, kw, channels, outputs = kernel_shape
    inputs = order * channels
    # Measured on AVX-512: moving a value costs about 15, and starting on a block a million.
    layout = 15 * (inputs + outputs)
    per_tap = 15 * min(inputs, outputs)
    # Along a whole plane, copying the inputs is slower than summing the outputs.
    per_plane_tap = per_tap * (1 if inputs > outputs else 8)
    per_pixel: dict[Callable, float] = {}
    per_pixel[correlate_shifts] = kh * kw * (1.3 * inputs * outputs + per_plane_tap) + layout
    if kh > 1:
        products, transform = 2.6 * inputs * outputs * (1 + 16 / width), height * (inputs + outputs)
        per_pixel[correlate_spectral] = kw * (products + per_tap) + transform + layout
    pixels = (height + kh // 2) * round_up(width + kw // 2, 16)
    return {algorithm: pixels * cost + 1e6 for algorithm, cost in per_pixel.items()}


def _get_padded_size(size: int, taps: int, existing_padding: int, multiple: int) -> int:
    return round_up(max(size + max(taps // 2 - existing_padding, 0), taps), multiple)


def _get_offsets(taps: int) -> range:
    return range(-((taps - 1) // 2), taps // 2 + 1)


def _make_fourier_basis(length: int, taps: int) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal real Fourier basis of even `length`, and how each tap acts on it.

    Rows come in pairs, cosine and sine; the two frequencies without a sine share the first pair.
    A shift maps each pair to itself, by the 2×2 matrices (length / 2, 2, 2, taps).
    """
    angles = 2 * np.pi / length * np.outer(np.arange(length // 2), np.arange(length))
    pairs = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    pairs[0, 1] = (-1) ** np.arange(length)
    pairs /= np.linalg.norm(pairs, axis=-1, keepdims=True)
    shifted = np.stack([np.roll(pairs, -offset, axis=-1) for offset in _get_offsets(taps)], axis=-1)
    return pairs.reshape(length, length), np.einsum("uan,ubnt->uabt", pairs, shifted)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _stack_plane_powers(planes: Array, order: int) -> Array:
    """(C, L) → (Q·C, L), by squaring; XLA does not vectorise a concatenation on the first axis."""
    exponents = 1 + jax.lax.broadcasted_iota(jnp.int32, (order, 1, 1), 0)
    bits = range(order.bit_length())
    factors = [jnp.where(exponents >> bit & 1, planes ** (1 << bit), 1) for bit in bits]
    return functools.reduce(jnp.multiply, factors).reshape(-1, planes.shape[1])


@_stack_plane_powers.defjvp
def _(order: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (planes,), (tangent,) = primals, tangents
    slopes = [q * planes ** (q - 1) * tangent for q in range(1, order + 1)]
    return _stack_plane_powers(planes, order), jnp.concatenate(slopes)
