"""Running Python that mostly waits on libraries, on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


def map_in_order[T](
    function: Callable[[Any], T], items: Iterable[Any], n_threads: int, n_ahead: int
) -> Iterator[T]:
    """With at most `n_ahead` items begun, where `Executor.map` would take them all at once."""
    pool = ThreadPoolExecutor(n_threads)
    begun: deque[Future[T]] = deque()
    try:
        for item in items:
            begun.append(pool.submit(function, item))
            if len(begun) >= n_ahead:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
