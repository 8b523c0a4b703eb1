"""The model card's table: mean PSNR of the bundled models, told nothing.

    python experiments/bundled_scores.py --bsd68 DIR --cbsd68 DIR --set12 DIR \
        --polyu DIR --confocal DIR

The last two directories hold `noisy` and `clean`.
"""

import numpy as np
from absl import flags
from alignment import align_reference
from launch import launch

import jaxrestore as jr

BSD68 = flags.DEFINE_string("bsd68", None, "The grey test set.", required=True)
CBSD68 = flags.DEFINE_string("cbsd68", None, "The colour test set.", required=True)
SET12 = flags.DEFINE_string("set12", None, "A grey test set with stripes.", required=True)
POLYU = flags.DEFINE_string("polyu", None, "PolyU's camera pairs.", required=True)
CONFOCAL = flags.DEFINE_string("confocal", None, "FMD's confocal pairs.", required=True)


def print_score(name, data, noise=None, targets=None):
    scores = jr.evaluate(None, data, noise, targets=targets)
    print(f"{name}, {noise}: {scores['noisy_psnr']:.2f} dB -> {scores['psnr']:.2f} dB", flush=True)


def main() -> None:
    grey_noises = [*(f"gaussian:{sigma}" for sigma in (25, 50, 75, 0)), "impulse:0.4", "speckle:5"]
    for test, noises in ((BSD68, grey_noises), (SET12, grey_noises[:1]), (CBSD68, grey_noises[:2])):
        for noise in noises:
            print_score(test.name, test.value, noise)
    print_score("polyu", f"{POLYU.value}/noisy", targets=f"{POLYU.value}/clean")
    noisy, clean = (jr.load_images(f"{CONFOCAL.value}/{name}") for name in ("noisy", "clean"))
    references = list(map(align_reference, noisy, clean))
    print_score("confocal, aligned", [np.float32(image / 255) for image in noisy], None, references)


if __name__ == "__main__":
    launch(main)
