"""Synthetic pixels and metadata for the file tests."""

import struct
import zlib

import numpy as np
from PIL import ExifTags, Image, ImageCms

from jaxrestore.restore.file_denoising import FileOptions, denoise_file, load_file, save_file
from jaxrestore.restore.series_denoising import PlaneDenoiser

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b"<x:xmpmeta xmlns:x='adobe:ns:meta/'/>"
MOTION_PHOTO_XMP = b"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:GCamera="http://ns.google.com/photos/1.0/camera/"
 xmlns:Container="http://ns.google.com/photos/1.0/container/"
 xmlns:Item="http://ns.google.com/photos/1.0/container/item/"
 xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 GCamera:MotionPhoto="1" GCamera:MicroVideoOffset="24" hdrgm:Version="1.0" xmp:Rating="5">
<Container:Directory><rdf:Seq><rdf:li rdf:parseType="Resource">
<Container:Item Item:Semantic="MotionPhoto" Item:Length="24"/></rdf:li></rdf:Seq>
</Container:Directory></rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


def noise(*shape, dtype="uint8", seed=0):
    high = min(np.iinfo(dtype).max, 2**31) if np.dtype(dtype).kind in "ui" else 1000
    return np.random.default_rng(seed).uniform(0, high, shape).astype(dtype)


def camera_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Make] = "Maker"
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.ISOSpeedRatings: 6400,
        ExifTags.IFD.Interop: {1: "R98"},
    }
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    return exif.tobytes()


def halve(planes):
    assert planes.ndim == 4 and planes.shape[-1] in (1, 3)
    return planes // 2


def create_denoiser(function=halve, stack_radius=0):
    """Return a stand-in that applies `function` to the planes and keeps the masked pixels."""

    def denoise_planes(planes, mask, stack_axis, dtype, on_progress):
        output = function(planes if dtype is None else planes.astype(dtype))
        return output if mask is None else np.where(mask, output, planes.astype(output.dtype))

    return PlaneDenoiser(denoise_planes, stack_radius)


def denoise_to(source, target, denoiser=None, **options):
    """Denoise one file, by default with a stand-in that halves values, and return its summary."""
    loaded = load_file(source, target, FileOptions(**options))
    return save_file(denoise_file(loaded, denoiser or create_denoiser()), target)


def rewrite(source, suffix=None, function=halve, **options):
    """Pass the planes of `source` through `function` into a new file, and return its path."""
    target = source.with_name(f"out-{source.stem}{suffix or source.suffix}")
    denoise_to(source, target, create_denoiser(function), **options)
    return target


def png_bytes(width, height, depth, colour_type, rows, *chunks):
    """Build a PNG without any codec library."""
    header = struct.pack(">IIBB3x", width, height, depth, colour_type)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in [(b"IHDR", header), *chunks, (b"IDAT", data), (b"IEND", b"")]
    )


def create_ome_zarr(path, data, zarr_format=2, **options):
    """Write an OME-Zarr 0.4 (format 2) or 0.5 with axes from TCZYX and three levels."""
    import zarr

    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    types = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
    axes = [{"name": name, "type": kind} for name, kind in types.items()][-data.ndim :]
    datasets = []
    for level in range(3):
        height, width = (size >> level for size in data.shape[-2:])
        group.create_array(str(level), data=data[..., :height, :width], **options)
        scale = {"type": "scale", "scale": [1] * (data.ndim - 2) + [0.1 * 2**level] * 2}
        datasets.append({"path": str(level), "coordinateTransformations": [scale]})
    multiscale = {"axes": axes, "datasets": datasets}
    if zarr_format == 2:
        group.attrs["multiscales"] = [{"version": "0.4", **multiscale}]
    else:
        group.attrs["ome"] = {"version": "0.5", "multiscales": [multiscale]}
    return group
