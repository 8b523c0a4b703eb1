"""Square patches: sampled at random for training, or all mapped and averaged for denoising.

A patch is a row of size · size · C values, in the order (row, column, channel). Patches start at
every multiple of the stride and at the last position that fits. An image smaller than a patch is
extended by repeating its last row or column.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.stride_tricks import sliding_window_view

from jaxrestore.errors import InputError


def random_patches(
    rng: np.random.Generator, images: Sequence[np.ndarray], size: int, count: int
) -> np.ndarray:
    """Return (count, size · size · C) float32 patches, spread evenly over (H, W, C) images."""
    if not len(images):
        raise InputError("There are no images to sample patches from.")
    patch_counts = np.full(len(images), count // len(images))
    patch_counts[rng.permutation(len(images))[: count % len(images)]] += 1
    patches = []
    for index in np.flatnonzero(patch_counts).tolist():
        image = np.asarray(images[index], np.float32)
        if min(image.shape[:2]) < size:
            raise InputError(
                f"Image {index} is {image.shape[0]}×{image.shape[1]}, smaller than a "
                f"{size}×{size} patch; leave it out or choose a smaller patch."
            )
        windows = sliding_window_view(image, (size, size, image.shape[2]))
        rows, columns = rng.integers(windows.shape[:2], size=(patch_counts[index], 2)).T
        patches.append(windows[rows, columns].reshape(patch_counts[index], -1))
    return np.concatenate(patches)


def count_patch_coverage(length: int, size: int, stride: int) -> np.ndarray:
    """Return (size, length) counts of the patches whose i-th row is row j of the image."""
    starts, used = _get_starts(max(length, size), length, size, stride, np)
    rows = np.minimum(starts[used] + np.arange(size)[:, None], length - 1)
    return np.stack([np.bincount(row, minlength=length) for row in rows]).astype(np.float32)


def map_patches(
    function: Callable[[Array], Array],
    image: Array,
    size: int,
    stride: int = 1,
    extent: Array | tuple[int, int] | None = None,
) -> Array:
    """Apply `function` to every patch of an (H, W, C) image, and average where they overlap.

    This is Σₙ Dₙᵀ function(Dₙ image) / Σₙ Dₙᵀ Dₙ 1, where Dₙ extracts patch n. `function` maps
    (N, size · size · C) to the same shape, and gets one row of patches at a time, so that its
    work stays in cache. If `extent` is given, only that many rows and columns are image.
    """
    if not 1 <= stride <= size:
        raise InputError(f"stride must be from 1 to the patch size {size}, got {stride}.")
    height, width, channels = image.shape
    rows, columns = (height, width) if extent is None else extent
    image = jnp.asarray(image)[jnp.minimum(jnp.arange(max(height, size)), rows - 1)]
    image = image[:, jnp.minimum(jnp.arange(max(width, size)), columns - 1)]
    planes = image.transpose(0, 2, 1)  # Columns last, so that every slice below is contiguous.
    tops, tops_used = _get_starts(planes.shape[0], rows, size, stride, jnp)
    lefts, lefts_used = _get_starts(planes.shape[2], columns, size, stride, jnp)

    def add_row(total: Array, top: Array) -> Array:
        patches = _extract_patches(planes, top, lefts, size, stride)
        mapped = function(patches.reshape(size * size * channels, -1).T).T.reshape(patches.shape)
        return _accumulate_patches(total, jnp.where(lefts_used, mapped, 0), top, lefts, stride)

    def add_row_if_used(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        top, is_used = row
        return lax.cond(is_used, add_row, lambda total, _: total, total, top), None

    total = jnp.zeros_like(planes)
    if isinstance(tops_used, jax.core.Tracer):
        total, _ = lax.scan(add_row_if_used, total, (tops, tops_used))
    else:  # Outside `jit`, a scan over a caller's function would compile at every call.
        total = functools.reduce(add_row, np.asarray(tops)[np.asarray(tops_used)], total)
    row_coverage = _count_coverage(tops, tops_used, size, height)
    column_coverage = _count_coverage(lefts, lefts_used, size, width)
    coverage = jnp.maximum(jnp.outer(row_coverage, column_coverage), 1).astype(total.dtype)
    return total.transpose(0, 2, 1)[:height, :width] / coverage[..., None]


def _get_starts(
    padded_length: int, length: Any, size: int, stride: int, xp: Any
) -> tuple[Any, Any]:
    """Return the patch starts along `padded_length` pixels, and which of them `length` uses."""
    last = xp.maximum(length - size, 0)
    regular = xp.arange(0, padded_length - size + 1, stride)
    if stride == 1:
        return regular, regular <= last
    return xp.append(regular, last), xp.append(regular < last, True)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _extract_patches(planes: Array, top: Any, lefts: Array, size: int, stride: int) -> Array:
    """Return the (size, size, C, N) patches of (H, C, W) `planes` that start at row `top`."""
    strip, span = lax.dynamic_slice_in_dim(planes, top, size), planes.shape[2] - size + 1
    patches = jnp.stack([strip[..., shift : shift + span : stride] for shift in range(size)], 1)
    if stride == 1:
        return patches
    last = lax.dynamic_slice_in_dim(strip, lefts[-1], size, axis=2)
    return jnp.concatenate([patches, last.transpose(0, 2, 1)[..., None]], axis=-1)


@functools.partial(jax.jit, static_argnums=4)
def _accumulate_patches(total: Array, patches: Array, top: Any, lefts: Array, stride: int) -> Array:
    """Add (size, size, C, N) `patches` to (H, C, W) `total`, by transposing their extraction."""
    size = len(patches)
    strip = lax.dynamic_slice_in_dim(total, top, size)
    transpose = jax.linear_transpose(lambda x: _extract_patches(x, 0, lefts, size, stride), strip)
    return lax.dynamic_update_slice_in_dim(total, transpose(patches)[0] + strip, top, 0)


def _count_coverage(starts: Array, used: Array, size: int, length: int) -> Array:
    """Return how many of the used patches cover each of `length` pixels along an axis."""
    covered = starts[:, None] + jnp.arange(size)
    return (
        jnp.zeros(length, jnp.int32).at[covered].add(used[:, None].astype(jnp.int32), mode="drop")
    )
