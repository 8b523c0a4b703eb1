"""Mutate generated image files, and check that each is denoised or refused within the limits.

    python -m tests.io.fuzz_images SEED MUTATIONS_PER_FILE

A crash, a timeout or a violated assertion ends the process, and leaves the input in the directory
that the first line of output names.
"""

import faulthandler
import gzip
import logging
import random
import re
import resource
import shutil
import struct
import sys
import tempfile
import warnings
import zlib
from collections import Counter
from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import tifffile
from astropy.io import fits
from PIL import Image

from jaxrestore.errors import InputError
from jaxrestore.io.images import get_output_name, open_image
from jaxrestore.restore.file_denoising import FileOptions, denoise_file, load_file, save_file
from tests.io.synthetic import (
    ICC,
    MOTION_PHOTO_XMP,
    camera_exif,
    create_denoiser,
    create_ome_zarr,
    noise,
    rewrite,
)

TIMEOUT_SECONDS = 20
MAX_RESIDENT_BYTES = 10**9
MAX_ALLOCATED_BYTES = 6 * 10**9  # Protects the machine if the limit above is violated.
# A mutation can give a valid file that is large but blank. Denoising it would test nothing.
MAX_DENOISED_BYTES = 2**22
BOUNDARY_VALUES = [0, 1, 2, 3, 127, 128, 255, 256, 2**15, 2**16 - 1, 2**24, 2**31 - 1, 2**32 - 1]


def create_seed_files(directory):
    colour, stack = Image.fromarray(noise(9, 11, 3)), noise(2, 2, 9, 11, dtype="uint16")
    metadata = {"exif": camera_exif(), "icc_profile": ICC[:128], "xmp": MOTION_PHOTO_XMP}
    animation = {"save_all": True, "append_images": [colour.rotate(90)], "duration": 40}
    colour.save(directory / "photo.jpg", **metadata)
    for suffix in (".png", ".tif"):
        rewrite(directory / "photo.jpg", suffix)
    for suffix in (".png", ".gif", ".webp"):
        colour.save(directory / f"animation{suffix}", **animation)
    for suffix in (".png", ".bmp", ".tif"):
        colour.quantize(16).save(directory / f"palette{suffix}", transparency=3, dpi=(72, 72))
    colour.save(directory / "profile.png", icc_profile=ICC[:128])
    rewrite(directory / "profile.png", ".bmp")
    colour.save(directory / "binary.ppm")
    (directory / "text.pgm").write_bytes(b"P2\n# comment\n3 2\n1023\n1 2 3\n400 500 600\n")
    np.save(directory / "array.npy", stack[0])
    tifffile.imwrite(directory / "imagej.tif", stack, imagej=True)
    tifffile.imwrite(directory / "stack.ome.tif", stack, compression="lzw")
    tifffile.imwrite(directory / "truncated.tif", stack, truncate=True, bigtiff=True)
    with tifffile.TiffWriter(directory / "geo.tif") as tiff:
        extratags = [(42113, "s", 0, "0"), (33550, "d", 3, (1, 1, 0))]
        tiff.write(stack[0, 0], tile=(16, 16), compression="zlib", subifds=1, extratags=extratags)
        tiff.write(stack[0, 0, ::2, ::2], subfiletype=1)
        tiff.write(stack[0, 0] > 999, subfiletype=4, photometric="minisblack")
    volume = nibabel.Nifti1Image(stack.T, np.eye(4))
    volume.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"text"))
    for name in ("volume.nii", "volume.nii.gz"):
        volume.to_filename(directory / name)
    mrcfile.write(directory / "volume.mrc", stack)
    hdus = [fits.PrimaryHDU(stack, fits.Header({"BLANK": 5})), fits.CompImageHDU(stack[0])]
    fits.HDUList([*hdus, fits.ImageHDU(stack[0], name="ERR")]).writeto(
        directory / "cube.fits", checksum=True
    )
    for zarr_format in (2, 3):
        create_ome_zarr(directory / f"format{zarr_format}.zarr", stack, zarr_format)


def mutate_bytes(content, generator):
    mutated = bytearray(content)
    for _ in range(generator.choice([1, 1, 2, 4])):
        # Headers are mostly at the start.
        index = int(len(mutated) * generator.random() ** generator.choice([1, 3]))
        value, kind = generator.choice(BOUNDARY_VALUES), generator.randrange(10)
        numbers = list(re.finditer(rb" *\d+", mutated))
        if kind < 3:
            mutated[index : index + 1] = generator.randbytes(1)
        elif kind < 6:
            size, byte_order = generator.choice([2, 4]), generator.choice(["big", "little"])
            index -= index % 2
            mutated[index : index + size] = (value % 256**size).to_bytes(size, byte_order)
        elif kind < 8 and numbers:
            number = generator.choice(numbers)
            text = b"%d" % (value * generator.choice([1, 1, -1]))
            mutated[number.start() : number.end()] = text.rjust(len(number[0]))
        elif kind == 8:
            mutated[index : index + generator.randrange(9)] = generator.randbytes(value % 9)
        else:
            del mutated[index:]
    return repair_png_checksums(mutated) if mutated.startswith(b"\x89PNG") else mutated


def repair_png_checksums(content):
    """Let the mutations reach the code behind the decoders' checksum tests."""
    offset = 8
    while (end := offset + 8 + int.from_bytes(content[offset : offset + 4])) + 4 <= len(content):
        struct.pack_into(">I", content, end, zlib.crc32(content[offset + 4 : end]))
        offset = end + 4
    return content


def denoise_mutant(source, target):
    """Return the outcome; raise if it is neither a readable output nor a one-line refusal."""
    try:
        if sum(series.nbytes for series in open_image(source).series) > MAX_DENOISED_BYTES:
            return "large"
        loaded = load_file(source, target, FileOptions(provenance="jaxrestore"))
        save_file(denoise_file(loaded, create_denoiser(np.copy, stack_radius=1)), target)
    except InputError as error:
        assert len(str(error).splitlines()) == 1 and source.stem in str(error), error
        return "refused"
    for series in open_image(target).series:
        series.read()
    return "denoised"


def run_fuzzer(directory, seed, mutation_count):
    (directory / "seeds").mkdir()
    create_seed_files(directory / "seeds")
    outcomes = Counter()
    for path in sorted((directory / "seeds").iterdir()):
        generator = random.Random(f"{seed} {path.name}")
        files = [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.is_file())
        for index in range(mutation_count):
            file = generator.choice(files)
            content = file.read_bytes()
            if file.suffix == ".gz":
                file.write_bytes(gzip.compress(mutate_bytes(gzip.decompress(content), generator)))
            else:
                file.write_bytes(mutate_bytes(content, generator))
            (directory / "current.txt").write_text(f"{file}, mutation {index}\n")
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
            outcomes[denoise_mutant(path, directory / "outputs" / get_output_name(path))] += 1
            assert read_peak_memory() < MAX_RESIDENT_BYTES, read_peak_memory()
            file.write_bytes(content)
    faulthandler.cancel_dump_traceback_later()
    return outcomes


def read_peak_memory():
    # Unlike `getrusage`, this does not include the parent process.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_ALLOCATED_BYTES, MAX_ALLOCATED_BYTES))
    work_directory = Path(tempfile.mkdtemp(prefix="fuzz-"))
    print(work_directory, flush=True)
    print(dict(run_fuzzer(work_directory, *map(int, sys.argv[1:]))))
    shutil.rmtree(work_directory)
