"""A sweep's results on disk: one JSON file for each run, and one CSV file for them all."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from jaxrestore.errors import InputError
from jaxrestore.io.atomic import write_atomic
from jaxrestore.io.format1 import upgrade_settings
from jaxrestore.io.tensor_files import FORMAT_VERSION
from jaxrestore.models.model import Model
from jaxrestore.training.config import OUTCOME_KEYS, get_identity
from jaxrestore.training.workdir import read_json

RESULT_FILE = "result.json"
TABLE_FILE = "results.csv"
HELD_OUT = "held-out"  # The test set made of the other folds.

Result: TypeAlias = dict[str, Any]

_RESULT_TYPES = {"label": str, "settings": dict, "history": list, "scores": list, "failure": object}


def make_result(model: Model, failure: str | None) -> Result:
    """Return the result of a run that has not been tested yet."""
    return build_result(
        model.label, model.record, model.parameter_count, model.macs_per_pixel, failure
    )


def build_result(
    label: str, record: Mapping[str, Any], parameters: int, macs: float | None, failure: str | None
) -> Result:
    return {
        "format_version": FORMAT_VERSION,
        "label": label,
        "history": [],
        **{key: record[key] for key in OUTCOME_KEYS if key in record},
        "settings": {"noise": None, **get_identity(record)},
        "parameters": parameters,
        "macs_per_pixel": macs,
        "failure": failure,
        "scores": [],
    }


def read_result(run_directory: Path) -> Result:
    result = read_json(path := run_directory / RESULT_FILE)
    is_known = isinstance(result, dict) and result.get("format_version") in (1, FORMAT_VERSION)
    if not is_known or not all(
        k in result and isinstance(result[k], t) for k, t in _RESULT_TYPES.items()
    ):
        raise InputError(f"{path} is not a result that this release can read.")
    settings = upgrade_settings(result["settings"])
    return {**result, "format_version": FORMAT_VERSION, "settings": settings}


def read_results(workdir: Path) -> list[Result]:
    """Return the results of all finished runs under `workdir`, each with its "directory".

    A run that is there twice, as in a backup copy, counts once: the one with more scores, or else
    the one with the shorter path.
    """
    directories = sorted(path.parent for path in workdir.rglob(f"seed*-fold*/{RESULT_FILE}"))
    results = [{**read_result(directory), "directory": directory} for directory in directories]
    ranked = sorted(
        results, key=lambda result: (len(result["scores"]), -len(str(result["directory"])))
    )
    unique = {make_run_key(result["settings"]): result for result in ranked}
    return sorted(unique.values(), key=lambda result: result["directory"])


def make_run_key(identity: Mapping[str, Any]) -> str:
    return json.dumps({k: v for k, v in identity.items() if v is not None}, sort_keys=True)


def flatten_results(results: Iterable[Result]) -> list[dict[str, Any]]:
    """Return one row for each run, noise and test set, and one for a diverged run."""
    return [
        {"label": result["label"], **result["settings"], "failure": result["failure"], **score}
        for result in results
        for score in result["scores"] or [{}]
    ]


def format_csv(rows: list[dict[str, Any]]) -> str:
    columns, text = list({name: None for row in rows for name in row}), io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text).writerows(map(_format_cell, line) for line in lines)
    return text.getvalue()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8, with a file name's other bytes escaped. An identical file is left alone."""
    content = text.encode(errors="backslashreplace")
    if not path.is_file() or path.read_bytes() != content:
        write_atomic(path, content)


def _format_cell(value: Any) -> Any:
    if isinstance(value, list | Mapping):
        return json.dumps(value)
    # A spreadsheet would run text that starts like a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
