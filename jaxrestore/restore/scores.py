"""Scores of single images, and which of them may enter a mean."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging import metrics
from jaxrestore.restore.trials import Trial


class ImageScore(NamedTuple):
    image_index: int
    psnr: float
    noisy_psnr: float
    is_blank: bool


# Such an image has an infinite or arbitrary PSNR, which would decide the mean alone.
_EXCLUSIONS: dict[str, Callable[[ImageScore], bool]] = {
    "it is blank": lambda score: score.is_blank,
    "it has no noise": lambda score: score.noisy_psnr == math.inf,
    "it is restored exactly, so its PSNR is infinite": lambda score: score.psnr == math.inf,
}


def score_trial(trial: Trial, restored: np.ndarray) -> list[ImageScore]:
    """Return the PSNR of each `restored` image over its unmasked pixels."""
    columns = (
        trial.image_indices,
        metrics.psnr(restored, trial.clean, 1),
        metrics.psnr(trial.noisy, trial.clean, 1),
        np.ma.filled((np.ma.ptp(trial.clean, axis=(1, 2)) == 0).all(axis=-1), False),
    )
    return [ImageScore(*row) for row in zip(*(x.tolist() for x in columns), strict=True)]


def partition_scores(scores: Sequence[ImageScore]) -> tuple[list[ImageScore], dict[int, str]]:
    """Return the scores that count, in the images' order, and why each other image does not.

    A reason that holds for every image describes the experiment, and excludes none.
    """
    reasons = {s.image_index: "all of it is masked" for s in scores if math.isnan(s.noisy_psnr)}
    counted = sorted(score for score in scores if score.image_index not in reasons)
    if not counted:
        raise InputError("There is nothing to score: every pixel is masked.")
    for reason, is_excluded in _EXCLUSIONS.items():
        if remaining := [score for score in counted if not is_excluded(score)]:
            reasons |= {score.image_index: reason for score in counted if is_excluded(score)}
            counted = remaining
    return counted, dict(sorted(reasons.items()))


def summarize_psnr(scores: Sequence[ImageScore]) -> dict[str, float]:
    values = [score.psnr for score in scores]
    with np.errstate(invalid="ignore"):  # All may be infinite.
        return {
            "psnr": float(np.mean(values)),
            "psnr_median": float(np.median(values)),
            "psnr_std": float(np.std(values)),
        }
