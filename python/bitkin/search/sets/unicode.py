"""Normalised text for the core, which reads each code point's role from a table.

A text is NFKC-normalised and case-folded. For nearly every code point that is a look-up in the
table. Only a text with one that depends on its neighbours, or that becomes several, is normalised
whole, here.
"""

import unicodedata
from typing import Any, NamedTuple, Self

import numpy as np

from bitkin import _core
from bitkin._utils.matrices import Array

# In the scripts whose characters' names start so, words are written without spaces.
UNSPACED = (
    "CJK ",
    "IDEOGRAPHIC ",
    "HIRAGANA ",
    "KATAKANA",
    "YI ",
    "THAI ",
    "LAO ",
    "KHMER ",
    "MYANMAR ",
    "TIBETAN ",
)
HANGUL_VOWELS_AND_FINALS = range(0x1161, 0x11C3)  # they join the letter before them

# Entries are filled as they are met. Threads take no lock, and at worst fill one twice.
_table = np.zeros(_core.CODE_POINTS, np.uint32)
_described: set[int] = set()


class Texts(NamedTuple):
    """UTF-8 texts, end to end."""

    starts: Array
    data: Array

    @classmethod
    def of_bytes(cls, texts: list[bytes]) -> Self:
        starts = np.zeros(len(texts) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)), out=starts[1:])
        return cls(starts, np.frombuffer(b"".join(texts), np.uint8))

    @classmethod
    def of_strings(cls, texts: list[str]) -> Self:
        return cls.of_bytes([text.encode(errors="surrogatepass") for text in texts])

    @classmethod
    def of_arrow(cls, array: Any) -> Self:
        """A view of a large_string or large_binary array that has no nulls."""
        _, starts, data = array.buffers()
        return cls(
            np.frombuffer(starts, np.int64, len(array) + 1, 8 * array.offset).copy(),
            np.frombuffer(data or b"", np.uint8),
        )


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _entry(character: str) -> int:
    folded, base = _normalised(character), unicodedata.normalize("NFKD", character)[0]
    joins = unicodedata.category(base)[0] == "M" or ord(base) in HANGUL_VOWELS_AND_FINALS
    flags = 0
    if joins or len(folded) != 1 or _normalised(folded) != folded:
        folded, flags = character, _core.NEEDS_CONTEXT
    # Marks count as letters, since they are the vowels of many scripts.
    if not (folded.isalnum() or folded == "_" or unicodedata.category(folded)[0] == "M"):
        return flags
    is_alone = unicodedata.name(folded, "").startswith(UNSPACED)
    return ord(folded) | flags | _core.STANDS_ALONE * is_alone


def _describe(texts: Texts) -> bool:
    """Fills the table for these texts, and returns whether any needs to be normalised whole."""
    points = _core.code_points(*texts)
    for point in {*points, *range(128)} - _described:
        _table[point] = _entry(chr(point))
        _described.add(point)
    return bool((_table[points] & _core.NEEDS_CONTEXT).any())


def prepared(texts: Texts) -> tuple[Array, Array, Array]:
    """The starts and bytes of equivalent texts, and the table by which the core reads them."""
    if not _describe(texts):
        return *texts, _table
    starts, data = texts
    sizes, end = np.diff(starts), starts[0]
    pieces: list[Any] = []
    for number in _core.texts_needing_context(starts, data, _table):
        own = data[starts[number] : starts[number + 1]].tobytes()
        whole = _normalised(own.decode(errors="replace")).encode()
        pieces += data[end : starts[number]].data, whole
        sizes[number], end = len(whole), starts[number + 1]
    data = np.frombuffer(b"".join([*pieces, data[end : starts[-1]].data]), np.uint8)
    _describe(texts := Texts(np.append(0, sizes.cumsum()), data))
    return *texts, _table
