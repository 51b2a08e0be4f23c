"""Timing and reporting, shared by every case."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bitkin._utils.matrices import Array

Call = Callable[[], object]

ROUNDS = 3
MIN_SECONDS = 0.05  # a faster call is repeated until it fills this
SETTLE_SECONDS = 0.05  # lets one library's spinning threads fall asleep before the next is timed


def available_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))


@contextmanager
def using_threads(n: int) -> Iterator[None]:
    """Pins every thread of the process to n CPUs, and tells BLAS and OpenMP so."""

    def pin(cpus: list[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)

    cpus = available_cpus()
    pin(cpus[:n])
    try:
        with threadpool_limits(n):
            yield
    finally:
        pin(cpus)


def seconds(call: Call) -> float:
    time.sleep(SETTLE_SECONDS)
    start, repeats = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < MIN_SECONDS:
        call()
        repeats += 1
    return elapsed / repeats


def best_seconds(
    calls: Mapping[str, Call], rounds: int = ROUNDS, keep_all: bool = False
) -> dict[str, float]:
    """Each call's best time. They take turns, so that a noisy moment costs all alike."""
    best = {name: seconds(call) for name, call in calls.items()}
    for done in range(1, rounds):
        # After two turns, what is far behind the second best cannot become the fastest peer.
        cut = np.inf if keep_all or done < 2 else 2 * sorted(best.values())[:2][-1]
        best |= {n: min(best[n], seconds(call)) for n, call in calls.items() if best[n] <= cut}
    return best


def own_bytes() -> int:
    """The memory in use, without the pages of mapped files, which the system can drop."""
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


def measured(call: Callable[[], Any]) -> tuple[Any, float, int]:
    """The result, the time, and the most memory that it added."""
    before = peak = own_bytes()
    done = threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, own_bytes())

    (watcher := threading.Thread(target=watch)).start()
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    return result, seconds, max(peak, own_bytes()) - before


def one_by_one(search: Callable[[Array], object], queries: Array) -> Call:
    rows = [queries[i : i + 1] for i in range(queries.shape[0])]
    return lambda: [search(row) for row in rows]


def min_setting(is_enough: Callable[[int], bool], start: int, max_value: int) -> int | None:
    """The smallest whole setting that is enough, to within 2%. Larger ones must be enough too."""
    low, high = 0, start
    while not is_enough(high):
        if high >= max_value:
            return None
        low, high = high, min(max_value, 2 * high)
    while high - low > max(1, high // 50):
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def duration(value: float) -> str:
    unit, scale = next(
        (u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if value >= s or s < 1e-5
    )
    digits = np.format_float_positional(value / scale, 3, fractional=False, trim="-")
    return f"{digits} {unit}"


class Bench:
    """What a case is given: the run's options, and the means to time and print."""

    def __init__(self, threads: list[int], data: list[str], only: str) -> None:
        self.thread_counts, self._data, self._only = threads, data, only
        self._header: tuple[str, ...] = ()
        self.threads = len(available_cpus())

    def data(self, *defaults: str) -> Iterable[str]:
        return self._data or defaults

    def wants(self, label: str) -> bool:
        return self._only in label

    def names(self, peer: str) -> bool:
        """Whether --only lists this peer, or is not given."""
        return not self._only or peer in self._only.split(",")

    def may_want(self, start: str) -> bool:
        """Whether to prepare for labels that start so. A capital in --only names one such start."""
        return not self._only[:1].isupper() or self._only.startswith(start)

    def each_thread_count(self) -> Iterator[int]:
        for self.threads in self.thread_counts:  # noqa: B020
            with using_threads(self.threads):
                yield self.threads
        self.threads = len(available_cpus())

    def row(self, cells: Mapping[str, Any]) -> None:
        """Print one table row, after a header if the columns have changed."""
        if tuple(cells) != self._header:
            self._header = tuple(cells)
            print(f"\n| {' | '.join(cells)} |\n|{'---|' * len(cells)}")
        print(f"| {' | '.join(map(str, cells.values()))} |", flush=True)

    def race(
        self, label: str, ours: Call, peers: Mapping[str, Call], per: int = 1, rounds: int = ROUNDS
    ) -> None:
        """At each thread count, time bitkin and the peers, and print it beside the fastest.

        Times are divided by `per`, such as the queries in a call.
        """
        for _ in self.each_thread_count() if self.wants(label) else ():
            times = best_seconds({"bitkin": ours, **peers}, rounds)
            self.report(label, times.pop("bitkin"), times, per)

    def report(self, label: str, own: float, peers: Mapping[str, float], per: int = 1) -> None:
        peer = min(peers, key=peers.__getitem__)
        self.row(
            {
                "case": label,
                "threads": self.threads,
                "bitkin": duration(own / per),
                "fastest peer": peer,
                "peer": duration(peers[peer] / per),
                "ratio": f"{peers[peer] / own:.{1 + (peers[peer] < own)}f}x",
            }
        )
