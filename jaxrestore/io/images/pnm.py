"""PGM and PPM. Parsed here, because Pillow rescales values and cuts colour to 8 bits."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io.images.content import ImageFile
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.series import ImageSeries

_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d{1,10})" * 3 + rb"\s")
_COMMENT = re.compile(rb"#[^\r\n]*")
_MAX_HEADER_BYTES = 2**16
_MIN_WHITE_LEVEL = 16  # Fewer levels cannot hold a denoised image, and are expanded to 255.


def read_file(path: Path) -> ImageFile:
    with path.open("rb") as file:
        header = _HEADER.match(file.read(_MAX_HEADER_BYTES))
    if header is None or not 0 < int(header[4]) < 2**16:
        raise InputError("the PGM or PPM header is damaged.")
    kind, width, height, white_level = map(int, header.groups())
    channels = "L" if kind in (2, 5) else "RGB"
    shape, is_text = (height, width, len(channels)), kind in (2, 3)
    decode = partial(_decode_frames, path, header.end(), shape, white_level, is_text)
    layout, dtype = Layout.from_frames([], *shape), _get_dtype(white_level)

    comments = _COMMENT.findall(header[0])
    output_white_level = 255 if white_level < _MIN_WHITE_LEVEL else white_level
    extras = {"comments": comments, "white level": output_white_level not in (255, 65535)}
    return ImageFile(
        "pnm",
        [ImageSeries(path, layout, channels, dtype, decode)],
        native=(output_white_level, comments),
        native_only=tuple(name for name, is_present in extras.items() if is_present),
    )


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> None:
    series = image.series[0]
    white_level, comments = image.native or (None, [])
    if not white_level or series.dtype != _get_dtype(white_level):
        white_level = np.iinfo(series.dtype).max
    lines = [b"P5" if series.channels == "L" else b"P6", *comments]
    if provenance:
        lines.append(b"# " + provenance.encode())
    file.write(b"\n".join([*lines, b"%d %d\n%d\n" % (series.width, series.height, white_level)]))
    stored_dtype = series.dtype.newbyteorder(">")
    for row in series.read()[0]:
        file.write(np.minimum(row, white_level).astype(stored_dtype).tobytes())


def _get_dtype(white_level: int) -> np.dtype:
    return np.dtype(np.uint8 if white_level < 256 else np.uint16)


def _decode_frames(
    path: Path,
    offset: int,
    shape: tuple[int, int, int],
    white_level: int,
    is_text: bool,
    indices: Sequence[int],
) -> Iterator[np.ndarray]:
    content, dtype = memoryview(path.read_bytes())[offset:], _get_dtype(white_level)
    sample_count = math.prod(shape)
    if is_text:
        values = np.array(_COMMENT.sub(b"", content).split(), object).astype(dtype)
    elif re.match(rb"\s*P[1-6]\s", content[sample_count * dtype.itemsize :]):
        raise InputError("several images in one PGM or PPM file are not supported.")
    else:
        values = np.frombuffer(content, dtype.newbyteorder(">"), len(content) // dtype.itemsize)
    if values.size < sample_count:
        raise InputError("the file is truncated.")
    frame = values[:sample_count].astype(dtype, copy=False).reshape(shape)
    if white_level < _MIN_WHITE_LEVEL:
        frame = np.rint(np.minimum(frame, white_level) * (255 / white_level)).astype(dtype)
    yield from (frame for _ in indices)
