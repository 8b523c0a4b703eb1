"""NIfTI-1 and NIfTI-2. nibabel handles the header; its image classes would requantise the data."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from nibabel.nifti1 import Nifti1Extension, Nifti1Header
from nibabel.nifti2 import Nifti2Header

from jaxrestore.errors import InputError
from jaxrestore.io.images import raw
from jaxrestore.io.images.content import ImageFile, Metadata
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.scaling import LinearScaling
from jaxrestore.io.images.series import ImageSeries

_AXES = "XYZTCCC"  # Axes 5 to 7 hold the components of vectors and tensors.
_CIFTI_INTENTS = range(3000, 3100)
_AFNI_EXTENSION = 4
_AFNI_STATISTICS = re.compile(rb'<AFNI_atr[^<>]*"BRICK_STATS"[^<]*</AFNI_atr>')


def read_file(path: Path) -> ImageFile:
    with raw.open_decompressed(path) as file:
        header_class = Nifti2Header if file.read(8)[4:] == b"n+2\0" else Nifti1Header
        file.seek(0)
        header: Any = header_class.from_fileobj(file)
        offset = max(header.get_data_offset(), file.tell())
    shape = tuple(map(int, header.get_data_shape()))
    if len(shape) < 2 or int(header["intent_code"]) in _CIFTI_INTENTS:
        raise InputError(f"the NIfTI data of shape {shape} is not an image or a volume.")
    stored_dtype, channels = header.get_data_dtype(), "L"
    slope, intercept = header.get_slope_inter()
    if colour_names := stored_dtype.names:  # The standard does not scale RGB.
        stored_dtype, channels, slope = np.dtype(np.uint8), "".join(colour_names), None
    scaling = (
        LinearScaling(stored_dtype, slope, intercept) if slope else LinearScaling(stored_dtype)
    )
    frame_axes = list(zip(_AXES, shape, strict=False))[:1:-1]
    layout = Layout.from_frames(frame_axes, shape[1], shape[0], len(channels))
    series = raw.create_series(path, offset, replace(layout, is_reversed=True), scaling, channels)
    return ImageFile("nifti", [series], Metadata(calibration=True), native=header)


def check_writable(image: ImageFile) -> None:
    series = image.series[0]
    if series.channels != "L" and series.dtype != np.uint8:
        raise InputError(f"NIfTI holds colour only as uint8, not as {series.dtype}.")
    if len(series.layout.frame_axes) + 2 > len(_AXES):
        raise InputError(f"NIfTI holds at most {len(_AXES)} axes, got {series.layout}.")


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> None:
    series = image.series[0]
    header = _create_header(series) if image.native is None else image.native.copy()
    scaling = series.scaling or LinearScaling(series.dtype.newbyteorder(header.endianness))
    if series.scaling is None:
        header.set_data_dtype(series.dtype if series.channels == "L" else series.channels)
        header.set_slope_inter(1, 0)
    if "glmax" in header and (header["glmin"] or header["glmax"]):
        statistics = raw.compute_statistics(map(scaling.to_stored, series.iterate_frames()))
        extremes = np.clip(statistics[:2] if statistics else (0, 0), -(2**31), 2**31 - 1)
        header["glmin"], header["glmax"] = np.floor(extremes[0]), np.ceil(extremes[1])
    for index, extension in enumerate(header.extensions):
        if extension.code == _AFNI_EXTENSION:
            content = _AFNI_STATISTICS.sub(b"", extension.content)
            header.extensions[index] = Nifti1Extension(_AFNI_EXTENSION, content)
    if provenance:
        header.extensions.append(Nifti1Extension("comment", provenance.encode()))
    header.set_data_offset(0)  # `write_to` sets it to the end of the extensions.
    header.write_to(file)
    for frame in series.iterate_frames():
        file.write(scaling.to_stored(frame).tobytes())


def _create_header(series: ImageSeries) -> Any:
    shape = series.width, series.height, *series.layout.frame_grid[::-1]
    header = Nifti1Header() if max(shape) < 2**15 else Nifti2Header()
    header.set_data_shape(shape)
    return header
