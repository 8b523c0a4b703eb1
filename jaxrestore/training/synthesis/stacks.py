"""Clean volumes and time series, as (P, H, W, C) with white near 1."""

import dataclasses

import numpy as np
from PIL import Image
from scipy import fft

from jaxrestore.training.synthesis.sampler import Sampler, resize_image
from jaxrestore.training.synthesis.scenes import sample_fluorescence, sample_photo, sample_scene

_MOTION_MARGIN = 20


def sample_stack(sampler: Sampler) -> np.ndarray:
    is_grey = sampler.channels == 1
    weights = {
        _sample_recording: 38 * (is_grey and len(sampler.volumes) > 0),
        _sample_generated_volume: 15 * is_grey,
        _sample_moving_photo: 27,
        _sample_static_scene: 10,
        _sample_unrelated_photos: 10,
    }
    sample_kind = sampler.choose_weighted(weights)
    stack = sample_kind(sampler)
    if sampler.sample_bool(0.6 if sample_kind is _sample_static_scene else 0.1):
        _add_transients(sampler, stack)
    if sampler.sample_bool(0.2):  # Bleaching and flicker.
        exponents = sampler.rng.normal(0, 0.15) * np.arange(len(stack))
        exponents += sampler.sample_bool(0.3) * sampler.rng.normal(0, 0.08, len(stack))
        stack *= np.exp(exponents - exponents.max())[:, None, None, None]
    if sampler.sample_bool(0.05):  # A cut to another scene.
        start = sampler.sample_integer(1, len(stack) - 1)
        stack[start:] = stack[start:, ::-1, ::-1]
    return np.maximum(stack[::-1] if sampler.sample_bool(0.5) else stack, 0)


def _sample_recording(sampler: Sampler) -> np.ndarray:
    volume = sampler.volumes[sampler.sample_integer(0, len(sampler.volumes) - 1)]
    step = 2 if sampler.sample_bool(0.2) else 1
    start = sampler.sample_integer(0, max(len(volume) - step * sampler.plane_count, 0))
    indices = np.pad(np.arange(start, len(volume), step), (0, sampler.plane_count), "reflect")
    zoom = 1 if sampler.sample_bool(0.4) else sampler.sample_log_uniform(0.75, 1.4)
    planes = np.moveaxis(volume[indices[: sampler.plane_count]], 0, -1)
    crop = resize_image(sampler.sample_crop(planes, round(sampler.size / zoom)), sampler.size)
    # Recordings are few, so vary their contrast to keep the network from memorising them.
    crop = crop.clip(0, 1) ** sampler.sample_log_uniform(0.7, 1.5)
    crop = (1 - crop if sampler.sample_bool(0.25) else crop) * sampler.sample_uniform(0.5, 1.1)
    return np.moveaxis(crop, -1, 0)[..., None]


def _sample_generated_volume(sampler: Sampler) -> np.ndarray:
    """Return clouds, tissue, membranes or blobs, made from a 3-D random field."""
    depth, size = 2 * sampler.plane_count + 8, sampler.size
    squared = (fft.fftfreq(depth)[:, None, None] / sampler.sample_log_uniform(0.7, 3)) ** 2
    squared = (squared + fft.fftfreq(size)[:, None] ** 2 + fft.rfftfreq(size) ** 2).astype("f4")
    amplitude = (squared + sampler.sample_log_uniform(0.01, 0.08) ** 2) ** -sampler.sample_uniform(
        0.7, 1.6
    )
    amplitude *= np.exp(-sampler.sample_log_uniform(2, 80) * squared)
    spectrum = amplitude * sampler.sample_normal((*amplitude.shape, 2)).view(np.complex64)[..., 0]
    field = fft.irfftn(spectrum, (depth, size, size))
    field = (field - field.mean()) / field.std()
    shape, texture = field[: sampler.plane_count], field[depth // 2 :][: sampler.plane_count, ::-1]
    sharpness = sampler.sample_log_uniform(1, 5)
    kind = sampler.choose_weighted({"clouds": 1, "tissue": 2, "membranes": 1.5, "blobs": 1.5})
    if kind == "clouds":
        volume = shape / 5
    elif kind == "tissue":
        volume = np.tanh(sharpness * shape) / 4 + np.tanh(sharpness * (shape - 1)) / 6
    elif kind == "membranes":
        volume = 0.6 * np.exp(-np.minimum((sharpness * shape) ** 2, 30))
        volume = -volume if sampler.sample_bool(0.5) else volume
    else:
        volume = (1 + np.tanh(sharpness * (shape - 0.8))) * (0.3 + 0.08 * texture)
    volume = volume + sampler.sample_uniform(0, 0.05) * texture
    return _add_grain(sampler, (volume - volume.min())[..., None] * sampler.sample_uniform(0.3, 1))


def _sample_moving_photo(sampler: Sampler) -> np.ndarray:
    """Return a photograph in motion, often behind another that moves differently."""
    source = dataclasses.replace(sampler, size=sampler.size + 2 * _MOTION_MARGIN)
    zoom = sampler.sample_log_uniform(0.6, 2.5)
    video = _animate_image(sampler, sample_photo(source, zoom))
    if sampler.sample_bool(0.45):
        alpha = (source.sample_field(35) * sampler.sample_log_uniform(4, 30)).clip(0, 1)
        layer = _animate_image(sampler, np.dstack([sample_photo(source, zoom), alpha]))
        video += layer[..., -1:].clip(0, 1) * (layer[..., :-1] - video)
    return _add_grain(sampler, video)


def _animate_image(sampler: Sampler, image: np.ndarray) -> np.ndarray:
    """Move each corner of a window over `image` at its own velocity, sometimes with shake."""
    corners = _MOTION_MARGIN + sampler.size * np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
    speed = sampler.sample_bool(0.8) * sampler.sample_log_uniform(0.04, 3)
    deformation = sampler.sample_uniform(0, 0.8) * sampler.rng.normal(size=(4, 2))
    velocity = speed * (0.6 * sampler.rng.normal(size=2) + deformation)
    shake = sampler.sample_bool(0.3) * sampler.sample_log_uniform(0.1, 1.2)
    channels = [Image.fromarray(image[..., index]) for index in range(image.shape[-1])]
    frames = []
    for time in np.arange(sampler.plane_count) - sampler.plane_count / 2:
        offsets = time * velocity + sampler.rng.normal(0, shake, 2)
        quad = (corners + offsets.clip(-_MOTION_MARGIN, _MOTION_MARGIN)).ravel().tolist()
        window = (sampler.size, sampler.size), Image.Transform.QUAD, quad, Image.Resampling.BICUBIC
        frames.append(np.dstack([np.asarray(channel.transform(*window)) for channel in channels]))
    return np.stack(frames)


def _add_grain(sampler: Sampler, stack: np.ndarray) -> np.ndarray:
    """Real recordings keep some detail that adjacent planes do not share."""
    return stack + sampler.sample_log_uniform(0.001, 0.012) * sampler.sample_normal(stack.shape)


def _sample_static_scene(sampler: Sampler) -> np.ndarray:
    scene = sample_fluorescence(sampler) if sampler.sample_bool(0.4) else sample_scene(sampler)
    return np.repeat(scene[None], sampler.plane_count, 0)


def _sample_unrelated_photos(sampler: Sampler) -> np.ndarray:
    return np.stack([sample_photo(sampler) for _ in range(sampler.plane_count)])


def _add_transients(sampler: Sampler, stack: np.ndarray) -> None:
    """Add discs that last one frame, or that decay, in place."""
    decay = sampler.sample_bool(0.35) * sampler.sample_uniform(0.3, 0.9)
    for _ in range(sampler.sample_integer(2, 12)):
        inset = sampler.sample_log_uniform(1.5, 10) - np.hypot(*sampler.sample_coordinates())
        disc = (inset / sampler.sample_log_uniform(0.3, 3)).clip(0, 1)
        start = sampler.sample_integer(0, len(stack) - 1)
        amplitudes = sampler.sample_uniform(-0.2, 0.5) * decay ** np.arange(len(stack) - start)
        stack[start:] += amplitudes[:, None, None, None] * disc
