"""Where the shards are, changing them all or none, and building again those that were lost."""

import copy
import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from distributed import fire_and_forget

from bitkin.distributed import verbs, worker
from bitkin.distributed.cluster import POLL_SECONDS, Call, Cluster, WorkerLost
from bitkin.distributed.journal import Entry, Journal
from bitkin.distributed.worker import Change, Key

T = TypeVar("T")

ATTEMPTS = 4
RESTART_SECONDS = 5  # for Dask to replace a dead worker, before the others take on its shards
WORKER_SECONDS = 60  # for any worker at all


class ShardLostError(RuntimeError):
    """A shard's worker died, and it could not be built again. The call changed nothing."""


class Shard(NamedTuple):
    key: Key
    worker: str | None = None
    n_rows: int = 0
    history: Entry | None = None


class Shards:
    """One call at a time. With n shards, copy c holds shard c % n; the first n stand for all."""

    def __init__(self, cluster: Cluster, n_shards: int | None, replicas: int) -> None:
        self.cluster, self.owner, self._journal = cluster, os.urandom(16).hex(), Journal()
        self._versions, self.replicas = itertools.count(1), replicas
        n_shards = n_shards or max(1, len(self._live_workers(lambda workers: True, 0)) // replicas)
        self._copies = [Shard(Key(self.owner, at, 0)) for at in range(n_shards * replicas)]
        self._n_spread = 0  # the most workers that have held them

    def __len__(self) -> int:
        return len(self._copies) // self.replicas

    @property
    def all(self) -> list[Shard]:
        return self._copies[: len(self)]

    def surely(self, work: Callable[[], T]) -> T:
        """Run work that uses the shards, again from its start if any is lost meanwhile."""
        for attempt in range(ATTEMPTS):
            try:
                if attempt or not all(shard.worker for shard in self._copies):
                    self._restore()
                if len(self.cluster.needed) < self._n_spread:
                    self._spread()
                return work()
            except WorkerLost as lost:
                cause = lost
                for number in lost.args[1:]:
                    self._copies[number] = self._copies[number]._replace(worker=None)
        raise ShardLostError(f"gave up after {ATTEMPTS} attempts: {cause.args[0]}") from cause

    def call(
        self, number: int, function: Callable[..., Any], *arguments: Any, inputs: Sequence[Any] = ()
    ) -> Call:
        """`function(index, *arguments, *inputs)` on one shard."""
        key, place = self._copies[number][:2]
        return Call(str(place), worker.ask, (key, function, arguments), inputs)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Every shard's answer."""
        return self.ask_replicas(function, [arguments])[0]

    def ask_replicas(
        self, function: Callable[..., Any], questions: Sequence[tuple[Any, ...]]
    ) -> list[list[Any]]:
        """Every shard's answer to each of these arguments, which go to one replica each."""
        n = len(self)

        def work() -> list[Any]:
            copies = range(n * len(questions))
            return self.cluster.ask([self.call(at, function, *questions[at // n]) for at in copies])

        answers = self.surely(work)
        return [answers[first : first + n] for first in range(0, len(answers), n)]

    def change(self, changes: Mapping[int, Sequence[Change]]) -> dict[int, list[Any]]:
        """Make every change or none, and return what they gave."""
        n = len(self)
        by_copy = {at: changes[at % n] for at in range(len(self._copies)) if at % n in changes}

        def work() -> dict[int, list[Any]]:
            copies, results = list(self._copies), {at: list[Any]() for at in by_copy}
            for step in range(max(map(len, changes.values()), default=0)):
                now = {at: [own[step]] for at, own in by_copy.items() if step < len(own)}
                for at, (result,) in self._advance(copies, now).items():
                    results[at].append(result)
            if any(_digests(results[at]) != _digests(results[at % n]) for at in by_copy):
                raise ValueError("the file or array changed while the replicas were reading it")
            histories = [shard.history for shard in self.all]
            for number, own in changes.items():
                for change, digest in zip(own, _digests(results[number]), strict=True):
                    change = change._replace(digest=digest)
                    histories[number] = self._journal.append(histories[number], change)
            self._copies = _with_histories(copies, histories)
            return {number: results[number] for number in changes}

        return self.surely(work)

    def restart_journal(self, changes: Sequence[Change]) -> None:
        """Each shard now follows from one change, such as loading its file."""
        old, journal = self._journal, Journal()
        histories = [journal.append(None, change) for change in changes]
        self._journal, self._copies = journal, _with_histories(self._copies, histories)
        old.close()

    def _advance(
        self, shards: list[Shard], changes: Mapping[int, list[Change]]
    ) -> dict[int, list[Any]]:
        version, calls = next(self._versions), []
        for number, own in changes.items():
            blocks = [change.block for change in own if change.block is not None]
            marked = [change._replace(block=change.block is not None) for change in own]
            arguments = shards[number].key, self._copies[number].key.version, version, marked
            calls.append(Call(str(shards[number].worker), worker.change, arguments, blocks))
        results = {}
        for number, (n_rows, returned) in zip(changes, self.cluster.run(calls), strict=True):
            results[number] = returned
            key = shards[number].key._replace(version=version)
            shards[number] = shards[number]._replace(key=key, n_rows=n_rows)
        return results

    def _live_workers(self, enough: Callable[[list[str]], bool], patience: float) -> list[str]:
        start = time.monotonic()
        while True:
            workers, waited = self.cluster.workers(), time.monotonic() - start
            if workers and (enough(workers) or waited >= patience):
                return workers
            if waited > WORKER_SECONDS:
                raise ShardLostError(f"the cluster has had no workers for {WORKER_SECONDS} s")
            time.sleep(POLL_SECONDS)

    def _restore(self) -> None:
        n_before = len(self.cluster.needed)
        workers = self._live_workers(lambda workers: len(workers) >= n_before, RESTART_SECONDS)
        # Before anything can fail: a call to a dead worker that is not watched would never end.
        self._copies = [c if c.worker in workers else c._replace(worker=None) for c in self._copies]
        self.cluster.needed = frozenset(self._loads())
        for number, shard in enumerate(self._copies):
            if shard.worker is None:
                self._build(number, min(workers, key=self._loads().__getitem__))
        self._n_spread = max(self._n_spread, len(self.cluster.needed))

    def _spread(self) -> None:
        """A worker that comes late takes shards off those that stood in for it."""
        for idle in sorted(set(self.cluster.workers()) - self.cluster.needed):
            loads = self._loads()
            while loads[busiest := max(loads, key=loads.__getitem__)] > loads[idle] + 1:
                number = [shard.worker for shard in self._copies].index(busiest)
                self._build(number, idle)
                self.cluster.run([Call(busiest, worker.drop, (self.owner, number))])
                loads = self._loads()

    def _loads(self) -> Counter[str]:
        return Counter(shard.worker for shard in self._copies if shard.worker)

    def _build(self, number: int, place: str) -> None:
        """From the journal, or if one of its sources has changed, from a copy that is alive."""
        self.cluster.needed |= {place}
        shards = list(self._copies)
        shards[number] = start = shards[number]._replace(
            key=Key(self.owner, number, 0), worker=place
        )
        try:
            for batch in self._journal.batches(start.history):
                self._advance(shards, {number: batch})
        except (OSError, ValueError, TypeError) as error:
            copies = range(number % len(self), len(shards), len(self))
            if not (alive := [at for at in copies if self._copies[at].worker]):
                raise ShardLostError(
                    f"shard {number % len(self)} could not be built again: {error}"
                ) from error
            (twin,) = self.cluster.start([self.call(alive[0], copy.copy)])
            shards[number] = start
            self._advance(shards, {number: [Change(verbs.start, (), twin)]})
        self._copies = shards

    def close(self) -> None:
        self._journal.close()
        self.cluster.close()
        client = self.cluster.client
        for place in self.cluster.needed if client.status == "running" else ():
            # If that worker is dead, any other can do nothing in its place.
            fire_and_forget(
                client.submit(
                    worker.drop, self.owner, workers=[place], allow_other_workers=True, pure=False
                )
            )


def _digests(results: Sequence[Any]) -> list[str | None]:
    return [result if isinstance(result, str) else None for result in results]


def _with_histories(copies: Sequence[Shard], histories: Sequence[Entry | None]) -> list[Shard]:
    return [own._replace(history=histories[at % len(histories)]) for at, own in enumerate(copies)]
