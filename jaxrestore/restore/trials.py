"""Test images in batches: corrupt them, and restore them with any model."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.noise import Noise, corrupt_batch, parse_noise
from jaxrestore.imaging.ranges import Range, convert_channels, resolve_range, scale_to_unit
from jaxrestore.io.image_set import ImageSet
from jaxrestore.models.model import Model
from jaxrestore.restore.denoise import denoise

Filter = Callable[[np.ndarray], np.ndarray]  # Of one (H, W, C) image.

_SMALL_IMAGE_SIZE, _SMALL_BATCH_SIZE = 2**14, 250  # Images with fewer values are batched.
_STACK_CHUNK_SIZE = 2**24  # Values.


class Trial(NamedTuple):
    """Images of one shape, (N, H, W, C), with white at 1; `numpy.ma` arrays if any is masked."""

    image_indices: np.ndarray
    noisy: np.ndarray
    clean: np.ndarray
    # For planes of a stack: them and their neighbours, noisy, and their positions among those.
    stack: np.ndarray | None = None
    stack_positions: np.ndarray | None = None

    def select(self, is_selected: np.ndarray) -> "Trial":
        positions = None if self.stack_positions is None else self.stack_positions[is_selected]
        indices, noisy, clean = (array[is_selected] for array in self[:3])
        return Trial(indices, noisy, clean, self.stack, positions)


class Batch(NamedTuple):
    image_indices: np.ndarray
    images: np.ndarray
    # For planes of a stack: the positions of those that are not only there as neighbours.
    stack_positions: np.ndarray | None


def generate_trials(
    images: ImageSet,
    noise: str | Noise,
    *,
    clip: bool,
    seed: int,
    grey: bool,
    data_range: Range | None,
    plane_margin: int = 0,
) -> Iterator[Trial]:
    """Yield `images` with noise. Each one's noise depends only on `seed` and its index.

    A positive `plane_margin` keeps the planes of a stack together, with that many neighbours.
    """
    noise = parse_noise(noise)
    require_plausible_range(images, data_range)

    def load_clean(index: int) -> np.ndarray:
        image = scale_reference(images[index], data_range, images.names[index])
        if not grey or image.shape[-1] == 1:
            return image
        mask = np.ma.getmaskarray(image).any(axis=-1, keepdims=True)
        return _apply_mask(convert_channels(np.ma.filled(image, 0), 1), mask)

    for indices, clean, positions in generate_batches(images, load_clean, plane_margin):
        values, deviations = clean, None
        if np.ma.is_masked(clean):  # Masked values must not set a noise level or blur into others.
            flat = clean.reshape(len(clean), -1)
            means, deviations = (
                np.ma.filled(x, 0).astype("f") for x in (flat.mean(1), flat.std(1))
            )
            values = np.where(np.ma.getmask(clean), means[:, None, None, None], np.asarray(clean))
        noisy = corrupt_batch(
            seed, values, noise, clip=clip, image_indices=indices, deviations=deviations
        )
        noisy = _apply_mask(noisy, np.ma.getmask(clean))
        trial = Trial(indices, noisy, clean)
        yield trial if positions is None else Trial(*trial.select(positions)[:3], noisy, positions)


def generate_batches(
    images: ImageSet, load_image: Callable[[int], np.ndarray], plane_margin: int
) -> Iterator[Batch]:
    """Yield each image once: lone images of one shape together, and stacks in chunks."""
    stacks = images.stacks if plane_margin else [[index] for index in range(len(images))]
    lone_images = ((stack[0], load_image(stack[0])) for stack in stacks if len(stack) == 1)
    for (shape, _), group in itertools.groupby(lone_images, lambda x: (x[1].shape, x[1].dtype)):
        batch_size = _SMALL_BATCH_SIZE if math.prod(shape) < _SMALL_IMAGE_SIZE else 1
        while batch := dict(itertools.islice(group, batch_size)):
            yield Batch(np.array(list(batch)), stack_images(batch.values()), None)
    for stack in (stack for stack in stacks if len(stack) > 1):
        plane_size = math.prod(images.select(stack[:1]).shapes[0])
        chunk_size = max(_STACK_CHUNK_SIZE // plane_size, 2 * plane_margin)
        for start in range(0, len(stack), chunk_size):
            first, stop = max(start - plane_margin, 0), min(start + chunk_size, len(stack))
            indices = stack[first : stop + plane_margin]
            planes = stack_images(map(load_image, indices))
            yield Batch(np.array(indices), planes, np.arange(start, stop) - first)


def stack_images(images: Iterable[np.ndarray]) -> np.ndarray:
    """As `np.stack`, which drops masks."""
    arrays = list(images)
    return np.ma.stack(arrays) if any(map(np.ma.is_masked, arrays)) else np.stack(arrays)


def restore_trial(model: Model | Filter | None, trial: Trial) -> np.ndarray:
    """Return the images of `trial` denoised, and clipped to [0, 1]."""
    if isinstance(model, Model):
        model = dataclasses.replace(model, input_range=None, target_units=None)
    noisy = trial.noisy if trial.stack is None else trial.stack
    return np.clip(restore_batch(model, noisy, trial.stack_positions), 0, 1)


def restore_batch(
    model: Model | Filter | None,
    noisy: np.ndarray,
    stack_positions: np.ndarray | None,
    **options: Any,
) -> np.ndarray:
    """Denoise (N, H, W, C) images, or the planes at `stack_positions` of such a stack."""
    if callable(model):
        images = noisy if stack_positions is None else noisy[stack_positions]
        return np.stack([np.asarray(model(image)) for image in images])
    if stack_positions is None:
        return np.asarray(denoise(noisy, model, channel_axis=-1, **options))
    options["stack_axis"] = 0
    return np.asarray(denoise(noisy, model, channel_axis=-1, **options))[stack_positions]


def get_default_clip(model: Model | Filter | None) -> bool:
    return isinstance(model, Model) and model.record.get("clip", not model.takes_raw_values)


def scale_reference(image: np.ndarray, data_range: Range | None, name: str) -> np.ndarray:
    """Return a clean `image` with its range mapped to [0, 1], if its values fit that range."""
    bounds = check_valid_range(image, data_range, name, tolerance=0.5)
    return _apply_mask(scale_to_unit(np.ma.filled(image, 0), bounds), np.ma.getmask(image))


def check_valid_range(
    image: np.ndarray, data_range: Range | None, name: str, tolerance: float
) -> Range:
    """Return the range of `image`, checked against its unmasked values."""
    if np.ma.is_masked(image):
        image = np.ma.compressed(image).reshape(-1, 1, 1)
        if not image.size:
            return data_range or (0.0, 1.0)
    return resolve_range(image, data_range, name, tolerance)


def require_plausible_range(images: ImageSet, data_range: Range | None) -> None:
    """Refuse a range such as 0 to 255 for a set whose float images all lie in about 0 to 1.

    One dark image proves nothing, so this is a check of the whole set.
    """
    if data_range is None or data_range[1] - data_range[0] < 16:
        return
    suspect_name, largest = None, 0.0
    for image, name in zip(images, images.names, strict=True):
        if image.dtype.kind == "f" and (size := np.abs(np.ma.filled(image, 0)).max()) > largest:
            suspect_name, largest = name, float(size)
            if largest > 1.5:
                return
    if suspect_name:
        raise InputError(
            f"data_range is {data_range[0]:g} to {data_range[1]:g}, but {suspect_name} and all "
            f"other float images of its set lie within {largest:.3g} of zero. Without data_range, "
            "floats mean 0 to 1 and 8-bit images 0 to 255."
        )


def _apply_mask(values: np.ndarray, mask: Any) -> np.ndarray:
    return np.ma.MaskedArray(values, mask) if np.any(mask) else values
