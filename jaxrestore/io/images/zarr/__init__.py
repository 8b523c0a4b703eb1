"""OME-Zarr 0.4 and 0.5, and plain Zarr 2 and 3 arrays, through TensorStore.

The full resolution of each multiscale image is a series. The lower resolutions are rebuilt from
it, and everything else in the directory is copied.
"""

from jaxrestore.io.images.zarr.reader import read_file
from jaxrestore.io.images.zarr.writer import check_writable, write_directory

__all__ = ["check_writable", "read_file", "write_directory"]
