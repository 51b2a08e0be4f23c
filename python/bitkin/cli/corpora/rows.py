"""Hashes, fingerprints and vectors, from data files or from an index."""

import copy
import os
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from bitkin._utils.matrices import Array, is_sparse
from bitkin._utils.metrics import COSINE, HAMMING, JACCARD
from bitkin.cli import indexes
from bitkin.cli.corpora.base import Corpus, best_first, refuse_options
from bitkin.cli.inputs import READING, blaming, check_nothing_to_read, holds_codes, read_rows
from bitkin.file.archive import is_index
from bitkin.index.factory import load
from bitkin.io.documents.delimited import Lines
from bitkin.io.documents.folder import files_in
from bitkin.io.documents.opening import FORMATS, format_by_suffix, parquet_parts
from bitkin.io.documents.source import strings
from bitkin.io.rows import Rows

BY_LINE = (None, "json", "csv", "tsv", "hex", "fps", "glove", "svmlight")


class RowCorpus(Corpus):
    noun = "rows"

    def __init__(self, arguments: Namespace) -> None:
        refuse_options(arguments, f"{READING} metric renumber", "hashes or vectors")
        if arguments.radius is None and arguments.similarity is None:
            raise ValueError("hashes and vectors need --radius or --similarity; texts need --text")
        if arguments.keep in ("longest", "largest"):
            raise ValueError("for hashes or vectors, --keep is first or a column")
        self._arguments = arguments = copy.copy(arguments)
        self._path, *others = arguments.files
        by_column = arguments.keep not in (None, "first")
        if by_column and (arguments.labels or any(map(is_index, arguments.files))):
            raise ValueError("--keep COLUMN reads a data file's column, in place of --labels")
        arguments.labels = arguments.keep if by_column else arguments.labels
        self._is_index = is_index(self._path)
        if (
            arguments.write_clean
            and not self._is_index
            and self._format() not in (*BY_LINE, "npy", "parquet")
        ):
            raise ValueError(
                f"--write-clean cannot write {self._format()}; it takes text files, "
                "Parquet, .npy and indexes"
            )

        files: list[tuple[Rows, Array]] = []
        if self._is_index:
            if not others and not arguments.against:
                check_nothing_to_read(arguments)
            self.index = load(self._path, mmap=True)
            if arguments.metric not in (
                None,
                self._metric,
                self._metric == "tanimoto" and "jaccard",
            ):
                raise ValueError(f"{self._path} was built with --metric {self._metric}")
        else:
            try:
                rows = read_rows(self._path, arguments)
            except ValueError as error:
                is_table = self._format() in (None, *FORMATS)
                raise ValueError(
                    f"{error}{'. If it holds texts, pass --text COLUMN' * is_table}"
                ) from None
            with blaming(self._path):
                self.index = indexes.new_index(rows, self._metric_of(rows), arguments.bits)
                files.append((rows, indexes.add_rows(self.index, rows, arguments.renumber)))
        self.radius = self._radius()
        files += [self._add(path, arguments.renumber) for path in others]
        self._first_file = files[0] if arguments.write_clean and not self._is_index else None
        if by_column:
            self.order = _order_by_labels(files, arguments.keep)
        if arguments.against:
            self.references = self._add(arguments.against, renumber=True)[1]

    @property
    def _metric(self) -> str:
        return self.index.state.data.layout.metric.name

    def _metric_of(self, rows: Rows) -> str:
        given = self._arguments.metric
        if not (given or rows.metric or holds_codes(rows)):
            if rows.data.dtype == np.uint8 and not is_sparse(rows.data):
                given = HAMMING.name
            elif self._arguments.similarity is not None:
                given = COSINE.name
        return indexes.metric_of(rows, given)

    def _radius(self) -> float:
        radius, similarity = self._arguments.radius, self._arguments.similarity
        metric = self.index.state.data.layout.metric
        is_similarity = bool(metric.weights) or metric in (COSINE, JACCARD)
        if similarity is not None and not is_similarity:
            raise ValueError(
                f"the metric {metric.name} has no --similarity; pass --radius, or another --metric"
            )
        if radius is not None and radius >= 1 and is_similarity:
            raise ValueError(
                f"under {metric.name.title()}, --radius is 1 - similarity, so it must be below 1"
            )
        return float(1 - similarity if radius is None else radius)

    def _add(self, path: str, renumber: bool) -> tuple[Rows, Array]:
        if is_index(path):
            raise ValueError(f"{path} is an index, which only the first input can be")
        rows = read_rows(path, self._arguments, self.index)
        with blaming(path):
            return rows, indexes.add_rows(self.index, rows, renumber)

    def _format(self) -> str | None:
        format: str | None = self._arguments.format or format_by_suffix(self._path)
        return "parquet" if os.path.isdir(self._path) else format

    def copy_without(self, dropped: Array, target: str) -> None:
        if self._first_file is None:
            (clean := copy.copy(self.index)).remove(np.append(dropped, self.references))
            return clean.save(target)
        rows, ids = self._first_file
        is_kept = ~np.isin(ids, dropped)
        with blaming(self._path):
            if self._format() == "npy":
                with open(target, "xb") as file:
                    return np.save(file, np.load(self._path, "r")[is_kept])
            if self._format() == "parquet":
                from bitkin.io.documents.parquet import Parquet

                is_folder = os.path.isdir(self._path)
                parts = (
                    parquet_parts(self._path, files_in(self._path)) if is_folder else [self._path]
                )
                Parquet(self._path, parts).copy(is_kept, target)
            else:
                _DataLines(self._path, self._arguments.encoding, len(ids)).copy(is_kept, target)
        self._check_copy(rows, is_kept, target)

    def _check_copy(self, rows: Rows, is_kept: Array, target: str) -> None:
        """The readers pass over titles and totals, so lines and rows need not match one to one."""
        arguments = copy.copy(self._arguments)
        arguments.names_file = None
        try:
            copied, kept = read_rows(target, arguments, self.index).data, rows.data[is_kept]
            is_same = copied.shape == kept.shape and not (copied != kept).sum()
        except ValueError:
            is_same = not is_kept.any()
        if not is_same:
            raise ValueError(
                f"{self._path}: --write-clean needs one row on each line, after any header; "
                "save it so, or as Parquet"
            )


class _DataLines(Lines):
    """The records are the last lines that are neither blank nor comments."""

    def __init__(self, path: str, encoding: str | None, n_rows: int) -> None:
        super().__init__(path, encoding)
        self._n_headers = 0
        self._n_headers = max(0, sum(bool(cells) for _, cells in self._records()) - n_rows)

    def _records(self) -> Iterator[tuple[str, list[str] | None]]:
        n_seen = 0
        for line, cells in super()._records():
            is_data = bool(cells) and not line.startswith("#")
            n_seen += is_data
            yield line, cells if is_data and n_seen > self._n_headers else None


def _order_by_labels(files: list[tuple[Rows, Array]], column: str) -> Array:
    import pyarrow as pa

    labels: list[Any] = [rows.labels for rows, _ in files]
    cells = pa.chunked_array(
        [strings(None if v is None else str(v) for v in own.tolist()) for own in labels]
    )
    return np.asarray(np.concatenate([ids for _, ids in files])[best_first(cells, column)])
