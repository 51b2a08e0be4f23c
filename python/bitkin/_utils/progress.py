"""Progress bars for long builds, on a terminal only."""

import sys
from collections.abc import Iterable, Iterator

MIN_ROWS = 100_000
DELAY_SECONDS = 0.5


def with_progress(
    blocks: Iterable[slice], n_rows: int, label: str, min_rows: int | None = None
) -> Iterator[slice]:
    if n_rows < (min_rows or MIN_ROWS) or sys.stderr is None or not sys.stderr.isatty():
        yield from blocks
        return
    from tqdm import tqdm

    with tqdm(
        total=n_rows, desc=label, unit="row", unit_scale=True, delay=DELAY_SECONDS, leave=False
    ) as bar:
        for block in blocks:
            yield block
            bar.update(block.stop - block.start)
