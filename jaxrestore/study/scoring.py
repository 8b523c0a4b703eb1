"""Score the models of a group on a test set, which is corrupted once for them all."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrestore.imaging.noise import Noise
from jaxrestore.imaging.ranges import Range
from jaxrestore.io.image_set import ImageSet
from jaxrestore.models.model import Model
from jaxrestore.models.network import get_plane_margin
from jaxrestore.restore.scores import ImageScore, partition_scores, score_trial, summarize_psnr
from jaxrestore.restore.trials import Filter, generate_trials, restore_trial
from jaxrestore.study.results import HELD_OUT
from jaxrestore.training.fingerprints import fingerprint_noise

TEST_SEED = 0  # Every model meets the same noise.


class TestSet(NamedTuple):
    name: str
    images: ImageSet
    noise: str | Noise
    clip: bool
    grey: bool
    data_range: Range | None

    def describe(self) -> dict[str, Any]:
        return {
            "noise": fingerprint_noise(self.noise, 1 if self.grey else 3),
            "test": self.name,
            "test_data": self.images.fingerprint(),
        }


def score_models(
    test: TestSet, models: Sequence[Model | Filter], training_indices: Sequence[Any]
) -> list[dict[str, Any]]:
    """Return each model's PSNR over the test images, apart from its `training_indices`.

    The other folds' planes are scored one by one, since their neighbours may be training images.
    """
    scores: list[list[ImageScore]] = [[] for _ in models]
    options: dict[str, Any] = {"clip": test.clip, "grey": test.grey, "data_range": test.data_range}
    if test.name != HELD_OUT:
        networks = (model.network for model in models if isinstance(model, Model))
        options["plane_margin"] = max(map(get_plane_margin, networks), default=0)
    for trial in generate_trials(test.images, test.noise, seed=TEST_SEED, **options):
        for model, indices, model_scores in zip(models, training_indices, scores, strict=True):
            if (is_held_out := ~np.isin(trial.image_indices, indices)).any():
                selected = trial.select(is_held_out)
                model_scores += score_trial(selected, restore_trial(model, selected))
    partitions, description = [*map(partition_scores, scores)], test.describe()
    for index, reason in sorted({item for _, reasons in partitions for item in reasons.items()}):
        print(
            f"{test.images.names[index]} of {test.name} is not scored: {reason}.", file=sys.stderr
        )
    return [{**description, **summarize_psnr(counted)} for counted, _ in partitions]
