"""A report's figures. They use no pyplot, so they need no display and leave a notebook alone."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrestore.io.atomic import open_atomic
from jaxrestore.study.summary import Configuration, compute_spread, list_conditions, list_headings


def make_panels(titles: Sequence[str], columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(4 * columns, 3.1 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(_escape_text(title), fontsize=10)
        panel.grid(alpha=0.3)
        panel.locator_params(axis="x", integer=True)  # If the axis spans whole numbers.
    return figure, axes


def plot_training_curves(rows: list[Configuration]) -> Figure | None:
    """Training PSNR, or else the loss, by epoch through all stages: the mean over runs."""
    curves: dict[tuple[str, str], dict[str, list[list[float]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for row in rows:
        for run in row.finished:
            if epochs := [epoch for epoch in run["history"] if epoch["epoch"]]:
                metric = "psnr" if "psnr" in epochs[-1] else "loss"
                title = run["settings"]["noise"] or "training"
                curves[title, metric][row.name].append([epoch[metric] for epoch in epochs])
    if not curves:
        return None
    figure, axes = make_panels([title for title, _ in curves])
    colours = {row.name: f"C{index}" for index, row in enumerate(rows)}
    for panel, ((_, metric), by_name) in zip(axes, curves.items(), strict=True):
        for name, runs in by_name.items():
            mean = np.mean([run[: min(map(len, runs))] for run in runs], axis=0)
            epoch_indices = np.arange(1, len(mean) + 1)
            panel.plot(
                epoch_indices, mean, label=_escape_text(name), color=colours[name], linewidth=1
            )
        panel.set(xlabel="epoch", ylabel="training PSNR (dB)" if metric == "psnr" else "loss")
        panel.legend(fontsize=7)
    return figure


def plot_psnr(
    rows: list[Configuration], label: str, get_position: Callable[[Mapping[str, Any]], Any]
) -> Figure | None:
    """Test PSNR with its spread against `get_position(run)`, a line for each model."""
    rows = [row for row in rows if get_position(row.runs[0]) is not None]
    if len({get_position(row.runs[0]) for row in rows}) < 2 or not (
        columns := list_conditions(rows)
    ):
        return None
    figure, axes = make_panels(list_headings(columns))
    colours: dict[str, str] = {}
    for panel, condition in zip(axes, columns, strict=True):
        lines = defaultdict(list)
        for row in rows:
            if values := row.list_scores(condition):
                name = " ".join(
                    [row.runs[0]["settings"]["model"].strip("<>"), *row.name.split()[1:]]
                )
                lines[name].append(
                    (get_position(row.runs[0]), np.mean(values), compute_spread(values) or 0)
                )
        for name, points in lines.items():
            colour = colours.setdefault(name, f"C{len(colours)}")
            x, y, error = zip(*sorted(points), strict=True)
            panel.errorbar(
                x, y, error, label=_escape_text(name), color=colour, marker="o", capsize=3
            )
        panel.set(xlabel=label, ylabel="PSNR (dB)")
        panel.legend(fontsize=7)
    return figure


def image_grid(grid: Sequence[Sequence[tuple[str, np.ndarray]]], inches: float = 2.0) -> Figure:
    """Rows of captioned (H, W, C) images in [0, 1]."""
    columns = max(map(len, grid))
    figure = Figure(figsize=(inches * columns, (inches + 0.25) * len(grid)), layout="constrained")
    for row, images in enumerate(grid):
        for column, (caption, image) in enumerate(images):
            panel = figure.add_subplot(len(grid), columns, row * columns + column + 1)
            panel.imshow(np.clip(image, 0, 1), cmap="gray", vmin=0, vmax=1)
            panel.set_title(_escape_text(caption), fontsize=4.5 * inches)
            panel.axis("off")
    return figure


def plot_nodal_polynomials(name: str, kernels: Sequence[np.ndarray]) -> Figure:
    """Σ_q w_q·y^q on [−1, 1], for the twelve strongest connections of each (Q, ...) kernel."""
    figure, axes = make_panels([f"{name}, layer {index + 1}" for index in range(len(kernels))])
    inputs = np.linspace(-1, 1, 101)
    for panel, kernel in zip(axes, kernels, strict=True):
        curves = inputs[:, None] ** np.arange(1, len(kernel) + 1) @ kernel.reshape(len(kernel), -1)
        panel.plot(inputs, curves[:, np.argsort(np.ptp(curves, axis=0))[-12:]], linewidth=1)
        panel.set(xlabel="input y", ylabel="ψ(y)")
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    with open_atomic(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=100)


def _escape_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("$", r"\$")
