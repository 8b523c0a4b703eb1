"""Check that a format can hold an image, and write it."""

import gzip
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path

from jaxrestore.errors import InputError
from jaxrestore.io.atomic import atomic_path, open_atomic
from jaxrestore.io.images.content import ImageFile
from jaxrestore.io.images.formats import FORMATS, Format, get_image_suffix, import_codec
from jaxrestore.io.images.guards import wrap_file_errors
from jaxrestore.io.paths import PathLike, parse_path

# The loss of these is reported; the loss of any other `Metadata` field is refused.
_OPTIONAL_METADATA = ("xmp", "dpi")
_CHANNEL_NAMES = {
    "L": "grey",
    "LA": "grey and alpha",
    "W": "white-is-zero",
    "RGBA": "RGB and alpha",
}


def check_writable(path: Path, image: ImageFile) -> list[str]:
    """Raise `InputError` if the format of `path` cannot hold `image`.

    Returns the names of the optional metadata that the output would leave out.
    """
    target, suffix = _get_target_format(path), get_image_suffix(path)
    is_native = image.format == target.name
    supported = (*target.metadata, "calibration") if is_native else target.metadata
    lost = {
        entry.name: entry.metadata["label"]
        for entry in fields(image.metadata)
        if getattr(image.metadata, entry.name) and entry.name not in supported
    }
    unsupported = _find_unsupported_pixels(target, image)
    unsupported += [
        f"its {label}" for name, label in lost.items() if name not in _OPTIONAL_METADATA
    ]
    if unsupported:
        raise InputError(
            f"a {suffix} file cannot hold {' or '.join(unsupported)}; "
            f"{_suggest_remedy(target, image)}."
        )
    codec = import_codec(target.name)
    if hasattr(codec, "check_writable"):  # Limits that depend on the format's own metadata.
        codec.check_writable(_adapt_image(image, target))
    foreign = () if is_native else (*image.native_only, *image.copied)
    return [*lost.values(), *foreign, *image.dropped]


def write_image(path: PathLike, image: ImageFile, provenance: str = "") -> list[str]:
    """Write `image` atomically, a few frames at a time, in the format of the suffix of `path`.

    `provenance` goes into the format's field for comments or processing history, if it has one.
    The series must be cheap to read in any order. Returns the names of the metadata left out.
    """
    path = parse_path(path)
    with wrap_file_errors(path, "written"):
        left_out = check_writable(path, image)
        target, source_path = _get_target_format(path), image.series[0].path
        codec, image = import_codec(target.name), _adapt_image(image, target)
        # One line of printable ASCII is valid in every format's field.
        provenance = provenance.encode("unicode_escape").decode()
        if target.name == "zarr":
            with atomic_path(path, source_path) as directory:
                return left_out + codec.write_directory(directory, image, provenance)
        with (
            open_atomic(path, source_path) as file,
            gzip.GzipFile("", "wb", 1, file, mtime=0)
            if get_image_suffix(path).endswith(".gz")
            else nullcontext(file) as stream,
        ):
            return left_out + (codec.write_file(stream, image, provenance) or [])


def _get_target_format(path: Path) -> Format:
    target = FORMATS.get(get_image_suffix(path))
    if target is None:
        suffixes = " ".join(suffix for suffix, known in FORMATS.items() if known)
        raise InputError(f"cannot write {path.name}; the extension must be one of {suffixes}.")
    return target


def _adapt_image(image: ImageFile, target: Format) -> ImageFile:
    """Remove what only the input's format understands, if `target` is another format."""
    if image.format == target.name:
        return image
    return replace(image, native=None, series=[replace(s, scaling=None) for s in image.series])


def _find_unsupported_pixels(target: Format, image: ImageFile) -> list[str]:
    is_native = image.format == target.name
    if len(image.series) > 1 and not is_native:
        return [f"{len(image.series)} separate images or pyramid levels"]
    unsupported: dict[str, bool] = {}
    for series in image.series:
        is_stack = series.frame_count > 1 and not image.metadata.animation
        is_stored_as_before = is_native and series.scaling is not None
        channels = _CHANNEL_NAMES.get(series.channels, series.channels)
        if "X" in channels:
            channels = f"{len(channels)}-band"
        conditions = {
            f"{series.dtype} values": (
                target.dtypes and series.dtype.name not in target.dtypes and not is_stored_as_before
            ),
            f"{channels} pixels": target.channels and series.channels not in target.channels,
            f"a stack of {series.frame_count} planes": is_stack and not target.holds_stacks,
            f"a height or width above {target.max_length}": (
                max(series.height, series.width) > target.max_length
            ),
        }
        unsupported |= {name: True for name, applies in conditions.items() if applies}
    return list(unsupported)


def _suggest_remedy(target: Format, image: ImageFile) -> str:
    format_name = "png" if image.metadata.animation else "tiff"
    if image.metadata.calibration or len(image.series) > 1:
        format_name = image.format
    if format_name == target.name:
        return f"set dtype to one of {', '.join(target.dtypes or ())}"
    suffix = next(key for key, known in FORMATS.items() if known and known.name == format_name)
    return f"write {suffix} instead"
