"""Fit the predictors again, and write them into the package. It takes 15 minutes on two cores.

Traces are kept in $BITKIN_DATA/traces; delete them after changing what a search measures.
"""

import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bench import datasets
from bench.predictors import network, problems, traces
from bitkin.search import stopping

TARGET = Path(__file__).parents[2] / "python" / "bitkin" / "search" / stopping.WEIGHTS_FILE.name


def traced(family: str, number: int) -> list[traces.Examples]:
    path = datasets.HOME / "traces" / f"{family}-{number}.pickle"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(traces.trace(family, number)))
    return list(pickle.loads(path.read_bytes()))


def main() -> None:
    jobs = [(family, number) for family, n in traces.FAMILIES.items() for number in range(sum(n))]
    jobs += [("lists", number) for number in range(len(problems.REAL_SETS))]  # they count twice
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        examples = [e for some in pool.map(traced, *zip(*jobs, strict=True)) for e in some]
        by_kind = [[e for e in examples if e.kind == kind] for kind in stopping.FLOAT_KINDS]
        np.save(TARGET, np.array(list(pool.map(network.fit, by_kind)), np.float32))
    print(f"wrote {TARGET}; install the package again to use it")


if __name__ == "__main__":
    main()
