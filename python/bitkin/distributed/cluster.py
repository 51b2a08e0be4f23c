"""Running functions on chosen Dask workers, and noticing when one of them has died."""

import asyncio
import concurrent.futures
import contextvars
import logging
import os
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

import cloudpickle
import dask
from distributed import Client, KilledWorker, LocalCluster, get_worker
from distributed.actor import ProxyRPC
from distributed.comm import CommClosedError
from distributed.protocol import to_serialize
from distributed.utils import set_thread_state

from bitkin import _core
from bitkin._utils.extras import require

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
    """`function(*arguments, *inputs)`, to be run on the worker at one address."""

    worker: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    inputs: Sequence[Any] = ()  # Dask futures or collections, whose values follow the arguments

    def pickled(self) -> bytes:
        """The function and its arguments, in the form that `_perform` takes."""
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


def _install_handler() -> None:
    """Let the client call this worker without the scheduler's queue, which takes about 15 ms.

    A Dask actor would skip the queue too, but Dask cannot retire a worker that holds one.
    """
    worker, context = get_worker(), contextvars.copy_context()

    def answer(pickled: bytes) -> Any:
        # `get_worker` reads the thread's state in some Dask releases, and the context in others.
        with set_thread_state(execution_state=worker.execution_state):
            return to_serialize(cloudpickle.dumps(context.copy().run(_perform, pickled)))

    async def handler(pickled: bytes) -> dict[str, Any]:
        run = asyncio.get_running_loop().run_in_executor
        return {"answer": await run(worker.executors["actor"], answer, pickled)}

    worker.handlers["bitkin_ask"] = handler


def _values(found: list[Any]) -> list[Any]:
    for value in found:
        if isinstance(value, _Failure):
            raise value.error
    return found


class _NoTimeoutCluster(LocalCluster):  # type: ignore[misc]
    """A cluster that waits for a worker to restart, however long that takes.

    Dask gives up after 15 s by default, and reads that setting only at the moment a worker dies.
    """

    def _update_worker_status(self, *event: Any) -> None:
        with dask.config.set({"distributed.deploy.lost-worker-timeout": "1000d"}):
            super()._update_worker_status(*event)


def local_client(n_workers: int | None) -> Any:
    """Worker processes of one thread each. They listen on this machine, for this client alone."""
    require("cryptography", "dask", "a local cluster")
    no_pages: dict[str, list[str]] = {
        f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")
    }
    with dask.config.set(no_pages):
        cluster = _NoTimeoutCluster(
            n_workers=n_workers or _core.available_cpus(),
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,  # temporary TLS credentials, since whoever connects can run code
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # Dask cannot spill a shard, so at a limit it would only pause for ever
            silence_logs=logging.ERROR,
        )
    return Client(cluster, set_as_default=False, direct_to_workers=True)


class Cluster:
    """A Dask client whose calls raise WorkerLost when a worker in `needed` dies."""

    def __init__(self, client: Any) -> None:
        self.client, self.closed = client, False
        self.needed: frozenset[str] = frozenset()  # the workers whose death ends a call
        self._handlers: dict[str, Any] = {}

    def close(self) -> None:
        self.closed, self._handlers = True, {}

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
                handlers = [await self._handler(call.worker) for call in calls]
                asked = zip(handlers, map(to_serialize, questions), strict=True)
                replies = await asyncio.gather(*(ask(pickled=question) for ask, question in asked))
                return [reply["answer"] for reply in replies]
            # A worker that restarted at the same address has no handler, and replies None.
            except (OSError, RuntimeError, KeyError, TypeError) as error:
                await asyncio.sleep(POLL_SECONDS)  # the scheduler needs time to notice the loss
                raise WorkerLost(f"a worker did not answer: {error}") from error

        try:
            return _values([cloudpickle.loads(answer) for answer in self._watching(answers)])
        except WorkerLost:
            self._handlers = {}
            raise

    async def _handler(self, worker: str) -> Any:
        if worker not in self._handlers:
            client = self.client
            await client.submit(_install_handler, workers=[worker], pure=False)
            direct = client.direct_to_workers
            server = client.rpc(worker) if direct else ProxyRPC(client.scheduler, worker)
            self._handlers[worker] = server.bitkin_ask
        return self._handlers[worker]

    def start(self, calls: Sequence[Call]) -> list[Any]:
        """Return the calls' futures, whose values stay on the workers as inputs for other calls."""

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
        """Run `work` while polling the workers, as Dask waits for ever for one that has died."""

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
