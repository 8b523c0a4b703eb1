"""What the formats that Pillow decodes have in common.

They open files with their own Pillow class, because `Image.open` refuses large images.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageFile

from jaxrestore.io.images.content import Animation
from jaxrestore.io.images.guards import MAX_FRAMES, require_within
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.series import ImageSeries

Opener: TypeAlias = Callable[[Path], ImageFile.ImageFile]

EXIF_PREFIX = b"Exif\0\0"


def create_series(
    path: Path, opener: Opener, image: Image.Image, mode: str | None = None
) -> ImageSeries:
    """Return the 8-bit series that the opened `image` decodes to."""
    frame_count = getattr(image, "n_frames", 1)
    require_within(MAX_FRAMES, frame_count, "frames")
    mode = mode or _get_expanded_mode(image, frame_count)
    frame_axes = [("T", frame_count)] if frame_count > 1 else []
    layout = Layout.from_frames(frame_axes, image.height, image.width, len(mode))
    decode = partial(_decode_frames, path, opener, mode)
    return ImageSeries(path, layout, mode, np.dtype(np.uint8), decode)


def create_image(frame: np.ndarray, mode: str) -> Image.Image:
    # `fromarray` would take CMYK for RGBA.
    size = frame.shape[1], frame.shape[0]
    return Image.frombuffer(mode, size, np.ascontiguousarray(frame), "raw", mode, 0, 1)


def create_animation(milliseconds: list[float | None], play_count: int) -> Animation | None:
    return Animation(milliseconds, play_count) if len(milliseconds) > 1 else None


def _get_expanded_mode(image: Image.Image, frame_count: int) -> str:
    if image.mode not in ("1", "L", "P"):
        return image.mode
    is_grey = frame_count == 1  # Later frames may have their own palettes.
    if image.mode == "P" and image.palette:
        stride = len(image.palette.rawmode or image.palette.mode)
        table = bytes(image.palette.palette)
        is_grey &= table[0::stride] == table[1::stride] == table[2::stride]
    return ("L" if is_grey else "RGB") + "A" * ("transparency" in image.info)


def _decode_frames(
    path: Path, opener: Opener, mode: str, indices: Sequence[int]
) -> Iterator[np.ndarray]:
    with opener(path) as image:
        shape = image.height, image.width, len(mode)
        for index in indices:
            image.seek(index)
            yield np.asarray(image if image.mode == mode else image.convert(mode)).reshape(shape)
