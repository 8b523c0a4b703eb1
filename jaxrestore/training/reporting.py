"""What the user sees of training: progress, TensorBoard if asked, and a summary."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.models.model import Model
from jaxrestore.progress import ProgressReporter
from jaxrestore.training.devices import is_primary_host
from jaxrestore.training.loop import History, Observer

_MIN_GAIN_DB = 0.02


@contextlib.contextmanager
def report_progress(
    title: str, enabled: bool, tensorboard_directories: Sequence[Path] = ()
) -> Iterator[Observer]:
    """Yield an observer for `run_training`. There is a directory for each run, or none."""
    with contextlib.ExitStack() as stack:
        reporter = stack.enter_context(ProgressReporter(title, enabled and is_primary_host()))
        directories = tensorboard_directories if is_primary_host() else ()
        writers = [stack.enter_context(_open_tensorboard(path)) for path in directories]
        written_counts = [0] * len(writers)

        def observe(fraction: float, histories: Sequence[History]) -> None:
            latest = [history[-1] for history in histories if history]
            means = [
                f"{name} {np.mean(values):.4g}"
                for name in ("loss", "psnr")
                if (values := [row[name] for row in latest if name in row])
            ]
            reporter.update(fraction, ", ".join(means))
            for run, writer in enumerate(writers):
                for row in histories[run][written_counts[run] :]:
                    for name in row.keys() - {"stage", "epoch"}:
                        writer.add_scalar(f"{row['stage']}/{name}", row[name], row["epoch"])
                written_counts[run] = len(histories[run])

        yield observe


def print_training_summary(model: Model) -> None:
    """Say what training is known to have achieved, and in which units the model answers."""
    record = model.record
    scored_rows = [row for row in record["history"] if "score" in row]
    best_score = max((row["score"] for row in scored_rows), default=None)
    if record.get("kept_init"):
        print(f"Kept the model it started from: {record['kept_init']}.")
    elif scored_rows and scored_rows[0]["epoch"] == 0:
        print(_compare_with_start(best_score - scored_rows[0]["score"], model))
    elif scored_rows:
        print(f"{model.label}: best training PSNR {best_score:.2f} dB.")
    for extension in record.get("extended_from", [])[-1:]:
        kind = (
            "a warm start, without its optimiser's state" if extension["warm_start"] else "resumed"
        )
        print(f"Extended from {extension['epochs']} to {record['epochs']} epochs ({kind}).")
    if units := model.target_units:
        print(f"It answers in {units.dtype}, as {units.gain:.4g} * input {units.offset:+.4g}.")


def _compare_with_start(gain: float, model: Model) -> str:
    """Give only the gain: the scores themselves depend on a white that may be unknown."""
    origin = f"the {'model' if model.record['init'] else 'random weights'} it started from"
    if model.record["self_supervised"]:
        if gain <= 0:
            return f"Kept {origin}: training did not raise the held-out self-supervised score."
        return (
            "Trained to remove the noise that was measured in the images. Without clean "
            "references its gain is unknown; compare the results with denoise --compare."
        )
    if gain >= _MIN_GAIN_DB:
        return f"Better than {origin}: the held-out PSNR rose by {gain:.2f} dB."
    if gain > 0:
        return f"No better than {origin}: the held-out PSNR rose by under {_MIN_GAIN_DB} dB."
    return f"No better than {origin} by the held-out PSNR; kept those weights."


def _open_tensorboard(path: Path) -> contextlib.AbstractContextManager:
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise InputError("TensorBoard output needs: pip install tensorboardX") from None
    return SummaryWriter(str(path), flush_secs=10)
