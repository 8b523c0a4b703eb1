"""Run a plan: denoise each file while the next is decoded and the previous one is encoded."""

import errno
import functools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from jaxrestore.errors import InputError, OutputError
from jaxrestore.io.file_state import FileState
from jaxrestore.io.images.folders import assign_channel_axes
from jaxrestore.io.images.guards import wrap_file_errors
from jaxrestore.progress import ProgressReporter
from jaxrestore.restore.file_denoising import (
    DenoisedFile,
    FileOptions,
    LoadedFile,
    denoise_file,
    load_file,
    save_file,
)
from jaxrestore.restore.file_plan import FilePair, FilePlan
from jaxrestore.restore.file_report import FileReport
from jaxrestore.restore.file_tasks import FileTask, commit_task, plan_task, read_input_state
from jaxrestore.restore.series_denoising import PlaneDenoiser

# Every later write would fail too.
_FATAL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class FileBatch:
    """One call of `denoise_files`. A file's failure is recorded, and does not stop the others."""

    def __init__(
        self, plan: FilePlan, options: FileOptions, settings: dict[str, Any], progress: bool
    ) -> None:
        self._plan, self._options, self._settings = plan, options, settings
        self._progress = progress
        self._report = FileReport(ignored=plan.ignored, earlier_outputs=plan.earlier_outputs)
        self._is_stopped = False
        input_paths = [pair.input_path for pair in plan.pairs]
        self._channel_axes = assign_channel_axes(input_paths, options.channel_axis)

    def plan_tasks(self, *, compare: bool, overwrite: bool) -> list[FileTask]:
        """Return a task for each output that is not current and may be written."""
        tasks, manifest = [], self._plan.manifest
        with ProgressReporter("Checking", self._progress) as reporter:
            for index, pair in enumerate(self._plan.pairs):
                reporter.update(index / len(self._plan.pairs))
                with self._record_failure(pair), wrap_file_errors(pair.input_path):
                    task = plan_task(
                        pair, manifest, self._settings, compare=compare, overwrite=overwrite
                    )
                    if task:
                        tasks.append(task)
                    else:
                        self._report.skipped.append(pair.output_path)
        return tasks

    def run_tasks(self, tasks: list[FileTask], denoiser: PlaneDenoiser) -> None:
        total_size, completed_size = sum(task.input_size for task in tasks) or 1, 0

        def report_progress(index: int, completed_planes: float, plane_count: float) -> None:
            size = completed_size + tasks[index].input_size * completed_planes / plane_count
            name = tasks[index].pair.input_path.name
            reporter.update(size / total_size, f"file {index + 1} of {len(tasks)}: {name}")

        with (
            ProgressReporter("Denoising", self._progress) as reporter,
            ThreadPoolExecutor(2) as pool,
        ):
            next_load = pool.submit(self._load_input, tasks[0].pair)
            save: Future[None] = pool.submit(lambda: None)
            for index, task in enumerate(tasks):
                if self._is_stopped:
                    self._report.postponed.append(task.pair.input_path)
                    continue
                load = next_load
                if index + 1 < len(tasks):
                    next_load = pool.submit(self._load_input, tasks[index + 1].pair)
                report_progress(index, 0, 1)
                with self._record_failure(task.pair):
                    input_state, loaded = load.result()
                    on_progress = functools.partial(report_progress, index)
                    denoised = denoise_file(loaded, denoiser, on_progress)
                    save.result()
                    save = pool.submit(self._save_output, task, input_state, denoised)
                    if not loaded.is_small:  # Only one large file is in progress at a time.
                        save.result()
                    del loaded, denoised
                completed_size += task.input_size
            save.result()

    def finish(self) -> FileReport:
        """Complete the manifest, and return the report with its failures in the inputs' order."""
        report, inputs = self._report, [pair.input_path for pair in self._plan.pairs]
        report.failed = {path: report.failed[path] for path in inputs if path in report.failed}
        report.postponed.sort(key={path: index for index, path in enumerate(inputs)}.__getitem__)
        try:
            self._plan.manifest.close()
        except OutputError as error:
            if not self._is_stopped:  # Otherwise the cause is reported already.
                report.failed[self._plan.manifest.directory] = str(error)
        return report

    def _load_input(self, pair: FilePair) -> tuple[FileState, LoadedFile]:
        with wrap_file_errors(pair.input_path):
            # Hashed before it is read, so that an edit in between makes the output stale.
            input_state = read_input_state(pair.input_path)
        options = replace(self._options, channel_axis=self._channel_axes[pair.input_path])
        return input_state, load_file(*pair, options)

    def _save_output(self, task: FileTask, input_state: FileState, denoised: DenoisedFile) -> None:
        report, output_path = self._report, task.pair.output_path
        if self._is_stopped:
            report.postponed.append(task.pair.input_path)
            return
        with self._record_failure(task.pair):
            write_files = functools.partial(save_file, denoised)
            manifest = self._plan.manifest
            summary = commit_task(task, write_files, manifest, self._settings, input_state)
            report.written.append(output_path)
            if task.is_stale:
                report.stale.append(output_path)
            if summary.left_out:
                report.left_out[output_path] = summary.left_out
            if summary.copied:
                report.copied[output_path] = summary.copied
            if summary.stack_axis:
                report.stack_axes[output_path] = summary.stack_axis

    @contextmanager
    def _record_failure(self, pair: FilePair) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError, MemoryError) as error:
            error_numbers = [getattr(cause, "errno", None) for cause in (error, error.__cause__)]
            is_fatal = any(number in _FATAL_ERRNOS for number in error_numbers)
            if is_fatal and self._is_stopped:
                self._report.postponed.append(pair.input_path)
                return
            self._is_stopped |= is_fatal
            cause = str(error).removeprefix(f"{pair.input_path}: ") or "not enough memory."
            self._report.failed[pair.input_path] = f"{pair.input_path}: {cause}"
            manifest = self._plan.manifest
            manifest.defer(manifest.create_record(*pair, settings=self._settings, error=cause))
