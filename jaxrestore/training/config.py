"""All that decides a run's weights, and the identity that follows from it."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxrestore.errors import InputError
from jaxrestore.imaging.ranges import Range
from jaxrestore.models.model import Model
from jaxrestore.models.network import Network, Variables
from jaxrestore.models.recipe import Recipe
from jaxrestore.models.registry import describe_network, get_label, get_network_name

RECIPE_FIELDS = [recipe_field.name for recipe_field in dataclasses.fields(Recipe)]
# What a model's record holds beside the identity of its run.
OUTCOME_KEYS = ("versions", "history", "extended_from", "kept_init")

# Their values mean nothing to a reader.
_HASHED_KEYS = ("data", "targets", "validation_data", "stacks", "init", "network")


@dataclass(frozen=True, eq=False)
class RunConfig:
    """One training run. Two runs with equal `describe()` have equal weights.

    Attributes:
        init: The model whose variables training starts from; None for random ones.
        fingerprints: Hashes of what is too large to record: "data", "targets", "init", and if
            there are any "validation_data" and "stacks". Also of a user's "network", and of the
            functions given as "noise", "optimizer", "learning_rate" or "loss".
        fold: In a sweep, which of `folds` parts of the data it trains on.
    """

    network: Network
    channels: int
    recipe: Recipe
    init: Model | None
    data_range: Range | None
    fingerprints: Mapping[str, str | None] = field(default_factory=dict)
    seed: int = 0
    fold: int | None = None
    folds: int | None = None

    @property
    def label(self) -> str:
        return get_label(self.network)

    @property
    def initial_variables(self) -> Variables | None:
        """Those of `init`, unless that is another network, as for a resumed format 1 U-Net."""
        # By name: a notebook cell or file that runs again makes a new class.
        if self.init and get_network_name(self.init.network) == get_network_name(self.network):
            return self.init.variables
        return None

    def describe(self) -> dict[str, Any]:
        """Return the run's identity, as it comes back from JSON."""
        network = describe_network(self.network)
        identity = {
            **network,
            "channels": self.channels,
            **{name: getattr(self.recipe, name) for name in RECIPE_FIELDS},
            "seed": self.seed,
            **({} if self.folds is None else {"fold": self.fold, "folds": self.folds}),
            "data_range": self.data_range,
            **self.fingerprints,
        }
        return json.loads(json.dumps(identity))


def get_identity(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in OUTCOME_KEYS}


def find_differences(stored: Mapping[str, Any], identity: Mapping[str, Any]) -> list[str]:
    """Return the keys on which two identities differ. An absent key counts as None."""
    return [key for key in {**identity, **stored} if stored.get(key) != identity.get(key)]


def require_same_run(
    directory: Path, stored: Mapping[str, Any], identity: Mapping[str, Any]
) -> None:
    """Raise an error that names what differs, unless `directory` holds the run of `identity`."""
    differences = [
        f"other {key}"
        if key in _HASHED_KEYS
        else f"{key} {stored.get(key)}, not {identity.get(key)}"
        for key in find_differences(stored, identity)
    ]
    if differences:
        raise InputError(
            f"{directory} holds another run ({'; '.join(differences[:4])}). Use a new workdir."
        )


def is_extension(stored: Mapping[str, Any], identity: Mapping[str, Any]) -> bool:
    """Whether `identity` is the stored run with more epochs."""
    only_epochs_differ = find_differences(stored, identity) == ["epochs"]
    return only_epochs_differ and stored.get("epochs", identity["epochs"]) < identity["epochs"]
