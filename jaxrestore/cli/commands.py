"""Each command makes one library call and prints its result. A returned number is the status."""

import json as json_module
import math
import os
import sys
from pathlib import Path
from typing import Any

import jaxrestore as jr
from jaxrestore.io.paths import parse_path


def demo(**options: Any) -> None:
    path, scores = jr.demo(**options)
    for noise, (before, after) in scores.items():
        print(f"{noise:<18} PSNR {before:5.2f} dB -> {after:5.2f} dB")
    _print_saved(path)


def denoise(**options: Any) -> int:
    report = jr.denoise_files(**options)
    for problem in report.problems:
        print(problem, file=sys.stderr)
    print(report.summary)
    return 1 if report.problems else 0


def train(
    search: list[int] | None = None, search_epochs: int | None = None, **options: Any
) -> None:
    from jaxrestore.io.model_files import MODEL_FILE

    _configure_hardware(options)
    if search is not None:
        options |= _run_search(search, search_epochs, options)
    elif search_epochs is not None:
        raise jr.InputError("--search_epochs needs --search.")
    jr.train(**options)
    _print_saved(parse_path(options["workdir"]) / MODEL_FILE)


def evaluate(
    model: str | None, module: str | None = None, json: bool = False, **options: Any
) -> None:
    from jaxrestore.io.model_files import resolve_model

    scores = jr.evaluate(resolve_model(model, module), **options)
    for name, reason in scores["excluded"].items():
        print(f"{name} is not scored: {reason}.", file=sys.stderr)
    if json:
        _print_json(scores)
        return
    clipping = "clipped" if scores["clip"] else "not clipped"
    noise = f"{scores['noise']}, {clipping}" if scores["noise"] else "their own noise"
    print(f"{len(scores['images'])} images with {noise}")
    print(f"PSNR {scores['psnr']:.2f} dB (noisy {scores['noisy_psnr']:.2f} dB)")
    print(f"SSIM {scores['ssim']:.4f}\nSNR  {scores['snr']:.2f} dB")


def sweep(**options: Any) -> int:
    from jaxrestore.study.results import TABLE_FILE, read_results
    from jaxrestore.study.summary import build_psnr_table, group_results

    _configure_hardware(options)
    rows, workdir = jr.sweep(**options), parse_path(options["workdir"])
    print(build_psnr_table(group_results(read_results(workdir))).format_markdown())
    _print_saved(workdir / TABLE_FILE)
    failed_rows = [row for row in rows if row["failure"]]
    for row in failed_rows:
        name = f"{row['label']}, seed {row['seed']}, fold {row['fold']}"
        print(f"{name}: {row['failure']}", file=sys.stderr)
    return int(bool(failed_rows))


def report(workdir: str, output: str | None = None, **options: Any) -> None:
    print(jr.report(workdir, output, **options))
    _print_saved((parse_path(output) if output else parse_path(workdir) / "report") / "report.md")


def info(json: bool = False, **options: Any) -> None:
    description = jr.info(**options)
    if json:
        _print_json(description)
        return
    for name, value in description.items():
        if value is not None:
            print(f"{name:<21}", value)


def _configure_hardware(options: dict[str, Any]) -> None:
    """Act on the flags about hosts, and take them out of `options`."""
    from jaxrestore.training import cluster

    host_flags = [options.pop(name, None) for name in ("coordinator", "processes", "process_id")]
    if options.pop("distributed", False) or host_flags != [None] * 3:
        cluster.join_hosts(*host_flags)
    elif "device_count" not in os.environ.get("XLA_FLAGS", ""):
        cluster.use_cpu_devices()


def _run_search(
    candidates: list[int], epochs: int | None, options: dict[str, Any]
) -> dict[str, Any]:
    """Return the settings that the search chose."""
    if options.get("targets") or options.get("self_supervised"):
        raise jr.InputError("--search needs clean images and --noise, not noisy ones.")
    final_only = ("epochs", "minutes", "tensorboard", "validation_data", "stack_axis")
    settings = {name: value for name, value in options.items() if name not in final_only}
    settings |= {"candidates": candidates} if candidates else {}
    settings |= {} if epochs is None else {"epochs": epochs}
    model, best, losses = jr.search_operators(**settings)
    print(f"Operator sets {best} had the lowest loss of {len(losses)} tried.")
    return {"model": model, "operator_sets": best}


def _print_saved(path: Path) -> None:
    print(f"Saved {os.fsencode(path).decode(errors='backslashreplace')}")


def _print_json(content: Any) -> None:
    def replace_nonfinite(value: Any) -> Any:  # JSON has no NaN or infinity.
        if isinstance(value, dict):
            return {key: replace_nonfinite(item) for key, item in value.items()}
        if isinstance(value, list):
            return [replace_nonfinite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json_module.dumps(replace_nonfinite(content)))
