"""Tables I to IV and Figures 2 and 4 to 6 of Malik, Kiranyaz and Gabbouj's Self-ONN paper.

    python experiments/selfonn_paper.py --make sizes     # Tables I and IV; trains nothing
    python experiments/selfonn_paper.py --make table3  --data PASCAL --test SET12,BSD68
    python experiments/selfonn_paper.py --make table2  --data PASCAL --test SET12,BSD68
    python experiments/selfonn_paper.py --make figures --data PASCAL --test SET12,BSD68

PASCAL holds 1,000 grey images of 60×60. All share one workdir, and so each other's runs.
"""

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from absl import flags
from launch import launch
from scipy import ndimage

import jaxrestore as jr
from jaxrestore.models.registry import build_network
from jaxrestore.restore.trials import generate_trials
from jaxrestore.study.figures import image_grid, make_panels
from jaxrestore.study.results import HELD_OUT, read_results
from jaxrestore.study.summary import Configuration, build_psnr_table, group_results
from jaxrestore.study.tables import Table

MAKE = flags.DEFINE_enum(
    "make", "table3", ["sizes", "table2", "table3", "figures"], "What to make."
)
DATA = flags.DEFINE_string("data", None, "The images that are cut into folds.")
TEST = flags.DEFINE_list("test", [], "The directories of Set12 and BSD68.")
WORKDIR = flags.DEFINE_string("workdir", "runs/selfonn", "Where to train; rerun to resume.")
EPOCHS = flags.DEFINE_integer("epochs", 100, "Of each run.")

NOISES = ["gaussian:-5dB", "impulse:0.4", "speckle:5"]
ORDERS = {"selfonn": [3, 5, 7], "cnn": [1, 3, 5, 7]}
FILTERS = {
    **{
        f"blur {width}": functools.partial(ndimage.gaussian_filter, sigma=width, axes=(0, 1))
        for width in (1, 1.5, 2, 3)
    },
    **{
        f"median {size}": functools.partial(ndimage.median_filter, size=size, axes=(0, 1))
        for size in (3, 5, 7)
    },
}


def print_sizes() -> None:
    networks = [build_network(model, q=q) for model, orders in ORDERS.items() for q in orders]
    counts = [network.count_macs_per_pixel(1) for network in networks]
    # Each parameter acts once on a pixel. The paper counts MACs over its 1,000 images of 60×60.
    rows = [
        [network.label, *network.widths, f"{count:,}", f"{count * 3.6e-3:.3f}"]
        for network, count in zip(networks, counts, strict=True)
    ]
    print(Table(["Network", "Layer 1", "Layer 2", "Parameters", "GMAC"], rows).format_markdown())


def run_sweeps(models: Mapping[str, list[int] | None], noises: list[str]) -> list[Configuration]:
    """Train what is missing, and return these models' results among all in the workdir."""
    for model, q in models.items():
        options = {"model": model, "q": q, "noise": noises, "epochs": EPOCHS.value}
        jr.sweep(DATA.value, WORKDIR.value, folds=10, test=TEST.value, **options)
    expected = {(model, q, n) for model in models for q in models[model] or [None] for n in noises}
    return group_results(
        result
        for result in read_results(Path(WORKDIR.value))
        if tuple(map(result["settings"].get, ("model", "q", "noise"))) in expected
    )


def score_simple_filters() -> list[str]:
    """A row for Table III: for each noise, the filter that does best on the first fold's images."""
    sets = {
        HELD_OUT: jr.load_images(DATA.value)[100:],
        **{Path(path).name: path for path in TEST.value},
    }
    fold = jr.load_images(DATA.value)[:100]
    cells = []
    for noise in NOISES:
        name = max(
            FILTERS, key=lambda name: jr.evaluate(FILTERS[name], fold, noise, clip=True)["psnr"]
        )
        scores = [jr.evaluate(FILTERS[name], sets[test], noise, clip=True) for test in sorted(sets)]
        cells += [f"{score['psnr']:.2f} ({name})" for score in scores]
    return ["Best simple filter", "0", *cells]


def save_figures(rows: list[Configuration]) -> None:
    directory = Path(WORKDIR.value) / "report"
    jr.report(WORKDIR.value, directory)  # Figure 5 is samples.png, and Figure 6 is curves.png.

    images = jr.load_images(DATA.value)[:8]
    corrupted = {
        n: next(generate_trials(images, n, clip=True, seed=0, grey=True, data_range=None))
        for n in NOISES
    }
    grid = [[("target", image) for image in corrupted[NOISES[0]].clean]]
    grid += [[(noise, image) for image in trial.noisy] for noise, trial in corrupted.items()]
    image_grid(grid, inches=1.5).savefig(directory / "figure2.png")

    figure, (panel,) = make_panels(["Mean over noises and test sets"])
    means = [
        np.mean([score["psnr"] for run in row.runs for score in run["scores"]]) for row in rows
    ]
    colours = [f"C{row.runs[0]['settings']['q'] // 2}" for row in rows]
    panel.bar_label(panel.barh([row.name for row in rows], means, color=colours), fmt="%.2f")
    panel.set(xlabel="PSNR (dB)", xlim=(min(means) - 1, max(means) + 1))
    figure.savefig(directory / "figure4.png")
    print(f"Saved the figures in {directory}")


def main() -> None:
    if MAKE.value == "sizes":
        print_sizes()
    elif MAKE.value == "table2":
        print(
            build_psnr_table(
                run_sweeps({"selfonn": ORDERS["selfonn"], "onn": None}, NOISES[:1])
            ).format_markdown()
        )
    elif MAKE.value == "figures":
        save_figures(run_sweeps(ORDERS, NOISES))
    else:
        table = build_psnr_table(run_sweeps(ORDERS, NOISES))
        print(Table(table.header, [*table.rows, score_simple_filters()]).format_markdown())


if __name__ == "__main__":
    launch(main)
