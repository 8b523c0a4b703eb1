"""A user's images as training sees them: float32 stacks with white near 1, and NaN where masked."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging import ranges
from jaxrestore.imaging.ranges import Range, get_dtype_category
from jaxrestore.imaging.scaling import NOISY_RANGE_TOLERANCE
from jaxrestore.io.image_set import ImageSet
from jaxrestore.models.hashes import hash_json
from jaxrestore.models.model import InputRange, TargetUnits
from jaxrestore.models.network import get_plane_margin, needs_filling, takes_raw_values
from jaxrestore.restore.denoise import denoise
from jaxrestore.restore.layout import mask_padding
from jaxrestore.restore.trials import require_plausible_range
from jaxrestore.training.config import RunConfig
from jaxrestore.training.finetuning.units import fit_target_units

MAX_EXAMPLE_PLANES = 5
_CACHE_BYTES = 2**31  # For inputs and for targets. Images beyond it are decoded at each visit.
_MIN_CROPPED_SIDE = 16  # To hold a part out, and to measure noise.
_CLEAN_RANGE_TOLERANCE = 0.5
_VALIDATION_FRACTION = 0.1
_MIN_VALIDATION_IMAGES, _MAX_VALIDATION_IMAGES = 3, 24


class Sources(NamedTuple):
    """The images of a run as the user stored them."""

    images: ImageSet
    targets: ImageSet | None = None
    validation: "Sources | None" = None


class LazySequence(Sequence[np.ndarray]):
    def __init__(self, count: int, load: Callable[[int], np.ndarray], cache_bytes: int = 0) -> None:
        self._count, self._load, self._free_bytes = count, load, cache_bytes
        self._cache: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if not 0 <= index < self._count:
            raise IndexError(index)
        if index in self._cache:
            return self._cache[index]
        array = self._load(index)
        # Visits are random, so keeping the first that fit is as good as any eviction.
        if array.nbytes <= self._free_bytes:
            self._cache[index], self._free_bytes = array, self._free_bytes - array.nbytes
        return array


@dataclass(frozen=True)
class TrainingData:
    """(P, H, W, C) stacks and their targets, if any. P is 1 unless neighbouring planes are used.

    In self-supervised training, the targets are the starting model's estimates.
    """

    images: Sequence[np.ndarray]
    targets: Sequence[np.ndarray] | None
    plane_count: int = 1  # The largest P.
    input_range: InputRange | None = None
    target_units: TargetUnits | None = None
    validation: "TrainingData | None" = None

    def select(self, indices: Sequence[int] | np.ndarray) -> "TrainingData":
        return self._map_stacks(len(indices), lambda stacks, index: stacks[indices[index]])

    def split_validation(self) -> "TrainingData":
        """Hold out whole stacks if there are enough, and else the bottom of each."""
        count = len(self.images)
        if count >= 4 * _MIN_VALIDATION_IMAGES:
            held_out_count = np.clip(
                int(count * _VALIDATION_FRACTION), _MIN_VALIDATION_IMAGES, _MAX_VALIDATION_IMAGES
            )
            indices = (np.arange(held_out_count) * 2 + 1) * count // (2 * held_out_count)
            parts = self.select(np.delete(np.arange(count), indices)), self.select(indices)
        else:
            rows = [_split_rows(stack) for stack in self.images]
            parts = (
                self._map_stacks(count, lambda stacks, index: stacks[index][:, rows[index][0]]),
                self._map_stacks(count, lambda stacks, index: stacks[index][:, rows[index][1]]),
            )
        return dataclasses.replace(parts[0], validation=parts[1])

    def _map_stacks(
        self, count: int, get_stack: Callable[[Any, int], np.ndarray]
    ) -> "TrainingData":
        def make_view(stacks: Sequence[np.ndarray]) -> LazySequence:
            return LazySequence(count, lambda index: get_stack(stacks, index))

        targets = None if self.targets is None else make_view(self.targets)
        return dataclasses.replace(self, images=make_view(self.images), targets=targets)


def _split_rows(stack: np.ndarray) -> tuple[slice, slice]:
    """Cut off the bottom. Drop a blank or masked border below it, which ranks no models."""
    varies = np.fmax.reduce(stack, axis=2) > np.fmin.reduce(stack, axis=2)
    varied_rows = np.flatnonzero(varies.any(axis=(0, 2)))
    start, end = (
        (varied_rows[0], varied_rows[-1] + 1) if len(varied_rows) >= 4 else (0, stack.shape[1])
    )
    row_count = min(max(int(end * _VALIDATION_FRACTION), 64), (end - start) // 4)
    return slice(end - row_count), slice(end - row_count, end)


def fingerprint_sources(config: RunConfig, sources: Sources) -> dict[str, str | None]:
    """Check every image now, not after hours, and return the data's part of the run's identity."""
    min_side = _MIN_CROPPED_SIDE if config.recipe.crops else 1

    def check_image(image: np.ndarray, name: str) -> None:
        if min(image.shape[:2]) < min_side:
            raise InputError(f"{name} is too small to train on; it needs {min_side} pixels a side.")
        if _needs_white(config):
            _get_checked_range(config, image, name)

    images, targets, validation = sources
    require_plausible_range(images, config.data_range)
    fingerprints = {
        "data": images.fingerprint(check_image),
        "targets": targets.fingerprint() if targets else None,
    }
    if targets and all(map(_are_images_equal, images.sample(), targets.sample())):
        raise InputError(
            "targets are the same images as data, so the network would learn to copy its input. "
            "For noisy images alone, use self_supervised."
        )
    if len(groups := _group_planes(config, images)) < len(images):
        fingerprints["stacks"] = hash_json(groups)
    if validation:
        fingerprints["validation_data"] = hash_json(fingerprint_sources(config, validation))
    return fingerprints


def prepare_data(config: RunConfig, sources: Sources) -> TrainingData:
    """Return the data, decoded and scaled as it is needed."""
    first = sources.images[0]
    units = fit_target_units(sources.images, sources.targets) if sources.targets else None
    input_range = None
    if config.data_range and not takes_raw_values(config.network):
        input_range = InputRange(*config.data_range, get_dtype_category(first.dtype))
    # Where white does not matter, this only keeps float32 precise.
    low, high = map(float, ranges.find_robust_range(ranges.sample_valid_values(first)))
    float_range = (0.0, 1.0) if -1 <= low <= high <= 2 or low == high else (low, high)

    def get_range(image: np.ndarray, name: str) -> Range:
        if _needs_white(config):
            return _get_checked_range(config, image, name)
        has_nominal = image.dtype.kind in "iu" and image.itemsize <= 2
        default = ranges.get_dtype_range(image.dtype) if has_nominal else float_range
        return ranges.select_declared_range(image.dtype, config.data_range) or default

    def scale(image: np.ndarray, bounds: Range) -> np.ndarray:
        unit = ranges.scale_to_unit(np.ma.filled(image, 0), bounds)
        unit[np.ma.getmaskarray(image) | np.isinf(unit)] = np.nan
        return ranges.convert_channels(unit, config.channels)

    def prepare(images: ImageSet, targets: ImageSet | None) -> TrainingData:
        def load_image(index: int) -> np.ndarray:
            image = images[index]
            if config.recipe.noise is None and not needs_filling(config.network):
                image = _mask_padding(image)
            return scale(image, get_range(image, images.names[index]))

        def load_target(index: int) -> np.ndarray:
            assert targets
            target = targets[index]
            if (
                units
                and get_dtype_category(target.dtype) == get_dtype_category(np.dtype(units.dtype))
                and get_dtype_category((image := images[index]).dtype) == units.input_dtype
            ):
                low, high = units.gain * np.array(get_range(image, images.names[index]))
                return scale(target, (float(low + units.offset), float(high + units.offset)))
            return scale(target, get_range(target, targets.names[index]))

        def make_stacks(load_plane: Callable[[int], np.ndarray]) -> LazySequence:
            return LazySequence(
                len(groups), lambda index: np.stack([*map(load_plane, groups[index])]), _CACHE_BYTES
            )

        def estimate_clean(index: int) -> np.ndarray:
            assert config.init
            model = dataclasses.replace(config.init, input_range=None, target_units=None)
            return denoise(stacks[index], model, stack_axis=0, channel_axis=-1)

        groups = _group_planes(config, images)
        stacks, target_stacks = make_stacks(load_image), targets and make_stacks(load_target)
        if config.recipe.self_supervised and config.init:
            # Training builds on this estimate, so that it only has the rest of the noise to remove.
            target_stacks = LazySequence(len(groups), estimate_clean, _CACHE_BYTES)
        return TrainingData(stacks, target_stacks, max(map(len, groups)), input_range, units)

    validation = sources.validation and prepare(*sources.validation[:2])
    return dataclasses.replace(prepare(sources.images, sources.targets), validation=validation)


def _group_planes(config: RunConfig, images: ImageSet) -> list[list[int]]:
    """Return the indices of each example's planes. Only real noise is learned across planes."""
    if config.recipe.noise is not None or not get_plane_margin(config.network):
        return [[index] for index in range(len(images))]
    return [
        part.tolist()
        for stack in images.stacks
        for part in np.array_split(stack, -(-len(stack) // MAX_EXAMPLE_PLANES))
    ]


def _mask_padding(image: np.ndarray) -> np.ndarray:
    """Mask a noisy image's constant padding, as `denoise` does for a network that takes a mask."""
    values, valid_mask = np.ma.getdata(image), ~np.ma.getmaskarray(image)
    stack_mask = mask_padding(values[None, None], valid_mask[None, None])
    return image if stack_mask is None else np.ma.MaskedArray(values, ~stack_mask[0, 0])


def _needs_white(config: RunConfig) -> bool:
    """A plain network's range and the levels of synthetic noise are both relative to white."""
    return not takes_raw_values(config.network) or config.recipe.noise is not None


def _get_checked_range(config: RunConfig, image: np.ndarray, name: str) -> Range:
    is_clean = config.recipe.noise is not None
    tolerance = _CLEAN_RANGE_TOLERANCE if is_clean else NOISY_RANGE_TOLERANCE
    return ranges.resolve_range(image, config.data_range, name, tolerance)


def _are_images_equal(image: np.ndarray, target: np.ndarray) -> bool:
    return np.array_equal(np.ma.filled(image, 0), np.ma.filled(target, 0), equal_nan=True)
