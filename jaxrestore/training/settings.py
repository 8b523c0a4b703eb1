"""From a user's flat settings and data to a `RunConfig`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax

from jaxrestore.errors import InputError, parse_seed
from jaxrestore.imaging.axes import is_grey
from jaxrestore.imaging.noise import parse_noise
from jaxrestore.imaging.ranges import DataRange, parse_data_range
from jaxrestore.io.image_set import ImageSet
from jaxrestore.io.model_files import bundled_model, load, resolve_model
from jaxrestore.models import DEFAULT_NETWORK, registry
from jaxrestore.models.hashes import hash_arrays
from jaxrestore.models.model import Model
from jaxrestore.models.network import Network, infer_variable_shapes
from jaxrestore.models.networks.selfonn import MAX_ORDER
from jaxrestore.models.patch_model import PatchModel
from jaxrestore.models.recipe import Recipe
from jaxrestore.training.config import RECIPE_FIELDS, RunConfig
from jaxrestore.training.data import Sources
from jaxrestore.training.fingerprints import fingerprint_functions
from jaxrestore.training.losses import resolve_loss
from jaxrestore.training.recipes import BLIND_MIX, RAW_RECIPE, get_default_recipe

RANDOM_INIT = "none"
MAX_PARAMETERS = 250_000_000
MAX_EXAMPLE_BYTES = 2**32  # Of the crops or patches that are drawn at once.

# Patch models have losses and schedules of their own.
_NETWORK_ONLY_SETTINGS = ("loss", "crops", "warmup_steps", "linear_decay")
_ADAPTIVE_RATE = 1e-3  # For another optimiser than the recipe's, whose rate would not suit it.
_PAIRED_RATE_FACTOR = 0.25  # At the full rate, trained weights overfit a few scenes.
_UNBOUNDED_EPOCHS = 10**6
_ACCEPTED_TYPES: dict[type, tuple[type, ...]] = {
    int: (int,),
    float: (int, float),
    bool: (bool,),
    tuple: (tuple, list),
}


def list_settings(network: Network | type) -> list[str]:
    """Return the names of the settings that apply to a network or its class."""
    excluded = _NETWORK_ONLY_SETTINGS if _is_patch_model(network) else ()
    recipe_fields = [name for name in RECIPE_FIELDS if name not in excluded]
    return ["model", "init", "channels", *recipe_fields, *registry.get_field_names(network)]


def build_run_config(
    settings: Mapping[str, Any], sources: Sources, data_range: DataRange = None, seed: int = 0
) -> RunConfig:
    """Fill in the network's defaults and check all settings. None counts as not given."""
    overrides = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in settings.items()
        if value is not None
    }
    network, channels, init = _build_network_and_init(overrides, sources.images)
    recipe = _build_recipe(overrides, network, sources.targets is not None, init is not None)
    _reject_patch_matrix(network, sources.images)
    size = _get_example_size(network, recipe, sources.images)
    _require_feasible(network, recipe, (size, size, channels))
    fingerprints = {
        "init": hash_arrays(init.variables) if init else None,
        **fingerprint_functions(network, recipe, (size, size, channels)),
    }
    return RunConfig(
        network,
        channels,
        recipe,
        init,
        parse_data_range(data_range),
        fingerprints,
        parse_seed(seed),
    )


def _get_example_size(network: Network, recipe: Recipe, images: ImageSet) -> int:
    if recipe.crops or _is_patch_model(network):
        return recipe.patch
    return min(recipe.patch, max(min(shape[:2]) for shape in images.sample().shapes))


def _reject_patch_matrix(network: Network, images: ImageSet) -> None:
    if _is_patch_model(network) and len(images) == 1:
        height, width, _ = images.shapes[0]
        if width == network.visible_units and height > 8 * width:
            shape = (-1, network.patch, network.patch, *[3] * (network.channels == 3))
            raise InputError(
                f"data has shape ({height}, {width}), which looks like a patch matrix and not an "
                f"image. Give the patches as images, with reshape{shape}."
            )


def _is_patch_model(network: Network | type) -> bool:
    return issubclass(network if isinstance(network, type) else type(network), PatchModel)


def _build_network_and_init(
    overrides: Mapping[str, Any], images: ImageSet
) -> tuple[Network, int, Model | None]:
    spec, init = overrides.get("model"), overrides.get("init")
    base = None if spec is None else registry.resolve_network_spec(spec)
    start = None if init in (None, RANDOM_INIT) else _load_init(init, base)
    if start and (base is None or isinstance(spec, str | type)):
        base = start.network  # Its fields are the defaults.
    base = registry.get_builtin_class(DEFAULT_NETWORK) if base is None else base
    name = registry.get_network_name(base)
    if unknown := [key for key in overrides if key not in list_settings(base)]:
        known = ", ".join(registry.get_field_names(base)) or "none"
        raise InputError(f"{name} has no setting {', '.join(unknown)}; its fields are {known}.")
    _require_types(overrides, base)

    is_pretrained = start is None and name == DEFAULT_NETWORK and isinstance(base, type)
    channels = start.channels if start else registry.get_image_channels(base)
    channels = overrides.get("channels") or (
        _detect_channels(images) if is_pretrained else channels
    )
    if (requested_channels := overrides.get("channels", channels)) not in (1, 3):
        raise InputError(f"channels must be 1 (grey) or 3 (colour), got {requested_channels}.")
    fields = registry.select_fields(base, {**overrides, "channels": channels})
    if getattr(base, "channels", 1) != registry.get_image_channels(base):  # The field is a width.
        fields.pop("channels", None)
    network = registry.build_network(base, **fields)
    if is_pretrained:  # Its defaults depend on the channels, and its weights serve if they fit.
        bundled = bundled_model(channels)
        candidate = registry.build_network(bundled.network, **fields)
        if init is None and _has_matching_shapes(bundled, candidate, channels):
            return candidate, channels, bundled
        network = candidate
    if start and not _has_matching_shapes(start, network, channels):
        stored, requested = map(registry.describe_network, (start.network, network))
        raise InputError(f"The weights of init, {stored}, do not fit {requested}.")
    return network, channels, start


def _load_init(init: Any, base: Network | type | None) -> Model:
    """Load the starting model, which must be of the network `base` if that is given."""
    name = base and registry.get_network_name(base)
    is_own_file = name and not registry.is_builtin_name(name) and not isinstance(init, Model)
    start = load(init, base) if is_own_file else resolve_model(init)
    assert start
    start_name = registry.get_network_name(start.network)
    if name and name not in (start_name, start_name.removesuffix("_format1")):
        raise InputError(f"init is a {start_name} model, not {name}.")
    return start


def _has_matching_shapes(model: Model, network: Network, channels: int) -> bool:
    shapes = infer_variable_shapes(network, (model.example_size, model.example_size, channels))
    return jax.tree.map(np.shape, model.variables) == jax.tree.map(np.shape, shapes)


def _detect_channels(images: ImageSet) -> int:
    sample = images.sample()
    colour = sample.select([index for index, shape in enumerate(sample.shapes) if shape[-1] == 3])
    return 1 if all(is_grey(np.ma.filled(image, 0)[None]) for image in colour) else 3


def _build_recipe(
    overrides: Mapping[str, Any], network: Network, is_paired: bool, has_init: bool
) -> Recipe:
    default = get_default_recipe(network)
    changes = {name: overrides[name] for name in RECIPE_FIELDS if name in overrides}
    if is_paired and changes.get("self_supervised"):
        raise InputError("Give either targets or self_supervised, not both.")
    if is_paired or changes.get("self_supervised"):
        if "noise" in changes:
            raise InputError("With targets or self_supervised the data are noisy; leave out noise.")
        changes["noise"] = None
    elif changes.get("noise", BLIND_MIX) != BLIND_MIX:
        parse_noise(changes["noise"])
    noise = changes.get("noise", default.noise)
    if _is_patch_model(network):  # It never sees noise, which is only what a sweep tests it on.
        changes |= {"noise": None, "patch": network.patch}
        if callable(changes.get("learning_rate")):
            raise InputError("A patch model has its own schedules; learning_rate must be a number.")
    elif not (is_paired or changes.get("self_supervised") or noise):
        label = registry.get_label(network)
        raise InputError(f"{label} learns one noise: give noise (gaussian:25) or targets.")
    is_blind_mix = noise == BLIND_MIX and not _is_patch_model(network)
    if changes.get("self_supervised") or is_blind_mix:
        changes["crops"] = changes.get("crops") or RAW_RECIPE.crops
    if is_blind_mix and "loss" in changes:
        raise InputError("The blind mix has a loss of its own; give noise too, or leave out loss.")

    optimizer = changes.get("optimizer", default.optimizer)
    crops = changes.get("crops", default.crops)
    is_optax = isinstance(optimizer, optax.GradientTransformation)
    for name in list_ignored_settings(optimizer):
        if name in changes:
            raise InputError(
                f"{name} has no effect on an optax optimizer; build it with that value."
            )
    if is_optax or callable(changes.get("learning_rate")):
        changes = {"warmup_steps": 0, "linear_decay": False, **changes}  # It has its own schedule.
    if optimizer != default.optimizer:
        momentum = default.momentum or 0.0 if optimizer == "sgd" else None
        changes = {"learning_rate": _ADAPTIVE_RATE, "momentum": momentum, **changes}
    elif is_paired and has_init and crops and not callable(default.learning_rate):
        changes.setdefault("learning_rate", _PAIRED_RATE_FACTOR * default.learning_rate)
    if changes.get("minutes") and crops:
        changes.setdefault("epochs", _UNBOUNDED_EPOCHS)
    recipe = dataclasses.replace(default, **changes)
    resolve_loss(recipe.loss)
    if is_optax and recipe.warmup_steps:
        raise InputError("warmup_steps has no effect on an optax optimizer; use its schedule.")
    return recipe


def list_ignored_settings(optimizer: Any) -> tuple[str, ...]:
    """Return the settings that cannot reach this optimiser."""
    if isinstance(optimizer, optax.GradientTransformation):
        return "learning_rate", "momentum"
    return ("momentum",) if callable(optimizer) else ()


def _require_types(overrides: Mapping[str, Any], network: Network | type) -> None:
    """Hold each number, flag and tuple to the type of its default."""
    is_builtin = registry.is_builtin_name(registry.get_network_name(network))
    fields = dataclasses.fields(Recipe) + (dataclasses.fields(network) if is_builtin else ())
    defaults = {"channels": 1, **{field.name: field.default for field in fields}, "minutes": 1.0}
    for name, value in overrides.items():
        accepted = _ACCEPTED_TYPES.get(type(defaults.get(name)), (object,))
        is_schedule = name == "learning_rate" and callable(value)
        items = value if isinstance(value, tuple | list) and list in accepted else ()
        has_integers = all(isinstance(item, int | np.integer) for item in items)
        if not (is_schedule or (isinstance(value, accepted) and has_integers)):
            example = (6, 10) if list in accepted else defaults[name]
            raise InputError(f"{name} must be like {example}, got {value!r}.")
    if is_builtin and overrides.get("q", 1) > MAX_ORDER:
        raise InputError(f"q can be at most {MAX_ORDER}, got {overrides['q']}.")


def _require_feasible(network: Network, recipe: Recipe, shape: tuple[int, int, int]) -> None:
    """Refuse sizes that would exhaust memory only after minutes."""
    example_count = network.train_patches if _is_patch_model(network) else 2 * recipe.crops
    if (byte_count := 4 * example_count * shape[0] * shape[1] * shape[2]) > MAX_EXAMPLE_BYTES:
        setting = "train_patches" if _is_patch_model(network) else "crops"
        raise InputError(
            f"The examples would take {byte_count / 2**30:,.0f} GiB, and the limit is "
            f"{MAX_EXAMPLE_BYTES >> 30}; lower patch={recipe.patch} or {setting}."
        )
    leaves = jax.tree.leaves(infer_variable_shapes(network, shape))
    if (parameter_count := sum(leaf.size for leaf in leaves)) > MAX_PARAMETERS:
        raise InputError(
            f"{registry.describe_network(network)} has {parameter_count:,} parameters, and the "
            f"limit is {MAX_PARAMETERS:,}."
        )
