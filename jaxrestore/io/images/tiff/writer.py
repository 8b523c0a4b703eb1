"""Write series as TIFF pages."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, DATATYPE, TiffWriter

from jaxrestore.errors import InputError
from jaxrestore.io.images.content import ImageFile
from jaxrestore.io.images.series import ImageSeries
from jaxrestore.io.images.tiff import exif, ome, tags
from jaxrestore.io.images.tiff.pages import EXTRA_SAMPLES
from jaxrestore.io.images.tiff.records import FileRecord, PageRecord

_PHOTOMETRICS = {"L": "minisblack", "W": "miniswhite", "RGB": "rgb", "CMYK": "separated"}
_IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")
_MAX_CLASSIC_BYTES = 4 * 10**9  # Classic TIFF ends at 4.29 GB.
_DIRECTORY_BYTES = 512


def check_writable(image: ImageFile) -> None:
    if image.native is None:
        return
    dialects = [("OME", image.native.is_ome, ome.PIXEL_TYPES)]
    dialects += [("ImageJ", image.native.is_imagej, dict.fromkeys(_IMAGEJ_DTYPES, ""))]
    for series, input_dtype in zip(image.series, image.native.dtypes, strict=True):
        for name, applies, dtypes in dialects:
            if applies and series.dtype != input_dtype and series.dtype.name not in dtypes:
                raise InputError(
                    f"an {name} TIFF cannot hold {series.dtype} values; "
                    f"set dtype to one of {', '.join(dtypes)}."
                )


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> list[str]:
    native: FileRecord = image.native or _create_file_record(image)
    records, left_out = [], []
    for run in _find_contiguous_runs(native.pages):
        merged, lost_tags = _merge_records(run)
        # ImageJ needs the pixels in one contiguous run, whose pages tifffile gives equal tags.
        is_merged = native.is_imagej or not lost_tags
        records += [merged] if is_merged else run
        left_out += lost_tags if is_merged else []

    is_compressed = any(record.options["compression"] != COMPRESSION.NONE for record in records)
    byte_count = sum(item.nbytes + _DIRECTORY_BYTES * item.frame_count for item in image.series)
    is_large = byte_count * (2 if is_compressed else 1) > _MAX_CLASSIC_BYTES  # LZW enlarges noise.
    # ImageJ cannot read BigTIFF. Its own large files have one directory before all the pixels.
    has_single_directory = is_large and native.is_imagej and len(records) == 1 and not is_compressed
    is_bigtiff = native.is_bigtiff or (is_large and not has_single_directory)

    with TiffWriter(file, byteorder=native.byte_order, bigtiff=is_bigtiff, ome=False) as writer:
        for index, record in enumerate(records):
            series = image.series[record.series_index]
            is_converted = series.dtype != native.dtypes[record.series_index]
            page_tags, lost = _update_descriptions(
                record, series, is_converted, Path(file.name).name
            )
            if provenance and index == 0:
                page_tags = tags.add_provenance(page_tags, provenance)
            options = dict(record.options)
            if is_converted and options.pop("colormap", None):
                lost.append(tags.name_tag(tags.COLORMAP))
            left_out += lost
            options["extratags"] = page_tags + exif.write_exif(writer, record.exif)
            _write_pages(writer, series, record.frames, options, has_single_directory)
    return list(dict.fromkeys(left_out))


def _find_contiguous_runs(records: list[PageRecord]) -> Iterator[list[PageRecord]]:
    run = records[:1]
    for record in records[1:]:
        is_next = (record.series_index, record.frames[0]) == (
            run[0].series_index,
            run[-1].frames.stop,
        )
        if not (is_next and record.is_continuation and not record.options.get("subifds")):
            yield run
            run = []
        run.append(record)
    yield run


def _merge_records(run: list[PageRecord]) -> tuple[PageRecord, list[str]]:
    """Return one record for all the pages of `run`, and the names of the tags that it loses."""
    first, *rest = run
    if not rest:
        return first, []
    shared_tags = set(first.tags).intersection(*(record.tags for record in rest))
    lost_codes = {tag.code for record in rest for tag in record.tags if tag not in shared_tags}
    lost = [f"per-page {tags.name_tag(code)}" for code in sorted(lost_codes)]
    if any(record.exif for record in rest):
        lost.append("per-page EXIF data")
    merged_tags = [tag._replace(first_page_only=tag not in shared_tags) for tag in first.tags]
    return replace(
        first, frames=range(first.frames[0], run[-1].frames.stop), tags=merged_tags
    ), lost


def _update_descriptions(
    record: PageRecord, series: ImageSeries, is_converted: bool, output_name: str
) -> tuple[list[tags.Tag], list[str]]:
    updated_tags = []
    left_out: list[str] = []
    for tag in record.tags:
        if tag.code == tags.DESCRIPTION and ome.is_ome_xml(tag.value):
            dtype = series.dtype if is_converted else None
            xml, left_out = ome.update_xml(tag.value, series.path.name, output_name, dtype)
            tag = tag._replace(value=xml)
        elif tag.code == tags.DESCRIPTION:  # Each frame now has a directory.
            tag = tag._replace(value=tag.value.replace(b'"truncated": true', b'"truncated": false'))
        updated_tags.append(tag)
    return updated_tags, left_out


def _write_pages(
    writer: TiffWriter,
    series: ImageSeries,
    frame_indices: range,
    options: dict[str, Any],
    has_single_directory: bool,
) -> None:
    height, width, sample_count = series.frame_shape
    colours = series.channels.rstrip(EXTRA_SAMPLES)
    options |= {"photometric": _PHOTOMETRICS.get(colours), "metadata": None, "software": False}
    if "colormap" in options:
        colormap = np.frombuffer(options["colormap"], np.uint16).reshape(3, -1)
        options |= {"photometric": "palette", "colormap": colormap}
    if options["compression"] == COMPRESSION.ADOBE_DEFLATE:
        options["compressionargs"] = {"level": 1}
    frames = series.iterate_frames(frame_indices)
    if not colours:  # A transparency mask, which TIFF stores in one bit.
        frames, options["photometric"] = (frame > 0 for frame in frames), "minisblack"
    elif extras := series.channels[len(colours) :]:
        options["extrasamples"] = [EXTRA_SAMPLES.index(letter) for letter in extras]
    page_shape: tuple[int, ...] = series.frame_shape
    if sample_count == 1:
        page_shape, options["planarconfig"] = (height, width), None
    elif options["planarconfig"] == "separate":
        page_shape, frames = (sample_count, height, width), (np.moveaxis(f, -1, 0) for f in frames)
    pages = (frame.reshape(page_shape) for frame in frames)

    if len(frame_indices) > 1 and not has_single_directory:
        writer.write(pages, shape=(len(frame_indices), *page_shape), dtype=series.dtype, **options)
        return
    writer.write(next(pages), **options)
    for page in pages:
        writer.filehandle.write_array(page, series.dtype.newbyteorder(writer.tiff.byteorder))


def _create_file_record(image: ImageFile) -> FileRecord:
    """Return the record for an image that was read from another format."""
    series, metadata = image.series[0], image.metadata
    options: dict[str, Any] = {"compression": COMPRESSION.NONE, "planarconfig": "contig"}
    if metadata.dpi:
        options |= {"resolution": metadata.dpi, "resolutionunit": "inch"}
    blocks = [(tags.ICC, DATATYPE.UNDEFINED, metadata.icc), (tags.XMP, DATATYPE.BYTE, metadata.xmp)]
    page_tags = [tags.Tag(code, kind, len(value), value) for code, kind, value in blocks if value]
    page_tags += exif.create_page_tags(metadata.exif)
    if series.frame_count > 1:  # Record the frame axes, which a flat sequence of pages would lose.
        shape = *series.layout.frame_grid, *series.frame_shape[: 2 + (len(series.channels) > 1)]
        letters = "".join(letter for letter, _ in series.layout.frame_axes).replace("I", "Q")
        description = {"shape": shape, "axes": f"{letters}YXS"[: len(shape)]}
        page_tags.append(tags.create_text_tag(tags.DESCRIPTION, json.dumps(description).encode()))
    record = PageRecord(0, range(series.frame_count), page_tags, metadata.exif, options)
    return FileRecord([record], [series.dtype])
