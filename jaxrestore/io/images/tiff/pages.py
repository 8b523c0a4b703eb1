"""One TIFF page: what its samples mean, and how to decode them."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from jaxrestore.errors import InputError
from jaxrestore.io.images.guards import require_memory
from jaxrestore.io.images.tiff.stacks import read_shape_record

_COLOURS = {
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.MINISWHITE: "W",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.PALETTE: "L",
    PHOTOMETRIC.MASK: "A",
}
EXTRA_SAMPLES = "XaA"  # Indexed by the values of the ExtraSamples tag.


def get_channels(page: TiffPage) -> str:
    """Return a letter for each decoded sample, as `ImageSeries.channels` defines them."""
    if page.is_mask:
        return "A" * page.samplesperpixel
    colours = _COLOURS.get(page.photometric)  # type: ignore[call-overload]
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression in (
        COMPRESSION.JPEG,
        COMPRESSION.OJPEG,
    ):
        colours = "RGB"  # The JPEG decoder converts.
    if colours is None or len(colours) > page.samplesperpixel:
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"the TIFF colour space {name} is not supported; convert to RGB or grey.")
    if (table := get_expansion_table(page)) is not None:
        if page.photometric == PHOTOMETRIC.PALETTE and page.samplesperpixel > 1:
            raise InputError("a TIFF palette with extra samples is not supported.")
        colours = "RGB" if table.ndim == 2 else colours.replace("W", "L")
        if table.ndim == 2:
            return colours
    extras = "".join(EXTRA_SAMPLES[kind] for kind in page.extrasamples)
    if colours == "RGB" and page.samplesperpixel == 4 and not extras:
        extras = "A"
    return (colours + extras).ljust(page.samplesperpixel, "X")[: page.samplesperpixel]


def get_expansion_table(page: TiffPage) -> np.ndarray | None:
    """Return the 8-bit value of each palette index or shallow sample, if the page has those."""
    # In microscopy a palette only tints the display; the indices are the measurements.
    is_tint = page.parent.is_imagej or page.parent.is_ome
    if page.photometric == PHOTOMETRIC.PALETTE and not is_tint:
        colours = np.asarray(page.colormap).T
        table = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        is_grey = (table == table[:, :1]).all() and page.iccprofile is None
        return table[:, 0] if is_grey else table
    if isinstance(page.bitspersample, int) and page.bitspersample < 8:
        table = np.linspace(0, 255, 2**page.bitspersample).round().astype(np.uint8)
        return table[::-1] if page.photometric == PHOTOMETRIC.MINISWHITE else table
    return None


def count_frames(page: TiffPage) -> int:
    """Count the page's frames: some writers put a whole stack behind one directory."""
    tiff = page.parent
    if tiff.is_imagej and len(tiff.pages) == 1:
        return int((tiff.imagej_metadata or {}).get("images", 1))
    if page.is_stk:
        return page.tags["UIC2tag"].count
    record = read_shape_record(page)
    return math.prod(record["shape"]) // page.size if record.get("truncated") else page.imagedepth


def check_segments(page: TiffPage, frame_count: int) -> None:
    """Raise `InputError` unless the file has all the page's strips or tiles."""
    ends = [sum(segment) for segment in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if len(ends) < math.prod(page.chunked) or frame_count < 1:  # tifffile would fill in zeros.
        raise InputError("the file is damaged: a page has too few strips or tiles.")
    if frame_count > page.imagedepth and not page.is_final:
        raise InputError("a compressed stack behind a single TIFF directory is not supported.")
    if page.is_contiguous:
        ends.append(page.dataoffsets[0] + frame_count // page.imagedepth * page.nbytes)
    if max(ends) > page.parent.filehandle.size:
        raise InputError("the file is truncated.")


def decode_frames(page: TiffPage, indices: Iterable[int]) -> Iterator[np.ndarray]:
    """Yield the page's frames with the given `indices`, as (H, W, S) samples."""
    plane_count, depth, height, width, interleaved_count = page.shaped
    table, file, volume = get_expansion_table(page), page.parent.filehandle, None
    assert page.dtype is not None
    for index in indices:
        if index >= depth:
            file.seek(page.dataoffsets[0] + index * page.nbytes)
            stored = file.read_array(page.parent.byteorder + page.dtype.char, page.size)
        else:
            if volume is None:
                require_memory(page.nbytes, "one TIFF page")
                volume = page.asarray(squeeze=False)
            stored = volume[:, index]
        stored = stored.reshape(plane_count, height, width, interleaved_count)
        frame = np.moveaxis(stored, 0, -1).reshape(height, width, -1)
        if table is not None:
            frame = table[frame.view(np.uint8) if frame.dtype == bool else frame]
        yield frame.reshape(height, width, -1)
