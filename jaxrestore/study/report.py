"""Tables and figures from the directory of a sweep, or of one run."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

from jaxrestore.errors import InputError
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.metrics import psnr
from jaxrestore.imaging.ranges import DataRange, Range, parse_data_range
from jaxrestore.io.datasets import Source, load_images
from jaxrestore.io.image_set import ImageSet
from jaxrestore.io.model_files import MODEL_FILE, load, read_model_description
from jaxrestore.io.paths import PathLike, parse_path
from jaxrestore.io.photographs import photograph
from jaxrestore.models.model import Model
from jaxrestore.models.registry import (
    NetworkSpec,
    is_builtin_name,
    resolve_network_spec,
)
from jaxrestore.restore.trials import generate_trials, get_default_clip, restore_trial
from jaxrestore.study import figures, results
from jaxrestore.study.results import Result
from jaxrestore.study.summary import (
    Configuration,
    build_psnr_table,
    group_results,
    list_summary_rows,
)

_SAMPLE_SIZE = 256
_MAX_SAMPLES = 10
_ModelLoader = Callable[[Path], Model | None]


def report(
    workdir: PathLike,
    output: PathLike | None = None,
    data: Source | None = None,
    *,
    module: NetworkSpec | None = None,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
) -> str:
    """Write tables and figures to `output` (`workdir`/report), and return the table as Markdown.

    Cells are the mean ± the sample standard deviation, over folds and seeds, of each run's mean
    PSNR. Sample restorations show the first image of `data`, or else a photograph. `data_range`
    is that image's, by default as in training. Your own network is among them if `module` names it.
    """
    directory = parse_path(workdir, "workdir")
    output_directory = directory / "report" if output is None else parse_path(output, "output")
    network = module and resolve_network_spec(module)

    @functools.cache
    def load_model(run_directory: Path) -> Model | None:
        name = read_model_description(run_directory)["config"]["model"]
        if is_builtin_name(name):
            return load(run_directory)
        with contextlib.suppress(InputError):  # `module` need not fit every configuration.
            return load(run_directory, network)
        return None

    rows = group_results(results.read_results(directory) or [_read_single_run(directory)])
    sample = photograph() if data is None else load_images(data, channel_axis)[0]
    bounds = None if data is None else data_range or rows[0].runs[0]["settings"].get("data_range")
    image = load_images([sample[:_SAMPLE_SIZE, :_SAMPLE_SIZE]], -1)
    plots = {
        "curves": figures.plot_training_curves(rows),
        "psnr_against_q": figures.plot_psnr(rows, "Q", lambda run: run["settings"].get("q")),
        "psnr_against_parameters": figures.plot_psnr(
            rows, "parameters", lambda run: run["parameters"]
        ),
        "samples": _plot_samples(rows, load_model, image, parse_data_range(bounds)),
        "polynomials": _plot_polynomials(rows, load_model),
    }

    table = build_psnr_table(rows)
    results.write_text(output_directory / "table.csv", results.format_csv(list_summary_rows(rows)))
    results.write_text(output_directory / "table.tex", table.format_latex())
    page = [
        "PSNR in dB: mean ± standard deviation over folds and seeds.\n",
        table.format_markdown(),
    ]
    for name, figure in plots.items():
        if figure:
            figures.save_figure(figure, output_directory / f"{name}.png")
            page.append(f"![{name.replace('_', ' ')}]({name}.png)\n")
    results.write_text(output_directory / "report.md", "\n".join(page))
    return table.format_markdown()


def _read_single_run(directory: Path) -> Result:
    if not (directory / MODEL_FILE).exists():
        raise InputError(f"{directory} holds no finished run.")
    description = read_model_description(directory)
    name, record = description["config"]["model"], description["record"]
    label = load(directory).label if is_builtin_name(name) else name.strip("<>")
    result = results.build_result(
        label, {"model": name, **record}, description["parameters"], None, None
    )
    return {**result, "directory": directory}


def _list_noises(run: Result) -> list[str]:
    """Return the noises that a run was tested or trained on, where the record can name them."""
    names = [score["noise"] for score in run["scores"]] or [run["settings"]["noise"]]
    return [noise for noise in names if noise and not noise.startswith("<")]


def _plot_samples(
    rows: list[Configuration], load_model: _ModelLoader, image: ImageSet, data_range: Range | None
) -> Figure | None:
    """A row for each noise: clean, noisy, and restored by the first run of each configuration."""
    grid = []
    for noise in sorted(
        {noise for row in rows for run in row.finished for noise in _list_noises(run)}
    ):
        panels: list[tuple[str, np.ndarray]] = []
        for row in rows[:_MAX_SAMPLES]:
            run = next((run for run in row.finished if noise in _list_noises(run)), None)
            if run and (model := load_model(run["directory"])):
                grey, clip = model.channels == 1, get_default_clip(model)
                (trial,) = generate_trials(
                    image, noise, clip=clip, seed=0, grey=grey, data_range=data_range
                )
                restored = restore_trial(model, trial)
                panels = panels or [("clean", trial.clean[0]), (noise, trial.noisy[0])]
                panels.append(
                    (f"{row.name}: {psnr(restored, trial.clean, 1)[0]:.1f} dB", restored[0])
                )
        grid += [panels] if panels else []
    return figures.image_grid(grid) if grid else None


def _plot_polynomials(rows: list[Configuration], load_model: _ModelLoader) -> Figure | None:
    """Plot what the generative neurons of the highest order have learned."""
    best_order, figure_arguments = 1, None
    for row in (row for row in rows if row.finished):
        leaves = jax.tree.leaves(load_model(row.finished[0]["directory"]))
        kernels = [leaf for leaf in leaves if leaf.ndim == 5]
        if (order := max(map(len, kernels), default=0)) > best_order:
            title = f"{row.name} {row.finished[0]['settings']['noise'] or ''}"
            best_order, figure_arguments = order, (title, kernels)
    return figure_arguments and figures.plot_nodal_polynomials(*figure_arguments)
