"""MRC and CCP4 maps, with mrcfile's definition of the header. Frames are the stored sections."""

import textwrap
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from mrcfile import utils
from mrcfile.dtypes import HEADER_DTYPE

from jaxrestore.errors import InputError
from jaxrestore.io.images import raw
from jaxrestore.io.images.content import ImageFile, Metadata
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.scaling import LinearScaling
from jaxrestore.io.images.series import ImageSeries

_IMOD_STAMP, _IMOD_STAMP_OFFSET = 1146047817, 152
_LABEL_LENGTH = 80
_MODES = (0, 1, 2, 4, 6, 12)


def read_file(path: Path) -> ImageFile:
    with raw.open_decompressed(path) as file:
        header = _parse_header(file.read(HEADER_DTYPE.itemsize))
        offset = HEADER_DTYPE.itemsize + int(header.nsymbt)
        raw.require_length(path, offset)
        extended_header = file.read(int(header.nsymbt))
    *frame_grid, height, width = map(int, utils.data_shape_from_header(header))
    letters = "I" if header.ispg == 0 else "IZ"[2 - len(frame_grid) :]
    layout = Layout.from_frames(zip(letters, frame_grid, strict=False), height, width)
    if layout.frame_count != header.nz:
        raise InputError(f"the MRC header is damaged: nz={header.nz}, but mz={header.mz}.")
    series = raw.create_series(path, offset, layout, LinearScaling(_get_dtype(header)))
    metadata = Metadata(calibration=any(header.cella.item()))
    return ImageFile("mrc", [series], metadata, (header, extended_header), ("MRC header",))


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> list[str]:
    series = image.series[0]
    header, extended_header = image.native or (_create_header(series), b"")
    header = header.copy()
    if series.scaling is None:
        header.mode = utils.mode_from_dtype(series.dtype)
        _get_imod_fields(header)[1] |= _get_imod_fields(header)[0] == _IMOD_STAMP  # Signed bytes.
    # The standard's values for "not determined".
    statistics = raw.compute_statistics(series.iterate_frames()) or (0, -1, -2, -1)
    header.dmin, header.dmax, header.dmean, header.rms = statistics
    label_count = int(np.clip(header.nlabl, 0, len(header.label)))
    lines = textwrap.wrap(provenance, _LABEL_LENGTH)
    labels = lines[: len(header.label) - label_count]
    header.label[label_count : label_count + len(labels)] = labels
    header.nlabl = label_count + len(labels)
    file.write(header.tobytes() + extended_header)
    stored_dtype = _get_dtype(header)
    for frame in series.iterate_frames():
        file.write(frame.astype(stored_dtype, copy=False).tobytes())
    return ["provenance (too few free MRC labels)"] if labels != lines else []


def _parse_header(content: bytes) -> Any:
    """Return the header in the byte order that makes it valid; machine stamps are often wrong."""
    if len(content) == HEADER_DTYPE.itemsize:
        for byte_order in "<>":
            dtype = HEADER_DTYPE.newbyteorder(byte_order)
            header = np.frombuffer(content, dtype).reshape(()).view(np.recarray)
            sizes = int(header.nx), int(header.ny), int(header.nz)
            has_axes = 0 <= header.mapc <= 3 and min(sizes) > 0 and header.nsymbt >= 0
            if int(header.mode) in _MODES and has_axes:
                return header
    raise InputError(f"not an MRC file of mode {', '.join(map(str, _MODES))}, or a damaged one.")


def _get_dtype(header: Any) -> np.dtype:
    stamp, flags = _get_imod_fields(header)
    if header.mode == 0 and stamp == _IMOD_STAMP and not flags & 1:  # IMOD's unsigned bytes.
        return np.dtype(np.uint8)
    return utils.data_dtype_from_header(header)


def _get_imod_fields(header: Any) -> np.ndarray:
    """Return a view of IMOD's stamp and flags, which the standard leaves unassigned."""
    return np.frombuffer(header.data, header.mode.dtype, 2, _IMOD_STAMP_OFFSET)


def _create_header(series: ImageSeries) -> Any:
    header = np.zeros((), HEADER_DTYPE).view(np.recarray)
    header.map, header.nversion = b"MAP ", 20141
    header.machst = utils.machine_stamp_from_byte_order(header.mode.dtype.byteorder)
    header.nx, header.ny, header.nz = series.width, series.height, series.frame_count
    frame_grid = series.layout.frame_grid or (1,)
    header.mx, header.my, header.mz = series.width, series.height, frame_grid[-1]
    header.mapc, header.mapr, header.maps, header.cellb = 1, 2, 3, (90, 90, 90)
    # The space groups of an image, a volume and a stack of volumes.
    header.ispg = 0 if series.frame_count == 1 else 1 if len(frame_grid) == 1 else 401
    return header
