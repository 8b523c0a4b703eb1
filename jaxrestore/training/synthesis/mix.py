"""Which scenes meet which noises, how often, and what else real files add to them."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from PIL import Image

from jaxrestore.training.synthesis import noises, scenes
from jaxrestore.training.synthesis.drawings import sample_drawing, sample_regions
from jaxrestore.training.synthesis.noises import PHOTO_TOLERANCE, Example
from jaxrestore.training.synthesis.sampler import Sampler, blur_image, resize_image
from jaxrestore.training.synthesis.stacks import sample_stack

_SampleExample = Callable[[Sampler], Example]


def sample_example(sampler: Sampler) -> Example:
    """Return three float32 arrays of shape (plane_count, size, size, channels)."""
    if sampler.plane_count > 1:
        example = sampler.choose_weighted(_STACK_MIX)(sampler, sample_stack(sampler))
    else:
        weights = {kind: pair[sampler.channels > 1] for kind, pair in _IMAGE_MIX.items()}
        example = sampler.choose_weighted(weights)(sampler)
    modifiers = {None: 82, _add_lamps: 5, _vary_gain: 3, _add_mask: 7, _add_constant_region: 3}
    if modify := sampler.choose_weighted(modifiers):
        example = modify(sampler, example)
    if sampler.channels > 1 and sampler.sample_bool(0.05):
        gains = np.exp(sampler.sample_color(-2, 2))
        example = Example(*(gains * array for array in example))
    shape = sampler.plane_count, sampler.size, sampler.size, sampler.channels
    return Example(*(np.broadcast_to(np.asarray(array, np.float32), shape) for array in example))


def _combine(
    sample_scene: Callable[[Sampler], np.ndarray],
    add_noise: Callable[[Sampler, np.ndarray], Example],
) -> _SampleExample:
    return lambda sampler: add_noise(sampler, sample_scene(sampler))


def _sample_camera_scene(sampler: Sampler) -> np.ndarray:
    """A modern sensor resolves more than its lens, so scenes are enlarged."""
    scene = scenes.sample_photo(sampler, sampler.sample_log_uniform(1, 4.5))
    if sampler.sample_bool(0.3):  # Indoors: print, and plain objects with sharp edges.
        objects = sample_regions(sampler) if sampler.sample_bool(0.6) else sample_drawing(sampler)
        objects = blur_image(objects, sampler.sample_uniform(0.6, 1.6))
        scene = objects + sampler.sample_uniform(0.05, 0.6) * (scene - objects)
    return scene


def _sample_dim_scene(sampler: Sampler) -> np.ndarray:
    if sampler.sample_bool(0.45):
        return scenes.sample_fluorescence(sampler)
    photo = scenes.sample_photo(sampler) ** sampler.sample_uniform(1, 2.2)
    return blur_image(photo, sampler.sample_bool(0.5) * sampler.sample_uniform(0.3, 2.5))


def _sample_stars(sampler: Sampler) -> Example:
    """A squared error alone favours erasing faint stars, so their pixels weigh more."""
    stars = scenes.sample_points(
        sampler, sampler.sample_uniform(3, 7), sampler.sample_log_uniform(7, 1000)
    ) * sampler.sample_color(0.7, 1)
    nebula = sampler.sample_bool(0.5) * sampler.sample_log_uniform(0.3, 15)
    clean = stars + nebula * scenes.sample_photo(sampler, 3)
    sigma = np.sqrt(1 + sampler.sample_bool(0.5) * sampler.sample_log_uniform(0.01, 0.3) * clean)
    # The weight covers a whole aperture, or spreading light beyond a star would cost little.
    tolerance = 0.1 * sigma / np.sqrt(1 + 8 * np.minimum(4 * blur_image(stars, 1.3), 1))
    return Example(clean + sigma * sampler.sample_normal(clean.shape), clean, tolerance)


def _sample_phantom(sampler: Sampler) -> Example:
    """Flat regions or smooth relief, with a contrast of up to 1,000 times the noise."""
    if sampler.sample_bool(0.7):
        clean = blur_image(sample_regions(sampler), max(sampler.sample_uniform(-1.5, 1.5), 0))
    else:
        clean = blur_image(scenes.sample_photo(sampler), sampler.sample_uniform(1.5, 5))
    sigma = sampler.sample_log_uniform(0.001, 0.1)
    return Example(clean + sigma * sampler.sample_normal(clean.shape), clean, sigma / 6)


def _sample_mosaic(sampler: Sampler) -> Example:
    color_sampler = dataclasses.replace(sampler, channels=3)
    scene = scenes.sample_linear_photo(color_sampler) * color_sampler.sample_color(0.4, 1)
    rows, columns = np.indices((sampler.size, sampler.size, 1))[:2]
    sites = (rows + sampler.sample_integer(0, 1)) % 2 + (columns + sampler.sample_integer(0, 1)) % 2
    clean = np.take_along_axis(scene, sites, -1)
    sigma = sampler.sample_log_uniform(0.004, 0.06) * np.sqrt(sampler.rng.random() + 3 * clean)
    return Example(clean + sigma * sampler.sample_normal(clean.shape), clean, sigma.mean() / 4)


def _sample_enlarged_noise(sampler: Sampler) -> Example:
    source_size = round(sampler.size / sampler.sample_log_uniform(1.2, 2.6))
    clean = scenes.sample_photo(dataclasses.replace(sampler, size=source_size))
    noisy = clean + sampler.sample_log_uniform(0.03, 0.2) * sampler.sample_normal(clean.shape)
    method = sampler.choose_weighted(
        {Image.Resampling.NEAREST: 1, Image.Resampling.BILINEAR: 1, Image.Resampling.BICUBIC: 1}
    )
    noisy, clean = (resize_image(image, sampler.size, method) for image in (noisy, clean))
    return Example(noisy, clean, PHOTO_TOLERANCE)


def _add_lamps(sampler: Sampler, example: Example) -> Example:
    """Add objects up to 10,000 times as bright as the noise."""
    noisy, clean, tolerance = example
    sigma, light = float((noisy - clean).std()) + 1e-3, np.zeros((), np.float32)
    for _ in range(sampler.sample_integer(1, 3)):
        distance = np.hypot(*sampler.sample_coordinates()) / sampler.sample_log_uniform(1.5, 14)
        profile = np.exp(-np.minimum(0.5 * distance**2, 40))
        if sampler.sample_bool(0.3):
            profile = blur_image((distance < 1).astype(np.float32), sampler.sample_uniform(0.3, 2))
        light = light + sigma * sampler.sample_log_uniform(30, 10_000) * profile
    light = light * sampler.sample_color(0.5, 1)
    return Example(noisy + light, clean + light, tolerance + 1e-3 * light)


def _vary_gain(sampler: Sampler, example: Example) -> Example:
    gain = np.exp(sampler.sample_uniform(0.1, 1) * sampler.sample_field(sampler.size / 2))
    return Example(*(gain * array for array in example))


def _sample_outside_region(sampler: Sampler) -> np.ndarray:
    if sampler.sample_bool(0.6):
        scale = sampler.sample_log_uniform(12, 80)
        return sampler.sample_field(scale) > sampler.sample_uniform(0.2, 1.5)
    # Images are padded at the bottom and the right to a multiple of the network's stride.
    rows, columns = np.indices((sampler.size, sampler.size, 1))[:2]
    widest = 7 if sampler.sample_bool(0.6) else sampler.size * 7 // 8
    height, width = (sampler.size - sampler.sample_integer(0, widest) for _ in range(2))
    return (rows >= height) | (columns >= width)


def _add_mask(sampler: Sampler, example: Example) -> Example:
    is_masked = _sample_outside_region(sampler)
    if sampler.sample_bool(0.15):
        is_masked = sampler.rng.random(is_masked.shape) < sampler.sample_log_uniform(0.005, 0.5)
    return example._replace(tolerance=np.where(is_masked, 0, example.tolerance))


def _add_constant_region(sampler: Sampler, example: Example) -> Example:
    """Saturation or padding that no mask announces."""
    noisy, clean, tolerance = example
    values = noisy.min(), noisy.max(), noisy.mean(), noisy.min() - 30 * noisy.std()
    fill, is_filled = values[sampler.sample_integer(0, 3)], _sample_outside_region(sampler)
    return Example(np.where(is_filled, fill, noisy), np.where(is_filled, fill, clean), tolerance)


# The relative frequency of each kind of image, in grey and in colour.
_IMAGE_MIX: dict[_SampleExample, tuple[float, float]] = {
    _combine(scenes.sample_photo, noises.add_severe_gaussian_noise): (29, 29),
    _combine(scenes.sample_scene, noises.add_severe_gaussian_noise): (7, 4),
    _combine(scenes.sample_scene, noises.add_gaussian_noise): (6, 6),
    _combine(scenes.sample_photo, noises.add_impulses): (8, 4),
    _combine(scenes.sample_scene, noises.add_impulses): (1, 1),
    _combine(scenes.sample_photo, noises.add_speckle): (8, 3),
    _combine(scenes.sample_terrain, noises.add_radar_speckle): (4.5, 1),
    _combine(_sample_dim_scene, noises.add_photon_noise): (8.5, 8),
    _combine(scenes.sample_fluorescence, noises.add_scanner_noise): (8, 4),
    _combine(scenes.sample_scene, noises.add_rician_noise): (1.5, 0),
    _combine(scenes.sample_scene, noises.add_correlated_noise): (3, 2),
    _combine(_sample_camera_scene, noises.add_camera_noise): (2, 48),
    # Not enlarged, since a photograph's own grain would then look like a camera's noise.
    _combine(functools.partial(scenes.sample_photo, zoom=1), noises.add_no_noise): (2.5, 1.5),
    _combine(scenes.sample_sharp_photo, noises.add_faint_noise): (2.5, 4),
    _combine(sample_drawing, noises.add_no_noise): (4, 4),
    _sample_stars: (3.5, 2),
    _sample_phantom: (2.5, 1),
    _sample_mosaic: (0.7, 0),
    _sample_enlarged_noise: (1, 1),
}
_STACK_MIX: dict[Callable[[Sampler, np.ndarray], Example], float] = {
    noises.add_severe_gaussian_noise: 48,
    noises.add_gaussian_noise: 10,
    noises.add_photon_noise: 15,
    noises.add_scanner_noise: 8,
    noises.add_speckle: 3,
    noises.add_rician_noise: 4,
    noises.add_correlated_noise: 4,
    noises.add_camera_noise: 2,
    noises.add_impulses: 2,
    noises.add_no_noise: 3,
}
