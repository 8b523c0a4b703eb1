"""Recognise runs that format 1 stored, where it identified them in other terms."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.imaging.noise import get_noise_name, name_by_output
from jaxrestore.io.checkpoints import Snapshot
from jaxrestore.io.format1 import UNET
from jaxrestore.io.model_files import bundled_model
from jaxrestore.models import DEFAULT_NETWORK
from jaxrestore.models.network import infer_variable_shapes
from jaxrestore.models.registry import build_network, get_network_name, select_fields
from jaxrestore.training.config import RunConfig, find_differences
from jaxrestore.training.data import Sources

_BUNDLED_HASHES = ("1b428d88c789d0ff", "93479b10d1c3c681")  # Of format 1's grey and colour weights.


def needs_adoption(stored: Mapping[str, Any]) -> bool:
    names = stored.get("noise"), stored.get("optimizer")
    return stored.get("model") == UNET or any(map(_is_sample_name, names))


def adopt_stored_run(config: RunConfig, stored: Mapping[str, Any]) -> RunConfig:
    """Return `config` in the terms of `stored`, wherever format 1 meant the same by them."""
    network, recipe, fingerprints = config.network, config.recipe, dict(config.fingerprints)
    for setting in {"noise", "optimizer"} & fingerprints.keys():
        name = stored.get(setting)
        if _is_sample_name(name) and name == _name_by_sample(config, setting):
            fingerprints[setting] = name
    if stored.get("model") == UNET and get_network_name(network) == DEFAULT_NETWORK:
        # "unet" then meant another network, with other defaults and other bundled weights.
        fields, bundled = select_fields(network, stored), bundled_model(config.channels)
        fields |= {
            k: v for k in fields if (v := getattr(network, k)) != getattr(bundled.network, k)
        }
        network = build_network(UNET, **fields)
        if stored["init"] in _BUNDLED_HASHES and config.init is bundled:
            fingerprints["init"] = stored["init"]
    if stored.get("model") == UNET and _is_sample_name(stored["optimizer"]):
        # Format 1 scheduled an optax optimiser too.
        recipe = dataclasses.replace(recipe, warmup_steps=stored["warmup_steps"], linear_decay=True)
    return dataclasses.replace(config, network=network, recipe=recipe, fingerprints=fingerprints)


def adopt_matching_run(config: RunConfig, identities: Sequence[Mapping[str, Any]]) -> RunConfig:
    """Return `config` in the terms of the one of `identities` that is the same run, if any."""
    for stored in identities:
        if (stored["seed"], stored["fold"]) == (config.seed, config.fold):
            adopted = adopt_stored_run(config, stored)
            if not find_differences(stored, adopted.describe()):
                return adopted
    return config


def require_starting_weights(config: RunConfig) -> None:
    """The format 1 U-Net has no initialiser, and its bundled weights are gone."""
    if get_network_name(config.network) == UNET and not config.initial_variables:
        raise InputError("A U-Net of format 1 can resume, but not start anew. Use a new workdir.")


def restore_file_order(sources: Sources, stored_fingerprints: Collection[Any]) -> Sources:
    """Return `sources` in lexical order, if that order has one of `stored_fingerprints`."""
    images, targets, validation = sources
    lexical = images.sort_lexically()
    is_ambiguous = any(stored_fingerprints) and lexical.names != images.names
    if not is_ambiguous or lexical.fingerprint() not in stored_fingerprints:
        return sources
    indices = {name: index for index, name in enumerate(images.names)}
    targets = targets and targets.select([indices[name] for name in lexical.names])
    return Sources(lexical, targets, validation)


def upgrade_snapshot(snapshot: Snapshot, config: RunConfig) -> Snapshot:
    """Add the sum of the "saturation" metric, which the U-Net's state lacked."""
    histories = snapshot.progress["histories"]
    if get_network_name(config.network) != UNET or snapshot.progress.get("format", 1) > 1:
        return snapshot
    shapes = infer_variable_shapes(config.network, (64, 64, config.channels))
    leaves = list(snapshot.leaves)
    leaves.insert(-len(jax.tree.leaves(shapes)), np.zeros(len(histories), np.float32))
    return snapshot._replace(leaves=leaves)


def _is_sample_name(name: Any) -> bool:
    """Format 1 named a function by a short hash of its output on a small sample."""
    return isinstance(name, str) and re.fullmatch(r"<.* [0-9a-f]{6}>", name) is not None


def _name_by_sample(config: RunConfig, setting: str) -> str | None:
    recipe = config.recipe
    if setting == "noise":
        return get_noise_name(recipe.noise, config.channels)
    optimizer = recipe.build_optimizer(recipe.learning_rate)
    params = {"kernel": jnp.array([[0.1, -0.2], [0.3, 0.4]])}
    samples = []
    try:
        state = optimizer.init(params)
        for _ in range(3):
            updates, state = optimizer.update(params, state, params)
            samples.append(np.log(np.abs(updates["kernel"]) + 1e-30))
    except (ValueError, TypeError, LookupError):  # Format 1 could not have run it.
        return None
    return name_by_output(recipe.optimizer, np.stack(samples))
