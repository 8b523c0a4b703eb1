"""The one way to initialise and call a network, built-in or not.

A *plain* network is a Linen module from (N, H, W, C) images in [−1, 1] to the same shape. If its
`__call__` takes `train`, it may use dropout and batch statistics. If it takes `valid_mask`, which
is (N, H, W, 1) and False on padding, and declares its `margin`, tiles are padded to a few shapes.

A *raw* network sets `takes_raw_values`, and is equivariant to offset and scale. It declares
`stride`, `margin` (and `stack_margin`, if that differs for P > 1) and `plane_margin`, and is called
as `(planes, valid_mask, statistics)` on (N, P, H, W, C). `compute_statistics(planes, valid_mask)`
measures whole (..., H, W, C) planes, in NumPy or JAX, and also gets `scaling` if it takes it.
Invalid pixels must act as the outside of the image, unless it sets `needs_filling`: masked pixels
are then filled as for a plain network, and `valid_mask` marks padding only.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen
from jax import Array

from jaxrestore.errors import InputError
from jaxrestore.imaging.scaling import Scaling

Network: TypeAlias = Any  # A `linen.Module`, or a `PatchModel`, whose `init` takes only a key.
Variables: TypeAlias = dict[str, Any]  # "params", and collections such as "batch_stats".

STRIDES = (1, 2, 4, 8, 16, 32, 64)  # Those that are detected in a module that declares none.


@dataclass(frozen=True, eq=False)
class StaticNetwork:
    """A network as a cache key. A module with a list or an array field has no hash of its own."""

    network: Network

    def __hash__(self) -> int:
        return hash(type(self.network))

    def __eq__(self, other: Any) -> bool:
        try:
            return self.network is other.network or bool(self.network == other.network)
        except (AttributeError, ValueError):
            return False


def takes_raw_values(network: Network) -> bool:
    return getattr(network, "takes_raw_values", False)


def needs_filling(network: Network) -> bool:
    """Whether masked pixels must be filled before the network sees them."""
    return getattr(network, "needs_filling", not takes_raw_values(network))


def accepts_padding(network: Network) -> bool:
    """Whether padding that `valid_mask` marks leaves the network's result unchanged."""
    if takes_raw_values(network):
        return True
    return hasattr(network, "margin") and _has_parameter(network, "valid_mask")


def get_plane_margin(network: Network) -> int:
    return getattr(network, "plane_margin", 0) if takes_raw_values(network) else 0


def compute_statistics(network: Network, planes: Any, valid_mask: Any, scaling: Scaling) -> Any:
    """Return the whole-plane statistics of scaled (..., H, W, C) planes; None if it is plain."""
    if not takes_raw_values(network):
        return None
    planes = planes.__array_namespace__().where(valid_mask, planes, 0)
    takes_scaling = _has_parameter(network.compute_statistics, "scaling")
    options = {"scaling": scaling} if takes_scaling else {}
    return network.compute_statistics(planes, valid_mask, **options)


def map_planes(function: Callable[[Any, Any], Any], planes: Any, valid_mask: Any) -> Any:
    """Map a function of one (H, W, C) plane and its mask over leading axes, in NumPy or JAX."""
    if planes.ndim == 3:
        return function(planes, valid_mask)
    map_inner = functools.partial(map_planes, function)
    if isinstance(planes, np.ndarray):
        return stack_trees(list(map(map_inner, planes, valid_mask)))
    return jax.vmap(map_inner)(planes, valid_mask)


def stack_trees(trees: Sequence[Any]) -> Any:
    """Stack pytrees of one structure along a new first axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def init_variables(network: Network, key: Array, shape: tuple[int, ...]) -> Variables:
    """Return untrained variables for images of `shape` (H, W, C)."""
    if not isinstance(network, linen.Module):
        return {"params": network.init(key)}
    initialize = functools.partial(network.init_with_output, key)
    planes = jnp.zeros((1, 2 if get_plane_margin(network) else 1, *shape), jnp.float32)
    _, variables = _call_network(network, initialize, planes, None, None, train=False)
    if "params" not in variables:
        raise InputError(f"{type(network).__name__} has no parameters to train.")
    return dict(linen.meta.unbox(variables))


def infer_variable_shapes(network: Network, shape: tuple[int, ...]) -> Variables:
    """Return the shapes and dtypes of `init_variables`, without computing anything."""
    return _infer_variable_shapes(StaticNetwork(network), shape)


@functools.lru_cache(maxsize=64)
def _infer_variable_shapes(static: StaticNetwork, shape: tuple[int, ...]) -> Variables:
    return jax.eval_shape(lambda: init_variables(static.network, jax.random.key(0), shape))


def apply_network(
    network: Network,
    variables: Variables,
    planes: Array,
    valid_mask: Array | None = None,
    statistics: Any = None,
    train_key: Array | None = None,
) -> tuple[Array, Variables]:
    """Map scaled, finite (N, P, H, W, C) planes. Return the output and the other collections.

    With `train_key` the network runs in training mode, and the collections are updated.
    """
    collections = {name: value for name, value in variables.items() if name != "params"}

    def apply(*arguments: Any, **options: Any) -> tuple[Array, Variables]:
        if train_key is None:
            return network.apply(variables, *arguments, **options), collections
        # Flax derives every stream that is not named, "dropout" too, from "params".
        rngs, mutable = {"params": train_key}, list(collections)
        return network.apply(variables, *arguments, rngs=rngs, mutable=mutable, **options)

    return _call_network(
        network, apply, planes, valid_mask, statistics, train=train_key is not None
    )


def _call_network(
    network: Network,
    method: Callable[..., tuple[Array, Any]],
    planes: Array,
    valid_mask: Array | None,
    statistics: Any,
    train: bool,
) -> tuple[Array, Any]:
    """Call `method` with the arguments of the network's protocol, at a size that it accepts."""
    height, width, channels = planes.shape[2:]
    options: dict[str, Any] = {"train": train} if _has_parameter(network, "train") else {}
    if takes_raw_values(network):
        valid_mask = jnp.ones(planes.shape, bool) if valid_mask is None else valid_mask
        if statistics is None:
            statistics = compute_statistics(network, planes, valid_mask, Scaling(0.0, 1.0))
        padded = (
            _pad_to_multiple(array, network.stride, "constant") for array in (planes, valid_mask)
        )
        output, variables = method(*padded, statistics, **options)
        return output[:, :, :height, :width].astype(planes.dtype), variables

    if valid_mask is not None and accepts_padding(network):
        options["valid_mask"] = valid_mask.reshape(-1, height, width, 1)
    images, first_error = planes.reshape(-1, height, width, channels), None
    # An encoder-decoder may accept only multiples of its stride, which nothing declares.
    padded_shapes = {(-height % stride, -width % stride): stride for stride in STRIDES}
    for stride in padded_shapes.values():
        padded_images = _pad_to_multiple(images, stride, "symmetric")
        try:
            output, variables = method(padded_images, **options)
            if (output_shape := getattr(output, "shape", type(output))) != padded_images.shape:
                raise ValueError(f"its output is {output_shape}")
        except InputError:
            raise
        except Exception as error:  # A shape mismatch has no one exception type.
            first_error = first_error or error
        else:
            return output[:, :height, :width].reshape(planes.shape).astype(planes.dtype), variables
    raise InputError(
        f"{type(network).__name__} must map images of shape {images.shape} to that shape, with "
        f"channels={channels}, but: {str(first_error).partition(chr(10))[0]}"
    ) from first_error


def _pad_to_multiple(array: Array, multiple: int, mode: str) -> Array:
    widths = [(0, -size % multiple) for size in array.shape[-3:-1]]
    return jnp.pad(array, [(0, 0)] * (array.ndim - 3) + widths + [(0, 0)], mode)


def _has_parameter(function: Any, name: str) -> bool:
    return callable(function) and name in inspect.signature(function).parameters
