"""OME-Zarr and plain Zarr, with the zarr package as the oracle."""

import json

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from jaxrestore.errors import InputError
from jaxrestore.io.images import get_output_name, is_image, open_image
from jaxrestore.io.images.zarr import writer
from tests.io.synthetic import create_ome_zarr, denoise_to, noise, rewrite
from tests.write_faults import read_tree

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def average_blocks(array):
    *leading, height, width = array.shape
    blocks = array[..., : height // 2 * 2, : width // 2 * 2]
    return blocks.reshape(*leading, height // 2, 2, width // 2, 2).mean(axis=(-3, -1))


@pytest.mark.parametrize(
    ("zarr_format", "options", "dtype"),
    [
        (2, {"compressors": {"id": "zstd", "checksum": True}}, None),
        (2, {}, "float32"),
        (3, {}, None),
        (3, {"shards": (2, 4, 8, 8)}, "float32"),
    ],
)
def test_pyramid_is_rebuilt_and_the_rest_is_copied(
    tmp_path, monkeypatch, zarr_format, options, dtype
):
    monkeypatch.setattr(writer, "_BLOCK_BYTES", 1000)
    source, target, data = tmp_path / "x.ome.zarr", tmp_path / "y.zarr", noise(2, 5, 17, 12)
    group = create_ome_zarr(source, data, zarr_format, chunks=(1, 2, 4, 8), **options)
    create_ome_zarr(source / "labels" / "cells", data, zarr_format)
    zarr.open_group(source / "labels", mode="a", zarr_format=zarr_format)
    zarr.consolidate_metadata(source)
    summary = denoise_to(source, target, dtype=dtype, provenance="jaxrestore 1")
    assert (summary.copied, summary.left_out) == (["labels"], [])

    result = zarr.open_consolidated(target)
    assert_array_equal(result["0"][...], (data // 2).astype(dtype or "u1"), strict=True)
    for finer, coarser in ["01", "12"]:
        assert_allclose(result[coarser][...], average_blocks(result[finer][...]), atol=0.5)
    assert dict(result.attrs) == {**group.attrs, "jaxrestore": ["jaxrestore 1"]}
    assert (result["0"].chunks, result["0"].shards) == (group["0"].chunks, group["0"].shards)
    assert read_tree(target / "labels") == read_tree(source / "labels")


def test_plate_denoises_every_field(tmp_path):
    plate = zarr.open_group(tmp_path / "plate.zarr", mode="w", zarr_format=2)
    for index, well in enumerate(["A/1", "B/2"]):
        plate.create_group(well)
        create_ome_zarr(tmp_path / "plate.zarr" / well / "0", noise(8, 8, seed=index))
    result = zarr.open_group(rewrite(tmp_path / "plate.zarr"), mode="r")
    assert_array_equal(result["A/1/0/0"][...], noise(8, 8, seed=0) // 2)
    assert_array_equal(result["B/2/0/0"][...], noise(8, 8, seed=1) // 2)


def test_fractional_pyramid_factor(tmp_path):
    ramp = np.broadcast_to(np.arange(30, dtype="f4"), (30, 30))
    group = create_ome_zarr(tmp_path / "x.zarr", ramp)
    group.create_array("1", shape=(20, 22), dtype="f4", overwrite=True)
    result = zarr.open_group(rewrite(tmp_path / "x.zarr", function=np.copy), mode="r")
    assert_allclose(result["1"][-1], (np.arange(22) + 0.5) * 30 / 22 - 0.5, atol=1)


@pytest.mark.parametrize(("shape", "channel_axis"), [((5, 6, 7), "auto"), ((3, 2, 6, 7), 0)])
def test_plain_array(tmp_path, shape, channel_axis):
    data = noise(*shape, dtype="float32")
    zarr.create_array(tmp_path / "x", data=data, chunks=(2,) * len(shape), attributes={"a": 1})
    assert is_image(tmp_path / "x") and get_output_name(tmp_path / "x") == "x.zarr"
    result = zarr.open_array(rewrite(tmp_path / "x", ".zarr", channel_axis=channel_axis))
    assert_array_equal(result[...], data // 2, strict=True)
    assert result.attrs["a"] == 1


def test_other_formats_become_ome_zarr(tmp_path):
    data = noise(5, 6, 7, 3)
    np.save(tmp_path / "x.npy", data)
    result = zarr.open_group(rewrite(tmp_path / "x.npy", ".zarr"), mode="r")
    assert [axis["name"] for axis in result.attrs["multiscales"][0]["axes"]] == list("czyx")
    assert_array_equal(result["0"][...], np.moveaxis(data // 2, -1, 0))


@pytest.mark.parametrize("level", ["../other", "0"])
def test_levels_must_be_distinct_and_inside(tmp_path, level):
    create_ome_zarr(tmp_path / "x.zarr", noise(8, 8))
    zarr.create_array(tmp_path / "other", data=noise(4, 4))
    path = tmp_path / "x.zarr" / ".zattrs"
    attributes = json.loads(path.read_text())
    attributes["multiscales"][0]["datasets"][1]["path"] = level
    path.write_text(json.dumps(attributes))
    with pytest.raises(InputError, match="distinct arrays inside"):
        open_image(tmp_path / "x.zarr")


def test_unsupported_codec_is_named(tmp_path):
    create_ome_zarr(tmp_path / "x.zarr", noise(8, 8), compressors={"id": "lz4"})
    with pytest.raises(InputError, match=r'Zarr array 0: .*"lz4" is not registered$'):
        open_image(tmp_path / "x.zarr")
