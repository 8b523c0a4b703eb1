"""Identify an image file by its content, and read its headers."""

import re
from dataclasses import replace
from pathlib import Path

from jaxrestore.errors import InputError
from jaxrestore.imaging.axes import ChannelAxis
from jaxrestore.io.images import guards
from jaxrestore.io.images.content import ImageFile
from jaxrestore.io.images.formats import FORMATS, get_image_suffix, import_codec, is_zarr
from jaxrestore.io.images.layout import apply_channel_axis
from jaxrestore.io.images.raw import is_gzip, open_decompressed
from jaxrestore.io.images.series import ImageSeries
from jaxrestore.io.paths import PathLike, parse_path

_SIGNATURES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8",
    "npy": rb"\x93NUMPY",
    "fits": rb"SIMPLE  =",
    "nifti": rb".{344}n\+1\0|....n\+2\0",
    "mrc": rb".{208}MAP[ \0]",
    "bmp": rb"BM",
    "pnm": rb"P[2356]\s",
}
_SIGNATURE_BYTES = 348
_GZIP_FORMATS = ("nifti", "mrc", "fits")
_ARRAY_FORMATS = ("npy", "zarr")  # These may have no axis names, and then need `channel_axis`.

# Above the highest ratio that each codec reaches. Some decoders fill in missing data, so a
# damaged size field would otherwise turn a small file into gigabytes.
_MAX_PIXELS_PER_BYTE = {"png": 2**14, "jpeg": 2**11, "bmp": 2**8, "pnm": 1}
_UNCHECKED_PIXEL_COUNT = 2**24


def open_image(path: PathLike, channel_axis: ChannelAxis = "auto") -> ImageFile:
    """Read the headers of an image file or Zarr directory. The content determines the format.

    `channel_axis` marks an unnamed axis as channels. If the file contradicts it, it is refused.
    """
    path = parse_path(path)
    with guards.wrap_file_errors(path):
        format_name = _identify_format(path)
        arguments = (path, channel_axis) if format_name in _ARRAY_FORMATS else (path,)
        image: ImageFile = import_codec(format_name).read_file(*arguments)
        if not image.series:
            raise InputError("the file holds no image.")
        for series in image.series:
            _check_series(series, format_name)
        return replace(image, series=[_mark_channels(s, channel_axis) for s in image.series])


def _mark_channels(series: ImageSeries, channel_axis: ChannelAxis) -> ImageSeries:
    if series.is_preview:
        return series
    return replace(series, layout=apply_channel_axis(series.layout, channel_axis))


def _check_series(series: ImageSeries, format_name: str) -> None:
    if min(series.layout.shape) <= 0:
        raise InputError(f"the image has no pixels: {series.layout}.")
    pixel_count = series.height * series.width
    guards.require_within(guards.MAX_PLANE_PIXELS, pixel_count, "pixels in a plane")
    guards.require_real(series.dtype)
    if format_name in _MAX_PIXELS_PER_BYTE and pixel_count > _UNCHECKED_PIXEL_COUNT:
        file_size = series.path.stat().st_size
        if pixel_count > _MAX_PIXELS_PER_BYTE[format_name] * file_size:
            raise InputError(
                f"the file is truncated or damaged: {file_size:,} bytes cannot hold "
                f"{series.width:,} × {series.height:,} pixels."
            )


def _identify_format(path: Path) -> str:
    if is_zarr(path):
        return "zarr"
    if path.exists() and not path.is_file():  # Opening a FIFO would block.
        raise InputError("not a regular file or a Zarr directory.")
    with open_decompressed(path) as file:
        header = file.read(_SIGNATURE_BYTES)
    for name in _GZIP_FORMATS if is_gzip(path) else _SIGNATURES:
        if re.match(_SIGNATURES[name], header, re.DOTALL):
            return name
    expected_format = FORMATS.get(get_image_suffix(path))
    if expected_format and expected_format.name == "mrc":  # Older MRC files have no signature.
        return "mrc"
    raise InputError(
        "not a PNG, JPEG, TIFF, WebP, BMP, GIF, PGM, PPM, .npy, NIfTI, MRC or FITS file."
    )
