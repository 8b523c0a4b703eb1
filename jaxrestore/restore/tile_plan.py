"""Where to cut stacks into tiles: a pure function of shape, geometry, memory and cores."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxrestore.layers.geometry import round_up
from jaxrestore.models.measurements import Geometry

# Tiles have few shapes, so that a directory of images of many sizes needs few compilations. Only
# rows are divided to balance the cores, and their length may add a margin to a bucket.
_COLUMN_BUCKETS = (64, 128, 256, 384, 512, 768, 1024)
_ROW_BUCKETS = (64, 128, 192, 256, 384, 512, 640, 768, 1024)
# So many planes of one size, or so many pixels, are worth a compilation of their own.
_MIN_EXACT_COUNT, _MIN_EXACT_PIXELS = 16, 2**22
_MAX_TILE_PLANES = 128
_MAX_RESIDENT_PIXELS = 1_700_000  # For each worker. The U-Net needs about 230 bytes for each.
_BATCH_PIXELS = 2**17  # Small stacks go to the device this many pixels at a time.
_TILE_OVERHEAD_PIXELS = 8192  # The host's work for each tile, which cores cannot share.
_SINGLE_TILE_SPEEDUP = 1.2  # What XLA's own threads gain from the idle cores.


class TileSlices(NamedTuple):
    """Along one axis: what a tile reads, and the part of that for which its output is used."""

    read: slice
    write: slice

    @property
    def keep(self) -> slice:
        return slice(self.write.start - self.read.start, self.write.stop - self.read.start)


class TilePlan(NamedTuple):
    """Each tile is padded to `shape`: (stacks, planes, rows, columns)."""

    shape: tuple[int, ...]
    tiles: list[tuple[TileSlices, ...]]  # Of one stack, along planes, rows and columns.


def get_max_side(margin: int, tile: int | None) -> int:
    """Beyond the default, the overlap between tiles costs little and memory only grows."""
    return tile or (512 if margin <= 20 else 1024)


@functools.lru_cache(maxsize=256)
def plan_tiles(
    shape: tuple[int, ...], geometry: Geometry | None, tile: int | None, worker_count: int
) -> TilePlan:
    """Plan (S, P, H, W) stacks so that the busiest worker has the least to do.

    Tiles start on multiples of the stride and overlap by the margin. Without a geometry each plane
    is one tile. Unless the network accepts padding, no tile extends past the image.
    """
    stack_count, *sizes = shape
    if geometry is None:
        axes = [_Axis(size, 0, 1, False) for size in sizes]
        candidates = [[size] for size in sizes]
    else:
        margin, stride, plane_margin, accepts_padding, _ = geometry
        max_side = max(get_max_side(margin, tile) // stride * stride, 2 * margin + 2 * stride)
        axes = [_Axis(sizes[0], plane_margin, 1, accepts_padding)]
        axes += [_Axis(size, margin, stride, accepts_padding) for size in sizes[1:]]
        candidates = [axes[0].list_even_lengths(max(_MAX_TILE_PLANES, 4 * plane_margin))]
        if math.prod(shape[:2]) >= _MIN_EXACT_COUNT or math.prod(shape) >= _MIN_EXACT_PIXELS:
            candidates += [axis.list_even_lengths(max_side) for axis in axes[1:]]
        else:
            rows, columns = axes[1:]
            widths = columns.list_bucket_lengths(_COLUMN_BUCKETS, max_side, 0)
            width = min(widths, key=lambda width: width * columns.count_tiles(width))
            candidates += [rows.list_bucket_lengths(_ROW_BUCKETS, max_side, margin), [width]]

    def estimate_cost(lengths: tuple[int, ...]) -> tuple[float, float]:
        step_count = resident_count = float(lengths[0])
        if geometry and lengths[0] > geometry.max_unstreamed_planes:
            # Its buffers take as much as four planes, and its input and output a sixteenth each.
            step_count, resident_count = step_count + geometry.plane_margin, 4 + step_count / 16
        area = math.prod(lengths[1:])
        count = stack_count * math.prod(map(_Axis.count_tiles, axes, lengths))
        speedup = _SINGLE_TILE_SPEEDUP if count == 1 < worker_count else 1
        time = math.ceil(count / worker_count) * step_count * area / speedup
        return max(
            resident_count * area, _MAX_RESIDENT_PIXELS
        ), time + count * _TILE_OVERHEAD_PIXELS

    lengths = min(itertools.product(*candidates), key=estimate_cost)
    batch_size = max(_BATCH_PIXELS // math.prod(lengths), 1)
    batch_size = batch_size if stack_count >= 4 * batch_size else 1
    tiles = list(itertools.product(*map(_Axis.cut, axes, lengths)))
    return TilePlan((batch_size, *lengths), tiles)


class _Axis(NamedTuple):
    """One axis of a stack. Its first and last tiles need a margin on one side only."""

    size: int
    margin: int
    stride: int
    accepts_padding: bool

    def list_even_lengths(self, max_length: int) -> list[int]:
        """Return lengths that divide the axis into equal tiles: the fewest, and some more."""
        inner, overlap = max(self.size - 2 * self.margin, 1), 2 * self.margin
        fewest = math.ceil(inner / (max_length - overlap))
        counts = {*range(fewest, fewest + 8), *(fewest << shift for shift in range(6))}
        lengths = [min(math.ceil(inner / count) + overlap, self.size) for count in counts]
        return self._select_lengths(lengths, max_length)

    def list_bucket_lengths(self, buckets: Sequence[int], max_length: int, extra: int) -> list[int]:
        """Return the buckets that hold the whole axis, and with `extra` added those that do not."""
        lengths = [length for length in buckets if length >= self.size]
        lengths += [length + extra for length in buckets if length + extra < self.size]
        lengths.append(max_length)
        return self._select_lengths(lengths, max_length)

    def _select_lengths(self, proposals: list[int], max_length: int) -> list[int]:
        """Return the shortest usable length for each number of tiles."""
        lengths = {min(round_up(length, self.stride), max_length) for length in proposals}
        if not self.accepts_padding:
            # With the image's remainder, a strided layer pads every tile as it pads the image.
            lengths = {min(n + (self.size - n) % self.stride, self.size) for n in lengths}
        lengths = {n for n in lengths if n >= min(self.size, 2 * self.margin + self.stride)}
        by_count = {self.count_tiles(length): length for length in sorted(lengths, reverse=True)}
        return list(by_count.values())

    def count_tiles(self, length: int) -> int:
        return 1 if length >= self.size else 1 - (length - self.size) // self._get_step(length)

    def cut(self, length: int) -> list[TileSlices]:
        last_start = max(round_up(self.size - length, self.stride), 0)
        starts = [*range(0, last_start, self._get_step(length) if last_start else 1), last_start]
        edges = itertools.pairwise([0, *(start + self.margin for start in starts[1:]), self.size])
        return [
            TileSlices(slice(start, min(start + length, self.size)), slice(*edge))
            for start, edge in zip(starts, edges, strict=True)
        ]

    def _get_step(self, length: int) -> int:
        return (length - 2 * self.margin) // self.stride * self.stride
