"""Which kind of source a path is."""

import os
import re
from pathlib import Path

from bitkin.io.documents.delimited import Delimited, Lines
from bitkin.io.documents.folder import TextFolder, files_in
from bitkin.io.documents.source import Source, unpacked
from bitkin.io.formats import OTHERS, SUFFIXES

FORMATS = ("json", "parquet", "csv", "tsv")


def format_by_suffix(path: str) -> str | None:
    return SUFFIXES.get(Path(path.lower().removesuffix(".gz")).suffix[1:])


def parquet_parts(folder: str, names: list[str]) -> list[str]:
    return [os.path.join(folder, name) for name in names if name.lower().endswith(".parquet")]


def open_source(path: str, text_column: str, format: str | None, encoding: str | None) -> Source:
    """A `text_column` of "" asks for each line of a file, or each file of a folder."""
    if format and not (text_column and format in FORMATS):
        raise ValueError(
            f"format={format} does not apply; a table of texts is {', '.join(FORMATS)}"
        )
    parts = [path]
    if os.path.isdir(path):
        if not (names := files_in(path)):
            raise ValueError("the folder has no files")
        if not (text_column and (parts := parquet_parts(path, names))):
            return TextFolder(path, names, encoding)
        format = "parquet"
    elif not os.path.isfile(path) and os.path.exists(path):
        raise ValueError("texts are read more than once, so they must be in a file, not a pipe")
    elif (format := format or _format_of(path, bool(text_column), encoding)) is None:
        return _sized(Lines(path, encoding))
    if not text_column:
        raise ValueError(f"it is a {format} file, so --text needs the column that holds the texts")
    if format in ("csv", "tsv"):
        return _sized(Delimited(path, encoding, text_column))
    if encoding:
        raise ValueError(f"encoding={encoding} does not apply to {format}, which is always UTF-8")
    if format == "json":
        from bitkin.io.documents.json_lines import JsonLines

        return _sized(JsonLines(path))
    from bitkin.io.documents.parquet import Parquet

    return Parquet(path, parts)


def _format_of(path: str, is_table: bool, encoding: str | None) -> str | None:
    with unpacked(path) as file:
        head = file.read(1024)
    if not head:
        raise ValueError("the file is empty")
    if head.startswith(b"PAR1"):
        return "parquet"
    for signature, what in OTHERS.items():
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"it is {what}")
    if (format := format_by_suffix(path)) not in (None, *FORMATS):
        raise ValueError(
            f"it is a {format} file, and texts are read from JSON Lines, Parquet or CSV"
        )
    if format or not is_table:
        return format
    return "json" if not encoding and re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', head) else "csv"


def _sized(source: Source) -> Source:
    if not source.path.lower().endswith(".gz"):
        source.n_bytes = os.path.getsize(source.path)
    return source
