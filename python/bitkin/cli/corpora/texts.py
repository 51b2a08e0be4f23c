"""Texts, streamed into an index whose shingles stay on disk."""

import tempfile
import weakref
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from bitkin import _core
from bitkin._utils.matrices import Array
from bitkin._utils.progress import progress_bar
from bitkin._utils.threads import map_in_order
from bitkin.cli.corpora.base import (
    Corpus,
    Preview,
    best_first,
    highest_first,
    refuse_options,
    report_skipped,
)
from bitkin.cli.inputs import blaming
from bitkin.index import shard
from bitkin.index.text import TextIndex
from bitkin.io.documents.folder import TextFolder
from bitkin.io.documents.opening import open_source
from bitkin.io.documents.source import Batch, Source
from bitkin.search.sets.rows import SetRows, shingled
from bitkin.search.sets.spill import spilled
from bitkin.search.sets.unicode import Texts
from bitkin.storage.dataset import State

SIMILARITY = 0.8
NAME_HEADINGS = ("id", "name", "path", "url", "key")  # the first that a table has names its rows
SIZES = ("longest", "largest")  # in characters, and in bytes
MAX_READERS = 12  # each holds a batch several times over; further threads share the shingling
PREVIEW_CHARACTERS = 1500


class TextCorpus(Corpus):
    noun = "documents"

    def __init__(self, arguments: Namespace) -> None:
        refuse_options(arguments, "format names encoding ngram unit report", "texts")
        self._arguments, self._column = arguments, arguments.text or ""
        given = arguments.radius, arguments.similarity
        self.radius = 1 - (given[1] or SIMILARITY) if given[0] is None else given[0]
        if self.radius >= 1:
            raise ValueError("for texts, --radius is 1 - similarity, so it must be below 1")
        ngram = 5 if arguments.ngram is None else arguments.ngram
        self.index = TextIndex(ngram, unit=arguments.unit or "word")
        self._sources = [
            self._open(path) for path in filter(None, [*arguments.files, arguments.against])
        ]
        self._names: list[Any] = []
        self._merits: list[Any] = []
        self._n_inputs = self._n_blank = 0

        file = tempfile.TemporaryFile(prefix="bitkin-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        try:
            data = spilled(self._sets(), file)
        except OSError as error:
            if error.filename or not error.strerror:
                raise
            raise OSError(
                f"{error.strerror}, while writing shingles to {tempfile.gettempdir()}; "
                "TMPDIR names another folder"
            ) from None
        shard.update(self.index, lambda state: State(data, state.model))
        self.references = np.arange(self._n_inputs, data.n_rows)
        if arguments.keep in SIZES:
            self.order = highest_first(np.concatenate([[], *self._merits]))
        elif arguments.keep not in (None, "first"):
            self.order = best_first(
                pa.chunked_array(self._merits, pa.large_string()), arguments.keep
            )

    def _open(self, path: str) -> Source:
        with blaming(path):
            path = "/dev/stdin" if path == "-" else path
            return open_source(path, self._column, self._arguments.format, self._arguments.encoding)

    def _columns(self, source: Source, is_input: bool) -> dict[str, str]:
        """The heading for each role that a column of this source has."""
        keep, names, headings = self._arguments.keep, self._arguments.names, source.headings
        roles = {"text": "" if isinstance(source, TextFolder) else self._column}
        usual = [
            h for name in NAME_HEADINGS for h in headings if h.lower() == name and h != self._column
        ]
        if names or (names is None and usual):
            roles["names"] = names or usual[0]
        if is_input and keep not in (None, "first", *SIZES):
            roles["keep"] = keep
        return {role: _heading_for(role, wanted, headings) for role, wanted in roles.items()}

    def _sets(self) -> Iterator[SetRows]:
        n_cpus, sizes = _core.available_cpus(), [source.n_bytes for source in self._sources]
        n_readers = min(n_cpus, MAX_READERS)
        total = None if None in sizes else sum(filter(None, sizes))
        with progress_bar("reading", total, "B") as advance:
            for number, source in enumerate(self._sources):
                is_input = number < len(self._arguments.files)
                with blaming(source.path):
                    roles = self._columns(source, is_input)

                    def work(
                        batch: Batch, roles: dict[str, str] = roles
                    ) -> tuple[dict[str, Any], SetRows, int]:
                        columns = dict(zip(roles, batch.read(), strict=True))
                        texts = Texts.of_arrow(_without_nulls(columns["text"]))
                        sets = shingled(texts, self.index.state.model, -(-n_cpus // n_readers))
                        return columns, sets, batch.n_bytes

                    batches = source.batches(list(roles.values()))
                    for columns, sets, n_bytes in map_in_order(
                        work, batches, n_readers, n_readers + 2
                    ):
                        self._note(columns, sets, is_input)
                        advance(n_bytes)
                        yield sets
                for name, reason in getattr(source, "skipped", {}).items():
                    report_skipped(f"{source.path.rstrip('/')}/{name}", reason)

    def _note(self, columns: dict[str, Any], sets: SetRows, is_input: bool) -> None:
        texts, keep = columns["text"], self._arguments.keep
        self._names.append(columns["names"] if "names" in columns else len(texts))
        if not is_input:
            return
        self._n_inputs += len(texts)
        self._n_blank += int((np.diff(sets.columns["member_starts"]) == 0).sum())
        if keep in SIZES:
            from pyarrow import compute

            measure = compute.utf8_length if keep == "longest" else compute.binary_length
            self._merits.append(measure(texts).fill_null(0).to_numpy())
        elif "keep" in columns:
            self._merits.append(columns["keep"])

    @property
    def has_names(self) -> bool:
        return not all(isinstance(names, int) for names in self._names)

    def names(self, ids: Array) -> list[str | None]:
        """Arrow's `take` would join the batches' names into one copy first."""
        found = np.full(len(ids), None, object)
        starts = np.cumsum([0, *(n if isinstance(n, int) else len(n) for n in self._names)])
        order = ids.argsort()
        for names, start, places in zip(
            self._names,
            starts,
            np.split(order, ids[order].searchsorted(starts[1:-1])),
            strict=False,
        ):
            if len(places) and not isinstance(names, int):
                found[places] = names.take(ids[places] - start).to_pylist()
        listed: list[str | None] = found.tolist()
        return listed

    def notes(self) -> list[str]:
        return [f"{self._n_blank:,} have no word, and match nothing"] * bool(self._n_blank)

    def copy_without(self, dropped: Array, target: str) -> None:
        is_kept = np.ones(self._n_inputs, bool)
        is_kept[dropped] = False
        with blaming(self._sources[0].path):
            self._sources[0].copy(is_kept, target)

    def previews(self, ids: Array) -> list[Preview]:
        previews, first = [], 0
        for source in self._sources:
            for batch in source.batches([self._columns(source, False)["text"]]):
                (texts,) = batch.read()
                for row in ids[slice(*ids.searchsorted([first, first + len(texts)]))] - first:
                    text = texts[row].as_py() or ""
                    previews.append(Preview(f"{len(text):,} characters", text[:PREVIEW_CHARACTERS]))
                first += len(texts)
        return previews


def _heading_for(role: str, wanted: str, headings: list[str]) -> str:
    """Letter case matters only where it tells two headings apart."""
    found = [h for h in headings if h == wanted] or [
        h for h in headings if h.lower() == wanted.lower()
    ]
    if len(found) != 1:
        known = ", ".join(map(repr, filter(None, headings)))[:300]
        raise ValueError(
            f"it has {'two columns' if found else 'no column'} {wanted!r} for --{role}"
            + (known and f"; its columns are {known}")
        )
    return found[0]


def _without_nulls(texts: Any) -> Any:
    return texts.fill_null("") if texts.null_count else texts
