"""From a name, a class or a module to a network, and from a network to plain settings."""

import dataclasses
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from flax import linen

from jaxrestore.errors import InputError
from jaxrestore.models import BUILTIN_NETWORKS
from jaxrestore.models.network import Network

# A built-in name, "nets.py:MyNet" or "package.nets:MyNet", a module class, or a module.
NetworkSpec: TypeAlias = str | type | Network

_STORABLE_NETWORKS = {**BUILTIN_NETWORKS, "unet_format1": "format1_unet.Format1UNet"}


def get_builtin_class(name: str) -> type:
    """Return a built-in class. This imports no user code, so `name` may come from a file."""
    if name not in _STORABLE_NETWORKS:
        raise InputError(
            f"Unknown model {name!r}; choose from {', '.join(BUILTIN_NETWORKS)}, "
            "or name your own module as nets.py:MyNet."
        )
    module_name, _, class_name = _STORABLE_NETWORKS[name].rpartition(".")
    return getattr(importlib.import_module(f"{__package__}.{module_name}"), class_name)


def get_network_name(network: Network | type) -> str:
    """Return the built-in name, or for a user's module its class name in angle brackets."""
    cls = network if isinstance(network, type) else type(network)
    for name, path in _STORABLE_NETWORKS.items():
        if f"{__package__}.{path}" == f"{cls.__module__}.{cls.__name__}":
            return name
    return f"<{cls.__name__}>"


def is_builtin_name(name: str) -> bool:
    return not name.startswith("<")


def get_label(network: Network) -> str:
    """Return the name in tables, such as SelfONN-3: the network's `label`, or a default."""
    order = getattr(network, "q", None)
    default = type(network).__name__ + ("" if order is None else f"-{order}")
    return str(getattr(network, "label", default))


def get_image_channels(network: Network | type, default: int = 1) -> int:
    """Return the `channels` field. In a user's module, a value other than 1 or 3 is a width."""
    channels = getattr(network, "channels", default)
    return channels if channels in (1, 3) or is_builtin_name(get_network_name(network)) else default


def resolve_network_spec(spec: NetworkSpec) -> type | Network:
    """Return the class or module that `spec` names, importing the user's file if it names one."""
    if isinstance(spec, str):
        spec = _import_attribute(spec) if ":" in spec else get_builtin_class(spec)
    cls = spec if isinstance(spec, type) else type(spec)
    if not issubclass(cls, linen.Module) and not is_builtin_name(get_network_name(cls)):
        raise InputError(
            f"model must be a built-in name, or a flax.linen.Module or its class; got {spec!r}."
        )
    return spec


def get_field_names(network: Network | type) -> list[str]:
    fields = dataclasses.fields(network)
    return [field.name for field in fields if field.init and field.name not in ("parent", "name")]


def build_network(spec: NetworkSpec, **settings: Any) -> Network:
    """Return the network of `spec`, with its fields set to `settings`."""
    base = resolve_network_spec(spec)
    name, field_names = get_network_name(base), get_field_names(base)
    if unknown := [key for key in settings if key not in field_names]:
        raise InputError(
            f"{name} has no setting {', '.join(unknown)}; its fields are "
            f"{', '.join(field_names) or 'none'}."
        )
    settings = {key: _freeze_lists(value) for key, value in settings.items()}
    if not isinstance(base, type):
        return dataclasses.replace(base, **settings) if settings else base
    try:
        return base(**settings)
    except TypeError as error:
        raise InputError(f"Cannot build {name} from {settings}: {error}") from None


def describe_network(network: Network) -> dict[str, Any]:
    """Return "model" and the fields that JSON can hold. A callable is its name in brackets."""
    fields = {name: _encode_field(getattr(network, name)) for name in get_field_names(network)}
    fields = {name: value for name, value in fields.items() if value is not NotImplemented}
    fields.pop("model", None)
    return {"model": get_network_name(network), **fields}


def select_fields(network: Network | type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return those `settings` that are fields of `network`."""
    return {name: settings[name] for name in get_field_names(network) if name in settings}


def _freeze_lists(value: Any) -> Any:
    return tuple(map(_freeze_lists, value)) if isinstance(value, list | tuple) else value


def _encode_field(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_encode_field(item) for item in value]
        return NotImplemented if any(item is NotImplemented for item in items) else items
    if isinstance(value, np.generic):
        return value.item()
    is_scalar_type = isinstance(value, type) and (
        issubclass(value, np.generic) or isinstance(getattr(value, "dtype", None), np.dtype)
    )
    if is_scalar_type or isinstance(value, np.dtype):
        return np.dtype(value).name
    if callable(value):
        return f"<{getattr(value, '__name__', type(value).__name__).strip('<>')}>"
    return value if isinstance(value, bool | int | float | str | None) else NotImplemented


def _import_attribute(spec: str) -> Any:
    location, _, attribute = spec.rpartition(":")
    try:
        if location.endswith(".py"):
            module = _import_file(location)
        else:
            module = importlib.import_module(location)
        return getattr(module, attribute)
    except Exception as error:  # The user's file may raise anything.
        raise InputError(f"Cannot import {spec}: {type(error).__name__}: {error}") from error


def _import_file(location: str) -> Any:
    """Run a Python file as a module that can import its siblings, as a script can."""
    path = Path(location).expanduser().resolve(strict=True)
    spec = importlib.util.spec_from_file_location(f"jaxrestore_user_{path.stem}", path)
    assert spec and spec.loader
    # Dataclasses look their module up by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module
