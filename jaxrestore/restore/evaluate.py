"""The one evaluator: score any model on synthetic noise or on real pairs."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrestore.errors import InputError, parse_seed
from jaxrestore.fork_guard import require_usable_jax
from jaxrestore.imaging import metrics
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.noise import Noise, get_noise_name
from jaxrestore.imaging.ranges import (
    DataRange,
    Range,
    cast_saturating,
    get_dtype_range,
    parse_data_range,
    scale_to_unit,
    select_declared_range,
)
from jaxrestore.io.datasets import Source, load_images, load_pairs
from jaxrestore.io.image_set import ImageSet
from jaxrestore.io.images import StackAxisOption
from jaxrestore.io.model_files import ModelSource, bundled_model, resolve_model
from jaxrestore.models.model import Model
from jaxrestore.models.network import get_plane_margin
from jaxrestore.progress import ProgressReporter
from jaxrestore.restore.scores import ImageScore, partition_scores, score_trial, summarize_psnr
from jaxrestore.restore.trials import (
    Filter,
    Trial,
    check_valid_range,
    generate_batches,
    generate_trials,
    get_default_clip,
    require_plausible_range,
    restore_batch,
    restore_trial,
    scale_reference,
    stack_images,
)


def evaluate(
    model: ModelSource | Filter,
    data: Source,
    noise: str | Noise | None = None,
    *,
    targets: Source | None = None,
    clip: bool | None = None,
    seed: int = 0,
    grey: bool = False,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxisOption = "auto",
    progress: bool = True,
) -> dict[str, Any]:
    """Denoise `data` and score the result, clipped to the value range, image by image.

    Masked pixels are not scored. An image that is blank, has no noise or is restored exactly is
    left out of the means, unless that holds for all.

    Args:
        model: A `Model`, its file, None for the bundled model, or a function of one image.
        data: Clean images, or noisy ones if `targets` is given; see `load_images`.
        noise: What to add to clean images. By default, the noise that the model was trained on.
        targets: The clean counterparts of `data`, matched by name.
        clip: Whether the added noise is clipped. By default, as in the model's training.
        seed: Decides the noise.
        grey: Whether to turn clean colour images grey first.
        data_range: The value of white, or (black, white), if not the dtype's.
        channel_axis: For arrays, as in `denoise`.
        stack_axis: Which planes are neighbours, as in `load_images`.
        progress: Whether to report progress on standard error.

    Returns:
        Means over images of "psnr", "ssim", "snr" and "noisy_psnr"; "psnr_median" and "psnr_std";
        the "noise" and "clip" used; "images", with each one's name and scores; and "excluded",
        the reason by name for each image that was left out.
    """
    require_usable_jax()
    model = model if callable(model) else resolve_model(model)
    parse_seed(seed)
    network_model = None if callable(model) else model or bundled_model()
    plane_margin = get_plane_margin(network_model.network) if network_model else 0
    if targets is not None:
        if noise is not None or clip is not None or grey:
            raise InputError("With targets the data are noisy; leave out noise, clip and grey.")
        images, target_images = load_pairs(data, targets, channel_axis, stack_axis)
        results = _restore_pairs(model, images, target_images, data_range, plane_margin)
    else:
        images = load_images(data, channel_axis, stack_axis)
        record = model.record if isinstance(model, Model) else {}
        noise = record.get("noise") if noise is None else noise
        if noise is None or (isinstance(noise, str) and noise.startswith("<")):
            raise InputError("Give the noise to add, such as gaussian:25, or targets.")
        clip = get_default_clip(model) if clip is None else clip
        trials = generate_trials(
            images,
            noise,
            clip=clip,
            seed=seed,
            grey=grey,
            data_range=_resolve_range(model, images[0].dtype, data_range),
            plane_margin=plane_margin,
        )
        results = ((trial, restore_trial(model, trial)) for trial in trials)

    scores: list[ImageScore] = []
    rows = {}
    with ProgressReporter("Evaluating", progress) as reporter:
        for trial, restored in results:
            trial_scores = score_trial(trial, restored)
            for score, image, clean in zip(trial_scores, restored, trial.clean, strict=True):
                name = images.names[score.image_index]
                rows[score.image_index] = _create_row(name, score, image, clean)
            scores += trial_scores
            reporter.update(len(scores) / len(images))
    scores, exclusions = partition_scores(scores)
    counted_rows = [rows[score.image_index] for score in scores]
    return {
        **summarize_psnr(scores),
        **{name: _compute_mean(counted_rows, name) for name in ("ssim", "snr", "noisy_psnr")},
        "noise": get_noise_name(noise, 1 if grey else images[0].shape[-1]),
        "clip": clip,
        "images": counted_rows,
        "excluded": {images.names[index]: reason for index, reason in exclusions.items()},
    }


def _resolve_range(
    model: Model | Filter | None, dtype: np.dtype, data_range: DataRange
) -> Range | None:
    if isinstance(model, Model) and data_range is None:
        return model.get_range(dtype, None)
    return parse_data_range(data_range)


def _restore_pairs(
    model: Model | Filter | None,
    images: ImageSet,
    targets: ImageSet,
    data_range: DataRange,
    plane_margin: int,
) -> Iterator[tuple[Trial, np.ndarray]]:
    """`data_range` is the targets'. A model that keeps its units and needs a range gets it too."""
    units = model.target_units if isinstance(model, Model) else None
    needs_range = isinstance(model, Model) and not model.takes_raw_values and not units

    def get_range(dtype: np.dtype) -> Range | None:
        return _resolve_range(None if units else model, dtype, data_range)

    for image_set in [targets] if units else [targets, images]:
        require_plausible_range(image_set, get_range(targets[0].dtype))
    for indices, inputs, positions in generate_batches(images, images.__getitem__, plane_margin):
        restored = restore_batch(
            model, inputs, positions, data_range=data_range if needs_range else None
        )
        if positions is not None:
            indices, inputs = indices[positions], inputs[positions]
        scaled_images = []
        for index, image, output in zip(indices, inputs, restored, strict=True):
            target, noisy = targets[index], np.ma.filled(image, 0)
            bounds = get_range(target.dtype)
            clean = scale_reference(target, bounds, targets.names[index])
            if np.ma.is_masked(image):  # Masked inputs stay as they are, so they are not scored.
                clean = np.ma.MaskedArray(clean, np.ma.getmask(image))
            if units:  # The noisy score, too, is in the targets' units.
                noisy = cast_saturating(
                    units.gain * noisy.astype(float) + units.offset, output.dtype
                )
            else:
                check_valid_range(image, bounds, images.names[index], metrics.NOISE_RANGE_TOLERANCE)
            noisy, output = (
                scale_to_unit(
                    values,
                    select_declared_range(values.dtype, bounds) or get_dtype_range(values.dtype),
                )
                for values in (noisy, output)
            )
            scaled_images.append((noisy, clean, np.clip(output, 0, 1)))
        noisy, clean, restored = map(stack_images, zip(*scaled_images, strict=True))
        yield Trial(indices, noisy, clean), restored


def _create_row(
    name: str, score: ImageScore, image: np.ndarray, clean: np.ndarray
) -> dict[str, Any]:
    fits_window = min(image.shape[:2]) >= metrics.SSIM_WINDOW
    return {
        "name": name,
        "psnr": score.psnr,
        "ssim": float(metrics.ssim(image, clean, 1)) if fits_window else math.nan,
        "snr": float(metrics.snr(image, clean)),
        "noisy_psnr": score.noisy_psnr,
    }


def _compute_mean(rows: list[dict[str, Any]], name: str) -> float:
    """Average the images that have this score: SSIM needs one whole unmasked window."""
    values = [row[name] for row in rows if not math.isnan(row[name])]
    return sum(values) / len(values) if values else math.nan
