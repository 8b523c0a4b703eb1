"""Corrupt images in [0, 1], by a specification in the noise grammar or by a user's function."""

import functools
import hashlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrestore.errors import InputError
from jaxrestore.imaging.arrays import convert_to_array, sample_concrete_values
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.host_noise import call_on_host, is_traceable
from jaxrestore.imaging.metrics import NOISE_RANGE_TOLERANCE
from jaxrestore.imaging.noise_grammar import NoiseChain, parse_chain
from jaxrestore.imaging.ranges import require_in_range

Noise = Callable[[Array, Array], Array]  # (key, image) -> noisy image


def parse_noise(noise: str | Noise) -> Noise:
    """Return the function that a specification names (see `corrupt`), or a function unchanged."""
    if callable(noise):
        return noise
    if not isinstance(noise, str):
        raise InputError(f"The noise must be text such as gaussian:25, or a function, not {noise}.")
    return parse_chain(noise)


def corrupt(
    key: Array,
    image: ArrayLike,
    noise: str | Noise,
    *,
    clip: bool = False,
    deviation: ArrayLike | None = None,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """Return one float image in [0, 1] with noise added. Batch with `jax.vmap`.

    Args:
        key: A random key; the same key gives the same noise.
        image: Any shape. A range's level and an SNR's variance hold for the whole array.
        noise: `gaussian:25`, `rician:25` or `correlated:25` (σ on 0–255), `gaussian:-5dB` (SNR),
            `impulse:0.4` or `pixel_dropout:0.5` (rate), `speckle:5` (looks), `poisson:30` (peak
            count), `blur:1.5` (σ in pixels) or `jpeg:30` (quality). A range such as
            `gaussian:5..80` samples one level, and `+` applies terms in turn. Or a function of a
            key and an image, in JAX or in NumPy.
        clip: Whether to clip the result to [0, 1].
        deviation: If `image` is a crop, the standard deviation of the whole, for an SNR.
        channel_axis: As in `psnr`, for `correlated`, `pixel_dropout`, `blur` and `jpeg`.
    """
    image, noise = jnp.asarray(convert_to_array(image)), parse_noise(noise)
    if not jnp.issubdtype(image.dtype, jnp.floating):
        raise InputError(f"Noise needs a float image in [0, 1], got {image.dtype}; scale it first.")
    if isinstance(noise, NoiseChain):
        _check_unit_range(image)
        noisy = noise(key, image, deviation, channel_axis)
    elif is_traceable(noise, key, image):
        noisy = noise(key, image)
    else:
        noisy = call_on_host(noise, key, image)
    return jnp.clip(noisy, 0, 1) if clip else noisy


def corrupt_batch(
    seed: int,
    images: np.ndarray,
    noise: str | Noise,
    *,
    clip: bool,
    image_indices: ArrayLike | None = None,
    deviations: ArrayLike | None = None,
) -> np.ndarray:
    """Corrupt a stack, each image with a key from `seed` and its entry in `image_indices`."""
    noise, flat = parse_noise(noise), images.reshape(len(images), -1)
    indices = np.arange(len(images)) if image_indices is None else np.asarray(image_indices)
    deviations = flat.std(axis=1) if deviations is None else np.asarray(deviations)
    if isinstance(noise, NoiseChain):
        if noise.is_pointwise and len(images) == 1:
            # Flat and padded to a power of two, images of many sizes share a few programs.
            padded = np.pad(flat, ((0, 0), (0, (1 << (flat.size - 1).bit_length()) - flat.size)))
            noisy = np.asarray(_corrupt_rows(seed, (indices, padded, deviations), noise, clip))
            return noisy[:, : flat.size].reshape(images.shape)
    elif not is_traceable(noise, jax.random.key(seed), images[0]):
        rows = zip(indices, images, deviations, strict=True)
        return np.stack([_corrupt_row(seed, row, noise, clip) for row in rows])
    return np.asarray(_corrupt_rows(seed, (indices, images, deviations), noise, clip))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _corrupt_rows(seed: int, rows: tuple, noise: Noise, clip: bool) -> Array:
    return jax.lax.map(lambda row: _corrupt_row(seed, row, noise, clip), rows)


def _corrupt_row(seed: int, row: tuple, noise: Noise, clip: bool) -> Array:
    image_index, image, deviation = row
    key = jax.random.fold_in(jax.random.key(seed), image_index)
    return corrupt(key, image, noise, clip=clip, deviation=deviation)


def _check_unit_range(image: Array) -> None:
    if (sample := sample_concrete_values(image)) is not None:
        try:
            require_in_range(sample, (0, 1), "image", NOISE_RANGE_TOLERANCE)
        except InputError:  # Its remedy, data_range, is no parameter of `corrupt`.
            raise InputError(
                f"Noise needs an image in [0, 1], got values from {np.nanmin(sample):.4g} to "
                f"{np.nanmax(sample):.4g}; scale it first."
            ) from None


def get_noise_name(noise: str | Noise | None, channels: int = 1) -> str | None:
    """Return a specification as it is, and for a function a name in angle brackets, for records."""
    if not callable(noise):
        return noise
    if getattr(noise, "__module__", "").startswith("jaxrestore.") and hasattr(noise, "__name__"):
        return f"<{noise.__name__}>"
    ramp = np.linspace(0, 1, 256 * channels, dtype=np.float32).reshape(1, 16, 16, channels)
    return name_by_output(noise, corrupt_batch(0, ramp, noise, clip=False))


def name_by_output(function: object, sample: ArrayLike) -> str:
    """Name a user's function by a `sample` of its output too, since lambdas share one name."""
    digest = hashlib.sha256(np.asarray(sample).astype(np.float16).tobytes()).hexdigest()
    return f"<{getattr(function, '__name__', 'function').strip('<>')} {digest[:6]}>"
