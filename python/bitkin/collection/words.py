"""Ranking texts by BM25, through SQLite's FTS5."""

import re
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import pairwise
from sqlite3 import Connection
from unicodedata import category, ucd_3_2_0

import numpy as np

from bitkin._utils.matrices import Array

SCHEMA = """CREATE VIRTUAL TABLE words USING fts5(
    text, content = '', tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
)"""
# Thai, Lao, Myanmar, Khmer, kana and Han, which have no spaces. Each character counts as a word.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]+)"
)
MAX_TERM_SHARE = 0.5  # FTS5 gives no weight to a word that more of the texts have


def _normalised(text: str) -> str:
    """Removing a text needs the words that it was added with, so the Unicode version is fixed."""
    return ucd_3_2_0.normalize("NFKC", text)


def _indexed(texts: Iterable[tuple[int, str | None]]) -> Iterable[tuple[int, str]]:
    for id, text in texts:
        if text and not text.isascii():
            text = _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", _normalised(text))
        if text is not None:
            yield id, text


def add(connection: Connection, texts: Iterable[tuple[int, str | None]]) -> None:
    connection.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", _indexed(texts))


def remove(connection: Connection, texts: Iterable[tuple[int, str]]) -> None:
    statement = "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)"
    connection.executemany(statement, _indexed(texts))


def forget_removed(connection: Connection) -> None:
    """FTS5 otherwise keeps a removed text's words, marked as removed, for as long as it likes."""
    connection.execute("INSERT INTO words (words) VALUES ('delete-all')")
    add(connection, connection.execute("SELECT id, text FROM records WHERE text IS NOT NULL"))


def _terms(text: str) -> list[str]:
    """Quoted, and with only letters, marks and digits, so that no text is read as FTS5's syntax."""
    letters = "".join(c if category(c)[0] in "LNM" else " " for c in _normalised(text))
    terms: list[str] = []
    for at, run in enumerate(_UNSPACED.split(letters)):
        terms += (list(map(" ".join, pairwise(run))) or [run]) if at % 2 else run.split()
    return [f'"{term}"' for term in {term.lower(): term for term in terms}.values()]


def best(
    connection: Connection,
    text: str,
    k: int,
    n_rows: int,
    eligible: Callable[[Array], Array] | None,
) -> list[int]:
    """The ids of up to k texts that have any of its words, best first."""
    terms, limit = _terms(text), int(MAX_TERM_SHARE * n_rows)
    beyond = "SELECT 1 FROM words WHERE words MATCH ? LIMIT 1 OFFSET ?"
    # Scoring every text that has "the" would take most of the time, and add nothing to any score.
    rare = [term for term in terms if not connection.execute(beyond, (term, limit)).fetchall()]
    if not terms:
        return []
    statement = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words), rowid LIMIT ?"
    found: list[int] = []
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement, (" OR ".join(rare or terms), -1 if eligible else k))
        while len(found) < k and (rows := cursor.fetchmany(1024)):
            ids = np.array(rows, np.int64).ravel()
            found += (ids[eligible(ids)] if eligible else ids).tolist()
    return found[:k]
