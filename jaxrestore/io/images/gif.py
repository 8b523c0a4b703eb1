"""GIF, which is only read."""

from pathlib import Path

from PIL import ImageSequence
from PIL.GifImagePlugin import GifImageFile

from jaxrestore.io.images import pillow
from jaxrestore.io.images.content import ImageFile, Metadata
from jaxrestore.io.images.guards import require_within

_MAX_PIXELS = 179 * 10**6  # Pillow's own limit for the frames.


def read_file(path: Path) -> ImageFile:
    with GifImageFile(path) as image:
        series = pillow.create_series(path, GifImageFile, image)
        require_within(_MAX_PIXELS, series.height * series.width, "pixels in a plane")
        dropped = ("comment",) if "comment" in image.info else ()
        # GIF counts the repeats after the first play, and has none without the field.
        repeat_count = image.info.get("loop")
        play_count = 1 if repeat_count is None else repeat_count and repeat_count + 1
        milliseconds = [frame.info.get("duration", 0) for frame in ImageSequence.Iterator(image)]
    animation = pillow.create_animation(milliseconds, play_count)
    return ImageFile("gif", [series], Metadata(animation=animation), dropped=dropped)
