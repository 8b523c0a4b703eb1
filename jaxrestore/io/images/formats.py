"""The image formats: their suffixes, their signatures and what each can hold."""

from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from jaxrestore.errors import InputError


@dataclass(frozen=True)
class Format:
    """What a format can hold. None means anything."""

    name: str  # Also the name of the module that reads and writes it.
    dtypes: tuple[str, ...] | None = None
    channels: tuple[str, ...] | None = None
    metadata: tuple[str, ...] = ()
    max_length: int = 2**31 - 1  # Of the height and the width.
    holds_stacks: bool = False


_PHOTO = ("icc", "exif", "xmp")
_8_BIT, _UP_TO_16_BIT = ("uint8",), ("uint8", "uint16")
_NUMERIC = (
    *(f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)),
    *("float32", "float64"),
)
_PNG = Format(
    "png", _UP_TO_16_BIT, ("L", "LA", "RGB", "RGBA"), (*_PHOTO, "dpi", "animation"), 10**6
)
_JPEG = Format("jpeg", _8_BIT, ("L", "RGB", "CMYK"), (*_PHOTO, "dpi"), 65500)
_TIFF = Format("tiff", (*_NUMERIC, "float16"), metadata=(*_PHOTO, "dpi"), holds_stacks=True)
_PNM = Format("pnm", _UP_TO_16_BIT, ("L", "RGB"))
_NIFTI = Format("nifti", _NUMERIC, ("L", "RGB", "RGBA"), holds_stacks=True)
_MRC = Format("mrc", ("int8", "int16", "uint16", "float16", "float32"), ("L",), holds_stacks=True)
_FITS = Format("fits", _NUMERIC, ("L",), holds_stacks=True)

FORMATS: dict[str, Format | None] = {
    **dict.fromkeys([".png", ".apng"], _PNG),
    **dict.fromkeys([".jpg", ".jpeg"], _JPEG),
    **dict.fromkeys([".tif", ".tiff"], _TIFF),
    ".webp": Format("webp", _8_BIT, ("RGB", "RGBA"), (*_PHOTO, "animation"), 16383),
    ".bmp": Format("bmp", _8_BIT, ("L", "RGB", "RGBA"), ("icc", "dpi")),
    ".pgm": replace(_PNM, channels=("L",)),
    ".ppm": replace(_PNM, channels=("RGB",)),
    ".pnm": _PNM,
    ".npy": Format("npy", holds_stacks=True),
    **dict.fromkeys([".nii", ".nii.gz"], _NIFTI),
    **dict.fromkeys([".mrc", ".mrcs", ".map", ".rec", ".st", ".mrc.gz", ".map.gz"], _MRC),
    **dict.fromkeys([".fits", ".fit", ".fts", ".fits.gz"], _FITS),
    ".zarr": Format("zarr", (*_NUMERIC, "float16"), holds_stacks=True),
    ".gif": None,  # Read only: 256 colours cannot hold a denoised image.
    ".fits.fz": None,  # Read only: outputs have no tile compression.
}
_OUTPUT_SUFFIXES = {".gif": ".png", ".fits.fz": ""}  # Each replaces the name's last suffix.

_SCIENCE_PACKAGES = ("nibabel", "mrcfile", "astropy")


def get_image_suffix(path: Path) -> str:
    """Return the key of `FORMATS` that the name of `path` ends with, or ""."""
    name = path.name.lower()
    return next((suffix for suffix in FORMATS if name.endswith(suffix)), "")


def is_zarr(path: Path) -> bool:
    """Whether `path` is the directory of a Zarr array or group."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def is_image(path: Path) -> bool:
    """Whether `path` is one image: a file with a known suffix, or a Zarr directory."""
    return is_zarr(path) if path.is_dir() else bool(get_image_suffix(path))


def get_output_name(path: Path) -> str:
    """Return the name of `path`, with a suffix that can be written."""
    suffix = get_image_suffix(path)
    if suffix != ".zarr" and is_zarr(path):
        return f"{path.name}.zarr"
    return (
        path.with_suffix(_OUTPUT_SUFFIXES[suffix]).name if suffix in _OUTPUT_SUFFIXES else path.name
    )


def get_mask_sidecar_path(path: Path) -> Path:
    """Return the path at which GDAL stores the external mask of `path`."""
    return path.with_name(f"{path.name}.msk")


def import_codec(format_name: str) -> ModuleType:
    """Import the module of one format, so that a PNG does not pay for every codec library."""
    try:
        return import_module(f"jaxrestore.io.images.{format_name}")
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _SCIENCE_PACKAGES:
            raise
        raise InputError(
            f'this format needs {package}, of the science extra: pip install "jaxrestore[science]"'
        ) from error
