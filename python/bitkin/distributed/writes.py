"""One write to a sharded index: its rows' ids and shards, and what the models learn or forget."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import dask
import numpy as np

from bitkin._utils.matrices import Array, Csr, take_rows, to_library
from bitkin.distributed import partitioning, tasks
from bitkin.distributed.cluster import Call
from bitkin.distributed.partitioning import FileRows, FileSummary, rows_per_shard, sample, spans
from bitkin.distributed.shards import Shards
from bitkin.distributed.worker import Change
from bitkin.index import shard
from bitkin.index.approximate import ApproximateIndex
from bitkin.index.base import Index
from bitkin.index.forgetting import Removed, may_hold_old_rows
from bitkin.index.hashed import HashIndex
from bitkin.index.ids import check_names, id_taken_error, new_ids
from bitkin.tuning.maintenance import CALIBRATION_SHARE, training_size

# Rows to train on: batches that the client holds, and calls that read batches on the workers.
type TrainingRows = tuple[list[Any], list[Call]]


class Write:
    """One add, upsert, removal or fit. It collects each shard's changes, then makes them together.

    It works on its own `empty` and `next_id`, which the ShardedIndex takes only if it succeeds.
    """

    def __init__(self, shards: Shards, empty: Index[Any], next_id: int) -> None:
        self.shards, self.empty, self.next_id = shards, copy.copy(empty), next_id
        self.changes: dict[int, list[Change]] = {number: [] for number in range(len(shards))}
        self.sizes = [each.n_rows for each in shards.primaries]
        if isinstance(empty, HashIndex) and may_hold_old_rows(empty.state.model):
            self._change_models(tasks.forget_old_rows, sum(self.sizes) != next_id)

    # Adding

    def from_memory(self, X: Any, given_ids: Any, names: Any, replace: bool) -> Array:
        rows = shard.accept(self.empty, X)
        names = None if names is None else check_names(names, rows.shape[0])
        ids, shard_of = self._ids(given_ids, rows.shape[0], replace)
        self._forget(ids[shard_of >= 0])
        new = np.flatnonzero(shard_of < 0)
        shard_of[new] = np.arange(len(self.sizes)).repeat(rows_per_shard(self.sizes, len(new)))
        self._train_if_needed(len(ids), lambda step: ([sample(step, rows)], []))
        row_bytes = (8 * len(rows.values) if isinstance(rows, Csr) else rows.nbytes) // max(
            len(ids), 1
        )
        step = max(1, partitioning.MAX_MESSAGE_BYTES // (row_bytes + 8))
        for number, changes in self.changes.items():
            own = np.flatnonzero(shard_of == number)
            for part in (own[at : at + step] for at in range(0, len(own), step)):
                span = slice(part[0], part[-1] + 1) if part[-1] - part[0] < len(part) else part
                own_names = None if names is None else names[span]
                own_rows = to_library(take_rows(rows, span))
                changes.append(Change(tasks.upsert, (ids[span], own_names, own_rows)))
        return self._commit_rows(ids)

    def from_dask(self, X: Any, given_ids: Any, names: Any) -> Array:
        X = self._accept_dask(X)
        names = None if names is None else check_names(names, X.shape[0])
        ids, _ = self._ids(given_ids, X.shape[0], replace=False)
        step = max(1, partitioning.MAX_MESSAGE_BYTES * len(ids) // max(X.nbytes, 1))
        parts = list(spans(rows_per_shard(self.sizes, len(ids)), range(0, len(ids), step)))

        def samples(step: int) -> TrainingRows:
            return [], [Call(self._address(n), sample, (step,), [X[span]]) for n, span in parts]

        self._train_if_needed(len(ids), samples)
        for number, span in parts:
            label = f"counting from row {span.start}"
            arguments = label, _as_range(ids[span]), None if names is None else names[span]
            self.changes[number].append(Change(tasks.add_from_source, arguments, X[span]))
        return self._commit_rows(ids)

    def from_files(self, paths: list[str], options: dict[str, Any]) -> Array:
        files = self._accept_files(paths, options)
        own_ids = [file.ids for file in files if file.ids is not None]
        starts = np.cumsum([0, *(file.n_rows for file in files)]).tolist()
        ids, _ = self._ids(np.concatenate(own_ids) if own_ids else None, starts[-1], replace=False)
        parts = []
        for number, span in spans(rows_per_shard(self.sizes, len(ids)), starts):
            at = int(np.searchsorted(starts, span.start, "right")) - 1
            in_file = slice(span.start - starts[at], span.stop - starts[at])
            parts.append((number, span, FileRows(paths[at], options, in_file)))

        def samples(step: int) -> TrainingRows:
            return [], [Call(self._address(n), sample, (step, rows)) for n, _, rows in parts]

        self._train_if_needed(len(ids), samples)
        for number, span, rows in parts:
            label = f"{rows.path}, counting from row {rows.span.start}"
            arguments = label, _as_range(ids[span]), None, rows
            self.changes[number].append(Change(tasks.add_from_source, arguments))
        return self._commit_rows(ids)

    def _accept_dask(self, X: Any) -> Any:
        """Check a Dask array's first row, and return the array with its chunks' sizes known."""
        with dask.config.set(scheduler=self.shards.cluster.client):
            X = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
            shard.accept(self.empty, X[:1].compute())
        return X

    def _accept_files(self, paths: list[str], options: dict[str, Any]) -> list[FileSummary]:
        """Have the workers read the files, and check that they suit the index and one another."""

        def summarize() -> list[FileSummary]:
            read, n_shards = partitioning.summarize_file, len(self.sizes)
            return self.shards.cluster.run(
                [Call(self._address(n % n_shards), read, (p, options)) for n, p in enumerate(paths)]
            )

        files = self.shards.with_retries(summarize)
        for path, file in zip(paths, files, strict=True):
            if (file.conventions, file.ids is None) != (files[0].conventions, files[0].ids is None):
                raise ValueError(
                    f"{path} and {paths[0]} differ in their columns or their numbering"
                )
            try:
                shard.accept(self.empty, file.first_row)
            except (ValueError, TypeError) as error:
                raise type(error)(f"{path}: {error}") from None
        return files

    def _ids(self, given: Any, n_rows: int, replace: bool) -> tuple[Array, Array]:
        """The rows' ids, and for each the shard that holds it already, or -1."""
        shard_of = np.full(n_rows, -1, np.int32)
        ids = new_ids(given, n_rows, self.next_id)[0]
        if n_rows and int(ids.min()) < self.next_id:
            for number, positions in enumerate(self.shards.ask(tasks.own_positions, ids)):
                shard_of[positions] = number
        if not replace and (shard_of >= 0).any():
            raise id_taken_error(ids, shard_of >= 0)
        return ids, shard_of

    def _commit_rows(self, ids: Array) -> Array:
        is_large = len(ids) > CALIBRATION_SHARE * sum(self.sizes)
        if is_large and isinstance(self.empty, ApproximateIndex):
            self._change_all(Change(tasks.retrain_if_unbalanced, ()))
        self.shards.change(self.changes)
        if len(ids):
            self.next_id = max(self.next_id, int(ids.max()) + 1)
        return ids

    # Removing

    def remove(self, ids: Array, positions: Sequence[Array]) -> None:
        """`positions` says, for each shard, where in `ids` its own are."""
        self._forget(ids)
        for changes, own in zip(self.changes.values(), positions, strict=True):
            if len(own):
                changes.append(Change(tasks.remove, (ids[own],)))
        self.shards.change(self.changes)

    def _forget(self, ids: Array) -> None:
        """A row of one shard may have a copy in every shard's model, and in the manifest's."""
        if not len(ids) or not isinstance(self.empty, ApproximateIndex):
            return
        if tasks.may_copy_rows(self.empty) or any(self.shards.ask(tasks.may_copy_rows)):
            removed = Removed.union(self.shards.ask(tasks.sketch_rows, ids))
            self._change_models(tasks.forget, removed)

    # Training

    def fit(self, X: Any, y: Any) -> None:
        is_dask = dask.is_dask_collection(X)

        def rows() -> TrainingRows:
            return ([], [Call(self._address(0), sample, (1,), [X])]) if is_dask else ([X], [])

        if isinstance(self.empty, ApproximateIndex):
            self._train(y, sum(self.sizes) // len(self.sizes) or None, rows)
            self.shards.change(self.changes)
        elif is_dask:  # an exact index has nothing to learn, and only checks the codes
            self._accept_dask(X)
        else:
            shard.accept(self.empty, X)

    def _train(self, y: Any, shard_size: int | None, rows: Callable[[], TrainingRows]) -> None:
        """Train on one worker. `rows` is called at each attempt, since workers may be replaced."""

        def work() -> Any:
            batches, calls = rows()
            inputs = self.shards.cluster.start(calls)
            arguments = self.empty, y, shard_size, *batches
            call = Call(self._address(0), tasks.train, arguments, inputs)
            return self.shards.cluster.run([call])[0]

        self.empty = self.shards.with_retries(work)
        self._change_all(Change(tasks.adopt_model, (self.empty,)))

    def _train_if_needed(self, n_new: int, samples: Callable[[int], TrainingRows]) -> None:
        """Train an untrained index once for all shards. `samples(step)` gives 1 row in `step`."""
        if not isinstance(self.empty, ApproximateIndex) or self.empty.is_trained or not n_new:
            return
        data, model = self.empty.state
        traits, shard_size = model.router.traits, (sum(self.sizes) + n_new) // len(self.sizes)
        # Distances between codes, or under a learned kernel, compare only under one model.
        must_share = not traits.rescores or getattr(self.empty, "metric", "") == "kernel"
        if must_share and n_new < traits.min_training_rows:
            raise ValueError(
                f"all shards must share one hasher, and {n_new} rows are too few to learn it "
                f"from; call fit first, or add at least {traits.min_training_rows}"
            )
        if must_share or model.can_train(n_new // len(self.sizes)):
            step = max(1, n_new // training_size(model, data.layout.dim, shard_size))
            self._train(None, max(shard_size, 1), lambda: samples(step))

    # Steps that the writes share

    def _change_all(self, change: Change) -> None:
        for changes in self.changes.values():
            changes.append(change)

    def _change_models(self, task: Callable[..., tuple[Index[Any], None]], argument: Any) -> None:
        self.empty = task(self.empty, argument)[0]
        self._change_all(Change(task, (argument,)))

    def _address(self, number: int) -> str:
        return str(self.shards.primaries[number].worker)


def _as_range(ids: Array) -> range | Array:
    """Consecutive ids travel, and lie in the journal, as a range."""
    return range(int(ids[0]), int(ids[-1]) + 1) if (np.diff(ids) == 1).all() else ids
