"""The blind pipeline that Boltzmann machines and denoising autoencoders share (Cho, 2013)."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.imaging.patches import map_patches, random_patches
from jaxrestore.imaging.scaling import Scaling
from jaxrestore.imaging.wiener import filter_padded
from jaxrestore.models.network import map_planes
from jaxrestore.models.patch_statistics import PatchStatistics, compute_patch_statistics
from jaxrestore.models.recipe import Recipe
from jaxrestore.models.stage import Stage

MAX_DEPTH = 64
_SMALL_LAYER_UNITS = 512
_MAX_DRAWS = 20  # Of `train_patches` each, to find that many without masked pixels.


@dataclass(frozen=True)
class PatchModel(ABC):
    """A model of clean, standardised patches, which never sees the noise that it removes.

    An image is Wiener-filtered, each pixel position is standardised over all of its patches, and
    their reconstructions are averaged where they overlap. To the tiler this is a raw network.

    Attributes:
        channels: 1 for grey or 3 for colour.
        patch: The side of a patch, in pixels.
        stride: The distance between patches when denoising.
        hidden_factor: Units in each hidden layer, per value in a patch.
        train_patches: How many patches are drawn from the training images.
        wiener_padding: "edge" repeats the border. The paper's "black" darkens it.
    """

    recipe: ClassVar[Recipe]  # The paper's training settings.
    takes_raw_values: ClassVar[bool] = True
    needs_filling: ClassVar[bool] = True

    channels: int = 1
    patch: int = 8
    stride: int = 1
    hidden_factor: int = 5
    train_patches: int = 100_000
    wiener_padding: str = "edge"

    def __post_init__(self) -> None:
        for name in ("channels", "patch", "stride", "hidden_factor", "train_patches"):
            self._require_count(name)
        if self.stride > self.patch:
            raise InputError(
                f"stride={self.stride} would leave gaps between {self.patch}×{self.patch} "
                f"patches; use at most {self.patch}."
            )
        if self.wiener_padding not in ("edge", "black"):
            raise InputError(f"wiener_padding must be edge or black, got {self.wiener_padding!r}.")

    def _require_count(self, name: str, low: int = 1, high: int = 2**31) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:  # type: ignore[operator]
            raise InputError(f"{name} must be an integer from {low} to {high}, got {value!r}.")

    @property
    def visible_units(self) -> int:
        """The number of values in a patch, p."""
        return self.patch**2 * self.channels

    @property
    def hidden_units(self) -> int:
        return self.hidden_factor * self.visible_units

    @property
    def margin(self) -> int:
        return self.patch  # patch − 1 for the patches, and 1 for the Wiener filter.

    @property
    def compiler_options(self) -> dict[str, Any]:
        """XLA options that speed up a training step on CPU."""
        if self.hidden_units > _SMALL_LAYER_UNITS:
            return {}
        # Operations of a few microseconds lose more by being handed to threads than they gain.
        return {
            "xla_cpu_prefer_vector_width": 512,
            "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
            "xla_cpu_experimental_ynn_fusion_type": "",
        }

    @property
    @abstractmethod
    def _hidden_product_count(self) -> int:
        """How many times `reconstruct` multiplies by a matrix between two hidden layers."""

    @abstractmethod
    def init(self, key: Array) -> Any:
        """Return untrained parameters."""

    @abstractmethod
    def reconstruct(self, params: Any, patches: Array) -> Array:
        """Denoise (N, p) standardised patches."""

    @abstractmethod
    def build_stages(self, recipe: Recipe, steps_per_epoch: int) -> Sequence[Stage]:
        """Return the stages of training, in order."""

    def count_macs_per_pixel(self, channels: int) -> float:
        inputs = 2 * self.visible_units + self._hidden_product_count * self.hidden_units
        return inputs * self.hidden_units / self.stride**2

    def examples(
        self,
        rng: np.random.Generator,
        images: Sequence[np.ndarray],
        targets: Sequence[np.ndarray] | None,
        recipe: Recipe,
    ) -> np.ndarray:
        """Return (train_patches, p) random patches without NaN, standardised at each position."""
        if targets is not None or recipe.self_supervised:
            raise InputError(
                f"{type(self).__name__} learns from clean images alone, so it takes neither "
                "targets nor self_supervised; give it clean images, or use the default model."
            )
        parts: list[np.ndarray] = []
        while len(parts) < _MAX_DRAWS and sum(map(len, parts)) < self.train_patches:
            drawn = random_patches(rng, images, self.patch, self.train_patches)
            parts.append(drawn[np.isfinite(drawn).all(axis=1)])
        patches = np.concatenate(parts)
        if not len(patches):
            raise InputError(f"Every {self.patch}×{self.patch} patch has NaN or masked pixels.")
        if len(parts) > 1:
            patches = np.resize(rng.permutation(patches), drawn.shape)
        if not np.ptp(patches, axis=0).any():
            raise InputError("The training patches are all the same, so there is nothing to learn.")
        patches -= patches.mean(axis=0, dtype=np.float64)
        deviation = np.sqrt(np.einsum("np,np->p", patches, patches, dtype=float) / len(patches))
        patches /= np.where(deviation > 0, deviation, 1)
        return patches

    def compute_statistics(self, planes: Any, valid_mask: Any, scaling: Scaling) -> PatchStatistics:
        """Measure (..., H, W, C) planes."""
        black = None
        if self.wiener_padding == "black":
            black = (scaling.data_range[0] if scaling.data_range else 0) - scaling.offset
            black = planes.__array_namespace__().asarray(black / scaling.scale, np.float32)
        return map_planes(
            lambda plane, mask: compute_patch_statistics(
                plane, mask, black, self.patch, self.stride
            ),
            planes,
            valid_mask,
        )

    def apply(self, variables: Any, planes: Array, valid_mask: Array, statistics: Any) -> Array:
        """Denoise (N, P, H, W, C) planes whose `valid_mask` is False on padding at the far ends."""

        def denoise(plane: Array, valid_mask: Array, statistics: PatchStatistics) -> Array:
            black, noise_variance, mean, deviation = statistics
            extent = valid_mask[:, 0, 0].sum(), valid_mask[0, :, 0].sum()
            rows, columns = (jnp.arange(-1, size + 1) for size in plane.shape[:2])
            inner_rows, inner_columns = rows.clip(0, extent[0] - 1), columns.clip(0, extent[1] - 1)
            padded = plane[inner_rows][:, inner_columns]
            if black is not None:
                is_inside = (rows == inner_rows)[:, None] & (columns == inner_columns)
                padded = jnp.where(is_inside[..., None], padded, black)

            def restore(patches: Array) -> Array:
                patches = (patches - mean) / deviation
                return self.reconstruct(variables["params"], patches) * deviation + mean

            filtered = filter_padded(padded, noise_variance)
            return map_patches(restore, filtered, self.patch, self.stride, jnp.stack(extent))

        arguments = jax.tree.map(
            lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), (planes, valid_mask, statistics)
        )
        return jax.lax.map(lambda plane: denoise(*plane), arguments).reshape(planes.shape)
