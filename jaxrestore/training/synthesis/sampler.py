"""Random numbers, fields and crops for one shape of example, and the filters that scenes share.

Images are float32 (H, W, C), and stacks (P, H, W, C).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image
from scipy import ndimage

LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)
_Choice = TypeVar("_Choice")


@dataclass(frozen=True)
class Sampler:
    """The random state and the source material for square examples.

    Attributes:
        photos: Clean (H, W, 1 or 3) images, uint8 or floats in [0, 1].
        volumes: Clean grey (P, H, W) stacks in the same units; may be empty.
    """

    rng: np.random.Generator
    photos: Sequence[np.ndarray]
    volumes: Sequence[np.ndarray]
    size: int
    channels: int = 1
    plane_count: int = 1

    def sample_bool(self, probability: float) -> bool:
        return self.rng.random() < probability

    def sample_integer(self, low: int, high: int) -> int:
        """Return an integer from `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def sample_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def sample_log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** self.rng.random()

    def sample_normal(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32)

    def sample_color(self, low: float = 0, high: float = 1) -> np.ndarray:
        return low + (high - low) * self.rng.random(self.channels, np.float32)

    def choose_weighted(self, weights: Mapping[_Choice, float]) -> _Choice:
        bounds = np.cumsum(list(weights.values()))
        return list(weights)[np.searchsorted(bounds, bounds[-1] * self.rng.random(), "right")]

    def sample_field(self, scale: float) -> np.ndarray:
        """Return (H, W, 1) Gaussian noise with σ ≈ 1 that varies over about `scale` pixels."""
        coarse_size = max(round(self.size / scale), 2)
        return resize_image(self.sample_normal((coarse_size, coarse_size, 1)), self.size) / 0.8

    def sample_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (H, W, 1) coordinates along two perpendicular axes, at a random pose."""
        rows, columns = np.indices((self.size, self.size, 1), np.float32, sparse=True)[:2]
        rows, columns = (axis - self.sample_uniform(0, self.size) for axis in (rows, columns))
        angle = self.sample_uniform(0, 2 * np.pi)
        cosine, sine = float(np.cos(angle)), float(np.sin(angle))
        return cosine * rows + sine * columns, cosine * columns - sine * rows

    def sample_crop(self, image: np.ndarray, size: int) -> np.ndarray:
        """Cut a square from (H, W, C) in one of 8 orientations, mirroring a smaller image."""
        top, left = (self.sample_integer(0, max(extent - size, 0)) for extent in image.shape[:2])
        crop = image[top : top + size, left : left + size]
        if crop.shape[:2] != (size, size):
            padding = [(0, size - crop.shape[0]), (0, size - crop.shape[1]), (0, 0)]
            crop = np.pad(crop, padding, "symmetric")
        crop = np.rot90(crop[::-1] if self.sample_bool(0.5) else crop, self.sample_integer(0, 3))
        return crop.astype(np.float32, order="C") / (255 if crop.dtype == np.uint8 else 1)


def blur_image(image: np.ndarray, sigma: float, column_sigma: float | None = None) -> np.ndarray:
    """Blur each plane by a Gaussian; `column_sigma` is along rows, and defaults to `sigma`."""
    sigmas = sigma, sigma if column_sigma is None else column_sigma
    return ndimage.gaussian_filter(image, sigmas, axes=(-3, -2), truncate=3)


def resize_image(
    image: np.ndarray, size: int, method: int = Image.Resampling.BICUBIC
) -> np.ndarray:
    if image.shape[:2] == (size, size):
        return image
    channels = (Image.fromarray(image[..., index]) for index in range(image.shape[-1]))
    return np.stack([np.asarray(channel.resize((size, size), method)) for channel in channels], -1)
