"""AdditiveHash beside Faiss's quantisers: the share of the true top 10 in the first rows"""

import json
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any

import faiss
import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, duration
from bitkin._utils.matrices import Array
from bitkin.evaluation import recall_at_k

SETS = "fashion", "sift", "wordnet", "headwords", "states"
SHORTLISTS = {4: 100, 8: 100, 16: 20}  # by the code's bytes
MAX_ROWS, N_QUERIES, BEAM = 110_000, 2000, 16


def load(name: str) -> datasets.Dataset:
    data = datasets.load(name, N_QUERIES)
    data.base = data.base if len(data.base) <= MAX_ROWS else data.base[:100_000].copy()
    return data


def rows_of(name: str) -> str:
    return "wordnet" if name == "headwords" else name


def trained(name: str, factory: str) -> Any:
    """Training takes minutes, so it is kept beside the data."""
    path = datasets.HOME / f"{name}-{factory}.faiss"
    if not path.exists():
        index = faiss.index_factory((rows := load(name).base).shape[1], factory)
        index.train(rows)
        faiss.write_index(index, str(path))
    return faiss.read_index(str(path))


def residual_quantizer(name: str, n_bytes: int, beam: int, search_type: int = 0) -> Any:
    """Books are trained one after another, so a shorter code has the first of a longer one's."""
    longest = trained(name, f"RQ{max(SHORTLISTS)}x8")
    index = faiss.IndexResidualQuantizer(longest.d, n_bytes, 8, faiss.METRIC_L2, search_type)
    index.rq.initialize_from(longest.rq)
    index.rq.max_beam_size, index.rq.use_beam_LUT = beam, 1
    index.rq.compute_codebook_tables()
    index.is_trained = index.rq.is_trained = True
    return index


def peers(name: str, n_bytes: int, dim: int) -> Iterator[tuple[str, Callable[[], Any]]]:
    yield "RQ", partial(residual_quantizer, name, n_bytes, BEAM)
    factory = f"OPQ{n_bytes}_{min(dim, 16 * n_bytes)},PQ{n_bytes}np"
    yield "OPQ", partial(trained, name, factory)
    yield "LSQ", partial(trained, name, f"LSQ{n_bytes}x8")


def peer_result(
    data: datasets.Dataset, true: Array, n_bytes: int, peer: str, make: Any
) -> list[float]:
    """Its share, and its CPU time to encode a row. Rows are ranked as decoded, with no norms."""
    path = datasets.HOME / f"{data.name}-{peer}-{n_bytes}.json"
    if not path.exists():
        index, start = make(), time.process_time()
        codes = index.sa_encode(data.base)
        seconds, decoded = time.process_time() - start, index.sa_decode(codes)
        metrics = [faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT][: 1 + (data.metric == "cosine")]
        found = (faiss.knn(data.queries, decoded, SHORTLISTS[n_bytes], m)[1] for m in metrics)
        path.write_text(
            json.dumps([max(recall_at_k(ids, true) for ids in found), seconds / len(codes)])
        )
    return list(json.loads(path.read_text()))


@cache
def ours(name: str, n_bytes: int) -> tuple[bitkin.HashIndex, float, float]:
    """The index, its fit's time, and the CPU time to encode a row."""
    data, start = load(name), time.perf_counter()
    index = bitkin.HashIndex(bitkin.AdditiveHash(8 * n_bytes), data.metric, store=None).fit(
        data.base
    )
    fitting, start = time.perf_counter() - start, time.process_time()
    index.add(data.base)
    return index, fitting, (time.process_time() - start) / len(index)


def run(bench: Bench) -> None:
    for n_bytes, name in product(SHORTLISTS, bench.data(*SETS)):
        data = load(name)
        true = faiss.knn(data.queries, data.base, 10)[1]
        results = {
            peer: peer_result(data, true, n_bytes, peer, make)
            for peer, make in peers(rows_of(name), n_bytes, data.base.shape[1])
            if bench.names(peer) or (datasets.HOME / f"{name}-{peer}-{n_bytes}.json").exists()
        }
        row = {
            "set": name,
            "bytes": n_bytes,
            "peers": ", ".join(f"{p} {r[0]:.3f}" for p, r in results.items()),
        }
        if bench.names("bitkin"):
            index, fitting, encoding = ours(rows_of(name), n_bytes)
            own = recall_at_k(index.search(data.queries, SHORTLISTS[n_bytes]).ids, true)
            best, theirs = max(results.values(), default=(np.nan, np.nan))
            row |= {
                "bitkin": f"{own:.3f}",
                "fewer misses": f"{1 - (1 - own) / (1 - best):.0%}",
                "fit": duration(fitting),
                "encoding a row": f"{duration(encoding)}, {theirs / encoding:.1f}x",
            }
        bench.row(row)
