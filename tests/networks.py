"""Small networks such as users write, and untrained models of any network."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

import jaxrestore as jr
from jaxrestore.models.network import infer_variable_shapes
from jaxrestore.models.registry import build_network

SMALL_SETTINGS = {
    "grbm": {"patch": 4},
    "gdbm": {"patch": 3, "stride": 2},
    "dae": {"patch": 4, "depth": 2},
    "unet": {"widths": (8, 8), "blocks": (1, 1)},
}


class Residual(nn.Module):
    q: int = 1
    features: int = 4

    @nn.compact
    def __call__(self, images):
        hidden = nn.Conv(self.features, (3, 3))(jnp.concat([images, images**self.q], axis=-1))
        return images + nn.Conv(images.shape[-1], (3, 3))(nn.relu(hidden))


class Regularized(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        hidden = nn.Conv(4, (3, 3))(images)
        hidden = nn.BatchNorm(use_running_average=not train, momentum=0.5)(hidden)
        return nn.Conv(1, (3, 3))(nn.Dropout(0.1, deterministic=not train)(nn.relu(hidden)))


class StackFilter(nn.Module):
    """A raw network: a linear filter of the differences from valid neighbours in 3×3×3."""

    takes_raw_values: ClassVar[bool] = True
    stride: ClassVar[int] = 1
    margin: ClassVar[int] = 1
    plane_margin: ClassVar[int] = 1

    def compute_statistics(self, planes, valid_mask):
        return ()

    @nn.compact
    def __call__(self, planes, valid_mask, statistics):
        kernel = self.param("kernel", nn.initializers.zeros, (3, 3, 3), jnp.float32)
        widths = [(0, 0), (1, 1), (1, 1), (1, 1), (0, 0)]
        padded, padded_mask = jnp.pad(planes, widths), jnp.pad(valid_mask, widths)
        output = planes
        for offset in np.ndindex(3, 3, 3):
            window = (slice(None), *map(slice, offset, np.add(offset, planes.shape[1:4])))
            output += kernel[offset] * jnp.where(padded_mask[window], padded[window] - planes, 0)
        return output


@functools.cache
def make_untrained_model(spec, deviation=0.04, **settings):
    network = build_network(spec, **SMALL_SETTINGS.get(spec, {}), **settings)
    rng, shapes = np.random.default_rng(0), infer_variable_shapes(network, (64, 64, 1))
    variables = jax.tree.map(lambda leaf: rng.normal(0, deviation, leaf.shape).astype("f"), shapes)
    return jr.Model.from_variables(network, variables)
