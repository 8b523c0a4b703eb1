"""Table 2 and Figures 2 to 4 of Cho (2013): blind denoising of the USC-SIPI images.

    python experiments/boltzmann_paper.py --make table2   --data CIFAR.npz --sipi SIPI
    python experiments/boltzmann_paper.py --make figures  --data CIFAR.npz --sipi SIPI
    python experiments/boltzmann_paper.py --make figure4  --data BSDS      --sipi SIPI

SIPI holds the folders aerials, textures and misc. `figures` makes Figures 2 and 3.
"""

import itertools
from pathlib import Path

import numpy as np
import skimage.data
from absl import flags
from launch import launch

import jaxrestore as jr
from jaxrestore.restore.trials import generate_trials, restore_trial
from jaxrestore.study.figures import image_grid, make_panels
from jaxrestore.study.results import read_results
from jaxrestore.study.tables import Table

MAKE = flags.DEFINE_enum("make", "table2", ["table2", "figures", "figure4"], "What to make.")
DATA = flags.DEFINE_string("data", None, "Training images.", required=True)
SIPI = flags.DEFINE_string("sipi", None, "The directory of the three test sets.", required=True)
WORKDIR = flags.DEFINE_string("workdir", "runs/boltzmann", "Where to train; rerun to resume.")
EPOCHS = flags.DEFINE_integer("epochs", 200, "Of each stage.")
CROP = flags.DEFINE_integer("crop", None, "Test on central squares of this side, to save time.")

SETS = ("aerials", "textures", "misc")
KINDS = {
    "Gaussian": lambda level: f"gaussian:{255 * level:g}",
    "Salt and pepper": "impulse:{}".format,
}
DEPTHS = {"dae": [1, 2, 4], "grbm": None, "gdbm": [2, 4]}
# The paper's Table 2: the three sets under Gaussian noise, then under salt and pepper.
PAPER = {
    "Wiener": (15.7, 15.5, 15.9, 16.3, 14.9, 15.3),
    "DAE": (16.4, 16.2, 16.6, 17.1, 15.7, 16.3),
    "DAE(2)": (17.6, 17.1, 17.7, 18.1, 16.4, 17.3),
    "DAE(4)": (20.8, 18.7, 20.2, 20.1, 17.2, 19.0),
    "GRBM": (19.2, 18.0, 18.9, 18.9, 16.6, 17.6),
    "GDBM(2)": (22.3, 18.7, 20.1, 20.3, 16.5, 17.5),
    "GDBM(4)": (22.1, 18.7, 20.2, 20.3, 16.6, 17.6),
}


def crop_centre(image: np.ndarray, side: int | None) -> np.ndarray:
    if side is None:
        return image
    top, left = (max(size - side, 0) // 2 for size in image.shape[:2])
    return image[top : top + side, left : left + side]


def run_sweeps(
    workdir: Path, levels: list[float], **settings: int
) -> dict[tuple[str, str, str], dict]:
    """Train the six models; return their scores and the Wiener filter's by (model, noise, set)."""
    tests = {
        name: [crop_centre(image, CROP.value) for image in jr.load_images(Path(SIPI.value) / name)]
        for name in SETS
    }
    noises = [noise(level) for noise in KINDS.values() for level in levels]
    scores = {
        ("Wiener", noise, name): jr.evaluate(jr.wiener, tests[name], noise, grey=True)
        for noise, name in itertools.product(noises, SETS)
    }
    for model, depth in DEPTHS.items():
        options = {"model": model, "depth": depth, "noise": noises, "epochs": EPOCHS.value}
        options["wiener_padding"] = "black"  # The paper's, which darkens the borders.
        for row in jr.sweep(DATA.value, workdir, test=tests, **options, **settings):
            if row["failure"]:
                raise jr.DivergenceError(f"{row['label']}: {row['failure']}")
            scores[row["label"], row["noise"], row["test"]] = row
    return scores


def print_table2(workdir: Path) -> None:
    scores = run_sweeps(workdir, [0.4], patch=4)
    columns = list(itertools.product(KINDS, SETS))

    def format_cell(model: str, kind: str, name: str, paper: float) -> str:
        row = scores[model, KINDS[kind](0.4), name]
        return f"{row['psnr_median']:.1f} / {row['psnr']:.1f} ± {row['psnr_std']:.1f} ({paper})"

    rows = [
        [
            model,
            *(
                format_cell(model, *column, paper)
                for column, paper in zip(columns, row, strict=True)
            ),
        ]
        for model, row in PAPER.items()
    ]
    print("Median / mean ± deviation over images (the paper's figure)\n")
    print(Table(["Model", *map(", ".join, columns)], rows).format_markdown())


def plot_psnr_by_level(workdir: Path, path: Path, **settings: int) -> None:
    levels = [0.1, 0.2, 0.4]
    scores = run_sweeps(workdir, levels, patch=8, **settings)
    columns = list(itertools.product(KINDS, SETS))
    figure, axes = make_panels([", ".join(column) for column in columns])
    for panel, (kind, name) in zip(axes, columns, strict=True):
        for model in PAPER:
            medians = [scores[model, KINDS[kind](level), name]["psnr_median"] for level in levels]
            panel.plot(levels, medians, "o--" if model.startswith("DAE") else "o-", label=model)
        panel.set(xlabel="noise level", ylabel="median PSNR (dB)", xticks=levels)
    axes[0].legend(fontsize=7)
    figure.savefig(path, dpi=80)
    print(f"Saved {path}")


def plot_samples(workdir: Path, path: Path) -> None:
    models = {result["label"]: jr.load(result["directory"]) for result in read_results(workdir)}
    grid = []
    # The SIPI images may not be passed on, so the picture shows CC0 ones from scikit-image.
    for name in ("gravel", "brick", "camera"):
        image = jr.load_images(crop_centre(getattr(skimage.data, name)()[:384], 192))
        (trial,) = generate_trials(
            image, "impulse:0.4", clip=False, seed=0, grey=True, data_range=None
        )
        clean = trial.clean
        grid.append([(name, clean[0]), ("noisy", trial.noisy[0])])
        for label in PAPER:
            restored = restore_trial(models.get(label, jr.wiener), trial)
            grid[-1].append((f"{label}: {jr.psnr(restored, clean)[0]:.1f} dB", restored[0]))
    image_grid(grid).savefig(path, dpi=80)
    print(f"Saved {path}")


def main() -> None:
    workdir = Path(WORKDIR.value) / MAKE.value
    if MAKE.value == "table2":
        print_table2(workdir)
    elif MAKE.value == "figures":
        plot_psnr_by_level(workdir, workdir / "figure2.png")
        plot_samples(workdir, workdir / "figure3.png")
    else:
        plot_psnr_by_level(workdir, workdir / "figure4.png", train_patches=50_000)


if __name__ == "__main__":
    launch(main)
