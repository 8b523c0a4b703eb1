"""Correlation of flattened planes as one matrix product and a sum of shifted slices.

XLA's derivative of a slice is a full-size pad, and of a batched product a slow transposed
product, so both have custom rules here.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxrestore.layers.cpu.gradients import matmul, override_gradient


def sum_shifted_products(
    planes: Array, taps: Array, offsets: Sequence[int], expand_weights: Callable
) -> Array:
    """Return y[o, n] = Σₜ,ₖ taps[t, k, o] · planes[k, n + offsets[t]], for a batch of matrices.

    Whichever of the input and the output has fewer channels is the one that gets shifted.

    Args:
        planes: (U, P·K, L): U separate problems, each with P parts (real and imaginary).
        taps: (S, T, K, O), with S the axis that `expand_weights` consumes.
        offsets: T ascending shifts, from at most zero to at least zero.
        expand_weights: Turns (S, M, N) into the matrices (U, P·M, P·N). Its second argument is
            True if they will stand for the transposes.

    Returns:
        (U, P·O, L). A shift past the end of a plane reads from the end of an adjacent plane,
        so the caller keeps zeros there or discards those outputs.
    """
    count, _, length = planes.shape
    depth, _, inputs, outputs = taps.shape
    rows = planes.size // (inputs * length)

    def apply_weights(weights: Array, columns: Array) -> Array:
        matrices = expand_weights(weights, False)
        if count == 1:
            return matmul(matrices[0], columns[0])[None]
        return _multiply_batch(matrices, expand_weights(weights.swapaxes(1, 2), True), columns)

    def apply_shifts(forward: Callable, back: Callable, values: Array) -> Array:
        shift = override_gradient(lambda a: forward(a, offsets), lambda a, _: (back(a, offsets),))
        return shift(values.reshape(rows, -1)).reshape(count, -1, length)

    if inputs > outputs:
        offsets = [-offset for offset in reversed(offsets)]
        copies = apply_weights(taps[:, ::-1].swapaxes(2, 3).reshape(depth, -1, inputs), planes)
        return apply_shifts(_sum_copies, _make_copies, copies)
    copies = apply_shifts(_make_copies, _sum_copies, planes)
    return apply_weights(jnp.moveaxis(taps, 3, 1).reshape(depth, outputs, -1), copies)


def _make_copies(rows: Array, offsets: Sequence[int]) -> Array:
    """(R, L) → (R, T·L): copy t holds rows[n + offsets[t]]."""
    length = rows.shape[1]
    padded = jnp.pad(rows, ((0, 0), (-offsets[0], offsets[-1])))
    copy = functools.partial(jax.lax.dynamic_slice_in_dim, padded, slice_size=length, axis=1)
    if len(rows) == 1:  # A gather along the only axis is not vectorised.
        return jnp.concatenate([copy(offset - offsets[0]) for offset in offsets], axis=1)
    return jax.vmap(copy, out_axes=1)(jnp.array(offsets) - offsets[0]).reshape(len(rows), -1)


def _sum_copies(copies: Array, offsets: Sequence[int]) -> Array:
    """(R, T·L) → (R, L): the sum over t of copy t at n − offsets[t].

    This is the transpose of `_make_copies`, except that a slice reads the next copy where it
    should read zeros. That affects only outputs that `sum_shifted_products` leaves undefined.
    """
    length = copies.shape[1] // len(offsets)
    starts = [tap * length - offset for tap, offset in enumerate(offsets)]
    return functools.reduce(jnp.add, [copies[:, start : start + length] for start in starts])


@jax.custom_jvp
def _multiply_batch(matrices: Array, transposed: Array, columns: Array) -> Array:
    return matmul(matrices, columns)


@_multiply_batch.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    matrices, transposed, columns = primals
    column_term = jnp.einsum("ukm,ukn->umn", transposed, tangents[2], precision="highest")
    return matmul(matrices, columns), matmul(tangents[0], columns) + column_term
