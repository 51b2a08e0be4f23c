"""Changing the shards' rows: their ids, their places, and what all models learn or forget."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import dask
import numpy as np

from bitkin._utils.matrices import Array, Csr, take_rows, to_library
from bitkin.distributed import pieces, verbs
from bitkin.distributed.cluster import Call
from bitkin.distributed.shards import Shards
from bitkin.distributed.worker import Change
from bitkin.index import shard
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.index.forgetting import Removed, may_hold_old_rows
from bitkin.index.hashed import HashIndex
from bitkin.index.ids import check_names, id_taken_error, new_ids
from bitkin.tuning.maintenance import CALIBRATION_SHARE, training_size


class Write:
    """One add, upsert or removal. The index takes up `empty` and `next_id` only if it succeeds."""

    def __init__(self, shards: Shards, empty: Index[Any], next_id: int) -> None:
        self.shards, self.empty, self.next_id = shards, copy.copy(empty), next_id
        self.changes: dict[int, list[Change]] = {number: [] for number in range(len(shards))}
        self.sizes = [each.n_rows for each in shards.all]
        if isinstance(empty, HashIndex) and may_hold_old_rows(empty.state.model):
            self._change_models(verbs.catch_up, sum(self.sizes) != next_id)

    def remove(self, ids: Array, places: Sequence[Array]) -> None:
        """`places` has, for each shard, where in `ids` its own are."""
        self._forget(ids)
        for changes, own in zip(self.changes.values(), places, strict=True):
            if len(own):
                changes.append(Change(verbs.remove, (ids[own],)))
        self.shards.change(self.changes)

    def _forget(self, ids: Array) -> None:
        """A row of one shard may have a copy in every shard's model, and in the manifest's."""
        if not len(ids) or not isinstance(self.empty, ApproximateIndex):
            return
        if verbs.may_copy_rows(self.empty) or any(self.shards.ask(verbs.may_copy_rows)):
            removed = Removed.union(self.shards.ask(verbs.about_to_go, ids))
            self._change_models(verbs.forget, removed)

    def _change_models(self, verb: Callable[..., tuple[Index[Any], None]], argument: Any) -> None:
        self.empty = verb(self.empty, argument)[0]
        for changes in self.changes.values():
            changes.append(Change(verb, (argument,)))

    def from_memory(self, X: Any, given_ids: Any, names: Any, replace: bool) -> Array:
        rows = self._accepted(X)
        ids, homes = self._ids(given_ids, rows.shape[0], replace)
        names = None if names is None else check_names(names, len(ids))
        self._forget(ids[homes >= 0])
        new = np.flatnonzero(homes < 0)
        homes[new] = np.arange(len(self.sizes)).repeat(pieces.shares(self.sizes, len(new)))
        self._fit_first(len(ids), lambda step: ([pieces.sample(step, rows)], []))
        row_bytes = (
            8 * len(rows.values) // max(len(ids), 1) if isinstance(rows, Csr) else rows[:1].nbytes
        )
        step = max(1, pieces.PIECE_BYTES // (row_bytes + 8))
        for number, changes in self.changes.items():
            own = np.flatnonzero(homes == number)
            for part in (own[at : at + step] for at in range(0, len(own), step)):
                span = slice(part[0], part[-1] + 1) if part[-1] - part[0] < len(part) else part
                labels = None if names is None else names[span]
                changes.append(
                    Change(
                        pieces.add_literal, (ids[span], labels, to_library(take_rows(rows, span)))
                    )
                )
        return self._commit(ids)

    def from_dask(self, X: Any, given_ids: Any, names: Any) -> Array:
        with dask.config.set(scheduler=self.shards.cluster.client):
            X = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
            self._accepted(X[:1].compute())
        ids, _ = self._ids(given_ids, X.shape[0], replace=False)
        names = None if names is None else check_names(names, len(ids))
        step = max(1, pieces.PIECE_BYTES * len(ids) // max(X.nbytes, 1))
        spans = list(pieces.spans(pieces.shares(self.sizes, len(ids)), range(0, len(ids), step)))

        def samples(step: int) -> tuple[list[Any], list[Any]]:
            return [], [
                Call(self._place(n), pieces.sample, (step,), [X[span]]) for n, span in spans
            ]

        self._fit_first(len(ids), samples)
        for number, span in spans:
            label = f"counting from row {span.start}"
            arguments = label, _compact(ids[span]), None if names is None else names[span]
            self.changes[number].append(Change(pieces.add_outside, arguments, X[span]))
        return self._commit(ids)

    def from_files(self, paths: list[str], options: dict[str, Any]) -> Array:
        def survey() -> list[pieces.Survey]:
            places = [self._place(at % len(self.sizes)) for at in range(len(paths))]
            calls = [
                Call(at, pieces.survey, (path, options))
                for at, path in zip(places, paths, strict=True)
            ]
            return self.shards.cluster.run(calls)

        surveys = self.shards.surely(survey)
        for path, found in zip(paths, surveys, strict=True):
            if (found.conventions, found.ids is None) != (
                surveys[0].conventions,
                surveys[0].ids is None,
            ):
                raise ValueError(
                    f"{path} and {paths[0]} differ in their columns or their numbering"
                )
            try:
                self._accepted(found.first_row)
            except (ValueError, TypeError) as error:
                raise type(error)(f"{path}: {error}") from None
        own_ids = [found.ids for found in surveys if found.ids is not None]
        starts = np.cumsum([0, *(found.n_rows for found in surveys)]).tolist()
        ids, _ = self._ids(np.concatenate(own_ids) if own_ids else None, starts[-1], replace=False)
        sources = []
        for number, span in pieces.spans(pieces.shares(self.sizes, len(ids)), starts):
            file = int(np.searchsorted(starts, span.start, "right")) - 1
            inside = slice(span.start - starts[file], span.stop - starts[file])
            sources.append((number, span, pieces.FileRows(paths[file], options, inside)))

        def samples(step: int) -> tuple[list[Any], list[Any]]:
            return [], [Call(self._place(n), pieces.sample, (step, rows)) for n, _, rows in sources]

        self._fit_first(len(ids), samples)
        for number, span, rows in sources:
            label = f"{rows.path}, counting from row {rows.span.start}"
            self.changes[number].append(
                Change(pieces.add_outside, (label, _compact(ids[span]), None, rows))
            )
        return self._commit(ids)

    def fit(
        self, y: Any, n_rows: int | None, parts: Callable[[], tuple[list[Any], list[Any]]]
    ) -> None:
        """Learn on one worker, from rows in hand and rows that other calls give."""

        def work() -> Any:
            in_hand, calls = parts()
            inputs = self.shards.cluster.start(calls)
            call = Call(self._place(0), verbs.learn, (self.empty, y, n_rows, *in_hand), inputs)
            return self.shards.cluster.run([call])[0]

        self.empty = self.shards.surely(work)
        for changes in self.changes.values():
            changes.append(Change(verbs.adopt, (self.empty,)))

    def _fit_first(self, n_new: int, samples: Callable[[int], tuple[list[Any], list[Any]]]) -> None:
        if not isinstance(self.empty, ApproximateIndex) or self.empty.is_trained or not n_new:
            return
        data, model = self.empty.state
        each = (sum(self.sizes) + n_new) // len(self.sizes)
        # Distances between codes, or under a learned kernel, compare only under one model.
        must_share = (
            not model.router.traits.rescores or getattr(self.empty, "metric", "") == "kernel"
        )
        if must_share and n_new < model.router.traits.min_training_rows:
            raise ValueError(
                f"all shards must share one hasher, and {n_new} rows are too few to learn it "
                f"from; call fit first, or add at least {model.router.traits.min_training_rows}"
            )
        if must_share or model.can_train(n_new // len(self.sizes)):
            step = max(1, n_new // training_size(model, data.layout.dim, each))
            self.fit(None, max(each, 1), lambda: samples(step))

    def _place(self, number: int) -> str:
        return str(self.shards.all[number].worker)

    def _accepted(self, X: Any) -> Any:
        """The first rows settle the shape for every shard."""
        return shard.accept(self.empty, X)

    def _ids(self, given: Any, n_rows: int, replace: bool) -> tuple[Array, Array]:
        """The ids, and the shard that holds each already, or -1."""
        homes = np.full(n_rows, -1, np.int32)
        ids = new_ids(given, n_rows, self.next_id)[0]
        if n_rows and int(ids.min()) < self.next_id:
            for number, places in enumerate(self.shards.ask(verbs.held, ids)):
                homes[places] = number
        if not replace and (homes >= 0).any():
            raise id_taken_error(ids, homes >= 0)
        return ids, homes

    def _commit(self, ids: Array) -> Array:
        if isinstance(self.empty, ApproximateIndex) and len(ids) > CALIBRATION_SHARE * sum(
            self.sizes
        ):
            for changes in self.changes.values():
                changes.append(Change(verbs.settle, ()))
        self.shards.change(self.changes)
        if len(ids):
            self.next_id = max(self.next_id, int(ids.max()) + 1)
        return ids


def _compact(ids: Array) -> Sequence[int] | Array:
    return range(int(ids[0]), int(ids[-1]) + 1) if (np.diff(ids) == 1).all() else ids
