"""Filters and samples as images."""

import functools
import math

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrestore.errors import InputError
from jaxrestore.models.autoencoder.network import Autoencoder
from jaxrestore.models.boltzmann.machine import Machine
from jaxrestore.models.dense import dot


def project_filters(params: Machine | Autoencoder, layer: int = 1) -> Array:
    """Return the (units, p) filters of hidden `layer` in pixels: the columns of W U₁ … U_(l−1).

    This is a unit's effect on v with the sigmoids below it replaced by one common slope.
    """
    if not 1 <= layer <= len(params.weights):
        raise InputError(f"layer must be from 1 to the depth, {len(params.weights)}, got {layer}.")
    return functools.reduce(dot, params.weights[:layer]).T


def mosaic(patches: ArrayLike, channels: int = 1) -> np.ndarray:
    """Tile (N, p) square patches into one (H, W, channels) image in [0, 1], with black borders.

    Zero is mid-grey, and each patch is scaled by its own largest magnitude. The filters of a
    machine or an autoencoder are `mosaic(project_filters(params))`.
    """
    values = np.asarray(patches, np.float32)
    patch_size = math.isqrt(values.shape[1] // channels) if values.ndim == 2 else 0
    if not values.size or not patch_size or patch_size * patch_size * channels != values.shape[1]:
        raise InputError(f"Expected (N, size² · {channels}) patches, got shape {values.shape}.")
    max_magnitudes = np.abs(values).max(axis=1, keepdims=True)
    intensities = 0.5 + values / np.where(max_magnitudes > 0, 2 * max_magnitudes, 1)
    columns = math.ceil(math.sqrt(len(values)))
    rows, cell_size = -(-len(values) // columns), patch_size + 1
    cells = np.zeros((rows * columns, cell_size, cell_size, channels), np.float32)
    cells[: len(values), 1:, 1:] = intensities.reshape(-1, patch_size, patch_size, channels)
    grid = cells.reshape(rows, columns, cell_size, cell_size, channels).swapaxes(1, 2)
    return np.pad(
        grid.reshape(rows * cell_size, columns * cell_size, channels), [(0, 1), (0, 1), (0, 0)]
    )
