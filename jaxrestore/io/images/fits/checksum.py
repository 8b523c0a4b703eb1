"""The FITS checksum convention, computed incrementally: astropy needs a whole array in memory."""

from collections.abc import Iterable

import numpy as np

_PUNCTUATION = frozenset(b":;<=>?@[\\]^_`")
_MODULUS = 2**32 - 1


def compute_checksum(blocks: Iterable[bytes], initial_sum: int = 0) -> int:
    """Return the 32-bit ones' complement sum of the concatenated `blocks`, padded with zeros."""
    total, remainder = initial_sum, b""
    for block in blocks:
        content = remainder + block
        words = np.frombuffer(content, ">u4", len(content) // 4)
        total += int(words.sum(dtype=np.uint64))
        remainder = content[words.nbytes :]
    total += int.from_bytes(remainder.ljust(4, b"\0"))
    return (total - 1) % _MODULUS + 1 if total else 0


def encode_checksum(checksum: int) -> str:
    """Return the CHECKSUM value for an HDU whose sum is `checksum` with a value of 16 zeros."""
    columns = []
    for byte in (_MODULUS - checksum).to_bytes(4):
        characters = [byte // 4 + ord("0")] * 4
        characters[0] += byte % 4
        for first in (0, 2):
            while _PUNCTUATION.intersection(characters[first : first + 2]):
                characters[first] += 1
                characters[first + 1] -= 1
        columns.append(characters)
    encoded = bytes(character for row in zip(*columns, strict=True) for character in row)
    return (encoded[-1:] + encoded[:-1]).decode()  # The value starts in column 12 of its card.
