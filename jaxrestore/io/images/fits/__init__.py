"""FITS, with astropy for headers and tile compression. Pixels are streamed in physical units."""

from jaxrestore.io.images.fits.reader import read_file
from jaxrestore.io.images.fits.writer import write_file

__all__ = ["read_file", "write_file"]
