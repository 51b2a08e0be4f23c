"""Running functions on chosen Dask workers, and noticing when one of them has died."""

import asyncio
import concurrent.futures
import logging
import os
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

import cloudpickle
import dask
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm import CommClosedError

POLL_SECONDS = 0.2
SCATTER_BYTES = 1 << 22  # larger arguments are sent as data, so that the scheduler keeps no copy
LOSSES = (
    KilledWorker,
    CommClosedError,
    ConnectionError,
    TimeoutError,
    concurrent.futures.CancelledError,
    asyncio.CancelledError,
)


class WorkerLost(Exception):
    """A worker died, or no longer has what it was given."""


class Call(NamedTuple):
    worker: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    inputs: Sequence[Any] = ()  # Dask futures or collections, whose values follow the arguments

    def pickled(self) -> bytes:
        """As `_perform` takes it."""
        return bytes(cloudpickle.dumps((self.function, self.arguments)))


class _Failure(NamedTuple):
    error: Exception


def _perform(pickled: bytes, *inputs: Any) -> Any:
    """A user's mistake goes back as a value, so that the worker does not log it as a crash."""
    function, arguments = cloudpickle.loads(pickled)
    try:
        failure = next((value for value in inputs if isinstance(value, _Failure)), None)
        return failure or function(*arguments, *inputs)
    except Exception as error:
        return _Failure(error)


class _Desk:
    """An actor on a worker. Calls to it skip the scheduler's queue, which takes about 15 ms."""

    def perform(self, pickled: bytes) -> bytes:
        return bytes(cloudpickle.dumps(_perform(pickled)))


def _values(found: list[Any]) -> list[Any]:
    for value in found:
        if isinstance(value, _Failure):
            raise value.error
    return found


def local_client(n_workers: int | None) -> Any:
    """Worker processes of one thread each, which listen only on this machine."""
    cpus = (
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )
    no_pages: dict[str, list[str]] = {
        f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")
    }
    with dask.config.set(no_pages):
        cluster = LocalCluster(
            n_workers=n_workers or len(cpus),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # Dask cannot spill a shard, so at a limit it would only pause for ever
            silence_logs=logging.ERROR,
        )
    return Client(cluster, set_as_default=False, direct_to_workers=True)


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client, self.closed = client, False
        self.needed: frozenset[str] = frozenset()  # the workers whose death ends a call
        self._desks: dict[str, Any] = {}

    def close(self) -> None:
        self.closed, self._desks = True, {}

    def workers(self) -> list[str]:
        return sorted(self.client.nthreads())

    def run(self, calls: Sequence[Call]) -> list[Any]:
        """Each call's result. The first failure is raised, once all have ended."""

        async def results() -> Any:
            return await self.client.gather([await self._submit(call) for call in calls])

        return _values(self._watching(results))

    def ask(self, calls: Sequence[Call]) -> list[Any]:
        """Like `run`, for calls that have no inputs and change nothing."""
        questions = [call.pickled() for call in calls]

        async def answers() -> Any:
            try:
                with self.client.as_current():  # an actor finds its client so
                    desks = [await self._desk(call.worker) for call in calls]
                    asked = [desk.perform(q) for desk, q in zip(desks, questions, strict=True)]
                return [await answer for answer in asked]
            except (OSError, RuntimeError, KeyError) as error:  # as Dask reports a lost actor
                await asyncio.sleep(POLL_SECONDS)  # for the scheduler to learn of it too
                raise WorkerLost(f"a worker did not answer: {error}") from error

        try:
            return _values([cloudpickle.loads(answer) for answer in self._watching(answers)])
        except WorkerLost:
            self._desks = {}
            raise

    async def _desk(self, worker: str) -> Any:
        if worker not in self._desks:
            key = f"bitkin-desk-{os.urandom(16).hex()}"
            future = self.client.submit(_Desk, actor=True, workers=[worker], key=key)
            self._desks[worker] = await future
        return self._desks[worker]

    def start(self, calls: Sequence[Call]) -> list[Any]:
        """Futures, whose values stay on the workers as inputs for other calls."""

        async def futures() -> Any:
            return [await self._submit(call) for call in calls]

        return list(self._watching(futures))

    async def _submit(self, call: Call) -> Any:
        pickled = call.pickled()
        if len(pickled) > SCATTER_BYTES:
            pickled = await self.client.scatter(pickled, workers=[call.worker], hash=False)
        inputs = [self.client.compute(x) if dask.is_dask_collection(x) else x for x in call.inputs]
        key = f"bitkin-{call.function.__name__.strip('_')}-{os.urandom(16).hex()}"
        return self.client.submit(_perform, pickled, *inputs, workers=[call.worker], key=key)

    def _watching(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """Dask would wait for ever on a task that is tied to a dead worker."""

        async def watch() -> Any:
            task = asyncio.ensure_future(work())
            try:
                while not (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
                    if dead := self.needed - set(await self.client.nthreads()):
                        raise WorkerLost(f"worker {min(dead)} has died")
                return task.result()
            except LOSSES as error:
                raise WorkerLost(str(error) or "a task was cancelled") from error
            finally:
                task.cancel()

        if self.closed or self.client.status != "running":
            raise RuntimeError("the index, or its Dask client, has been closed")
        return self.client.sync(watch)
