"""WebP, still or animated. It is written without loss, since the lossy kind halves chroma."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from PIL.WebPImagePlugin import WebPImageFile

from jaxrestore.io.images import pillow, xmp
from jaxrestore.io.images.content import ImageFile, Metadata
from jaxrestore.io.images.guards import require_memory


def read_file(path: Path) -> ImageFile:
    chunks = list(_read_chunk_headers(path))
    # Pillow gives the frame durations only by decoding.
    milliseconds: list[float | None] = [
        int.from_bytes(start[12:15], "little") for kind, start in chunks if kind == b"ANMF"
    ]
    with WebPImageFile(path) as image:
        packet, dropped = xmp.remove_stale_properties(image.info.get("xmp"))
        metadata = Metadata(
            icc=image.info.get("icc_profile"),
            exif=image.info.get("exif", b"").removeprefix(pillow.EXIF_PREFIX),
            xmp=packet,
            animation=pillow.create_animation(milliseconds, image.info["loop"]),
        )
        series = pillow.create_series(path, WebPImageFile, image)
    if b"C2PA" in dict(chunks):
        dropped += (xmp.C2PA_SIGNATURE,)
    return ImageFile("webp", [series], metadata, dropped=dropped)


def check_writable(image: ImageFile) -> None:
    require_memory(3 * image.series[0].nbytes, "the WebP encoder, which holds all frames,")


def write_file(file: BinaryIO, image: ImageFile, provenance: str) -> None:
    series, metadata, animation = image.series[0], image.metadata, image.metadata.animation
    first, *rest = (
        pillow.create_image(frame, series.channels) for frame in series.iterate_frames()
    )
    first.save(
        file,
        "WEBP",
        lossless=True,
        exact=True,  # Keeps the colour under transparent pixels.
        method=0,
        quality=20,  # Effort, when lossless.
        icc_profile=metadata.icc,
        exif=metadata.exif or b"",
        xmp=xmp.add_provenance(metadata.xmp, provenance) or b"",
        save_all=True,
        append_images=rest,
        duration=[duration or 0 for duration in animation.milliseconds] if animation else 0,
        loop=animation.play_count if animation else 0,
    )


def _read_chunk_headers(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Yield the kind and the first 16 bytes of each RIFF chunk."""
    with path.open("rb") as file:
        position = file.seek(12)
        while len(header := file.read(24)) >= 8:
            kind, size = struct.unpack_from("<4sI", header)
            yield kind, header[8:]
            position = file.seek(position + 8 + size + size % 2)
