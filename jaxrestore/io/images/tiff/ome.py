"""OME-XML: which pages form each image, and the edits that keep it valid for an output.

tifffile's own reading opens the other files that the XML names, and has no bound on memory.
"""

import math
import uuid
from collections.abc import Iterator
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io.images.guards import MAX_FRAMES, require_within

PIXEL_TYPES = {
    **{name: name for name in ("uint8", "int8", "uint16", "int16", "uint32", "int32")},
    **{"float32": "float", "float64": "double"},
}
# Some writers leave control characters, or a Latin-1 "µ", in XML that they declare as UTF-8.
_XML_REPAIRS = {
    **dict.fromkeys(set(range(32)) - set(b"\t\n\r")),
    **{0xDC00 + byte: byte for byte in range(128, 256)},
}


def is_ome_xml(description: bytes) -> bool:
    return description.rstrip(b"\0 \t\r\n").endswith(b"OME>")


def find_stacks(
    xml: bytes, file_name: str, page_count: int
) -> Iterator[tuple[list[int], list[tuple[str, int]]]]:
    """Yield the indices of each image's pages in this file, in frame order, and its frame axes."""
    document, plane_count = _parse_xml(xml), 0
    for pixels in document.getElementsByTagNameNS("*", "Pixels"):
        letters = pixels.getAttribute("DimensionOrder")[:1:-1]
        sizes = {letter: int(pixels.getAttribute(f"Size{letter}")) for letter in letters}
        for channel in pixels.getElementsByTagNameNS("*", "Channel")[:1]:
            sizes["C"] = max(1, sizes["C"] // int(channel.getAttribute("SamplesPerPixel") or 1))
        grid = tuple(sizes.values())
        pages: dict[int, int] = {}  # For each plane of the grid that this file holds.
        for entry in pixels.getElementsByTagNameNS("*", "TiffData"):
            position = [int(entry.getAttribute(f"First{letter}") or 0) for letter in letters]
            is_in_grid = all(0 <= i < size for i, size in zip(position, grid, strict=True))
            if is_in_grid and _is_local(entry, file_name):
                first_plane = int(np.ravel_multi_index(position, grid))
                page_indices = _get_page_indices(entry, page_count)
                plane_count += len(page_indices)
                require_within(MAX_FRAMES, plane_count, "planes in the OME-XML")
                pages |= zip(range(first_plane, math.prod(grid)), page_indices, strict=False)
        if pages:
            # One file of a multi-file set holds only a part of the grid.
            coordinates = np.unravel_index(sorted(pages), grid)
            lengths = [len(np.unique(coordinate)) for coordinate in coordinates]
            axes = [axis for axis in zip(letters, lengths, strict=True) if axis[1] > 1]
            yield [pages[plane] for plane in sorted(pages)], axes


def update_xml(
    xml: bytes, input_name: str, output_name: str, dtype: np.dtype | None
) -> tuple[bytes, list[str]]:
    """Return `xml` for a file named `output_name`, and the names of what is left out.

    `dtype` is the new dtype of the pixels, or None if it is unchanged.
    """
    document = _parse_xml(xml)
    root, entries = document.documentElement, document.getElementsByTagNameNS("*", "TiffData")
    local = [entry for entry in entries if _is_local(entry, input_name)]
    external = [entry for entry in entries if not _is_local(entry, input_name)]
    external += document.getElementsByTagNameNS("*", "BinaryOnly")
    # A multi-file set that is denoised under the same names still refers to itself by its UUIDs.
    is_set_intact = bool(external) and input_name == output_name
    identifier = uuid.uuid5(uuid.NAMESPACE_OID, f"{root.getAttribute('UUID')} {output_name!a}").urn
    if not is_set_intact:
        root.setAttribute("UUID", identifier)
        for element in external:
            element.parentNode.removeChild(element)
    for entry in local:
        for reference in entry.getElementsByTagNameNS("*", "UUID"):
            reference.setAttribute("FileName", output_name.encode(errors="replace").decode())
            if not is_set_intact:
                reference.childNodes[:] = [document.createTextNode(identifier)]
    if dtype is not None:
        for pixels in document.getElementsByTagNameNS("*", "Pixels"):
            name = "PixelType" if pixels.hasAttribute("PixelType") else "Type"
            pixels.setAttribute(name, PIXEL_TYPES[dtype.name])
            if pixels.hasAttribute("SignificantBits"):
                pixels.setAttribute("SignificantBits", str(8 * dtype.itemsize))
    left_out = ["OME references to other files"] if external and not is_set_intact else []
    return document.toxml("UTF-8"), left_out


def _parse_xml(xml: bytes) -> Any:
    try:
        return minidom.parseString(xml.decode(errors="surrogateescape").translate(_XML_REPAIRS))
    except ExpatError as error:
        raise InputError(f"the OME-XML is damaged: {error}.") from error


def _is_local(entry: Any, file_name: str) -> bool:
    """Whether a TiffData element refers to the file that holds it, which may have been renamed."""
    own_identifier = entry.ownerDocument.documentElement.getAttribute("UUID")
    for reference in entry.getElementsByTagNameNS("*", "UUID"):
        identifier = "".join(node.nodeValue or "" for node in reference.childNodes).strip()
        is_named = reference.getAttribute("FileName") == file_name
        return is_named or (bool(identifier) and identifier == own_identifier)
    return True


def _get_page_indices(entry: Any, page_count: int) -> range:
    first = int(entry.getAttribute("IFD") or 0)
    default_count = 1 if entry.hasAttribute("IFD") else page_count
    count = int(
        entry.getAttribute("PlaneCount") or entry.getAttribute("NumPlanes") or default_count
    )
    return range(page_count)[max(0, first) : max(0, first + count)]
