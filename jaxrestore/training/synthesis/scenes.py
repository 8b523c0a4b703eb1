"""Clean scenes of one plane, as (H, W, C) with white near 1."""

import dataclasses

import numpy as np
from PIL import Image

from jaxrestore.training.synthesis.drawings import sample_curves, sample_drawing, sample_regions
from jaxrestore.training.synthesis.sampler import LUMA_WEIGHTS, Sampler, blur_image, resize_image


def sample_scene(sampler: Sampler) -> np.ndarray:
    """Return a scene of any kind."""
    weights = {
        sample_photo: 25,
        sample_striped_photo: 22,
        sample_linear_photo: 14,
        sample_volume_slice: 8 * (sampler.channels == 1 and len(sampler.volumes) > 0),
        sample_fluorescence: 9,
        sample_soft_drawing: 14,
        sample_sharp_photo: 5,
    }
    return sampler.choose_weighted(weights)(sampler)


def sample_photo(sampler: Sampler, zoom: float | None = None) -> np.ndarray:
    if zoom is None:
        zoom = 1 if sampler.sample_bool(0.65) else sampler.sample_log_uniform(0.55, 2.2)
    photo = sampler.photos[sampler.sample_integer(0, len(sampler.photos) - 1)]
    crop = sampler.sample_crop(photo, max(round(sampler.size / zoom), 1))
    if crop.shape[-1] > sampler.channels:
        crop = crop @ LUMA_WEIGHTS
    elif crop.shape[-1] < sampler.channels:
        crop = np.repeat(crop, sampler.channels, -1)
    elif sampler.sample_bool(0.12):
        crop = crop[..., sampler.rng.permutation(sampler.channels)]
    return resize_image(crop, sampler.size, Image.Resampling.LANCZOS).clip(0, 1)


def sample_linear_photo(sampler: Sampler) -> np.ndarray:
    return sample_photo(sampler) ** 2.2


def sample_striped_photo(sampler: Sampler) -> np.ndarray:
    """Return a photograph with patches of folded cloth or fence, which photographs seldom show."""
    photo = sample_photo(sampler)
    for _ in range(sampler.sample_integer(1, 2)):
        folds = sampler.sample_log_uniform(0.1, 6) * sampler.sample_field(45)
        frequency = 2 * np.pi / sampler.sample_log_uniform(2.3, 14)
        along, across = (frequency * (axis + folds) for axis in sampler.sample_coordinates())
        wave = np.sin(along) + sampler.sample_bool(0.3) * np.sin(across)
        if frequency < 1 and sampler.sample_bool(0.5):
            wave = np.tanh(2 * wave / frequency + sampler.sample_uniform(-2, 2))
        region = (8 * sampler.sample_field(60)).clip(0, 1)
        photo = photo * (1 + sampler.sample_log_uniform(0.06, 0.6) * region * wave)
    return photo.clip(0, 1)


def sample_sharp_photo(sampler: Sampler) -> np.ndarray:
    """Return pixel-fine texture, as in foliage, mostly beside a smooth region such as sky."""
    photo = sample_photo(sampler, sampler.sample_uniform(0.35, 0.8))
    if sampler.sample_bool(0.5):
        region = sampler.sample_field(sampler.sample_log_uniform(10, 60)) > sampler.rng.normal(-0.4)
        leaves = sampler.sample_field(sampler.sample_log_uniform(1, 2.5))
        leaves *= np.exp(sampler.sample_uniform(0.1, 0.5) * sampler.sample_field(4))
        photo = photo * np.exp(sampler.sample_uniform(0.05, 0.35) * region * leaves)
    photo = photo + sampler.sample_uniform(0, 1.5) * (photo - blur_image(photo, 0.8))
    if sampler.sample_bool(0.85):
        sky_mask = sampler.sample_coordinates()[0] + 10 * sampler.sample_field(20) > 0
        photo = np.where(sky_mask, sample_photo(sampler, 8), photo)
    return photo.clip(0, 1)


def sample_soft_drawing(sampler: Sampler) -> np.ndarray:
    """Return a drawing as a lens sees it, sometimes under uneven light."""
    drawing = blur_image(sample_drawing(sampler), sampler.sample_uniform(0.2, 1.2))
    fraction = sampler.sample_bool(0.6) * sampler.sample_uniform(0.1, 0.8)
    return (1 - fraction) * drawing + fraction * sample_photo(sampler, 3)


def sample_volume_slice(sampler: Sampler) -> np.ndarray:
    volume = sampler.volumes[sampler.sample_integer(0, len(sampler.volumes) - 1)]
    plane = volume[sampler.sample_integer(0, len(volume) - 1), ..., None]
    return sampler.sample_crop(plane, sampler.size)


def sample_points(sampler: Sampler, lowest_peak: float, highest_peak: float) -> np.ndarray:
    """Return (H, W, 1) point sources at subpixel positions, with log-uniform peaks."""
    count = 1 + int(sampler.sample_log_uniform(2, 150) * (sampler.size / 128) ** 2)
    sigma = sampler.sample_log_uniform(0.55, 1.2 if sampler.sample_bool(0.6) else 2.5)
    centers = sampler.rng.uniform(0, sampler.size, (2, count, 1))
    exponents = np.minimum(0.5 * ((np.arange(sampler.size) - centers) / sigma) ** 2, 30)
    rows, columns = np.exp(-exponents)
    peaks = lowest_peak * (highest_peak / lowest_peak) ** (sampler.rng.random((count, 1)) ** 2)
    return ((peaks * rows).T @ columns).astype(np.float32)[..., None]


def sample_fluorescence(sampler: Sampler) -> np.ndarray:
    """Return soft stains on a dark background, which have nothing to do with each other."""
    grey_sampler = dataclasses.replace(sampler, channels=1)
    stains = [_sample_stain(grey_sampler) for _ in range(sampler.channels)]
    if sampler.channels > 1 and sampler.sample_bool(0.3):
        stains[sampler.sample_integer(0, sampler.channels - 1)].fill(0.1)
    return np.concatenate(stains, -1)


def _sample_stain(sampler: Sampler) -> np.ndarray:
    kind = sampler.choose_weighted({"photo": 4, "fibers": 3, "cells": 2, "puncta": 1.5})
    if kind == "puncta":
        return sample_points(sampler, 0.2, 1) + sampler.sample_log_uniform(0.01, 0.4)
    stain = sample_photo(sampler)
    if kind == "photo":
        stain **= sampler.sample_uniform(1, 3)
    elif kind == "fibers":
        stain = sample_curves(sampler) * (0.3 + stain) + sampler.sample_uniform(0, 0.5) * stain
    else:
        stain = sample_regions(sampler) ** 3 * (0.2 + stain)
    stain = blur_image(stain, sampler.sample_log_uniform(0.6, 2.2))
    if sampler.sample_bool(0.3):  # Light from out of focus.
        stain += sampler.sample_uniform(0, 2) * blur_image(stain, 4)
    if sampler.sample_bool(0.25):
        stain += sample_points(sampler, 0.1, 1)
    if sampler.sample_bool(0.45):
        stain *= 0.5 + 0.5 * np.tanh(sampler.sample_uniform(2, 10) * sampler.sample_field(45))
    return stain + sampler.sample_log_uniform(0.002, 0.1)


def sample_terrain(sampler: Sampler) -> np.ndarray:
    """Return radar backscatter: fields up to 30 dB apart, and towns that vary pixel by pixel."""
    scene = 10 ** (
        sampler.sample_bool(0.85) * sampler.sample_uniform(0, 3) * sample_regions(sampler)
    )
    if sampler.sample_bool(0.55):
        scene = scene * (sample_photo(sampler) + 0.05) ** sampler.sample_uniform(0.3, 2)
    if sampler.sample_bool(0.35):
        scatterers = sampler.sample_field(sampler.sample_log_uniform(1, 2.5))
        town = 4 * scene.max() * np.exp(sampler.sample_uniform(0.5, 1.5) * scatterers)
        scene = np.where(sampler.sample_field(45) > 0.8, town, scene)
    return scene / scene.mean()
