"""The content of an image file, independent of its format."""

from dataclasses import dataclass, field
from typing import Any

from jaxrestore.io.images.series import ImageSeries


@dataclass(frozen=True)
class Animation:
    milliseconds: list[float | None]  # None marks a default image outside the animation.
    play_count: int  # 0 is infinite.


@dataclass(frozen=True)
class Metadata:
    """Metadata that formats have in common. The labels are for messages."""

    icc: bytes | None = field(default=None, metadata={"label": "ICC profile"})
    exif: bytes | None = field(default=None, metadata={"label": "EXIF data and orientation"})
    xmp: bytes | None = field(default=None, metadata={"label": "XMP data"})
    dpi: tuple[float, float] | None = field(default=None, metadata={"label": "resolution"})
    # Whether `ImageFile.native` holds geometry or units, which only the same format can store.
    calibration: bool = field(default=False, metadata={"label": "calibration and axes"})
    animation: Animation | None = field(default=None, metadata={"label": "animation"})


@dataclass(frozen=True)
class ImageFile:
    """A file's headers. Nothing is decoded until a series is read."""

    format: str
    series: list[ImageSeries]
    metadata: Metadata = Metadata()
    native: Any = None  # What the writer of the same format needs to copy the remaining metadata.
    native_only: tuple[str, ...] = ()  # Names of the metadata that only the same format keeps.
    dropped: tuple[str, ...] = ()  # Names of the metadata that no output keeps.
    copied: tuple[str, ...] = ()  # Names of arrays outside `series`, which the same format copies.
