"""Building a VectorIndex from a memmap of 1M and 10M rows"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench import datasets
from bench.harness import Bench

# The memmap's pages are the system's to drop, so only the process's own memory counts.
BUILD = """
import sys, threading, time, numpy as np, bitkin
def own_bytes():
    return 1024 * int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])
def watch():
    while True:
        peak[0] = max(peak[0], own_bytes())
        time.sleep(0.01)
rows = np.load(sys.argv[1], mmap_mode="r")[: int(sys.argv[2])]
bitkin.VectorIndex().add(rows[:3000])  # imports all that learning needs
before, peak = own_bytes(), [0]
threading.Thread(target=watch, daemon=True).start()
index, start = bitkin.VectorIndex(), time.perf_counter()
index.add(rows)
seconds = time.perf_counter() - start
print(seconds, index.nbytes, peak[0] - before)
"""


def run(bench: Bench) -> None:
    """The rows are ten noisy copies of a real set."""
    for name in bench.data("sift"):
        base, rng = datasets.load(name).base, np.random.default_rng(0)
        noise = 0.3 * base.std() * rng.standard_normal(base.shape, np.float32)
        with tempfile.TemporaryDirectory(dir=datasets.HOME) as folder:
            path = Path(folder) / "rows.npy"
            rows = np.lib.format.open_memmap(
                path, "w+", np.float32, (10 * len(base), base.shape[1])
            )
            for copy, part in enumerate(np.split(rows, 10)):
                np.add(base, np.roll(noise, copy, axis=0), out=part)
            rows.flush()
            for n_rows in (len(base), len(rows)):
                output = subprocess.check_output([sys.executable, "-c", BUILD, path, str(n_rows)])
                seconds, size, peak = map(float, output.split())
                bench.row(
                    {
                        "rows": f"{n_rows:,}",
                        "build": f"{seconds:.1f} s",
                        "index": f"{size / 1e6:,.0f} MB",
                        "peak memory": f"{peak / size:.2f}x the index",
                    }
                )
