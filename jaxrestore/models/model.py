"""A trained model: a network and its variables."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrestore.imaging.ranges import (
    DataRange,
    Range,
    get_dtype_category,
    parse_data_range,
    select_declared_range,
)
from jaxrestore.models import measurements
from jaxrestore.models.hashes import hash_arrays, hash_computation, hash_json
from jaxrestore.models.network import (
    Network,
    StaticNetwork,
    Variables,
    apply_network,
    takes_raw_values,
)
from jaxrestore.models.registry import (
    describe_network,
    get_image_channels,
    get_label,
    get_network_name,
    is_builtin_name,
)


class InputRange(NamedTuple):
    """The range that was declared for training images; it holds for inputs of their dtype."""

    low: float
    high: float
    dtype: str


class TargetUnits(NamedTuple):
    """For targets in other units than the inputs: target = gain · input + offset, as `dtype`."""

    gain: float
    offset: float
    input_dtype: str
    dtype: str


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Model:
    """What `train` returns, `save` stores and `denoise` uses.

    It is a pytree of `params` and `collections`. A transformed model keeps only "noise" and "clip"
    of its `record`, so models of different seeds or folds can be stacked and share compiled code.

    Attributes:
        network: A Linen module such as `SelfONN(q=3)`, or a patch model such as `GRBM()`.
        params: The trainable parameters.
        input_range: Set if a plain network was trained with `data_range`.
        target_units: Set if it was trained on targets in other units; its output is in those.
        record: How it was trained: settings, seed, data fingerprint, versions and history.
        collections: The other Flax collections, such as "batch_stats".
        channels: 1 for grey or 3 for colour. By default the network's field of that name, or 1.
        example_size: The side of the images that the variables were initialised for.
    """

    network: Network
    params: Any = field(repr=False)
    input_range: InputRange | None = None
    target_units: TargetUnits | None = None
    record: Mapping[str, Any] = field(default_factory=dict, repr=False)
    collections: Variables = field(default_factory=dict, repr=False)
    channels: int = 0
    example_size: int = field(default=64, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", self.channels or get_image_channels(self.network))

    @classmethod
    def from_variables(cls, network: Network, variables: Variables, **fields: Any) -> "Model":
        """Return the model for what a Linen module's `init` returns."""
        collections = {name: value for name, value in variables.items() if name != "params"}
        return cls(network, variables["params"], collections=collections, **fields)

    @property
    def variables(self) -> Variables:
        """What `network.apply` takes."""
        return {"params": self.params, **self.collections}

    @property
    def label(self) -> str:
        return get_label(self.network)

    @property
    def takes_raw_values(self) -> bool:
        return takes_raw_values(self.network)

    @property
    def parameter_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.params))

    @property
    def macs_per_pixel(self) -> float:
        """Multiply-accumulates to denoise one pixel."""
        shape = self.example_size, self.example_size, self.channels
        return measurements.count_macs_per_pixel(self.network, self.variables, shape)

    def measure_geometry(self, height: int, width: int) -> measurements.Geometry | None:
        """Return a plain network's receptive field at this size, or None if it is unbounded."""
        return measurements.measure_geometry(
            self.network, self.variables, (height, width, self.channels)
        )

    def get_range(self, dtype: np.dtype, data_range: DataRange) -> Range | None:
        """Return `data_range`, or else the range of training if it holds for `dtype`."""
        trained = self.input_range
        if data_range is None and trained and trained.dtype == get_dtype_category(dtype):
            return trained.low, trained.high
        return select_declared_range(dtype, parse_data_range(data_range))

    def describe(self) -> dict[str, Any]:
        """Return all but the variables and the record, as plain values."""
        return {
            "config": describe_network(self.network),
            "channels": self.channels,
            "example_size": self.example_size,
            "input_range": self.input_range and self.input_range._asdict(),
            "target_units": self.target_units and self.target_units._asdict(),
        }

    def fingerprint(self) -> str:
        """Hash all that decides the output: variables, settings, ranges and a user's code."""
        parts = [self.describe(), hash_arrays(self.variables)]
        if not is_builtin_name(get_network_name(self.network)):
            size = self.example_size
            planes = jax.ShapeDtypeStruct((1, 1, size, size, self.channels), np.float32)
            apply = functools.partial(apply_network, self.network)
            parts.append(hash_computation(apply, self.variables, planes))
        return hash_json(parts)

    def tree_flatten(self) -> tuple[tuple[Any, Any], tuple[Any, ...]]:
        record = tuple((key, self.record[key]) for key in ("noise", "clip") if key in self.record)
        fields = self.input_range, self.target_units, self.channels, self.example_size
        return (self.params, self.collections), (StaticNetwork(self.network), record, *fields)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], children: tuple[Any, Any]) -> "Model":
        network, record, input_range, target_units, *sizes = static
        params, collections = children
        return cls(
            network.network, params, input_range, target_units, dict(record), collections, *sizes
        )
