"""Select the science images of a FITS file, and describe them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io.images import raw
from jaxrestore.io.images.content import ImageFile, Metadata
from jaxrestore.io.images.fits.hdus import DTYPES, Hdu, open_with_astropy, read_hdus
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.scaling import LinearScaling
from jaxrestore.io.images.series import ImageSeries

# Extensions that describe the science image, and are not noisy measurements themselves.
_AUXILIARY_NAME = re.compile(
    r"(^|[^A-Z])(ERR(ORS?|S)?|DQ|I?VAR(IANCE)?|INVVAR|WHT|WEIGHTS?|MASK|UNC(ERT(AINTY)?)?|SIGMA|RMS"
    r"|STAT|BPM|FLAGS?|QUAL(ITY)?|CON|CTX|EXPMAP|PSF|SEGMAP)($|[^A-Z])"
)
_CHANNEL_TYPES = ("STOKES", "RGB", "FREQ", "WAV", "AWAV", "VELO", "VRAD", "VOPT", "FELO", "ENER")
STALE_STATISTICS = re.compile(r"(DATA|GOOD)(MEAN|MED|MEDN|RMS|STD|SDEV)|(GOOD|IRAF-)(MIN|MAX)")


def read_file(path: Path) -> ImageFile:
    hdus = read_hdus(path)
    images = [hdu for hdu in hdus if hdu.is_image]
    selected = (
        [hdu for hdu in images if hdu.name == "SCI"]
        or [hdu for hdu in images if not _AUXILIARY_NAME.search(hdu.name)]
        or images
    )
    keys = {key for hdu in selected for key in hdu.header}
    dropped = [f"{key} card" for key in sorted(keys) if STALE_STATISTICS.fullmatch(key)]
    if any(hdu.is_compressed for hdu in selected):
        dropped.append("tile compression")
    other_hdus = [hdu for hdu in hdus if hdu.stop > hdu.data_start and hdu not in selected]
    return ImageFile(
        "fits",
        [_create_series(path, hdu) for hdu in selected],
        Metadata(calibration=not keys.isdisjoint(["CTYPE1", "BLANK"])),
        native=selected,
        native_only=("FITS header",),
        dropped=tuple(dropped),
        copied=tuple(f"HDU {hdu.index} {hdu.name}".strip() for hdu in other_hdus),
    )


def _create_series(path: Path, hdu: Hdu) -> ImageSeries:
    header, (*frame_grid, height, width) = hdu.header, hdu.shape
    if (header.get("PCOUNT", 0), header.get("GCOUNT", 1)) != (0, 1):
        raise InputError(f"HDU {hdu.index} is damaged: an image needs PCOUNT = 0 and GCOUNT = 1.")
    stored_dtype = np.dtype(DTYPES[header["BITPIX"]])
    scaling = LinearScaling(stored_dtype, header.get("BSCALE", 1), header.get("BZERO", 0))
    letters = [_get_axis_letter(header, number) for number in range(len(hdu.shape), 2, -1)]
    layout = Layout.from_frames(zip(letters, frame_grid, strict=True), height, width)
    if hdu.is_compressed:
        decode = partial(_decode_tiles, path, hdu.index, layout, scaling)
        series = ImageSeries(path, layout, "L", scaling.physical_dtype, decode, scaling=scaling)
    else:
        series = raw.create_series(path, hdu.data_start, layout, scaling)
    blank = _get_blank(header, stored_dtype)
    if blank is None:
        return series
    return replace(series, nodata=scaling.to_physical(np.array([blank], stored_dtype)).item())


def _get_axis_letter(header: Any, axis_number: int) -> str:
    axis_type = str(header.get(f"CTYPE{axis_number}", "")).upper()
    is_colour = not axis_type and header[f"NAXIS{axis_number}"] == 3
    if is_colour or axis_type.startswith(_CHANNEL_TYPES):
        return "C"
    return "T" if axis_type.startswith(("TIME", "UTC", "MJD")) else "I"


def _get_blank(header: Any, stored_dtype: np.dtype) -> int | None:
    blank = header.get("BLANK")
    if stored_dtype.kind == "f" or not isinstance(blank, int):
        return None
    return blank if np.iinfo(stored_dtype).min <= blank <= np.iinfo(stored_dtype).max else None


def _decode_tiles(
    path: Path, hdu_index: int, layout: Layout, scaling: LinearScaling, indices: Sequence[int]
) -> Iterator[np.ndarray]:
    with open_with_astropy(path) as hdus:
        for index in indices:
            position = map(int, np.unravel_index(index, layout.frame_grid))
            yield scaling.to_physical(hdus[hdu_index].section[(*position, ...)])[..., None]
