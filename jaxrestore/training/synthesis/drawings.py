"""Noise-free graphics: text, curves, screens and label maps, as (H, W, C) in [0, 1]."""

import functools
import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from jaxrestore.training.synthesis.sampler import Sampler, resize_image

_PAGE_SIZE = 256
_PAGE_COUNT = 120  # Rendering text is slow, so examples are crops of this many pages.


def sample_drawing(sampler: Sampler) -> np.ndarray:
    if sampler.sample_bool(0.3):
        return sample_regions(sampler) if sampler.sample_bool(0.4) else _sample_label_map(sampler)
    ink = sampler.choose_weighted({_sample_text: 4, sample_curves: 2, _sample_screen: 4})(sampler)
    if sampler.sample_bool(0.3):
        ink = ink * (sampler.sample_field(50) > 0)
    if sampler.channels == 1 or sampler.sample_bool(0.4):
        return np.repeat(ink if sampler.sample_bool(0.5) else 1 - ink, sampler.channels, -1)
    return ink * sampler.sample_color() + (1 - ink) * sampler.sample_color()


def sample_regions(sampler: Sampler) -> np.ndarray:
    """Return constant blobs, rings or rectangles."""
    palette = sampler.rng.random((64, sampler.channels), np.float32)
    if sampler.sample_bool(0.5):
        return palette[_sample_labels(sampler) % 64]
    rows, columns = (axis[..., 0] for axis in sampler.sample_coordinates())
    if sampler.sample_bool(0.5):
        radius = np.hypot(rows + sampler.sample_uniform(0, sampler.size), columns)
        bounds = np.sort(sampler.rng.uniform(0, radius.max(), sampler.sample_integer(2, 8)))
        return palette[np.searchsorted(bounds, radius)]
    if sampler.sample_bool(0.5):
        rows, columns = (np.add(a, sampler.sample_integer(0, 99)) for a in np.indices(rows.shape))
    height, width = (sampler.sample_log_uniform(6, 120) for _ in range(2))
    return palette[(rows // height * 7 + columns // width).astype(int) % 64]


def sample_curves(sampler: Sampler) -> np.ndarray:
    """Return (H, W, 1) random walks, half of the time with antialiasing."""
    zoom = sampler.sample_integer(1, 2)
    canvas = Image.new("F", (zoom * sampler.size,) * 2)
    draw, curvature = ImageDraw.Draw(canvas), sampler.sample_log_uniform(0.01, 0.5)
    least_value = 1 if sampler.sample_bool(0.5) else 0.15
    for _ in range(int(sampler.sample_log_uniform(2, 60))):
        angles = sampler.sample_uniform(0, 7) + np.cumsum(sampler.rng.normal(0, curvature, 20))
        path = np.cumsum(5 * np.exp(1j * angles))
        path += sampler.size * complex(*sampler.rng.random(2)) - path[10]
        points = (zoom * path).view(float).tolist()
        width = int(sampler.sample_log_uniform(1, 4 * zoom))
        draw.line(points, sampler.sample_uniform(least_value, 1), width)
    return resize_image(np.asarray(canvas)[..., None], sampler.size, Image.Resampling.BOX)


def _sample_labels(sampler: Sampler) -> np.ndarray:
    field = sampler.sample_field(sampler.sample_log_uniform(4, 40))[..., 0]
    return ndimage.label(field > sampler.sample_uniform(-0.6, 1.6))[0]


def _sample_label_map(sampler: Sampler) -> np.ndarray:
    labels = _sample_labels(sampler).astype(np.float32)
    labels += (labels > 0) * sampler.sample_integer(0, 1) * sampler.sample_integer(1, 200)
    return np.repeat(labels[..., None] / max(labels.max(), 1), sampler.channels, -1)


def _sample_text(sampler: Sampler) -> np.ndarray:
    return sampler.sample_crop(_render_page(sampler.sample_integer(1, _PAGE_COUNT)), sampler.size)


@functools.cache
def _render_page(seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    page = Image.new("1" if seed % 3 else "L", (_PAGE_SIZE, _PAGE_SIZE))
    font_size = int(8 * 4 ** rng.random())
    font = ImageFont.load_default(font_size)
    alphabet = list(string.printable[:94] + string.ascii_lowercase + " " * int(rng.integers(8, 80)))
    for top in range(0, _PAGE_SIZE, font_size + int(rng.integers(1, 14))):
        line = "".join(rng.choice(alphabet, 3 * _PAGE_SIZE // font_size))
        ImageDraw.Draw(page).text((0, top), line, 255, font)
    return np.asarray(page.convert("L"))[..., None]


def _sample_screen(sampler: Sampler) -> np.ndarray:
    """Return (H, W, 1) dots, bars, a chessboard, a matrix code or a halftone."""
    rows, columns = np.indices((sampler.size, sampler.size, 1))[:2] + sampler.sample_integer(0, 99)
    height = int(sampler.sample_log_uniform(2, 20))
    width = height if sampler.sample_bool(0.7) else sampler.sample_integer(2, 16)
    kind = sampler.choose_weighted({"dots": 3, "chessboard": 2, "code": 1, "halftone": 3})
    if kind == "dots":
        ink = rows % height < sampler.sample_integer(1, height - 1)
        ink &= columns % width < sampler.sample_integer(1, width)
    elif kind == "chessboard":
        ink = (rows // (height - 1) + columns // (width - 1)) % 2
    elif kind == "code":
        ink = sampler.rng.integers(2, size=(64, 64))[rows // height % 64, columns // height % 64]
    else:
        along, across = sampler.sample_uniform(0.3, 1.6) * np.stack(sampler.sample_coordinates())
        screen = np.sin(along) + sampler.sample_bool(0.6) * np.sin(across)
        ink = screen > 0.6 * sampler.sample_field(30)
    return ink.astype(np.float32)
