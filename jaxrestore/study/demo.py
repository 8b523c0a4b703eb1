"""The bundled model at work on three severe noises, and on a stack."""

from pathlib import Path

import numpy as np

from jaxrestore.imaging.metrics import psnr
from jaxrestore.imaging.noise import corrupt_batch
from jaxrestore.io.paths import PathLike, parse_path
from jaxrestore.io.photographs import photograph
from jaxrestore.restore.denoise import denoise
from jaxrestore.study.figures import image_grid, save_figure

_NOISES = ("gaussian:50", "impulse:0.4", "speckle:5")
_FRAME_COUNT = 9


def demo(output: PathLike = "demo") -> tuple[Path, dict[str, tuple[float, float]]]:
    """Save a side-by-side picture; return its path, and each noise's PSNR before and after."""
    path = parse_path(output, "output") / "demo.png"
    clean = photograph() / np.float32(255)
    examples: dict[str, tuple[np.ndarray, ...]] = {}
    for noise in _NOISES:
        (noisy,) = corrupt_batch(0, clean[None], noise, clip=False)
        examples[noise] = clean, noisy, denoise(noisy)
    # A grey video that pans by one pixel a frame. The figure shows its middle frame.
    video = np.stack(
        [clean[8:200, start : start + 192, 1:2] for start in range(64, 64 + _FRAME_COUNT)]
    )
    noisy = corrupt_batch(0, video, _NOISES[0], clip=False)
    stacks = video, noisy, denoise(noisy, stack_axis=0)
    examples[f"video, {_NOISES[0]}"] = tuple(stack[_FRAME_COUNT // 2] for stack in stacks)

    scores, before, after = {}, [], []
    for name, (reference, noisy, denoised) in examples.items():
        scores[name] = float(psnr(noisy, reference)), float(psnr(denoised.clip(0, 1), reference))
        before.append((f"{name}: {scores[name][0]:.1f} dB", noisy))
        after.append((f"denoised: {scores[name][1]:.1f} dB", denoised))
    save_figure(image_grid([before, after], inches=3), path)
    return path, scores
