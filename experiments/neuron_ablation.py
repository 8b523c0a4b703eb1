"""Generative against ordinary neurons in the blind U-Net, at about equal cost.

    python experiments/neuron_ablation.py --data BSDS400 [--epochs 8]

Each design trains from random weights on the blind mix, and is scored on every 25th image, which
none of them trains on.
"""

from pathlib import Path

import numpy as np
from absl import flags
from launch import launch

import jaxrestore as jr
from jaxrestore.study.tables import Table

DATA = flags.DEFINE_string("data", None, "Clean photographs.", required=True)
WORKDIR = flags.DEFINE_string("workdir", "runs/neurons", "Where to train; rerun to resume.")
EPOCHS = flags.DEFINE_integer("epochs", 8, "Of 1,024 crops each.")

DESIGNS = [("relu", 1), ("generative", 1), ("gated", 1), ("gated", 5)]
NOISES = ["gaussian:25", "gaussian:50", "impulse:0.4", "speckle:5"]


def main() -> None:
    images = jr.load_images(DATA.value)
    training = images.select(np.delete(np.arange(len(images)), np.s_[::25]))
    validation = [image[32:288, 32:288] for image in images[::25]]
    recipe = {"init": "none", "channels": 1, "learning_rate": 0.008, "epochs": EPOCHS.value}
    rows = []
    for neuron, q in DESIGNS:
        workdir = Path(WORKDIR.value) / f"{neuron}-{q}"
        model = jr.train(training, model="unet", neuron=neuron, q=q, workdir=workdir, **recipe)
        scores = [jr.evaluate(model, validation, noise, grey=True)["psnr"] for noise in NOISES]
        rows.append([neuron, q, f"{model.macs_per_pixel:,.0f}", *(f"{s:.2f}" for s in scores)])
    print(Table(["Blocks", "Stem Q", "MAC/pixel", *NOISES], rows).format_markdown())


if __name__ == "__main__":
    launch(main)
