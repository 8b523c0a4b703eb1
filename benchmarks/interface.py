"""Time each command from cold, and each array function warm beside its peer or its floor.

    python benchmarks/interface.py [--parts commands,functions]

A denoiser's floor is its multiply-accumulates at the speed of one large matrix product.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import scipy.signal
import skimage
from absl import app, flags, logging
from PIL import Image
from timing import best_seconds, run_command

import jaxrestore as jr
from jaxrestore.models import BUILTIN_NETWORKS
from jaxrestore.models.network import init_variables
from jaxrestore.models.registry import build_network
from jaxrestore.study.tables import Table

PARTS = flags.DEFINE_list("parts", "commands,functions", "What to time.")

SHAPES = [(37, 53), (701, 1003)]
SETTINGS = {name: {"patch": 4} for name in ("grbm", "gdbm", "dae")}


def commands(folder):
    def seconds(*arguments):
        return f"{run_command(*arguments)[0]:.1f}"

    data, image = folder / "data.npy", folder / "image.png"
    np.save(data, skimage.util.view_as_blocks(skimage.data.camera(), (64, 64)).reshape(-1, 64, 64))
    Image.fromarray(skimage.data.camera()).save(image)
    one_epoch = ["--data", data, "--noise=gaussian:25", "--epochs=1"]
    rows = []
    for name in BUILTIN_NETWORKS:
        run = folder / name
        settings = [f"--{key}={value}" for key, value in SETTINGS.get(name, {}).items()]
        rows.append(
            [
                name,
                seconds("train", "--model", name, *settings, *one_epoch, "--workdir", run),
                seconds("denoise", image, "-o", run / "clean.png", "--model", run),
                seconds("evaluate", "--data", image, "--noise=gaussian:25", "--model", run),
            ]
        )
    yield Table(["Model", "train, 1 epoch", "denoise 512×512", "evaluate 512×512"], rows)
    others = {
        "--help": [],
        "info": [],
        "demo": ["--output", folder],
        "sweep": ["--model=selfonn", "--q=1,3", "--folds=2", *one_epoch, "--workdir", folder / "q"],
        "report": [folder / "q"],
    }
    yield Table(list(others), [[seconds(name, *rest) for name, rest in others.items()]])


def functions(folder):
    square = jax.numpy.ones((2048, 2048))
    macs_per_second = len(square) ** 3 / best_seconds(lambda: square @ square)
    key, rng, rows = jax.random.key(0), np.random.default_rng(0), []

    def add(name, shape, ours, other, other_seconds):
        start = time.perf_counter()
        jax.block_until_ready(ours())
        first = time.perf_counter() - start
        warm = best_seconds(ours)
        times = [f"{1e3 * first:.0f}", f"{1e3 * warm:.2f}", other, f"{other_seconds / warm:.2f}×"]
        rows.append([name, f"{shape[1]}×{shape[0]}", *times])

    for shape in SHAPES:
        x, y = rng.random((2, *shape), np.float32)
        for name in BUILTIN_NETWORKS:
            network = build_network(name, **SETTINGS.get(name, {}))
            model = jr.Model.from_variables(network, init_variables(network, key, (64, 64, 1)))
            denoise = partial(jr.denoise, x, model)
            floor = x.size * model.macs_per_pixel / macs_per_second
            add(f"denoise, {name}", shape, denoise, "floor", floor)
        metrics = skimage.metrics
        for ours, library, peer in [
            (
                partial(jr.psnr, x, y),
                "scikit-image",
                partial(metrics.peak_signal_noise_ratio, x, y),
            ),
            (
                partial(jr.ssim, x, y),
                "scikit-image",
                partial(metrics.structural_similarity, x, y, data_range=1),
            ),
            (partial(jr.wiener, x), "SciPy", partial(scipy.signal.wiener, x)),
            (
                partial(jr.corrupt, key, x, "gaussian:25"),
                "scikit-image",
                partial(skimage.util.random_noise, x, clip=False),
            ),
        ]:
            add(ours.func.__name__, shape, ours, library, best_seconds(peer))
    yield Table(["Call", "Image", "First, ms", "Warm, ms", "Against", "Speed-up"], rows)


def main(_):
    logging.set_verbosity(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for part in PARTS.value:
            for table in {"commands": commands, "functions": functions}[part](Path(folder)):
                print(table.format_markdown(), flush=True)


if __name__ == "__main__":
    app.run(main)
