"""Two summaries of a text's hashed words, which rule out a text that lacks a phrase without reading that text.

Each may let through a text that lacks the phrase, and never rules out one that has it. Stores hold both, so neither
can change without a migration.
"""

import re
import sys
from array import array
from bisect import bisect_left
from collections.abc import Sequence

_WORD = re.compile(r"[0-9a-f]{12}")
# The bits of a 64-bit key that each of eight words in a row fills, from the top. `_FILLED` is where each part ends.
_FILLED = (10, 26, 38, 46, 52, 56, 60, 64)
_PARTS = [(1 << 64 - start) - (1 << 64 - end) for start, end in zip((0, *_FILLED), _FILLED, strict=False)]
_ODD = 0x9E3779B97F4A7C15
_MAX_PROBES = 32
# The most that a word adds to a summary.
BYTES_A_WORD = 8


def words_of(hashed: str) -> list[int]:
    """The words of a hashed text as numbers, without the spaces and the ends of its fields."""
    return [int(word, 16) for word in _WORD.findall(hashed)]


def neighbours(words: Sequence[int]) -> dict[int, int]:
    """For each word, 62 bits that stand for the words beside it. The lowest bit is left free.

    A word's bits in a phrase are among its bits in any text that holds the phrase.
    """
    before = [0, *[2 << word % 62 for word in words]]
    after = [*[2 << (word >> 8) % 62 for word in words[1:]], 0]
    beyond = [*[2 << (word >> 16) % 62 for word in words[2:]], 0, 0]
    found = dict.fromkeys(words, 0)
    for word, one, two, three in zip(words, before, after, beyond, strict=False):
        found[word] |= one | two | three
    return found


def summary(words: Sequence[int]) -> bytes:
    """A sorted key for each place in the text. The key of a phrase that begins there is a prefix of it."""
    keys = array("Q", sorted(set(_keys(words))))
    if sys.byteorder == "big":  # pragma: no cover
        keys.byteswap()
    return keys.tobytes()


def read_summary(kept: bytes) -> Sequence[int]:
    keys = array("Q", kept)
    if sys.byteorder == "big":  # pragma: no cover
        keys.byteswap()
    return keys


def probes(phrase: Sequence[int]) -> list[range]:
    """For places in the phrase, the range in which a text's summary must have a key if the text holds the phrase."""
    keys = _keys(phrase)
    places = range(0, len(phrase) - 1, len(phrase) // _MAX_PROBES + 1)
    return [range(keys[at], keys[at] + (1 << 64 - _FILLED[min(len(phrase) - at, len(_FILLED)) - 1])) for at in places]


def may_hold(keys: Sequence[int], ranges: Sequence[range]) -> bool:
    for each in ranges:
        at = bisect_left(keys, each.start)
        if at == len(keys) or keys[at] >= each.stop:
            return False
    return True


def _keys(words: Sequence[int]) -> list[int]:
    spread = [word * _ODD % 2**64 for word in words] + [0] * (len(_PARTS) - 1)
    p, q, r, s, t, u, v, w = _PARTS
    rows = zip(*(spread[at:] for at in range(len(_PARTS))), strict=False)
    return [a & p | b & q | c & r | d & s | e & t | f & u | g & v | h & w for a, b, c, d, e, f, g, h in rows]
