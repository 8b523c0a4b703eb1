"""Read a TIFF's directories, and group its pages into series."""

import itertools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TiffFile, TiffPage

from jaxrestore.errors import InputError
from jaxrestore.io.images.content import ImageFile, Metadata
from jaxrestore.io.images.formats import get_mask_sidecar_path
from jaxrestore.io.images.guards import MAX_FRAMES, require_within
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.series import ImageSeries
from jaxrestore.io.images.tiff import exif, pages, stacks, tags
from jaxrestore.io.images.tiff.records import FileRecord, PageRecord

# Lossy or slow codecs are replaced by Deflate.
_KEPT_CODECS = (COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD)
_UNITS_PER_INCH = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 2.54}


class _PageKind(NamedTuple):
    """What the pages of one series have in common."""

    height: int
    width: int
    channels: str
    dtype: np.dtype
    is_planar: bool
    is_preview: bool
    nodata: float | None


class _SeriesKey(NamedTuple):
    stack_start: int  # The index of the stack's first page.
    frame_axes: tuple[tuple[str, int], ...]
    level: int  # In a pyramid of subdirectories.
    kind: _PageKind


class _Member(NamedTuple):
    position: int  # In the stack.
    record_index: int
    offset: int


def read_file(path: Path) -> ImageFile:
    records: list[PageRecord] = []
    groups: dict[_SeriesKey, list[_Member]] = defaultdict(list)
    dropped: set[str] = set()
    unique_tags: dict[tags.Tag, tags.Tag] = {}  # Some microscopes repeat large tags on every page.
    with _open_tiff(path) as tiff:
        data_end = None
        for page, key, position in _iterate_pages(tiff):
            groups[key].append(_Member(position, len(records), page.offset))
            copied, dropped_names = tags.copy_tags(page)
            dropped.update(dropped_names)
            copied = [unique_tags.setdefault(tag, tag) for tag in copied]
            is_continuation = page.is_final and page.dataoffsets[0] == data_end
            records.append(replace(_create_record(page, copied), is_continuation=is_continuation))
            data_end = page.dataoffsets[0] + page.nbytes if page.is_final else None
        metadata = _read_metadata(tiff, records[0])
        flags = tiff.byteorder, tiff.is_bigtiff, tiff.is_imagej, tiff.is_ome

    series = []
    for series_index, (key, members) in enumerate(groups.items()):
        members.sort()
        starts = [0]
        for member in members:
            record = records[member.record_index]
            frames = range(starts[-1], starts[-1] + len(record.frames))
            records[member.record_index] = replace(record, series_index=series_index, frames=frames)
            starts.append(frames.stop)
        series.append(_create_series(path, key, [member.offset for member in members], starts))

    masks = [candidate for candidate in series if not candidate.bands]
    if (sidecar := get_mask_sidecar_path(path)).is_file():
        masks += read_file(sidecar).series
        dropped.add(f"mask file {sidecar.name}")
    return ImageFile(
        "tiff",
        [_attach_mask(item, masks) for item in series],
        metadata,
        native=FileRecord(records, [item.dtype for item in series], *flags),
        native_only=tags.name_native_tags(records[0].tags, bool(records[0].exif)),
        dropped=tuple(sorted(dropped)),
    )


def _open_tiff(path: Path) -> TiffFile:
    return TiffFile(path, is_scanimage=False)  # Otherwise tifffile skips the pages' own tags.


def _iterate_pages(tiff: TiffFile) -> Iterator[tuple[TiffPage, _SeriesKey, int]]:
    """Yield every page, then its pyramid levels, with its series and its position in that."""
    require_within(MAX_FRAMES, len(tiff.pages), "pages")
    # tifffile only logs a broken chain of pages, and would return a part of a stack.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if not tiff.pages or any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise InputError("the file is truncated or damaged.")

    positions: dict[int, tuple[stacks.Stack, int]] = {}

    def add_stack(stack: stacks.Stack) -> None:
        positions.update((index, (stack, i)) for i, index in enumerate(stack.page_indices))

    for stack in stacks.find_file_stacks(tiff):
        add_stack(stack)
    run, run_kind = stacks.Stack([0], []), None
    for index in range(len(tiff.pages)):
        page = tiff.pages[index].aspage()
        kind = _get_kind(page)
        if index not in positions:
            if shaped := stacks.find_shaped_stack(page, index, max(1, pages.count_frames(page))):
                add_stack(shaped)
            if not kind.is_preview and kind != run_kind:  # Consecutive like pages form a stack.
                run, run_kind = stacks.Stack([index], []), kind
        stack, position = positions.get(index, (run, index))
        for level, item in enumerate([page, *(child.aspage() for child in page.pages or ())]):
            key = stack.page_indices[0], tuple(stack.frame_axes), level, _get_kind(item)
            yield item, _SeriesKey(*key), position


def _get_kind(page: TiffPage) -> _PageKind:
    dtype = np.dtype(np.uint8) if pages.get_expansion_table(page) is not None else page.dtype
    if dtype is None:
        raise InputError(f"{page.bitspersample}-bit TIFF samples of this kind are not supported.")
    nodata = page.tags.valueof(tags.NODATA)
    return _PageKind(
        *(page.imagelength, page.imagewidth, pages.get_channels(page), dtype),
        is_planar=page.shaped[0] > 1,
        is_preview=page.is_reduced or page.is_mask,
        nodata=float(nodata) if nodata and np.isfinite(float(nodata)) else None,
    )


def _create_series(
    path: Path, key: _SeriesKey, offsets: list[int], starts: list[int]
) -> ImageSeries:
    kind, frame_count = key.kind, starts[-1]
    require_within(MAX_FRAMES, frame_count, "pages")
    size = kind.height, kind.width, len(kind.channels)
    layout = Layout.from_frames(key.frame_axes, *size)
    if layout.frame_count != frame_count:
        layout = Layout.from_frames([("I", frame_count)] if frame_count > 1 else [], *size)
    if kind.is_planar:
        layout = Layout(f"{layout.axes[:-3]}SYX", (*layout.frame_grid, size[2], *size[:2]))
    decode = partial(_decode_frames, path, offsets, starts)
    return ImageSeries(
        path, layout, kind.channels, kind.dtype, decode, True, kind.is_preview, kind.nodata
    )


def _attach_mask(series: ImageSeries, masks: list[ImageSeries]) -> ImageSeries:
    for mask in masks if series.bands else ():
        shapes = (series.frame_shape, (series.height, series.width, 1))
        if mask.frame_count == series.frame_count and mask.frame_shape in shapes:
            return replace(series, mask_series=mask)
    return series


def _decode_frames(
    path: Path, offsets: list[int], starts: list[int], indices: Sequence[int]
) -> Iterator[np.ndarray]:
    """Decode frames of the pages at `offsets`, whose first frames have the indices `starts`."""
    with _open_tiff(path) as tiff:
        for page_index, group in itertools.groupby(indices, lambda i: bisect_right(starts, i) - 1):
            tiff.filehandle.seek(offsets[page_index])
            page = TiffPage(tiff, index=page_index)
            yield from pages.decode_frames(page, [index - starts[page_index] for index in group])


def _create_record(page: TiffPage, copied: list[tags.Tag]) -> PageRecord:
    frame_count = pages.count_frames(page)
    pages.check_segments(page, frame_count)
    is_codec_kept = page.compression in _KEPT_CODECS
    options: dict[str, Any] = {
        "compression": page.compression if is_codec_kept else COMPRESSION.ADOBE_DEFLATE,
        "predictor": page.predictor > 1 and page.compression != COMPRESSION.NONE,
        "planarconfig": "separate" if page.shaped[0] > 1 else "contig",
        "subfiletype": page.subfiletype or None,
        "subifds": None if page.is_subifd else len(page.pages or ()) or None,
    }
    if page.is_tiled and frame_count == 1:
        options["tile"] = -(-page.tilelength // 16) * 16, -(-page.tilewidth // 16) * 16
    if resolution := _get_resolution(page):
        unit = page.resolutionunit if page.resolutionunit in list(RESUNIT) else RESUNIT.NONE
        options |= {"resolution": resolution, "resolutionunit": unit}
    if pages.get_expansion_table(page) is not None:
        stale_codes = {tags.COLORMAP, *[tags.DESCRIPTION] * page.is_shaped}
        copied = [tag for tag in copied if tag.code not in stale_codes]
    elif page.photometric == PHOTOMETRIC.PALETTE:
        options["colormap"] = np.asarray(page.colormap, np.uint16).tobytes()
        copied = [tag for tag in copied if tag.code != tags.COLORMAP]
    return PageRecord(0, range(frame_count), copied, exif.read_exif(page), options)


def _get_resolution(page: TiffPage) -> list[tuple[int, int]] | None:
    """Return the exact ratios; `page.resolution` rounds them to floats."""
    ratios = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    return ratios if all(np.shape(ratio) == (2,) and all(ratio) for ratio in ratios) else None


def _read_metadata(tiff: TiffFile, record: PageRecord) -> Metadata:
    page, values = tiff.pages.first, {tag.code: tag.value for tag in record.tags}
    scale, dpi = _UNITS_PER_INCH.get(page.resolutionunit), None  # type: ignore[call-overload]
    if scale and _get_resolution(page):
        dpi = page.resolution[0] * scale, page.resolution[1] * scale
    is_calibrated = tiff.is_imagej or tiff.is_ome or not tags.GEOREFERENCING.isdisjoint(values)
    return Metadata(values.get(tags.ICC), record.exif, values.get(tags.XMP), dpi, is_calibrated)
