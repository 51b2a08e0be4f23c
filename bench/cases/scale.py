"""100M codes and 10M vectors, and a tenth of each: built, saved, mapped and searched"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, best_seconds, duration, measured, one_by_one


def one_size(folder: Path, n_rows: int) -> dict[str, str]:
    rows, queries = np.load(folder / "rows.npy", "r")[:n_rows], np.load(folder / "queries.npy")
    new: Callable[[], Any] = (
        (lambda: bitkin.BinaryIndex(64)) if rows.dtype == np.uint8 else bitkin.VectorIndex
    )
    new().add(rows[:3000])  # imports all that learning needs
    index = new()
    _, build, build_peak = measured(lambda: index.add(rows))
    _, save, _ = measured(lambda: index.save(folder / "index"))
    size, index = index.nbytes, None
    index, load, load_peak = measured(lambda: bitkin.load(folder / "index", mmap=True))
    _, first, _ = measured(lambda: index.search(queries[0]))
    _, _, search_peak = measured(lambda: index.search(queries))  # this maps the pages in
    few = queries[: len(queries) // 4]
    times = best_seconds(
        {"single": one_by_one(index.search, few), "batch": lambda: index.search(queries)}
    )
    return {
        "index": f"{index.kind}, {n_rows:,} rows",
        "size": f"{size / 1e6:,.0f} MB",
        "build": duration(build),
        "build's peak": f"{build_peak / 1e6:,.0f} MB",
        "save": duration(save),
        "map and verify": duration(load),
        "first query": duration(first),
        "single query": duration(times["single"] / len(few)),
        "in a batch": duration(times["batch"] / len(queries)),
        "memory when mapped": f"{(load_peak + search_peak) / 1e6:,.0f} MB",
    }


def write_rows(folder: Path, base: Any, queries: Any, copy_of: Callable[[int], Any]) -> None:
    shape = 10 * len(base), base.shape[1]
    rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", base.dtype, shape)
    for number, part in enumerate(np.split(rows, 10)):
        part[:] = copy_of(number)
    rows.flush()
    np.save(folder / "queries.npy", queries)


def run(bench: Bench) -> None:
    """The codes are uniform. The vectors are ten noisy copies of a real set."""
    data, rng = datasets.load(next(iter(bench.data("sift")))), np.random.default_rng(0)
    noise = 0.3 * data.base.std() * rng.standard_normal(data.base.shape, np.float32)
    codes = datasets.uniform_codes(10**7, 64)
    sets: dict[str, tuple[Any, ...]] = {
        "codes": (
            codes,
            datasets.uniform_codes(256, 64, 99),
            lambda n: datasets.uniform_codes(10**7, 64, n),
        ),
        "vectors": (
            data.base,
            data.queries + noise[::-1][:2000],
            lambda n: data.base + np.roll(noise, n, axis=0),
        ),
    }
    for label, (base, queries, copy_of) in sets.items():
        with tempfile.TemporaryDirectory(dir=datasets.HOME) as folder:
            if bench.wants(label):
                write_rows(Path(folder), base, queries, copy_of)
                for n_rows in (len(base), 10 * len(base)):
                    command = [sys.executable, "-m", __name__, folder, str(n_rows)]
                    bench.row(json.loads(subprocess.check_output(command)))


if __name__ == "__main__":  # a process for each size, so that none inherits another's freed memory
    print(json.dumps(one_size(Path(sys.argv[1]), int(sys.argv[2]))))
