"""PNG of every depth, still or animated. Pillow would cut 16-bit colour to 8 bits."""

import io
import itertools
import logging
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io.images import png_chunks, xmp
from jaxrestore.io.images.content import Animation, ImageFile, Metadata
from jaxrestore.io.images.layout import Layout
from jaxrestore.io.images.png_chunks import Chunk
from jaxrestore.io.images.series import ImageSeries

_PALETTE = 3
_CHANNELS = {0: "L", 2: "RGB", _PALETTE: "RGB", 4: "LA", 6: "RGBA"}
# Standard chunks that remain valid for new pixels. Others say so by a lower-case last letter.
_VALID_CHUNKS = b"iCCP sRGB gAMA cHRM cICP mDCV sCAL pCAL sTER sPLT tIME bKGD".split()
_REWRITTEN_CHUNKS = b"IHDR PLTE tRNS acTL fcTL".split()
_DEPTH_DEPENDENT_CHUNKS = (b"bKGD", b"pCAL")

# libpng warns about every interlaced file, and about optional chunks that are only copied here.
_HARMLESS = re.compile(r"PNG warning: (Interlace|[a-z]\w{3}:)")
logging.getLogger("imagecodecs").addFilter(lambda record: not _HARMLESS.match(record.getMessage()))


def read_file(path: Path) -> ImageFile:
    with path.open("rb") as file:
        chunks = list(png_chunks.read_chunks(file, png_chunks.PIXEL_CHUNKS))
    by_kind = dict(chunks)
    width, height, depth, colour_type = struct.unpack_from(">IIBB", by_kind[b"IHDR"])
    channels, palette = _CHANNELS[colour_type], by_kind.get(b"PLTE", b"")
    is_grey_palette = colour_type == _PALETTE and palette[0::3] == palette[1::3] == palette[2::3]
    if is_grey_palette and b"iCCP" not in by_kind:  # A palette's profile describes RGB.
        channels = "L"
    if b"tRNS" in by_kind and "A" not in channels:
        channels += "A"

    layout = Layout.from_frames([], height, width, len(channels))
    dtype, animation = np.dtype(np.uint16 if depth == 16 else np.uint8), None
    series = ImageSeries(path, layout, channels, dtype, partial(_decode_frames, path, channels))
    if b"acTL" in by_kind:
        if depth == 16:
            raise InputError("animated 16-bit PNG is not supported; use a TIFF stack.")
        series, animation = _read_animation(path, channels, chunks)

    metadata = png_chunks.parse_metadata(chunks, animation)
    packet, dropped = xmp.remove_stale_properties(metadata.xmp)
    kept = list(png_chunks.create_metadata_chunks(Metadata(xmp=packet)))
    for kind, content in chunks:
        if kind == b"bKGD":
            kept.append((kind, _expand_background(content, palette, depth, channels)))
        elif kind in _VALID_CHUNKS or kind[3:].islower():
            kept += [] if png_chunks.is_xmp(kind, content) else [(kind, content)]
        elif kind not in _REWRITTEN_CHUNKS:
            dropped += (xmp.C2PA_SIGNATURE if kind == b"caBX" else _name_chunk(kind),)
    extras = {_name_chunk(chunk[0]) for chunk in kept if not png_chunks.is_portable(*chunk)}
    return ImageFile(
        "png",
        [series],
        replace(metadata, xmp=packet),
        native=(dtype, kept),
        native_only=tuple(sorted(extras)),
        dropped=tuple(dict.fromkeys(dropped)),
    )


def check_writable(image: ImageFile) -> None:
    if image.metadata.animation and image.series[0].dtype != np.uint8:
        raise InputError(f"an animated PNG holds only uint8, not {image.series[0].dtype}.")


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> list[str]:
    series, animation = image.series[0], image.metadata.animation
    input_dtype, chunks = image.native or (
        series.dtype,
        list(png_chunks.create_metadata_chunks(image.metadata)),
    )
    stale_kinds = _DEPTH_DEPENDENT_CHUNKS if series.dtype != input_dtype else ()
    kept = [chunk for chunk in chunks if chunk[0] not in stale_kinds]
    if provenance:
        kept.append((b"tEXt", b"jaxrestore\0" + provenance.encode()))
    frames = map(_encode_frame, series.iterate_frames())
    header, *pixels = next(frames)
    body = _animate(series, itertools.chain([pixels], frames), animation) if animation else pixels
    file.write(png_chunks.SIGNATURE)
    for kind, content in itertools.chain([header], kept, body, [(b"IEND", b"")]):
        png_chunks.write_chunk(file, kind, content)
    return [_name_chunk(kind) for kind, _ in chunks if kind in stale_kinds]


def _name_chunk(kind: bytes) -> str:
    return f"{kind.decode()} chunk"


def _decode_frames(path: Path, channels: str, indices: Sequence[int]) -> Iterator[np.ndarray]:
    frame = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    if channels.startswith("L") and frame.shape[-1] > 2:  # A grey palette is decoded as RGB.
        frame = frame[..., [0, 3][: len(channels)]]
    yield from (frame for _ in indices)


def _read_animation(
    path: Path, channels: str, chunks: list[Chunk]
) -> tuple[ImageSeries, Animation | None]:
    from PIL.PngImagePlugin import PngImageFile

    from jaxrestore.io.images import pillow

    with PngImageFile(path) as image:
        series = pillow.create_series(path, PngImageFile, image, channels)
        play_count, has_default_image = image.info.get("loop", 0), image.info.get("default_image")
    delays = [struct.unpack_from(">HH", content, 20) for kind, content in chunks if kind == b"fcTL"]
    milliseconds: list[float | None] = [None] if has_default_image else []
    milliseconds += [1000 * numerator / (denominator or 100) for numerator, denominator in delays]
    if len(milliseconds) != series.frame_count:
        raise InputError(f"expected {series.frame_count} frames, found {len(milliseconds)}.")
    return series, pillow.create_animation(milliseconds, play_count)


def _expand_background(content: bytes, palette: bytes, depth: int, channels: str) -> bytes:
    """Convert a background colour for samples that have been expanded to 8 bits."""
    if len(content) == 1:
        colour = palette[3 * content[0] :][: len(channels.rstrip("A"))]
        return struct.pack(f">{len(colour)}H", *colour)
    return struct.pack(">H", content[1] * 255 // (2**depth - 1)) if depth < 8 else content


def _encode_frame(frame: np.ndarray) -> list[Chunk]:
    """Return the header chunk, then the data chunks."""
    # Several times faster than the defaults, and about as small on photographs.
    encoded = imagecodecs.png_encode(
        frame.ravel().reshape(frame.shape),  # The encoder checks even a length-1 axis's stride.
        level=1,
        strategy=imagecodecs.PNG.STRATEGY.RLE,
        filter=imagecodecs.PNG.FILTER.PAETH,
    )
    return list(png_chunks.read_chunks(io.BytesIO(encoded)))


def _animate(
    series: ImageSeries, frames: Iterator[list[Chunk]], animation: Animation
) -> Iterator[Chunk]:
    """Yield whole frames that replace one another. Pillow would merge equal ones."""
    shown_count = sum(duration is not None for duration in animation.milliseconds)
    yield b"acTL", struct.pack(">II", shown_count, animation.play_count)
    sequence_numbers, size = itertools.count(), (series.width, series.height)
    for index, (duration, chunks) in enumerate(zip(animation.milliseconds, frames, strict=True)):
        if duration is not None:
            seconds = duration / 1000
            delay = Fraction(seconds).limit_denominator(65535 // (int(seconds) + 1))
            fields = next(sequence_numbers), *size, *delay.as_integer_ratio()
            yield b"fcTL", struct.pack(">III8xHH2x", *fields)
        for content in (content for kind, content in chunks if kind == b"IDAT"):
            if index == 0:
                yield b"IDAT", content
            else:
                yield b"fdAT", struct.pack(">I", next(sequence_numbers)) + content
