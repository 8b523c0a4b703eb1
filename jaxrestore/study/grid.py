"""The configurations of a sweep: every combination of its settings."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.ranges import DataRange
from jaxrestore.models import DEFAULT_NETWORK
from jaxrestore.models.hashes import hash_json
from jaxrestore.models.registry import get_network_name, resolve_network_spec
from jaxrestore.training.config import RunConfig, find_differences
from jaxrestore.training.data import Sources
from jaxrestore.training.settings import (
    RANDOM_INIT,
    build_run_config,
    list_ignored_settings,
    list_settings,
)

MAX_CONFIGURATIONS = 100_000
_ALWAYS_NAMED = ("model", "q", "noise")  # All but the noise are in the label.
_MAX_NAME_LENGTH = 200


class SweepConfig(NamedTuple):
    """One configuration to train with each seed and fold, and the noises to test it on."""

    name: str
    config: RunConfig
    noises: list[Any]


def list_choices(value: Any) -> list[Any]:
    """A list, range or array is swept over. Anything else, a tuple too, is a single value."""
    choices = list(value) if isinstance(value, list | range | np.ndarray) else [value]
    if not choices:
        raise InputError("A swept setting needs at least one value.")
    return choices


def expand_grid(
    settings: Mapping[str, Any], sources: Sources, data_range: DataRange
) -> list[SweepConfig]:
    """Return each distinct configuration. A setting applies to those models that have it."""
    axes = {name: list_choices(value) for name, value in settings.items() if value is not None}
    models = axes["model"] = [*map(resolve_network_spec, axes.get("model", [DEFAULT_NETWORK]))]
    if unknown := set(axes).difference(*map(list_settings, models)):
        names = ", ".join(map(get_network_name, models))
        raise InputError(f"No model of {names} has the setting {min(unknown)}.")
    if math.prod(map(len, axes.values())) > MAX_CONFIGURATIONS:
        raise InputError(f"A sweep can have at most {MAX_CONFIGURATIONS:,} configurations.")
    if "noise" not in axes:
        raise InputError("A sweep needs a noise to test on, such as gaussian:25.")
    points = [
        _select_applicable(dict(zip(axes, values, strict=True)), axes)
        for values in itertools.product(*axes.values())
    ]
    configs = [build_run_config(point, sources, data_range) for point in points]
    if "init" not in axes and not all(config.init for config in configs):
        # The bundled weights fit only some configurations, which would then win by those alone.
        configs = [
            build_run_config({**point, "init": RANDOM_INIT}, sources, data_range)
            if config.init
            else config
            for point, config in zip(points, configs, strict=True)
        ]

    by_name: dict[str, list[SweepConfig]] = defaultdict(list)
    for point, config in zip(points, configs, strict=True):
        identity = config.describe()
        varied = [key for key in point if len(axes[key]) > 1 and key not in _ALWAYS_NAMED]
        varied = [key for key in varied if key != "depth" or not hasattr(config.network, "label")]
        # A patch model has no noise in its recipe, so it is trained only once.
        parts = [config.label, identity["noise"], *(f"{key}={identity.get(key)}" for key in varied)]
        entries = by_name[name := _make_name(parts)]
        entry = next((other for other in entries if other.config.describe() == identity), None)
        if entry is None:
            entries.append(entry := SweepConfig(name, config, []))
        if point["noise"] not in entry.noises:
            entry.noises.append(point["noise"])
    return [entry for entries in by_name.values() for entry in _disambiguate_names(entries)]


def get_fold_indices(image_count: int, folds: int, fold: int) -> np.ndarray:
    """Return which images a fold trains on; it is tested on all the others.

    As in the Self-ONN paper, the small part is the training set: one contiguous `folds`-th. Folds
    are equal in size, so up to `folds` − 1 images at the end are only ever tested on.
    """
    if not 1 <= folds <= image_count:
        raise InputError(f"folds must be from 1 to the image count, {image_count}; got {folds}.")
    if not 0 <= fold < folds:
        raise InputError(f"fold must be from 0 to {folds - 1}, got {fold}.")
    return np.arange(image_count // folds) + fold * (image_count // folds)


def _select_applicable(point: dict[str, Any], axes: Mapping[str, list[Any]]) -> dict[str, Any]:
    """Drop the settings that are there for the sweep's other models or optimisers."""
    ignored = [set(list_ignored_settings(choice)) for choice in axes.get("optimizer", [None])]
    inapplicable = set(list_ignored_settings(point.get("optimizer"))) - set.intersection(*ignored)
    applicable = set(list_settings(point["model"])) - inapplicable
    return {name: value for name, value in point.items() if name in applicable}


def _disambiguate_names(entries: list[SweepConfig]) -> list[SweepConfig]:
    """Add what differs to the names of modules of one class, as in `model=[Net(8), Net(16)]`."""
    identities = [entry.config.describe() for entry in entries]
    keys = dict.fromkeys(
        key for other in identities for key in find_differences(other, identities[0])
    )
    return [
        entry._replace(
            name=_make_name([entry.name, *(f"{key}={identity.get(key)}" for key in keys)])
        )
        for entry, identity in zip(entries, identities, strict=True)
    ]


def _make_name(parts: list[Any]) -> str:
    slugs = (re.sub(r"[^\w.+=-]+", "-", str(part)).strip("-").lower() for part in parts if part)
    name = "_".join(slugs)
    if len(name) > _MAX_NAME_LENGTH:  # File systems take 255 bytes.
        return f"{name[: _MAX_NAME_LENGTH - 20]}-{hash_json(name)}"
    return name
