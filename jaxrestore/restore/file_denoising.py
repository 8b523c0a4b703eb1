"""Denoise one image file into another.

There are three steps, so that a batch job can decode and encode in other threads:

    loaded = load_file(input_path, output_path, options)
    denoised = denoise_file(loaded, load_denoiser(model))
    summary = save_file(denoised, output_path)
"""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from jaxrestore.errors import InputError
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.imaging.ranges import DataRange, parse_dtype
from jaxrestore.io.images import (
    ImageFile,
    ImageSeries,
    StackAxisOption,
    check_writable,
    open_image,
    select_stack_axis,
    write_image,
)
from jaxrestore.io.images.frame_store import FrameStore
from jaxrestore.io.images.guards import wrap_file_errors
from jaxrestore.io.images.stack_axis import find_stack_axes, parse_stack_axis
from jaxrestore.io.images.user_mask import MaskReader, MaskSource, open_user_mask
from jaxrestore.io.paths import resolve_links
from jaxrestore.restore.series_denoising import (
    PlaneDenoiser,
    SeriesTask,
    denoise_series,
    describe_output,
)

if TYPE_CHECKING:
    from jaxrestore.io.model_files import ModelSource

# Up to this size, a file and its output are held in memory. Three files are in flight at once.
SMALL_FILE_BYTES = 2**27


@dataclass(frozen=True, eq=False)
class FileOptions:
    """The settings that do not depend on the model. Invalid values raise `InputError`."""

    channel_axis: ChannelAxis = "auto"
    stack_axis: StackAxisOption = "auto"
    mask: MaskSource = None  # Non-zero where pixels are valid.
    dtype: DTypeLike | None = None
    provenance: str = ""

    def __post_init__(self) -> None:
        parse_stack_axis(self.stack_axis)
        parse_dtype(self.dtype)


@dataclass(frozen=True)
class LoadedFile:
    image: ImageFile
    output_path: Path
    options: FileOptions
    mask_readers: list[MaskReader | None]
    is_small: bool  # Its frames are decoded and in memory.


@dataclass(frozen=True)
class DenoisedFile:
    image: ImageFile  # Its frames are in `store`, which `save_file` closes.
    store: FrameStore
    noisy_series: ImageSeries  # The first, for the comparison.
    provenance: str
    stack_axis: str | None


@dataclass(frozen=True)
class FileSummary:
    left_out: list[str] = field(default_factory=list)  # Metadata that the output lacks.
    copied: list[str] = field(default_factory=list)  # Arrays that were not denoised.
    stack_axis: str | None = None  # The axis whose neighbouring planes were used.


def load_denoiser(
    model: "ModelSource" = None, data_range: DataRange = None, strength: float = 1.0
) -> PlaneDenoiser:
    # Imported late, so that a refusal or a finished directory does not wait for JAX.
    from jaxrestore.io.model_files import bundled_model, resolve_model
    from jaxrestore.models.network import get_plane_margin
    from jaxrestore.restore.denoise import check_strength, denoise

    resolved_model = resolve_model(model)

    denoise_planes = partial(
        denoise,
        model=resolved_model,
        strength=check_strength(strength),
        data_range=data_range,
        channel_axis=-1,
    )
    # The bundled grey and colour models differ only in their channels.
    reference_model = resolved_model or bundled_model(1)
    stack_radius = get_plane_margin(reference_model.network)
    return PlaneDenoiser(denoise_planes, stack_radius, bool(reference_model.target_units))


def load_file(input_path: Path, output_path: Path, options: FileOptions) -> LoadedFile:
    """Check from the headers that the file can be denoised and written; decode it if small."""
    image, dtype = open_image(input_path, options.channel_axis), parse_dtype(options.dtype)
    with wrap_file_errors(input_path):
        outputs = [describe_output(series, dtype) for series in image.series]
        check_writable(output_path, replace(image, series=outputs))
        for series in image.series:
            find_stack_axes(series, _get_stack_option(series, options))
        mask_readers = open_user_mask(options.mask, image.series)
        byte_counts = [sum(series.nbytes for series in group) for group in (image.series, outputs)]
        is_small = max(byte_counts) <= SMALL_FILE_BYTES
        if is_small:
            image = replace(image, series=list(map(FrameStore().copy_series, image.series)))
        else:
            copied_bytes = sum(series.nbytes for series in image.series if _needs_copy(series))
            _require_disk_space(output_path, byte_counts[1] + copied_bytes)
    return LoadedFile(image, output_path, options, mask_readers, is_small)


def denoise_file(
    loaded: LoadedFile,
    denoiser: PlaneDenoiser,
    on_progress: Callable[[float, int], None] | None = None,
) -> DenoisedFile:
    """Denoise each series of `loaded`. `on_progress` gets the planes done and their total."""
    image, options, dtype = loaded.image, loaded.options, parse_dtype(loaded.options.dtype)
    plane_counts = [series.frame_count * len(series.bands) for series in image.series]
    inputs, outputs, axis_names = list(image.series), list(image.series), {}

    def report_progress(index: int, fraction: float) -> None:
        if on_progress:
            on_progress(
                sum(plane_counts[:index]) + fraction * plane_counts[index], sum(plane_counts)
            )

    def check_output(index: int, output: ImageSeries) -> None:
        outputs[index] = output
        check_writable(loaded.output_path, replace(image, series=outputs))

    with wrap_file_errors(image.series[0].path, "denoised"), ExitStack() as cleanup:
        store = FrameStore(None if loaded.is_small else loaded.output_path)
        cleanup.callback(store.close)
        for index, series in enumerate(image.series):
            if _needs_copy(series):
                series = inputs[index] = store.copy_series(series)
            if not series.bands:
                continue
            axis = select_stack_axis(series, _get_stack_option(series, options, denoiser))
            if axis and not series.is_preview:
                axis_names[axis.name] = True
            task = SeriesTask(series, denoiser, axis, loaded.mask_readers[index], dtype)
            callbacks = partial(report_progress, index), partial(check_output, index)
            outputs[index] = denoise_series(task, store, *callbacks)
        cleanup.pop_all()
    axis_name, provenance = ", ".join(axis_names) or None, options.provenance
    if provenance and axis_name:
        provenance += f"; neighbours along {axis_name}"
    return DenoisedFile(replace(image, series=outputs), store, inputs[0], provenance, axis_name)


def save_file(
    denoised: DenoisedFile, output_path: Path, comparison_path: Path | None = None
) -> FileSummary:
    """Write the output atomically, and an image of input, output and difference if asked to."""
    image = denoised.image
    with closing(denoised.store):
        if comparison_path:  # First, because a run that finds the output skips the file.
            from jaxrestore.restore.comparison import save_comparison

            middle = [denoised.noisy_series.frame_count // 2]
            with wrap_file_errors(comparison_path, "written"):
                noisy, mask = denoised.noisy_series.read_masked(middle)
                frames = noisy[0], image.series[0].read(middle)[0]
                save_comparison(comparison_path, image, *frames, mask if mask is None else mask[0])
        left_out = write_image(output_path, image, denoised.provenance)
    copied = [name for name in image.copied if name not in left_out]
    return FileSummary(left_out, copied, denoised.stack_axis)


def _get_stack_option(
    series: ImageSeries, options: FileOptions, denoiser: PlaneDenoiser | None = None
) -> StackAxisOption:
    option = parse_stack_axis(options.stack_axis)
    if denoiser and not denoiser.stack_radius:
        if option not in ("auto", None):
            raise InputError(f"stack_axis={option} needs a model that uses neighbouring planes.")
        return None
    return "auto" if series.is_preview and option is not None else option


def _needs_copy(series: ImageSeries) -> bool:
    """Whether overlapping chunks would decode the start of `series` again and again."""
    return not series.seekable and series.frame_count > 1


def _require_disk_space(output_path: Path, byte_count: int) -> None:
    directory = next(path for path in resolve_links(output_path).parents if path.exists())
    free_bytes = shutil.disk_usage(directory).free
    if byte_count > free_bytes:
        raise InputError(
            f"too large: denoising it needs {byte_count / 1e9:,.1f} GB of temporary space besides "
            f"the output, and {directory} has {free_bytes / 1e9:,.1f} GB free."
        )
