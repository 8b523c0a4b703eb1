"""Find which pages form a stack, and its axes, from OME, ImageJ, ScanImage or tifffile metadata."""

import json
import math
import re
from typing import NamedTuple

from tifffile import TiffFile, TiffPage

from jaxrestore.io.images.tiff import ome, tags


class Stack(NamedTuple):
    page_indices: list[int] | range  # In frame order.
    frame_axes: list[tuple[str, int]]


def find_file_stacks(tiff: TiffFile) -> list[Stack]:
    """Return the stacks that the first page describes for the whole file."""
    first_page, page_count = tiff.pages.first, len(tiff.pages)
    for tag in tags.copy_tags(first_page)[0]:
        if tag.code == tags.DESCRIPTION and ome.is_ome_xml(tag.value):
            stacks = list(ome.find_stacks(tag.value, tiff.filename, page_count))
            if stacks:
                return [Stack(*stack) for stack in stacks]
    if tiff.is_imagej:
        return [Stack(range(page_count), _get_imagej_axes(tiff))]
    if channels := re.search(r"SI\.hChannels\.channelSave = \[(.*)\]", first_page.software):
        channel_count = max(1, len(re.findall(r"\d+", channels[1])))
        return [
            Stack(range(page_count), [("I", page_count // channel_count), ("C", channel_count)])
        ]
    return []


def find_shaped_stack(page: TiffPage, page_index: int, frame_count: int) -> Stack | None:
    """Return the stack that starts at `page`, if tifffile recorded the shape of an array there."""
    record = read_shape_record(page)
    shape = tuple(record.get("shape", ()))
    while shape[-1:] == (1,) and shape[-page.ndim :] != page.shape:
        shape = shape[:-1]
    frame_grid = shape[: -page.ndim]
    if shape[-page.ndim :] != page.shape or not frame_grid or page.imagedepth > 1:
        return None
    names = str(record.get("axes", "")).ljust(len(frame_grid))
    letters = [name if name in "ZTC" else "C" if name in "SE" else "I" for name in names]
    pages = range(page_index, len(page.parent.pages))[: math.prod(frame_grid) // frame_count]
    return Stack(pages, list(zip(letters, map(int, frame_grid), strict=False)))


def read_shape_record(page: TiffPage) -> dict:
    description = page.shaped_description or ""
    return json.loads(description) if description.startswith("{") else {}


def _get_imagej_axes(tiff: TiffFile) -> list[tuple[str, int]]:
    metadata = tiff.imagej_metadata or {}
    keys = {"T": "frames", "Z": "slices", "C": "channels"}
    order = str(metadata.get("order", "czt")).upper()[::-1]
    letters = order if sorted(order) == sorted(keys) else keys
    sizes = [(letter, int(metadata.get(keys[letter], 1))) for letter in letters]
    return [(letter, size) for letter, size in sizes if size > 1]
