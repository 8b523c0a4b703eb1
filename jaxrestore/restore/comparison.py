"""An image of input, output and what was removed, to judge a result without ground truth."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps

from jaxrestore.imaging.padding import find_padding
from jaxrestore.io.atomic import open_atomic
from jaxrestore.io.images import ImageFile

MAX_SIZE = 1024  # Larger images are cropped, since shrinking would hide the noise.
_MIN_PANEL_WIDTH, _GAP, _CAPTION_HEIGHT = 192, 8, 24


def save_comparison(
    path: Path, image: ImageFile, noisy: np.ndarray, denoised: np.ndarray, valid_mask: Any = None
) -> None:
    """Draw one (H, W, S) frame of the first series, given its samples before and after."""
    series = image.series[0]
    top, left = (max(0, size - MAX_SIZE) // 2 for size in noisy.shape[:2])
    window = np.s_[top : top + MAX_SIZE, left : left + MAX_SIZE, series.bands[0]]
    before, after = noisy[window].astype(np.float64), denoised[window].astype(np.float64)
    is_valid = np.isfinite(before) & np.isfinite(after)
    is_valid &= True if valid_mask is None else valid_mask[window]
    before[~is_valid] = after[~is_valid] = np.nan
    is_padding = find_padding(before)
    is_data = is_valid if is_padding is None or is_padding.all() else is_valid & ~is_padding

    knots, spread, title = np.array([0.0, 255.0]), 0.0, "Input"
    if is_data.any():
        if denoised.dtype != noisy.dtype:
            after = _match_units(after, before, is_data)
        spread = float(np.std((before - after)[is_data]))
        # An 8-bit image that uses its range was made for display, and is shown as it is.
        if noisy.dtype != np.uint8 or np.quantile(after[is_data], 0.9) < 96:
            knots = _fit_display_knots(np.concatenate([before[is_data], after[is_data]]))
            title = f"Input ({knots[0]:.3g} to {knots[-1]:.3g})"
    is_ink = series.channels[0] in "WC"
    panels = {
        title: _render_panel(before, knots, is_ink),
        "Output": _render_panel(after, knots, is_ink),
        f"Removed (std {spread:.3g})": _render_panel(before - after, np.array([-3, 3]) * spread),
    }
    sheet = _join_panels({name: _apply_orientation(panel, image) for name, panel in panels.items()})
    with open_atomic(path, source=series.path) as file:
        sheet.save(file, "PNG", compress_level=1)


def _match_units(output: np.ndarray, noisy: np.ndarray, is_data: np.ndarray) -> np.ndarray:
    """Map `output` to the units of `noisy`, if a model for targets in other units changed them."""
    design = np.stack([output[is_data], np.ones(is_data.sum())], axis=1)
    gain, offset = np.linalg.lstsq(design, noisy[is_data])[0]
    matched = gain * output + offset
    errors = [np.mean((values - noisy)[is_data] ** 2) for values in (output, matched)]
    return matched if errors[1] < 0.9 * errors[0] else output


def _fit_display_knots(values: np.ndarray) -> np.ndarray:
    """Return the values of evenly spaced grey levels: half linear, half histogram-equalised.

    A linear window would show a star field or a CT scan as black and white, without its noise.
    """
    fractions = np.linspace(0.002, 0.998, 256)
    quantiles = np.quantile(values, fractions)
    linear = (quantiles - quantiles[0]) / (np.ptp(quantiles) or 1)
    # Tied values get the lowest rank, so that a background of zero counts stays black.
    levels = linear + np.searchsorted(quantiles, quantiles) / len(quantiles)
    return np.interp(np.linspace(0, levels[-1], 64), levels, quantiles)


def _render_panel(values: np.ndarray, knots: np.ndarray, is_inverted: bool = False) -> Image.Image:
    levels = np.interp(values, knots, np.linspace(0, 1, len(knots)))
    levels = levels if np.ptp(knots) else 0 * values + 0.5
    pixels = np.rint(255 * np.nan_to_num(1 - levels if is_inverted else levels)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _apply_orientation(panel: Image.Image, image: ImageFile) -> Image.Image:
    exif, orientation = Image.Exif(), ExifTags.Base.Orientation
    exif.load(image.metadata.exif or b"")
    panel.getexif()[orientation] = exif.get(orientation, 1)
    return ImageOps.exif_transpose(panel)


def _join_panels(panels: dict[str, Image.Image]) -> Image.Image:
    width, height = next(iter(panels.values())).size
    zoom = -(-_MIN_PANEL_WIDTH // max(width, height))
    size = width * zoom, height * zoom
    pitch = max(size[0], _MIN_PANEL_WIDTH) + _GAP
    sheet = Image.new("RGB", (len(panels) * pitch - _GAP, size[1] + _CAPTION_HEIGHT), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for index, (title, panel) in enumerate(panels.items()):
        draw.text((index * pitch + 4, 4), title, fill="black", font=font)
        sheet.paste(panel.resize(size, Image.Resampling.NEAREST), (index * pitch, _CAPTION_HEIGHT))
    return sheet
