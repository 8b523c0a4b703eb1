"""Edit XMP packets: remove properties that describe data which no output has, and add ours."""

import re
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

C2PA_SIGNATURE = "C2PA signature"
GAIN_MAP = "HDR gain map"
PHOTOSHOP_LAYERS = "Photoshop layers"

# For each kind of stale property, a pattern for the concatenation of its namespace and name.
_STALE_PROPERTIES = {
    "Motion Photo video": r"ns\.google\.com/photos/1\.0/camera/(MotionPhoto|MicroVideo)",
    "XMP index of appended data": r"ns\.google\.com/photos/(1\.0/container|dd/1\.0)/",
    GAIN_MAP: r"ns\.adobe\.com/hdr-gain-map/|ns\.apple\.com/HDRGainMap/",
    C2PA_SIGNATURE: r"purl\.org/dc/terms/provenance",
    PHOTOSHOP_LAYERS: r"ns\.adobe\.com/photoshop/1\.0/TextLayers",
}
_KEYWORDS = re.compile(
    rb"ns\.google\.com/photos|MotionPhoto|MicroVideo|hdr-gain-map|HDRGainMap|:provenance|TextLayers"
)
_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_EMPTY_PACKET = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"/>'


def remove_stale_properties(packet: bytes | None) -> tuple[bytes | None, tuple[str, ...]]:
    """Return `packet` without its stale properties, and the names of what they described."""
    if not packet or not _KEYWORDS.search(packet):
        return packet, ()
    document = _parse_packet(packet)
    if document is None:
        return None, ("malformed XMP data",)
    removed = {}
    for element in document.getElementsByTagName("*"):
        for node in [element, *element.attributes.values()]:
            for label, pattern in _STALE_PROPERTIES.items():
                if re.search(pattern, f"{node.namespaceURI}{node.localName}"):
                    removed[label] = True
                    if node is element:
                        element.parentNode.removeChild(element)
                    else:
                        element.removeAttribute(node.name)
    if not removed:
        return packet, ()
    _remove_unused_namespaces(document)
    return _serialise_packet(document), tuple(removed)


def add_provenance(packet: bytes | None, provenance: str) -> bytes | None:
    """Return `packet` with `provenance` as its jaxrestore:Provenance, unless it is malformed."""
    document = _parse_packet(packet or _EMPTY_PACKET) if provenance else None
    if document is None:
        return packet
    for previous in document.getElementsByTagName("rdf:Description"):
        if previous.hasAttribute("jaxrestore:Provenance"):
            provenance = f"{previous.getAttribute('jaxrestore:Provenance')} | {provenance}"
            previous.parentNode.removeChild(previous)
    graphs = document.getElementsByTagNameNS(_RDF, "RDF")
    if not graphs:
        graphs = [document.documentElement.appendChild(document.createElement("rdf:RDF"))]
        graphs[0].setAttribute("xmlns:rdf", _RDF)
    description = graphs[0].appendChild(document.createElement("rdf:Description"))
    description.setAttribute("xmlns:rdf", _RDF)
    description.setAttribute("xmlns:jaxrestore", "urn:jaxrestore:xmp/")
    description.setAttribute("rdf:about", "")
    description.setAttribute("jaxrestore:Provenance", provenance)
    return _serialise_packet(document)


def _parse_packet(packet: bytes) -> Any:
    try:
        return minidom.parseString(packet.rstrip(b"\0"))
    except (ExpatError, LookupError, ValueError):  # The last two: an unknown encoding.
        return None


def _serialise_packet(document: Any) -> bytes:
    return "".join(node.toxml() for node in document.childNodes).encode()  # No XML declaration.


def _remove_unused_namespaces(document: Any) -> None:
    """Remove declarations too, since some viewers detect a feature by its namespace alone."""
    elements = document.getElementsByTagName("*")
    nodes = [node for element in elements for node in [element, *element.attributes.values()]]
    used_prefixes = {node.prefix for node in nodes}
    for node in nodes:
        if node.prefix == "xmlns" and node.localName not in used_prefixes:
            node.ownerElement.removeAttribute(node.name)
