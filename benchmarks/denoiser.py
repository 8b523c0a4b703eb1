"""The bundled model against FFDNet's architecture in channels-last PyTorch, BM3D and BM4D.

    python benchmarks/denoiser.py [--parts arrays,stacks,files]

`files` times the command itself, from cold, with its peak memory.
"""

import itertools
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
import torch
from absl import app, flags, logging
from PIL import Image
from timing import best_seconds, run_command

import jaxrestore as jr
from jaxrestore.io.photographs import photograph
from jaxrestore.study.tables import Table

PARTS = flags.DEFINE_list("parts", "arrays,stacks,files", "What to time.")
BM3D_PIXELS = 512 * 512  # Larger images take it minutes.
# A slow spell of the machine can outlast a short measurement, so the rivals take turns.
TURNS, TURN_PIXELS = 4, 10**6


def noisy_picture(height, width, channels=1):
    clean = np.pad(photograph()[..., :channels], [(0, height), (0, width), (0, 0)], "symmetric")[
        :height, :width
    ]
    noise = np.random.default_rng(0).integers(-30, 31, clean.shape, np.int16)
    return np.squeeze((clean + noise).clip(0, 255).astype(np.uint8))


def ffdnet(channels):
    """FFDNet's layers, with batch normalisation folded away and random weights."""
    width, depth = (64, 15) if channels == 1 else (96, 12)
    sizes = [4 * channels + 1, *[width] * (depth - 1), 4 * channels]
    layers = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [torch.nn.Conv2d(inputs, outputs, 3, padding=1), torch.nn.ReLU(inplace=True)]
    body = torch.nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def denoise(image):
        planes = torch.nn.functional.pixel_unshuffle(
            torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1)[None], 2
        )
        planes = torch.cat([planes, torch.full_like(planes[:, :1], 0.1)], dim=1)
        return torch.nn.functional.pixel_shuffle(
            body(planes.contiguous(memory_format=torch.channels_last)), 2
        ).numpy()

    return denoise


def arrays(_):
    import bm3d

    rows = []
    for height, width, channels in [
        (256, 256, 1),
        (512, 512, 1),
        (750, 1100, 1),
        (3000, 4000, 1),
        (512, 512, 3),
        (3000, 4000, 3),
    ]:
        image, peer = noisy_picture(height, width, channels) / np.float32(255), ffdnet(channels)
        calls = [partial(jr.denoise, image), partial(peer, image)]
        if image.size <= BM3D_PIXELS:
            calls.append(partial(bm3d.bm3d, image, 0.07))
        turns = range(TURNS if image.size <= TURN_PIXELS else 1)
        ours, theirs, *rest = np.min([list(map(best_seconds, calls)) for _ in turns], axis=0)
        classical = f"{rest[0] / ours:.0f}×" if rest else "–"
        rows.append(
            [
                f"{width}×{height}×{channels}",
                f"{1e3 * ours:.0f}",
                f"{theirs / ours:.1f}×",
                classical,
            ]
        )
    return Table(["Image", "ms", "vs FFDNet", "vs BM3D"], rows)


def time_stacks(_):
    """BM4D takes minutes on the whole volume, so it gets an eighth, and times are per voxel."""
    import bm4d

    clean = np.stack([photograph()[start : start + 256, :256, 1] for start in range(64)]) / 255
    volume = np.float32(np.random.default_rng(0).normal(clean, 0.1))
    calls = partial(jr.denoise, volume, stack_axis=0), partial(jr.denoise, volume)
    joint, separate = (1e6 * best_seconds(call) / volume.size for call in calls)
    part, start = volume[:32, :128, :128], time.perf_counter()
    bm4d.bm4d(part, 0.1)
    peer = 1e6 * (time.perf_counter() - start) / part.size
    row = ["64×256×256", f"{joint:.2f}", f"{joint / separate:.2f}×", f"{peer / joint:.0f}×"]
    return Table(["Volume", "s/Mvoxel", "Cost vs plane by plane", "Speed vs BM4D"], [row])


def files(folder):
    rows = []

    def add(name, source, megapixels):
        seconds, megabytes = run_command(
            "denoise", source, "-o", source.with_name(f"clean_{source.name}")
        )
        rows.append([name, f"{seconds:.1f}", f"{seconds / megapixels:.2f}", f"{megabytes:.0f}"])

    for name, *shape in [
        ("512.png", 512, 512),
        ("1Mpx.tif", 1000, 1000),
        ("10Mpx.tif", 2500, 4000),
        ("100Mpx.tif", 10_000, 10_000),
        ("24Mpx_colour.jpg", 4000, 6000, 3),
    ]:
        Image.fromarray(noisy_picture(*shape)).save(folder / name)
        add(name, folder / name, shape[0] * shape[1] / 1e6)
    for pages in (100, 1000):
        tifffile.imwrite(folder / f"{pages}.tif", np.stack([noisy_picture(128, 128)] * pages))
        add(f"{pages} pages of 128×128", folder / f"{pages}.tif", pages * 128**2 / 1e6)

    (folder / "small").mkdir()
    images = [
        noisy_picture(*shape) for shape in np.random.default_rng(0).integers(64, 513, (200, 2))
    ]
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / "small" / f"{number}.png")
    add(
        "200 files of 64 to 512 a side", folder / "small", sum(image.size for image in images) / 1e6
    )
    for _ in range(2):
        start = time.perf_counter()
        for image in images:
            jr.denoise(image)
    rows.append(["the same as warm arrays", f"{time.perf_counter() - start:.1f}", "", ""])
    return Table(["Input", "Seconds", "s/Mpx", "Peak MB"], rows)


def main(_):
    logging.set_verbosity(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for part in PARTS.value:
            print(
                {"arrays": arrays, "stacks": time_stacks, "files": files}[part](
                    Path(folder)
                ).format_markdown(),
                flush=True,
            )


if __name__ == "__main__":
    app.run(main)
