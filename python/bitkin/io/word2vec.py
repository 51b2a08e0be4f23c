"""word2vec's text and binary files, and fastText's .vec: a count and a length, then word rows."""

import re
from itertools import islice

import numpy as np

from bitkin.io.rows import Buffer, Options, Rows, mapped
from bitkin.io.shape import MAX_COLUMNS, Shape
from bitkin.io.text import Dialect, Text

_HEADER = re.compile(rb"\s*+(\d{1,18}) ++(\d{1,18}) *+(?:\r\n|\r|\n)")
_TEXT_ROW = re.compile(rb"\s*+[^ ]++ [-+.,\w \t]++(?:[\r\n]|\Z)")


def read_word2vec(path: str, options: Options) -> Rows:
    text = Text(path, options.encoding)
    header = _HEADER.match(text.buffer, text.start)
    if header is None or not 0 < int(header[2]) <= MAX_COLUMNS:
        raise ValueError(
            f"line 1 does not give a number of words and a length of 1 to {MAX_COLUMNS}. If the "
            "file is not word2vec's, name its format=NAME"
        )
    n_words, dim = int(header[1]), int(header[2])
    start = text.buffer[header.end() : header.end() + 4096]
    if not _TEXT_ROW.match(text.buffer, header.end()) or re.search(rb"[\0-\x08]", start):
        return _read_binary(mapped(path), header.end(), n_words, dim, options)

    from bitkin.io.tables import read_words

    sample = tuple(islice(text.records(Dialect(" ")), 1, 3))
    rows = read_words(text, Shape(Dialect(" "), dim + 1, None, sample), options)
    if len(rows) != n_words:
        raise _miscounted(n_words, len(rows))
    return rows


def _miscounted(n_words: int, n_found: int) -> ValueError:
    cause = ": the file is cut short" * (n_found < n_words)
    return ValueError(f"line 1 promises {n_words:,} words, but there are {n_found:,}{cause}")


def _read_binary(buffer: Buffer, at: int, n_words: int, dim: int, options: Options) -> Rows:
    if options.decimal:
        raise ValueError("decimal= does not apply to a binary file")
    words, starts, size = [], [], 4 * dim
    last_space = len(buffer) - size
    while last_space > at and (space := buffer.find(b" ", at, last_space)) >= 0:
        words.append(buffer[at:space])
        starts.append(space + 1)
        at = space + 1 + size
    if len(words) != n_words or n_words == 0:
        raise _miscounted(n_words, len(words))
    if buffer[at : at + 64].strip():
        raise ValueError(f"more follows the {n_words:,} words that line 1 promises")
    windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(buffer, np.uint8), size)
    # The original tool cuts long words at a byte count, even inside a character.
    return Rows(
        windows[starts].view("<f4"),
        lambda: [
            word.lstrip(b"\n").decode(options.encoding or "utf-8", "replace") for word in words
        ],
        metric="cosine",
    )
