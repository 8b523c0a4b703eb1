"""Greedy Iterative Search for an operational network's operator sets (Kiranyaz et al., 2020)."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrestore.errors import DivergenceError, InputError, parse_seed, require_positive
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.ranges import DataRange
from jaxrestore.io.datasets import Source, load_images
from jaxrestore.io.format1 import upgrade_settings
from jaxrestore.io.paths import PathLike, parse_path
from jaxrestore.models.registry import NetworkSpec, build_network
from jaxrestore.training import format1
from jaxrestore.training.config import require_same_run
from jaxrestore.training.data import Sources, fingerprint_sources, prepare_data
from jaxrestore.training.runs import Run, train_runs
from jaxrestore.training.settings import build_run_config
from jaxrestore.training.workdir import lock_workdir, read_json, write_json

_PAPER_LIBRARY = range(28)


class Search(NamedTuple):
    model: NetworkSpec
    operator_sets: tuple[int, ...]
    losses: dict[tuple[int, ...], float]  # Of every assignment tried; infinite if it diverged.


def search_operators(
    data: Source,
    *,
    model: NetworkSpec = "onn",
    candidates: Sequence[int] = _PAPER_LIBRARY,
    passes: int = 2,
    restarts: int = 2,
    epochs: int = 80,
    seed: int = 0,
    workdir: PathLike | None = None,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    progress: bool = True,
    **settings: Any,
) -> Search:
    """Choose each hidden layer's operator set, to pass to `train` as `operator_sets`.

    Starting from a random assignment, each pass visits the layers from last to first and keeps the
    candidate with the lowest training loss over `restarts` short runs. That takes up to
    passes × layers × candidates × restarts trainings. With a `workdir` the same call resumes.
    """
    require_positive(passes=passes, restarts=restarts, candidates=len(candidates))
    sources = Sources(load_images(data, channel_axis))
    config = build_run_config(
        {**settings, "model": model, "epochs": epochs}, sources, data_range, seed
    )
    if not hasattr(config.network, "operator_sets"):
        raise InputError(f"{config.label} has no operator sets to search.")
    path = None if workdir is None else parse_path(workdir, "workdir") / "search.json"
    losses: dict[tuple[int, ...], float] = {}

    def get_loss(sets: tuple[int, ...]) -> float:
        if sets not in losses:
            network = build_network(config.network, operator_sets=sets)
            seeds = (parse_seed(seed + restart) for restart in range(restarts))
            runs = [
                Run(dataclasses.replace(config, network=network, seed=s), prepared) for s in seeds
            ]
            outcomes = train_runs(runs, progress=progress)
            rows = (
                row
                for trained, failure in outcomes
                if not failure
                for row in trained.record["history"]
            )
            losses[sets] = min((row["loss"] for row in rows if "loss" in row), default=math.inf)
            if path:
                tried = [(key, None if math.isinf(loss) else loss) for key, loss in losses.items()]
                write_json(path, {"settings": identity, "losses": tried})
        return losses[sets]

    with lock_workdir(path.parent) if path else contextlib.nullcontext():
        stored = read_json(path) if path and path.exists() else {"settings": {}, "losses": []}
        stored_identity = upgrade_settings(stored["settings"])
        sources = format1.restore_file_order(sources, {stored_identity.get("data")})
        identity = format1.adopt_stored_run(config, stored_identity).describe()
        identity |= {**fingerprint_sources(config, sources), "restarts": restarts}
        if path and stored_identity:
            require_same_run(path.parent, stored_identity, identity)
        losses |= {
            tuple(sets): math.inf if loss is None else loss for sets, loss in stored["losses"]
        }
        prepared, layer_count = prepare_data(config, sources), len(config.network.operator_sets)
        best = tuple(np.random.default_rng(seed).choice(candidates, layer_count).tolist())
        for layer in [*reversed(range(layer_count))] * passes:
            best = min(
                ((*best[:layer], int(c), *best[layer + 1 :]) for c in candidates), key=get_loss
            )
    if math.isinf(losses[best]):
        raise DivergenceError("Every operator set diverged; try a lower learning_rate.")
    return Search(model, best, losses)
