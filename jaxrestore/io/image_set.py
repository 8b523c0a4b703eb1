"""A sequence of images that are decoded when indexed."""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, overload

import numpy as np


class Entry(NamedTuple):
    name: str
    load: Callable[[], np.ndarray]
    shape: tuple[int, ...] | None  # None where only decoding tells.
    stack_key: Hashable = None  # Equal for the planes of one stack, and None for a lone image.
    plane_index: int = 0


class ImageSet(Sequence[np.ndarray]):
    """(H, W, C) images with C 1 or 3, each in its own dtype. It is thread-safe and picklable.

    An image is a `numpy.ma` array if, and only if, it has masked pixels. Images may share memory
    with a cache or with the caller's array; copy before changing one.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._fingerprint: str | None = None
        self.names = [entry.name for entry in entries]

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> "ImageSet": ...
    def __getitem__(self, index: int | slice) -> "np.ndarray | ImageSet":
        if isinstance(index, slice):
            return ImageSet(self._entries[index])
        return self._entries[index].load()

    def __iter__(self) -> Iterator[np.ndarray]:
        return (entry.load() for entry in self._entries)

    def __repr__(self) -> str:
        return f"ImageSet({len(self)} images)"

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Each image's (H, W, C), from file headers where there are any."""
        return [entry.shape or entry.load().shape for entry in self._entries]

    @property
    def stacks(self) -> list[list[int]]:
        """The images' indices, in runs of neighbouring planes. A lone image is a run of one.

        A stack is split wherever one of its planes is not in this set.
        """
        stacks: list[list[int]] = []
        open_stacks: dict[tuple[Hashable, int], list[int]] = {}  # By the plane that comes next.
        for index, entry in enumerate(self._entries):
            stack = open_stacks.pop((entry.stack_key, entry.plane_index), [])
            if not stack:
                stacks.append(stack)
            stack.append(index)
            if entry.stack_key is not None:
                open_stacks[entry.stack_key, entry.plane_index + 1] = stack
        return stacks

    def select(self, indices: Sequence[int] | np.ndarray) -> "ImageSet":
        """Return the images at `indices`, still undecoded."""
        return ImageSet([self._entries[index] for index in indices])

    def sample(self, count: int = 16) -> "ImageSet":
        """Return up to `count` images, spread evenly from the first to the last."""
        return self.select(np.unique(np.linspace(0, len(self) - 1, count).astype(int)))

    def sort_lexically(self) -> "ImageSet":
        """Return a directory's images in the order that format 1 runs used: f10 before f2."""
        paths = [re.sub(r"(\[\d+\])+$", "", name).split("/") for name in self.names]
        return self.select(sorted(range(len(self)), key=paths.__getitem__))

    def fingerprint(self, inspect: Callable[[np.ndarray, str], object] | None = None) -> str:
        """Hash the shapes, dtypes, masks and unmasked values in order. This decodes every image.

        `inspect` is called with each image and its name.
        """
        if self._fingerprint is None or inspect:
            digest = hashlib.sha256()
            for image, name in zip(self, self.names, strict=True):
                if inspect:
                    inspect(image, name)
                digest.update(f"{image.shape}{image.dtype}".encode())
                digest.update(np.ascontiguousarray(np.ma.filled(image, 0)).data)
                if np.ma.is_masked(image):
                    digest.update(np.ma.getmaskarray(image).tobytes())
            self._fingerprint = digest.hexdigest()[:16]
        return self._fingerprint
