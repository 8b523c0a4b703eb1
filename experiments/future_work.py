"""What the Self-ONN paper leaves open: Adam, normalisation, dropout, and pruning.

python experiments/future_work.py --data PASCAL [--q 7] [--runs 10]
"""

import dataclasses
from pathlib import Path

import numpy as np
from absl import flags
from launch import launch

import jaxrestore as jr
from jaxrestore.study.grid import get_fold_indices
from jaxrestore.study.results import read_results
from jaxrestore.study.tables import Table

DATA = flags.DEFINE_string("data", None, "The images that are cut into folds.", required=True)
ORDER = flags.DEFINE_integer("q", 3, "The Self-ONN's order.")
NOISE = flags.DEFINE_string("noise", "impulse:0.4", "The noise to learn.")
RUNS = flags.DEFINE_integer("runs", 10, "How many of the ten folds to run.")
WORKDIR = flags.DEFINE_string("workdir", "runs/future_work", "Where to train; rerun to resume.")
EPOCHS = flags.DEFINE_integer("epochs", 100, "Of each run.")

VARIANTS = {
    "paper": {},
    "adam": {"optimizer": "adam"},
    "normalisation": {"normalize": True},
    "dropout": {"dropout": 0.1},
}


def prune_model(model: jr.Model, fraction: float) -> jr.Model:
    """Zero the smallest `fraction` of each layer's weights for the powers above one."""
    layers = {}
    for name, layer in model.params.items():
        linear, higher = np.split(layer["kernel"], [1])
        is_kept = np.abs(higher) > np.quantile(np.abs(higher), fraction)
        layers[name] = {**layer, "kernel": np.concatenate([linear, higher * is_kept])}
    return dataclasses.replace(model, params=layers)


def main() -> None:
    images, workdir = jr.load_images(DATA.value), Path(WORKDIR.value)
    common = {"model": "selfonn", "q": ORDER.value, "noise": NOISE.value, "epochs": EPOCHS.value}
    scores = {}
    for name, changes in VARIANTS.items():
        rows = jr.sweep(
            images, workdir / name, folds=10, fold=range(RUNS.value), **common, **changes
        )
        scores[name] = [row["psnr"] for row in rows if not row["failure"]]
    for fraction in (0.25, 0.5, 0.75, 0.9):
        pruned_scores = scores[f"paper, {fraction:.0%} of higher orders pruned"] = []
        for result in read_results(workdir / "paper"):
            trained_on = get_fold_indices(len(images), 10, result["settings"]["fold"])
            held_out = images.select(np.delete(np.arange(len(images)), trained_on))
            pruned_scores.append(
                jr.evaluate(
                    prune_model(jr.load(result["directory"]), fraction), held_out, grey=True
                )["psnr"]
            )
    rows = [
        [name, f"{np.mean(psnr):.2f} ± {np.std(psnr, ddof=1):.2f}"] for name, psnr in scores.items()
    ]
    print(Table(["Variant", "Held-out PSNR"], rows).format_markdown())


if __name__ == "__main__":
    flags.register_validator("runs", lambda runs: 2 <= runs <= 10, "A spread needs 2 to 10 runs.")
    launch(main)
