"""Read and write image files without losing depth, axes, alpha or metadata.

image = open_image("noisy.tif")  # Reads only the headers.
samples, mask = image.series[0].read_masked(slice(0, 8))
write_image("copy.tif", image)  # Streams the frames of each series.
"""

from jaxrestore.io.images.content import ImageFile, Metadata
from jaxrestore.io.images.formats import (
    FORMATS,
    get_image_suffix,
    get_output_name,
    is_image,
)
from jaxrestore.io.images.reading import open_image
from jaxrestore.io.images.series import ImageSeries
from jaxrestore.io.images.stack_axis import StackAxis, StackAxisOption, select_stack_axis
from jaxrestore.io.images.writing import check_writable, write_image

__all__ = [
    "FORMATS",
    "ImageFile",
    "ImageSeries",
    "Metadata",
    "StackAxis",
    "StackAxisOption",
    "check_writable",
    "get_image_suffix",
    "get_output_name",
    "is_image",
    "open_image",
    "select_stack_axis",
    "write_image",
]
