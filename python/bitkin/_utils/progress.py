"""Progress bars for long builds, on a terminal only."""

import sys
from collections.abc import Iterable, Iterator

MIN_ROWS = 100_000
DELAY_SECONDS = 0.5


def with_progress(
    blocks: Iterable[slice], n_rows: int, label: str, min_rows: int | None = None
) -> Iterable[slice]:
    is_shown = n_rows >= (min_rows or MIN_ROWS) and sys.stderr is not None and sys.stderr.isatty()
    return _with_bar(blocks, n_rows, label) if is_shown else blocks


def _with_bar(blocks: Iterable[slice], n_rows: int, label: str) -> Iterator[slice]:
    from tqdm import tqdm

    with tqdm(
        desc=label, total=n_rows, leave=False, unit="row", unit_scale=True, delay=DELAY_SECONDS
    ) as bar:
        for block in blocks:
            yield block
            bar.update(block.stop - block.start)
