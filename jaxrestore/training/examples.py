"""Training examples for a network: synthetic noise, the blind mix, pairs, or noisy images alone."""

import math
from typing import Any

import jax
import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.filling import fill_invalid
from jaxrestore.imaging.noise import corrupt_batch
from jaxrestore.imaging.ranges import find_robust_range, sample_valid_values
from jaxrestore.imaging.scaling import Scaling
from jaxrestore.models import network as networks
from jaxrestore.training.config import RunConfig
from jaxrestore.training.crops import apply_random_orientation, cut_squares, sample_crop
from jaxrestore.training.data import TrainingData
from jaxrestore.training.finetuning import noise_estimation
from jaxrestore.training.step import Batch

# An epoch visits only so many images that decoding them is quicker than training on their crops.
_CROPS_PER_VISIT = 4
_DECODED_PER_TRAINED_PIXEL = 8
_UNIT_SCALING = Scaling.from_range((0.0, 1.0))


def make_squares(config: RunConfig, rng: np.random.Generator, data: TrainingData) -> Batch:
    """Cover the images with squares, and corrupt each once, as the Self-ONN paper does."""
    size = min(config.recipe.patch, max(min(stack.shape[1:3]) for stack in data.images))

    def cut(stack: np.ndarray) -> np.ndarray:
        return cut_squares(_pad_planes(stack, data.plane_count), size)

    squares = [cut(stack) for stack in data.images]
    noisy = np.concatenate(squares)
    if data.targets is None:
        deviations = np.repeat(list(map(_compute_deviation, data.images)), list(map(len, squares)))
        noisy, target = _corrupt_examples(config, rng, noisy, deviations), noisy
    else:
        target = np.concatenate([cut(stack) for stack in data.targets])
    return _make_batch(config, _UNIT_SCALING.to_network(noisy), _UNIT_SCALING.to_network(target))


def make_crops(config: RunConfig, rng: np.random.Generator, data: TrainingData) -> Batch:
    """Draw random crops in random orientations, from a random part of the images."""
    recipe, visited = config.recipe, visit_images(config, rng, data)
    crops_per_image = -(-recipe.crops // len(visited))
    estimates: list[Any] = [None] * len(visited)
    if recipe.self_supervised:
        estimates = noise_estimation.estimate_noises(rng, visited)
    crops, scalings, deviations, statistics = [], [], [], []
    for views, estimate in zip(visited, estimates, strict=True):
        views = [_pad_planes(view, data.plane_count) for view in views]
        for _ in range(crops_per_image):
            crop = sample_crop(rng, views, recipe.patch)
            if estimate:
                crop = noise_estimation.recorrupt(rng, estimate, crop[0], crop[-1])
            crops.append(apply_random_orientation(rng, crop))
        scalings.append(scaling := _get_scaling(config, views[0]))
        if len(views) == 1 and not estimate:
            deviations.append(_compute_deviation(views[0]))
        else:  # The network will meet this noise with the statistics of whole planes.
            statistics.append(_compute_statistics(config, scaling.to_network(views[0])))

    order = rng.permutation(len(crops))[: recipe.crops]
    stacked, sources = np.stack(crops, dtype=np.float32)[order], order // crops_per_image
    noisy, target = stacked[:, 0], stacked[:, -1]
    if deviations:
        noisy = _corrupt_examples(config, rng, target, np.array(deviations)[sources])
    offsets_and_scales = np.array([scaling[:2] for scaling in scalings], np.float32)[sources]
    scaling = Scaling(*offsets_and_scales.T[..., None, None, None, None])
    by_example = networks.stack_trees([statistics[i] for i in sources]) if statistics else None
    return _make_batch(config, scaling.to_network(noisy), scaling.to_network(target), by_example)


def make_blind_mix(config: RunConfig, rng: np.random.Generator, data: TrainingData) -> Batch:
    """Draw the bundled models' scenes and noises, with the images as their photographs."""
    from jaxrestore.training.synthesis.mix import sample_example  # Late: it imports SciPy.
    from jaxrestore.training.synthesis.sampler import Sampler

    planes = (views[0][0] for views in visit_images(config, rng, data))
    photos = [fill_invalid(plane, np.isfinite(plane)).clip(0, 1) for plane in planes]
    sampler = Sampler(rng, photos, [], config.recipe.patch, config.channels)
    noisy, clean, tolerance = networks.stack_trees(
        [tuple(sample_example(sampler)) for _ in range(config.recipe.crops)]
    )
    # The loss has no units, but the reported PSNR needs a range.
    scale = np.abs(noisy).max(axis=(1, 2, 3, 4), keepdims=True) + np.float32(1e-6)
    noisy, clean = (np.where(tolerance > 0, array / scale, np.nan) for array in (noisy, clean))
    return _make_batch(config, noisy, clean, loss_arguments=(tolerance / scale,))


def visit_images(
    config: RunConfig, rng: np.random.Generator, data: TrainingData
) -> list[list[np.ndarray]]:
    """Return [stack] or [stack, target] for a random part of the images that are not all masked."""
    recipe = config.recipe
    # Without clean targets, an image that is visited has to be denoised too.
    budget = recipe.crops * recipe.patch**2
    budget *= 1 if recipe.self_supervised else _DECODED_PER_TRAINED_PIXEL
    visited: list[list[np.ndarray]] = []
    for index in rng.permutation(len(data.images)):
        views = [stacks[index] for stacks in (data.images, data.targets) if stacks is not None]
        if all(np.isfinite(view).any() for view in views):
            visited.append(views)
            budget -= math.prod(views[0].shape[1:3])
        if budget < 0 or len(visited) * _CROPS_PER_VISIT >= recipe.crops:
            break
    if not visited:
        raise InputError("Every pixel of the training or validation images is masked or NaN.")
    return visited


def _corrupt_examples(
    config: RunConfig, rng: np.random.Generator, clean: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    """Add the recipe's noise to (N, 1, H, W, C). `deviations` are the whole images', for an SNR."""
    assert config.recipe.noise
    is_valid, seed = np.isfinite(clean), int(rng.integers(2**31))
    filled = fill_invalid(clean, is_valid)[:, 0]  # A blur would spread NaN.
    noisy = corrupt_batch(
        seed, filled, config.recipe.noise, clip=config.recipe.clip, deviations=deviations
    )
    return np.where(is_valid, noisy[:, None], np.float32(np.nan))


def _make_batch(
    config: RunConfig,
    noisy: np.ndarray,
    target: np.ndarray,
    statistics: Any = None,
    loss_arguments: tuple = (),
) -> Batch:
    """Apply the masks to scaled (N, P, H, W, C) examples, which have NaN where they are invalid."""
    is_valid = np.isfinite(noisy)
    statistics = _compute_statistics(config, noisy) if statistics is None else statistics
    if networks.needs_filling(config.network):
        noisy = fill_invalid(noisy, is_valid)
    batch = Batch(noisy, np.where(is_valid, target, np.float32(np.nan)), statistics, loss_arguments)
    usable_indices = np.flatnonzero(np.isfinite(batch.target).any(axis=(1, 2, 3, 4)))
    if not len(usable_indices):
        raise InputError("No pixel is valid in both the training images and their targets.")
    if len(usable_indices) == len(noisy):
        return batch
    # Repeating others in their place keeps the shapes equal across folds and epochs.
    return jax.tree.map(lambda leaf: leaf[np.resize(usable_indices, len(noisy))], batch)


def _compute_statistics(config: RunConfig, planes: np.ndarray) -> Any:
    return networks.compute_statistics(config.network, planes, np.isfinite(planes), Scaling(0, 1))


def _get_scaling(config: RunConfig, stack: np.ndarray) -> Scaling:
    """A raw network takes any units, so each image's own range gives its errors a common scale."""
    if not networks.takes_raw_values(config.network):
        return _UNIT_SCALING
    low, high = find_robust_range(sample_valid_values(stack.reshape(-1, *stack.shape[2:])))
    low, high = (low, high) if low < high else (np.nanmin(stack), np.nanmax(stack))
    return Scaling.from_range((float(low), float(high))) if low < high else _UNIT_SCALING


def _compute_deviation(stack: np.ndarray) -> np.float32:
    values = stack[np.isfinite(stack)]
    return values.std() if values.size else np.float32(0)


def _pad_planes(stack: np.ndarray, plane_count: int) -> np.ndarray:
    if len(stack) == plane_count:
        return stack
    return np.pad(stack, [(0, plane_count - len(stack))] + [(0, 0)] * 3, constant_values=np.nan)
