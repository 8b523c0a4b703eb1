"""Describe a model, an image file, or the installation."""

import os
from importlib import metadata
from typing import Any

import jax
import numpy as np

from jaxrestore.io.datasets import load_images
from jaxrestore.io.images import is_image
from jaxrestore.io.model_files import (
    ModelSource,
    ModuleRequiredError,
    bundled_model,
    read_model_description,
    resolve_model,
)
from jaxrestore.io.paths import PathLike, parse_path
from jaxrestore.models import BUILTIN_NETWORKS
from jaxrestore.models.model import Model
from jaxrestore.models.registry import NetworkSpec
from jaxrestore.restore.noise_level import MAX_PLANE_COUNT, estimate_noise


def info(model: ModelSource = None, module: NetworkSpec | None = None) -> dict[str, Any]:
    """Return a model's size, settings and training record, as plain values.

    Without a model, return the versions, devices, built-in networks and bundled models instead.
    For the file of a user's network, the label, cost and scaling need its `module`. For an image
    file, return its planes' count, shape and dtype, and the range and noise of a few of them.
    """
    if isinstance(model, str | os.PathLike) and is_image(parse_path(model, "model")):
        return _describe_image(model)
    try:
        resolved_model = resolve_model(model, module)
    except ModuleRequiredError:
        assert isinstance(model, str | os.PathLike)
        return _flatten_description(read_model_description(model))
    if resolved_model is None:
        return _describe_installation()
    return {
        "label": resolved_model.label,
        "macs_per_pixel": round(resolved_model.macs_per_pixel),
        "scaling": "raw" if resolved_model.takes_raw_values else "fixed",
        **_flatten_description(
            {
                **resolved_model.describe(),
                "record": resolved_model.record,
                "parameters": resolved_model.parameter_count,
            }
        ),
    }


def _flatten_description(description: dict[str, Any]) -> dict[str, Any]:
    record = dict(description["record"])
    history = record.pop("history", [])
    return {
        **{name: description[name] for name in ("parameters", "input_range", "target_units")},
        **description["config"],
        **record,
        "channels": description["channels"],
        "last_epoch": history[-1] if history else None,
    }


def _describe_image(path: PathLike) -> dict[str, Any]:
    planes = load_images(path, stack_axis=None)
    sample = [plane for plane in planes.sample(MAX_PLANE_COUNT) if np.ma.count(plane)]
    description = {"planes": len(planes), "shape": planes[0].shape, "dtype": planes[0].dtype.name}
    if not sample:
        return description
    noises = [estimate_noise(plane, channel_axis=-1) for plane in sample]
    return {
        **description,
        "range": (min(p.min() for p in sample).item(), max(p.max() for p in sample).item()),
        "noise": float(f"{np.median(noises):.4g}"),
    }


def _describe_installation() -> dict[str, Any]:
    def summarize(model: Model) -> str:
        return f"{model.label}, {model.parameter_count:,} parameters"

    return {
        **{name: metadata.version(name) for name in ("jaxrestore", "jax")},
        "devices": [str(device) for device in jax.devices()],
        "families": list(BUILTIN_NETWORKS),
        "bundled grey model": summarize(bundled_model(1)),
        "bundled colour model": summarize(bundled_model(3)),
    }
