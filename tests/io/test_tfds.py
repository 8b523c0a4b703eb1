import io
import pickle
import sys

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxrestore.errors import InputError
from jaxrestore.io import tfds as sources
from jaxrestore.io.datasets import load_images
from tests.io.synthetic import noise

if sys.version_info >= (3, 15):
    pytest.skip("tensorflow-datasets does not install on this Python", allow_module_level=True)

import tensorflow_datasets as tfds


class TinyPhotos(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"photo": tfds.features.Image(), "label": np.int64}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(5), "test": self._generate_examples(2)}

    def _generate_examples(self, count):
        for index in range(count):
            # Encoded here, because TFDS needs TensorFlow to encode an array.
            png = imagecodecs.png_encode(noise(6 + index, 7, 3, seed=index))
            yield index, {"photo": io.BytesIO(png), "label": index}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("tfds:cifar10", ("cifar10", "train", None)),
        ("tfds:voc/2007:test", ("voc/2007", "test", None)),
        ("tfds:voc/2007:4.*.*", ("voc/2007:4.*.*", "train", None)),
        ("tfds:mnist:3.0.1:train[:10%]+test", ("mnist:3.0.1", "train[:10%]+test", None)),
        ("tfds:div2k/bicubic_x2:validation#hr", ("div2k/bicubic_x2", "validation", "hr")),
    ],
)
def test_source_grammar(source, expected):
    assert sources.parse_source(source) == expected


@pytest.mark.parametrize("file_format", sorted({"parquet", sources._FILE_FORMAT}))
def test_prepares_and_reads_a_data_set(monkeypatch, file_format):
    monkeypatch.setattr(sources, "_FILE_FORMAT", file_format)
    images = load_images("tfds:tiny_photos")
    assert sorted(shape[0] for shape in images.shapes) == [6, 7, 8, 9, 10]
    for image in images:
        assert_array_equal(image, noise(len(image), 7, 3, seed=len(image) - 6), strict=True)
    assert len(load_images("tfds:tiny_photos:1.0.0:test")) == 2
    assert load_images("tfds:tiny_photos:train[1:3]").fingerprint() == images[1:3].fingerprint()
    assert pickle.loads(pickle.dumps(images)).fingerprint() == images.fingerprint()
    with pytest.raises(InputError, match="Unknown split"):
        load_images("tfds:tiny_photos:absent")


def test_one_of_several_image_features_must_be_named():
    features = tfds.features.FeaturesDict({name: tfds.features.Image() for name in ("lr", "hr")})
    assert sources._select_feature(features, "hr") == "hr"
    for name in (None, "image"):
        with pytest.raises(InputError, match="#lr or #hr"):
            sources._select_feature(features, name)


def test_without_a_network(monkeypatch):
    def unreachable(self, dl_manager):
        raise ConnectionError("no route")

    monkeypatch.setattr(TinyPhotos, "_split_generators", unreachable)
    with pytest.raises(InputError, match=r"no route.*TFDS_DATA_DIR"):
        load_images("tfds:tiny_photos")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(InputError, match=r"pip install '\.\[tfds\]'"):
        load_images("tfds:tiny_photos")
