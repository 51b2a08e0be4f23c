"""LSHIndex: its model against measurement, and its time a query"""

import time
from functools import partial

import faiss

import bitkin
from bench import datasets
from bench.harness import Bench, one_by_one


def run(bench: Bench) -> None:
    for name in bench.data("fashion", "sift"):
        data = datasets.load(name, 500)
        for p in (1, 2):
            truth = datasets.Truth(data, p=p)
            for target in (0.8, 0.9):
                index, start = bitkin.LSHIndex(p, recall=target), time.perf_counter()
                index.add(data.base)
                seconds, predicted = time.perf_counter() - start, index.predict()
                bench.row(
                    {
                        "set": data.name,
                        "p": p,
                        "target": target,
                        "predicted": f"{predicted.recall:.3f}",
                        "measured": f"{truth.recall(index.search(data.queries).ids):.3f}",
                        "predicted share of rows": f"{predicted.share_scanned:.1%}",
                        "hashes": index.n_hashes,
                        "tuning and building": f"{seconds:.1f} s",
                    }
                )
        flat, few = faiss.IndexFlatL2(data.base.shape[1]), data.queries[:50]
        flat.add(data.base)
        peers = {"Faiss flat": one_by_one(partial(flat.search, k=10), few)}
        bench.race(
            f"{data.name}, p=2, recall 0.9, single", one_by_one(index.search, few), peers, len(few)
        )
