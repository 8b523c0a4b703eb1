"""Test PSNR against the order Q, from 1 to 9, with the spread over ten folds.

python experiments/q_ablation.py --data PASCAL [--noise impulse:0.4,speckle:5]
"""

from absl import flags
from launch import launch

import jaxrestore as jr

DATA = flags.DEFINE_string("data", None, "The images that are cut into folds.", required=True)
NOISE = flags.DEFINE_list("noise", "impulse:0.4", "The noises to learn.")
WORKDIR = flags.DEFINE_string("workdir", "runs/q_ablation", "Where to train; rerun to resume.")
EPOCHS = flags.DEFINE_integer("epochs", 100, "Of each run.")


def main() -> None:
    options = {"noise": NOISE.value, "epochs": EPOCHS.value}
    jr.sweep(DATA.value, WORKDIR.value, model="selfonn", q=range(1, 10), folds=10, **options)
    print(jr.report(WORKDIR.value))


if __name__ == "__main__":
    launch(main)
