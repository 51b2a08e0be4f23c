"""Progress bars for long builds, on a terminal only."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

MIN_ROWS = 100_000
DELAY_SECONDS = 0.5


def with_progress(
    blocks: Iterable[slice], n_rows: int, label: str, min_rows: int | None = None
) -> Iterable[slice]:
    return _with_bar(blocks, n_rows, label, min_rows) if _is_shown(n_rows, min_rows) else blocks


@contextmanager
def progress_bar(
    label: str, total: int | None, unit: str = "row", min_total: int | None = None
) -> Iterator[Callable[[int], object]]:
    """Gives a function that moves the bar on. A total of None is one that is not known."""
    if not _is_shown(MIN_ROWS if total is None else total, min_total):
        yield lambda amount: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=label, total=total, leave=False, unit=unit, unit_scale=True, delay=DELAY_SECONDS
    ) as bar:
        yield bar.update


def _is_shown(total: int, min_total: int | None) -> bool:
    return total >= (min_total or MIN_ROWS) and sys.stderr is not None and sys.stderr.isatty()


def _with_bar(
    blocks: Iterable[slice], n_rows: int, label: str, min_rows: int | None
) -> Iterator[slice]:
    with progress_bar(label, n_rows, min_total=min_rows) as advance:
        for block in blocks:
            yield block
            advance(block.stop - block.start)
