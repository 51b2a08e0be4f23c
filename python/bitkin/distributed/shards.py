"""Placing shards on workers, changing all of them or none, and rebuilding those that are lost."""

import copy
import itertools
import os
import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from distributed import fire_and_forget

from bitkin.distributed import tasks, worker
from bitkin.distributed.cluster import POLL_SECONDS, Call, Cluster, WorkerLost
from bitkin.distributed.journal import Entry, Journal
from bitkin.distributed.worker import Change, Key

MAX_ATTEMPTS = 4
RESTART_SECONDS = 5  # the wait for Dask to replace a dead worker, before others take its shards
WORKER_SECONDS = 60  # the wait for a cluster that has no workers at all


class ShardLostError(RuntimeError):
    """A shard's worker died, and the shard could not be rebuilt. The call changed nothing.

    It is raised if a file or Dask array that the shard came from has changed or gone and no replica
    is alive, if the cluster has no workers for 60 seconds, or after four deaths in one call. The
    next call tries again.

    Examples
    --------
    >>> import bitkin
    >>> from bitkin.distributed import ShardedIndex, ShardLostError
    >>> with ShardedIndex(bitkin.BinaryIndex(64), client) as index:
    ...     try:
    ...         print(index.add([10, 20]))
    ...     except ShardLostError as error:
    ...         print("nothing was added:", error)
    [0 1]
    """


class Shard(NamedTuple):
    """The client's record of one replica of a shard."""

    key: Key
    worker: str | None = None  # its address, or None while the replica is lost
    n_rows: int = 0
    history: Entry | None = None


class Shards:
    """Every replica of every shard. With n shards, replica r holds shard r % n.

    It is not thread-safe, so the caller holds a lock.
    """

    def __init__(self, cluster: Cluster, n_shards: int | None, n_replicas: int) -> None:
        self.cluster, self.owner, self._journal = cluster, os.urandom(16).hex(), Journal()
        self._versions, self.n_replicas = itertools.count(1), n_replicas
        n_shards = n_shards or max(
            1, len(self._live_workers(lambda workers: True, 0)) // n_replicas
        )
        self._replicas = [Shard(Key(self.owner, at, 0)) for at in range(n_shards * n_replicas)]
        self._max_workers = 0  # the largest number of workers that have held replicas at once
        self._last_change: Change | None = None  # of a branch; it follows the journal's changes
        self._branches: weakref.WeakSet[Shards] = weakref.WeakSet()

    def __len__(self) -> int:
        return len(self._replicas) // self.n_replicas

    @property
    def primaries(self) -> list[Shard]:
        """The first replica of each shard."""
        return self._replicas[: len(self)]

    def with_retries[T](self, work: Callable[[], T]) -> T:
        """Run `work`. If a worker is lost meanwhile, rebuild its shards and run it again."""
        for attempt in range(MAX_ATTEMPTS):
            try:
                if attempt or not all(shard.worker for shard in self._replicas):
                    self._restore()
                if len(self.cluster.needed) < self._max_workers:
                    self._spread()
                return work()
            except WorkerLost as lost:
                cause = lost
                for number in lost.args[1:]:
                    self._replicas[number] = self._replicas[number]._replace(worker=None)
        raise ShardLostError(f"gave up after {MAX_ATTEMPTS} attempts: {cause.args[0]}") from cause

    def call(
        self, number: int, function: Callable[..., Any], *arguments: Any, inputs: Sequence[Any] = ()
    ) -> Call:
        """A call of `function(index, *arguments, *inputs)` on one replica."""
        key, address = self._replicas[number][:2]
        return Call(str(address), worker.ask, (key, function, arguments), inputs)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """What `function(index, *arguments)` returns on each shard."""
        return self.ask_replicas(function, [arguments])[0]

    def ask_replicas(
        self, function: Callable[..., Any], questions: Sequence[tuple[Any, ...]]
    ) -> list[list[Any]]:
        """Like `ask` for each tuple of arguments. The i-th goes to every shard's i-th replica."""
        n = len(self)

        def work() -> list[Any]:
            replicas = range(n * len(questions))
            return self.cluster.ask(
                [self.call(at, function, *questions[at // n]) for at in replicas]
            )

        answers = self.with_retries(work)
        return [answers[first : first + n] for first in range(0, len(answers), n)]

    def change(self, changes: Mapping[int, Sequence[Change]]) -> dict[int, list[Any]]:
        """Make each shard's changes on all of its replicas, or none, and return their results."""
        n = len(self)
        by_replica = {at: changes[at % n] for at in range(len(self._replicas)) if at % n in changes}

        def work() -> dict[int, list[Any]]:
            replicas, results = list(self._replicas), {at: list[Any]() for at in by_replica}
            for step in range(max(map(len, changes.values()), default=0)):
                now = {at: [own[step]] for at, own in by_replica.items() if step < len(own)}
                for at, (result,) in self._advance(replicas, now).items():
                    results[at].append(result)
            if any(_digests(results[at]) != _digests(results[at % n]) for at in by_replica):
                raise ValueError("the file or array changed while the replicas were reading it")
            histories = [shard.history for shard in self.primaries]
            for number, own in changes.items():
                for change, digest in zip(own, _digests(results[number]), strict=True):
                    change = change._replace(digest=digest)
                    histories[number] = self._journal.append(histories[number], change)
            self._replicas = _with_histories(replicas, histories)
            return {number: results[number] for number in changes}

        return self.with_retries(work)

    def branch(self, change: Change) -> Shards:
        """The shards as they are now, after a change that these do not get. It is only read."""
        owner = os.urandom(16).hex()

        def work() -> list[int]:
            calls = [
                Call(str(shard.worker), worker.branch, (shard.key, owner, change))
                for shard in self._replicas
            ]
            return self.cluster.ask(calls)

        try:
            sizes = self.with_retries(work)
        except BaseException:
            self._drop(owner)
            raise
        branch = copy.copy(self)
        branch.become_branch(owner, change, sizes)
        self._branches.add(branch)
        return branch

    def become_branch(self, owner: str, change: Change, sizes: Sequence[int]) -> None:
        """Make a shallow copy independent of its original, except for the journal that it reads."""
        self.owner, self.cluster = owner, copy.copy(self.cluster)
        self._last_change, self._branches = change, weakref.WeakSet()
        self._replicas = [
            shard._replace(key=shard.key._replace(owner=owner), n_rows=n_rows)
            for shard, n_rows in zip(self._replicas, sizes, strict=True)
        ]

    def restart_journal(self, changes: Sequence[Change]) -> None:
        """Replace each shard's history with one change, such as loading its file."""
        journal = Journal()
        histories = [journal.append(None, change) for change in changes]
        self._journal, self._replicas = journal, _with_histories(self._replicas, histories)

    def _advance(
        self, shards: list[Shard], changes: Mapping[int, list[Change]]
    ) -> dict[int, list[Any]]:
        """Make new versions on the workers, and record them in `shards` without committing."""
        version, calls = next(self._versions), []
        for number, own in changes.items():
            blocks = [change.block for change in own if change.block is not None]
            marked = [change._replace(block=change.block is not None) for change in own]
            arguments = shards[number].key, self._replicas[number].key.version, version, marked
            calls.append(Call(str(shards[number].worker), worker.change, arguments, blocks))
        results = {}
        for number, (n_rows, returned) in zip(changes, self.cluster.run(calls), strict=True):
            results[number] = returned
            key = shards[number].key._replace(version=version)
            shards[number] = shards[number]._replace(key=key, n_rows=n_rows)
        return results

    def _live_workers(self, enough: Callable[[list[str]], bool], timeout: float) -> list[str]:
        """The workers' addresses, once there are enough, or any at all after `timeout` seconds."""
        start = time.monotonic()
        while True:
            workers, waited = self.cluster.workers(), time.monotonic() - start
            if workers and (enough(workers) or waited >= timeout):
                return workers
            if waited > WORKER_SECONDS:
                raise ShardLostError(f"the cluster has had no workers for {WORKER_SECONDS} s")
            time.sleep(POLL_SECONDS)

    def _restore(self) -> None:
        """Build every replica that has no live worker, each on the least loaded one."""
        n_before = len(self.cluster.needed)
        workers = self._live_workers(lambda workers: len(workers) >= n_before, RESTART_SECONDS)
        # Lost replicas are marked before any rebuild can fail. Otherwise a later call could go to
        # a dead worker that is no longer watched, and never end.
        self._replicas = [
            c if c.worker in workers else c._replace(worker=None) for c in self._replicas
        ]
        self.cluster.needed = frozenset(self._loads())
        for number, shard in enumerate(self._replicas):
            if shard.worker is None:
                self._build(number, min(workers, key=self._loads().__getitem__))
        self._max_workers = max(self._max_workers, len(self.cluster.needed))

    def _spread(self) -> None:
        """Move replicas from the busiest workers to any replacement that came late."""
        for idle in sorted(set(self.cluster.workers()) - self.cluster.needed):
            loads = self._loads()
            while loads[busiest := max(loads, key=loads.__getitem__)] > loads[idle] + 1:
                number = [shard.worker for shard in self._replicas].index(busiest)
                self._build(number, idle)
                self.cluster.run([Call(busiest, worker.drop, (self.owner, number))])
                loads = self._loads()

    def _loads(self) -> Counter[str]:
        return Counter(shard.worker for shard in self._replicas if shard.worker)

    def _build(self, number: int, address: str) -> None:
        """Build a replica from the journal, or if a source has changed, from a live replica."""
        self.cluster.needed |= {address}
        shards = list(self._replicas)
        shards[number] = start = shards[number]._replace(
            key=Key(self.owner, number, 0), worker=address
        )
        try:
            for batch in self._journal.batches(start.history):
                self._advance(shards, {number: batch})
            if self._last_change:
                self._advance(shards, {number: [self._last_change]})
        except (OSError, ValueError, TypeError) as error:
            replicas = range(number % len(self), len(shards), len(self))
            if not (alive := [at for at in replicas if self._replicas[at].worker]):
                raise ShardLostError(
                    f"shard {number % len(self)} could not be built again: {error}"
                ) from error
            (live_index,) = self.cluster.start([self.call(alive[0], copy.copy)])
            shards[number] = start
            self._advance(shards, {number: [Change(tasks.start, (), live_index)]})
        self._replicas = shards

    def close(self) -> None:
        if self.cluster.closed:
            return
        for branch in list(self._branches):
            branch.close()
        if not self._last_change:
            self._journal.close()
        self.cluster.close()
        self._drop(self.owner)

    def _drop(self, owner: str) -> None:
        client = self.cluster.client
        for address in self.cluster.needed if client.status == "running" else ():
            # A task tied to a dead worker would stay queued, and on another worker it is harmless.
            fire_and_forget(
                client.submit(
                    worker.drop, owner, workers=[address], allow_other_workers=True, pure=False
                )
            )


def _digests(results: Sequence[Any]) -> list[str | None]:
    return [result if isinstance(result, str) else None for result in results]


def _with_histories(replicas: Sequence[Shard], histories: Sequence[Entry | None]) -> list[Shard]:
    return [own._replace(history=histories[at % len(histories)]) for at, own in enumerate(replicas)]
