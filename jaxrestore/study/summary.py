"""Results gathered by configuration, with their mean and spread over folds and seeds."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxrestore.models.registry import get_builtin_class, is_builtin_name
from jaxrestore.study.results import Result
from jaxrestore.study.tables import Table
from jaxrestore.training.recipes import PLAIN_RECIPE, get_default_recipe

_POOLED_SETTINGS = ("seed", "fold", "noise")  # Runs that differ only in these share a row.
_DATA_SETTINGS = ("data", "folds", "data_range", "init", "validation_data")


class Condition(NamedTuple):
    """One column of a table: scores on the same noisy images."""

    noise: str
    test: str
    clip: bool
    test_data: str  # The images' fingerprint.


class Configuration(NamedTuple):
    """One row of a table: runs that differ only in seed, fold and noise."""

    name: str
    runs: list[Result]

    @property
    def finished(self) -> list[Result]:
        return [run for run in self.runs if not run["failure"]]

    def list_scores(self, condition: Condition) -> list[float]:
        pairs = ((run, score) for run in self.runs for score in run["scores"])
        return [score["psnr"] for run, score in pairs if _get_condition(run, score) == condition]

    def count_diverged(self, noise: str) -> int:
        return sum(
            bool(run["failure"]) for run in self.runs if run["settings"]["noise"] in (noise, None)
        )


def group_results(results: Iterable[Result]) -> list[Configuration]:
    """Group results. A name adds to the label the settings that it would otherwise hide."""
    runs = list(results)
    varied = _find_varied_settings(runs)
    by_label = defaultdict(list)
    for run in runs:
        by_label[run["label"]].append(run)
    groups = defaultdict(list)
    for same_label_runs in by_label.values():
        varied_in_label, settings = (
            _find_varied_settings(same_label_runs),
            _merge_settings(same_label_runs),
        )
        shown = [
            n
            for n in settings
            if n in varied_in_label or (n in varied and _is_user_choice(settings, n))
        ]
        # The hash of a user's module follows from its fields, unless its code has changed.
        names = [_make_row_name(run, shown) for run in same_label_runs]
        short_names = [
            _make_row_name(run, [n for n in shown if n != "network"]) for run in same_label_runs
        ]
        is_hash_needed = len(set(short_names)) < len(set(names))
        for name, run in zip(
            names if is_hash_needed else short_names, same_label_runs, strict=True
        ):
            groups[name].append(run)
    return [Configuration(name, groups[name]) for name in sorted(groups, key=_make_sort_key)]


def list_conditions(rows: Iterable[Configuration]) -> list[Condition]:
    runs = (run for row in rows for run in row.runs)
    return sorted({_get_condition(run, score) for run in runs for score in run["scores"]})


def list_headings(columns: list[Condition]) -> list[str]:
    """Name each column, with what tells it from the others of its noise and test set."""

    def make_heading(column: Condition) -> str:
        similar = [other for other in columns if other[:2] == column[:2]]
        parts = [column.noise, column.test]
        if any(other.clip != column.clip for other in similar):
            parts.append("clipped" if column.clip else "unclipped")
        if any(other.test_data != column.test_data for other in similar):
            parts.append(column.test_data)
        return " ".join(parts)

    return [make_heading(column) for column in columns]


def compute_spread(values: list[float]) -> float | None:
    """Return the sample standard deviation, which one value does not have."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def build_psnr_table(rows: list[Configuration]) -> Table:
    def format_cell(row: Configuration, condition: Condition) -> str:
        values, diverged = row.list_scores(condition), row.count_diverged(condition.noise)
        parts = [f"{np.mean(values):.2f}"] if values else []
        parts += [f"± {compute_spread(values):.2f}"] if len(values) > 1 else []
        parts += [f"({diverged} diverged)"] if diverged else []
        return " ".join(parts) or "–"

    columns = list_conditions(rows)
    return Table(
        ["Model", "Parameters", *list_headings(columns)],
        [
            [row.name, f"{row.runs[0]['parameters']:,}", *(format_cell(row, c) for c in columns)]
            for row in rows
        ],
    )


def list_summary_rows(rows: list[Configuration]) -> list[dict[str, Any]]:
    """The numbers of `build_psnr_table`, one row to a cell."""
    return [
        {
            "model": row.name,
            **condition._asdict(),
            "psnr_mean": float(np.mean(values)),
            "psnr_std": compute_spread(values),
            "runs": len(values),
            "diverged": row.count_diverged(condition.noise),
        }
        for row in rows
        for condition in list_conditions([row])
        if (values := row.list_scores(condition))
    ]


def _make_row_name(run: Result, setting_names: list[str]) -> str:
    return " ".join([run["label"], *(f"{n}={run['settings'].get(n)}" for n in setting_names)])


def _get_condition(run: Result, score: dict[str, Any]) -> Condition:
    return Condition(score["noise"], score["test"], run["settings"]["clip"], score["test_data"])


def _merge_settings(runs: list[Result]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for run in runs:
        merged |= {name: value for name, value in run["settings"].items() if name not in merged}
    return merged


def _find_varied_settings(runs: list[Result]) -> set[str]:
    """Return the settings on which runs differ. One that a model lacks is no difference."""
    first = _merge_settings(runs)
    varied = {name for run in runs for name, v in run["settings"].items() if v != first[name]}
    varied |= {
        name
        for run in runs
        for name in _DATA_SETTINGS
        if run["settings"].get(name) != first.get(name)
    }
    return varied.difference(_POOLED_SETTINGS)


def _is_user_choice(settings: dict[str, Any], name: str) -> bool:
    """Whether a setting is the user's doing, unlike the defaults in which models differ."""
    model = settings["model"]
    recipe = (
        get_default_recipe(get_builtin_class(model)) if is_builtin_name(model) else PLAIN_RECIPE
    )
    if name == "patch" and "hidden_factor" in settings:  # There it is the model's own field.
        return False
    return name in _DATA_SETTINGS or settings[name] != getattr(recipe, name, settings[name])


def _make_sort_key(name: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
