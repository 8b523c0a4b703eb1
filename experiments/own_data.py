"""What minutes of training on one's own data gain over the bundled model.

    python experiments/own_data.py --confocal DIR --polyu DIR --photos BSDS400 --test SET12

The first two folders hold `noisy` and `clean`. Self-supervised training sees only `noisy`.
"""

import re
from pathlib import Path

import numpy as np
from absl import flags
from alignment import align_reference
from launch import launch
from scipy import ndimage

import jaxrestore as jr
from jaxrestore.io.datasets import load_pairs
from jaxrestore.study.tables import Table

CONFOCAL = flags.DEFINE_string("confocal", None, "FMD's confocal pairs.", required=True)
POLYU = flags.DEFINE_string("polyu", None, "PolyU's camera pairs.", required=True)
PHOTOS = flags.DEFINE_string("photos", None, "Clean images to train on, with noise.", required=True)
TEST = flags.DEFINE_string("test", None, "Clean images to test on, with noise.", required=True)
WORKDIR = flags.DEFINE_string("workdir", "runs/own", "Where to train; rerun to resume.")


NOISES = {  # In grey levels.
    "stripes": lambda rng, shape: rng.normal(0, 20, (shape[0], 1)) + rng.normal(0, 10, shape),
    "streaks": lambda rng, shape: ndimage.convolve(rng.normal(0, 20, shape), np.eye(5) / 5**0.5),
    "faint": lambda rng, shape: rng.normal(0, 6, shape),
}


def load_corrupted(source: str, noise: str, seed: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Up to 40 grey images with one of `NOISES`, and without."""
    rng = np.random.default_rng(seed)
    clean = [np.float32(image.mean(axis=-1) / 255) for image in jr.load_images(source)[:40]]
    return [np.float32(x + NOISES[noise](rng, x.shape) / 255) for x in clean], clean


def main() -> None:
    confocal, polyu = (
        load_pairs(Path(flag.value) / "noisy", Path(flag.value) / "clean", "auto")
        for flag in (CONFOCAL, POLYU)
    )
    # PolyU's names end in the scene and a crop's number. Scenes go to the two halves in turn.
    scenes = [re.findall(r"([a-z]+)_+\d+", name)[-1] for name in polyu[0].names]
    halves = np.unique(scenes, return_inverse=True)[1] % 2
    seen, unseen = ([side.select(np.flatnonzero(halves == h)) for side in polyu] for h in (0, 1))
    aligned_pairs = (
        [np.float32(image / 255) for image in confocal[0]],
        list(map(align_reference, *confocal)),
    )
    confocal_tests = {"averages": confocal, "aligned averages": aligned_pairs}
    trials = {
        "confocal-alone": (2, confocal[:1], confocal_tests),
        # It learns from the answers, so it is no result, but shows how much room there is.
        "confocal-answers": (2, aligned_pairs, confocal_tests),
        "polyu-alone": (2, polyu[:1], {"the same": polyu}),
        "polyu-pairs": (5, seen, {"other scenes": unseen}),
    }
    for noise in NOISES:
        pairs, tests = load_corrupted(PHOTOS.value, noise, 0), load_corrupted(TEST.value, noise, 1)
        trials[f"{noise}-alone"] = 2, pairs[:1], {"others": tests}
        if noise == "stripes":
            trials[f"{noise}-pairs"] = 3, pairs, {"others": tests}
    rows = []
    for name, (minutes, data, tests) in trials.items():
        workdir = Path(WORKDIR.value) / name
        model = jr.train(*data, self_supervised=len(data) == 1, minutes=minutes, workdir=workdir)
        for test, (noisy, clean) in tests.items():
            before, after = (jr.evaluate(which, noisy, targets=clean) for which in (None, model))
            scores = before["noisy_psnr"], before["psnr"], after["psnr"]
            rows.append([name, minutes, test, *(f"{score:.2f}" for score in scores)])
    print(
        Table(
            ["Trial", "Minutes", "Tested on", "Input", "Bundled", "Trained"], rows
        ).format_markdown()
    )


if __name__ == "__main__":
    launch(main)
