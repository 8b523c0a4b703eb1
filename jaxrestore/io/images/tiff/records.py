"""What the TIFF reader records for the writer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxrestore.io.images.tiff.tags import Tag


@dataclass(frozen=True)
class PageRecord:
    """One page, which holds `frames` of series number `series_index`."""

    series_index: int
    frames: range
    tags: list[Tag]
    exif: bytes | None
    options: dict[str, Any]  # For `TiffWriter.write`.
    is_continuation: bool = False  # Its uncompressed pixels directly follow the previous page's.


@dataclass(frozen=True)
class FileRecord:
    pages: list[PageRecord]
    dtypes: list[np.dtype]  # Of each series, as it was read.
    byte_order: Any = None
    is_bigtiff: bool = False
    is_imagej: bool = False
    is_ome: bool = False
