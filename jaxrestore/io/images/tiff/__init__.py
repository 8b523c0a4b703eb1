"""TIFF, copied page by page with each page's tags.

Keeping the order of the pages and their tags keeps ImageJ, OME and GeoTIFF metadata valid. Only
what describes the input file or its pixel values is edited.
"""

from jaxrestore.io.images.tiff.reader import read_file
from jaxrestore.io.images.tiff.writer import check_writable, write_file

__all__ = ["check_writable", "read_file", "write_file"]
