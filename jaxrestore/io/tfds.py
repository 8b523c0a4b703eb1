"""Images from TensorFlow Datasets, by random access and without TensorFlow's input pipeline."""

import re
import sys
import threading
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from jaxrestore.errors import InputError
from jaxrestore.io.images.guards import get_first_line, wrap_file_errors

PREFIX = "tfds:"
# A version and a split such as train[:10%] both bring colons of their own.
_SOURCE = re.compile(PREFIX + r"([^:#]+(?::[\d*]+\.[\d*]+\.[\d*]+)?)(?::([^#]+))?(?:#(.+))?")
# ArrayRecord streams from disk, but TFDS installs it only on Linux.
_FILE_FORMAT = "array_record" if sys.platform == "linux" else "parquet"


def parse_source(source: str) -> tuple[str, str, str | None]:
    """Return TFDS's name, the split and the feature of a `tfds:` source."""
    if not (match := _SOURCE.fullmatch(source)):
        raise InputError(f"{source}: expected tfds:NAME[/CONFIG][:VERSION][:SPLIT][#FEATURE].")
    return match[1], match[2] or "train", match[3]


class Split:
    """The images of one split. It is thread-safe, and another process opens it anew."""

    def __init__(self, source: str) -> None:
        name, split, feature = parse_source(source)
        self._source, self._lock = source, threading.Lock()
        with wrap_file_errors(source):
            builder = _prepare_builder(name)
            self._feature = _select_feature(builder.info.features, feature)
            self._records = builder.as_data_source(split)
            self._indices = _find_record_indices(builder.info.splits[split], len(self._records))

    def __reduce__(self) -> tuple[Any, ...]:
        return Split, (self._source,)

    def __len__(self) -> int:
        return len(self._indices)

    def decode_image(self, index: int) -> np.ndarray:
        with self._lock, wrap_file_errors(self._source):
            return self._records[self._indices[index]][self._feature]


def _prepare_builder(name: str) -> Any:
    try:
        import tensorflow_datasets as tfds

        builder = tfds.builder(name)
        if not builder.is_prepared():
            with redirect_stdout(sys.stderr):  # TFDS prints progress, which would spoil --json.
                builder.download_and_prepare(file_format=_FILE_FORMAT)
    except ImportError as error:
        raise InputError(
            "TensorFlow Datasets or a package that it needs is missing; "
            "install the tfds extra: pip install '.[tfds]'."
        ) from error
    except (OSError, tfds.download.DownloadError) as error:
        raise InputError(
            f"the download failed ({get_first_line(error)}); connect to the network, "
            "or set TFDS_DATA_DIR to a directory that holds a prepared copy."
        ) from error
    return builder


def _select_feature(features: Any, name: str | None) -> str:
    from tensorflow_datasets.core.features import Image

    keys = [key for key, feature in features.items() if isinstance(feature, Image)]
    if not keys:
        raise InputError(f"none of its features is an image: {', '.join(features.keys())}.")
    name = name or (keys[0] if len(keys) == 1 else "image")
    if name not in keys:
        raise InputError(f"name its image feature: end the source with #{' or #'.join(keys)}.")
    return name


def _find_record_indices(split: Any, length: int) -> Sequence[int]:
    """Find the split's records: TFDS's Parquet source ignores slices and gives whole shards."""
    if length == split.num_examples:
        return range(length)
    indices: list[int] = []
    start = 0
    for shard in split.file_instructions:
        indices += range(start + shard.skip, start + shard.skip + shard.take)
        start += shard.examples_in_shard
    return indices
