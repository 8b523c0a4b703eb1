"""Migrations of what format 1 stored: model files, and the settings of runs."""

from collections.abc import Mapping
from typing import Any

UNET = "unet_format1"
_LAYER_STACKS = ("selfonn", "cnn", "onn")

# What format 1 did, for the settings that it had no name for.
_COMMON = {"loss": "l2", "crops": 0, "warmup_steps": 0, "linear_decay": False}
_ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "selfonn": {"kernel_sizes": [11, 7, 3], "residual": False},
    "cnn": {"kernel_sizes": [11, 7, 3], "residual": False},
    "onn": {"kernel_sizes": [11, 7, 3]},
}
_UNET_RECIPE = {"loss": "log_l2", "warmup_steps": 40, "linear_decay": True}


def upgrade_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's settings as the current format names them. Current ones are unchanged."""
    if "loss" in settings or "optimizer" not in settings:
        return dict(settings)
    name = settings["model"]
    added = {**_COMMON, **_ADDED_FIELDS.get(name, {"wiener_padding": "edge"})}
    if name == "unet":
        added = {"model": UNET, **_UNET_RECIPE}
    if settings["optimizer"] != "sgd":  # It ignored `momentum`.
        added["momentum"] = None
    return {**settings, **added}


def upgrade_model(
    tensors: Mapping[str, Any], description: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a model file's tensors and description in the current format."""
    config, record = dict(description["config"]), upgrade_settings(description["record"])
    name, channels = config["model"], config["channels"]
    if name == "unet":
        config["model"] = UNET
        del config["patch"], config["crops"]
    elif name in _LAYER_STACKS:
        del config["patch"], config["channels"]
    prefix = "params/layer_" if name in _LAYER_STACKS else "params/"
    upgraded = {"config": config, "channels": channels, "example_size": 64, "record": record}
    return {prefix + key: tensor for key, tensor in tensors.items()}, {**description, **upgraded}
