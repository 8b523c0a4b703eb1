"""Model files: the variables as safetensors, with the network's settings as JSON."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io import format1
from jaxrestore.io.atomic import write_atomic
from jaxrestore.io.paths import PathLike, parse_path
from jaxrestore.io.tensor_files import decode_tensors, encode_tensors
from jaxrestore.models import registry
from jaxrestore.models.model import InputRange, Model, TargetUnits
from jaxrestore.models.network import Network, infer_variable_shapes
from jaxrestore.models.registry import NetworkSpec

MODEL_FILE = "model.safetensors"  # In a run's directory.
ModelSource: TypeAlias = Model | str | os.PathLike[str] | None


class ModuleRequiredError(InputError):
    """The file holds the variables of a user's module, and no module was given."""


def save(model: Model, path: PathLike) -> None:
    """Write `model` to one self-describing file, atomically. Refuse what `load` would refuse."""
    if not isinstance(model, Model):
        raise InputError(f"model must be a Model, got {type(model).__name__}.")
    with _report_invalid_content("The model cannot be saved"):
        description = {**model.describe(), "record": dict(model.record)}
        content = encode_tensors(_flatten_by_name(model.variables), description)
        _build_model(*decode_tensors(content), model.network)
    write_atomic(path, content)


def load(path: PathLike, module: NetworkSpec | None = None) -> Model:
    """Read a model from its file, or from the directory of its run.

    Args:
        module: For a model of your own network: the module, its class, or "nets.py:MyNet". A class
            gets the stored fields. A file never names code that is imported.
    """
    with _open_model_file(path) as (tensors, description):
        return _build_model(tensors, description, module)


def read_model_description(path: PathLike) -> dict[str, Any]:
    """Return `Model.describe()` with "record" and "parameters", which needs no module."""
    with _open_model_file(path) as (tensors, description):
        sizes = [tensor.size for name, tensor in tensors.items() if name.startswith("params/")]
        return {**description, "record": dict(description["record"]), "parameters": sum(sizes)}


def resolve_model(model: ModelSource, module: NetworkSpec | None = None) -> Model | None:
    """Load `model` if it is a path. None stands for the bundled models."""
    if isinstance(model, str | os.PathLike):
        return load(model, module)
    if not isinstance(model, Model | None):
        raise InputError(f"Expected a model or the path of its file, got {type(model).__name__}.")
    if module is not None:
        raise InputError("module is the network of a model file; give that file as model.")
    return model


@functools.cache
def bundled_model(channels: int = 1) -> Model:
    """Return the blind model that ships in the package, for grey (1) or colour (3) images."""
    name = "colour" if channels == 3 else "grey"
    with resources.as_file(resources.files("jaxrestore") / f"weights/{name}.safetensors") as path:
        return load(path)


@contextmanager
def _open_model_file(path: PathLike) -> Iterator[tuple[dict[str, np.ndarray], dict[str, Any]]]:
    file = parse_path(path, "model")
    file = Path(file, MODEL_FILE) if file.is_dir() else file
    if not file.is_file():
        raise InputError(f"{file}: no such model file.")
    with _report_invalid_content(f"{file} is not a usable model file"):
        tensors, description = decode_tensors(file.read_bytes())
        if description["format_version"] == 1:
            tensors, description = format1.upgrade_model(tensors, description)
        yield tensors, description


@contextmanager
def _report_invalid_content(subject: str) -> Iterator[None]:
    try:
        yield
    except ModuleRequiredError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{subject}: {' '.join(str(cause).split())}") from None


def _build_model(
    tensors: dict[str, np.ndarray], description: dict[str, Any], module: NetworkSpec | None
) -> Model:
    network = _build_stored_network(description["config"], module)
    channels, size = description["channels"], description["example_size"]
    if channels not in (1, 3) or channels != registry.get_image_channels(network, channels):
        raise InputError(f"channels must be 1 or 3, and the network's; got {channels}.")
    shapes = infer_variable_shapes(network, (size, size, channels))
    expected = _flatten_by_name(shapes)
    for name in sorted({*expected, *tensors}):
        actual_shape, expected_shape = (
            getattr(side.get(name), "shape", "absent") for side in (tensors, expected)
        )
        if actual_shape != expected_shape:
            raise InputError(f"{name} is {actual_shape}, and should be {expected_shape}.")
        if not np.isfinite(tensors[name]).all():
            raise InputError(f"{name} holds values that are not finite.")
    leaves = [tensors[name].astype(leaf.dtype, copy=False) for name, leaf in expected.items()]
    bounds, units = description["input_range"], description["target_units"]
    bounds, units = bounds and InputRange(**bounds), units and TargetUnits(**units)
    if bounds and not -math.inf < bounds.low < bounds.high < math.inf:
        raise InputError(f"input_range must rise, got {bounds}.")
    if units and not (
        math.isfinite(units.gain + units.offset) and np.dtype(units.dtype).kind in "iuf"
    ):
        raise InputError(f"target_units must be finite and real, got {units}.")
    return Model.from_variables(
        network,
        jax.tree.unflatten(jax.tree.structure(shapes), leaves),
        input_range=bounds or None,
        target_units=units or None,
        record=dict(description["record"]),
        channels=channels,
        example_size=size,
    )


def _build_stored_network(config: dict[str, Any], module: NetworkSpec | None) -> Network:
    fields = dict(config)
    name = fields.pop("model")
    if module is None:
        if not registry.is_builtin_name(name):
            raise ModuleRequiredError(
                f"The model's network is your own {name[1:-1]}; pass it as module, such as "
                f"module={name[1:-1]}() or --module nets.py:{name[1:-1]}."
            )
        module = registry.get_builtin_class(name)
    network = registry.resolve_network_spec(module)
    if (actual_name := registry.get_network_name(network)) != name:
        raise InputError(f"its network is {name}, but module is {actual_name}.")
    if isinstance(network, type):
        # A callable is stored by name only, so it keeps its default, which is checked below.
        values = {key: value for key, value in fields.items() if not _names_callable(value)}
        network = registry.build_network(network, **values)
        fields = {key: value for key, value in fields.items() if key not in values}
    actual_fields = registry.describe_network(network)
    for key, value in fields.items():
        if actual_fields.get(key, value) != value:
            raise InputError(f"it was trained with {key}={value}, not {actual_fields[key]}.")
    return network


def _names_callable(value: Any) -> bool:
    return any(str(leaf).startswith("<") for leaf in jax.tree.leaves(value))


def _flatten_by_name(variables: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(variables)
    }
