"""The peers of VectorIndex. Each is built in several ways, and kept on disk between runs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets import HOME, Dataset
from bench.harness import available_cpus
from bitkin._utils.matrices import Array

Search = Callable[[Array], Array]
K = 10


@dataclass
class Config:
    search: Callable[[int, int, int, Array], Array]  # width, rescoring depth, threads, queries
    max_width: int  # the width is the peer's own setting, such as nprobe or ef
    depths: tuple[int, ...]
    cache: Path
    build_seconds: float


def cached(data: Dataset, name: str, build: Callable[[str], object]) -> tuple[Path, float]:
    """Where `build` saved an index, and its CPU time over the CPUs: the least that it can take."""
    path = HOME / "peers" / f"{data.name}-{len(data.base)}-{name}.index"
    if not (timing := path.with_suffix(".seconds")).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        start = time.process_time()
        build(str(path))
        timing.write_text(str((time.process_time() - start) / cpus(0)))
    return path, float(timing.read_text())


def list_counts(data: Dataset, *factors: float) -> list[int]:
    return [1 << round(np.log2(factor * np.sqrt(len(data.base)))) for factor in factors]


def cpus(threads: int) -> int:
    return threads or len(available_cpus())


def symphony(data: Dataset) -> Iterator[Config]:
    from rabitqlib import SymqgIndex

    def build(degree: int, path: str) -> None:
        index = SymqgIndex(data.base.shape[1], max_degree=degree, seed=0)
        index.add(data.base, num_threads=cpus(0))
        index.save(path)

    def search(index: Any, width: int, depth: int, threads: int, queries: Array) -> Any:
        return index.search(queries, K, max(width, K), num_threads=cpus(threads))[0]

    for degree in (32, 64) if data.base.shape[1] >= 64 else ():
        path, seconds = cached(data, f"symphony-{degree}", partial(build, degree))
        yield Config(partial(search, SymqgIndex.load(str(path))), 1024, (0,), path, seconds)


def rabitq_ivf(data: Dataset) -> Iterator[Config]:
    from rabitqlib import IvfIndex

    def build(n_lists: int, path: str) -> None:
        index = IvfIndex(data.base.shape[1], n_lists, nbits=9, seed=0)
        index.train(data.base[: 64 * n_lists], num_threads=cpus(0))
        index.add(data.base, num_threads=cpus(0), fast_quantization=True)
        index.save(path)

    def search(index: Any, width: int, depth: int, threads: int, queries: Array) -> Any:
        return index.search(
            queries, K, width, high_accuracy=bool(depth), num_threads=cpus(threads)
        )[0]

    for n_lists in list_counts(data, 1, 4) if data.base.shape[1] >= 64 else ():
        path, seconds = cached(data, f"rabitq-{n_lists}", partial(build, n_lists))
        yield Config(partial(search, IvfIndex.load(str(path))), n_lists // 2, (0, 1), path, seconds)


def faiss_fast_scan(data: Dataset) -> Iterator[Config]:
    import faiss

    dim = data.base.shape[1]
    flat = faiss.IndexFlatL2(dim)
    flat.add(data.base)

    def build(n_lists: int, n_parts: int, path: str) -> None:
        index = faiss.index_factory(dim, f"IVF{n_lists},PQ{n_parts}x4fs")
        index.cp.niter = 10
        index.train(data.base[: 64 * n_lists])
        index.add(data.base)
        faiss.write_index(index, path)

    def search(
        lists: Any, refined: Any, width: int, depth: int, threads: int, queries: Array
    ) -> Any:
        lists.nprobe, refined.k_factor = width, depth
        return refined.search(queries, K)[1]

    for n_lists in list_counts(data, 1, 2, 4):
        for n_parts in [
            dim // width for width in ((2,) if dim < 256 else (2, 4)) if dim % width == 0
        ]:
            path, seconds = cached(
                data, f"faiss-{n_lists}-{n_parts}", partial(build, n_lists, n_parts)
            )
            lists = faiss.read_index(str(path))
            refined = faiss.IndexRefine(lists, flat)
            yield Config(
                partial(search, lists, refined), n_lists // 2, (3, 6, 12, 24), path, seconds
            )


def scann_tree(data: Dataset) -> Iterator[Config]:
    from scann import scann_ops_pybind as scann

    def build(n_lists: int, path: str) -> None:
        cosine = data.metric == "cosine"
        builder = scann.builder(data.base, K, "dot_product" if cosine else "squared_l2")
        builder.tree(
            n_lists,
            10,
            min(len(data.base), 64 * n_lists),
            spherical=cosine,
            quantize_centroids=True,
        )
        builder.score_ah(2, anisotropic_quantization_threshold=0.2 if cosine else np.nan)
        Path(path).mkdir(exist_ok=True)
        builder.reorder(100).build().serialize(path)

    def search(index: Any, width: int, depth: int, threads: int, queries: Array) -> Any:
        settings = {"leaves_to_search": width, "pre_reorder_num_neighbors": depth}
        if len(queries) == 1:
            return index.search(queries[0], **settings)[0][None]
        return (index.search_batched_parallel if cpus(threads) > 1 else index.search_batched)(
            queries, **settings
        )[0]

    for n_lists in list_counts(data, 1, 4):
        path, seconds = cached(data, f"scann-{n_lists}", partial(build, n_lists))
        yield Config(
            partial(search, scann.load_searcher(str(path))),
            n_lists // 2,
            (25, 50, 100, 200),
            path,
            seconds,
        )


def lorann_regression(data: Dataset) -> Iterator[Config]:
    import lorann

    dim = data.base.shape[1]

    def build(n_lists: int, path: str) -> None:
        index = lorann.LorannIndex(
            data.base, n_lists, None if dim <= 128 else 192, distance=lorann.L2
        )
        index.build(n_threads=cpus(0))
        index.save(path)

    def search(index: Any, width: int, depth: int, threads: int, queries: Array) -> Any:
        return index.search(queries, K, width, depth, n_threads=cpus(threads))

    for n_lists in list_counts(data, 1, 2) if dim >= 64 else ():
        path, seconds = cached(data, f"lorann-{n_lists}", partial(build, n_lists))
        yield Config(
            partial(search, lorann.LorannIndex.load(str(path))),
            n_lists // 2,
            (40, 100, 250, 600),
            path,
            seconds,
        )


PEERS = {
    "SymphonyQG": symphony,
    "Faiss fast scan": faiss_fast_scan,
    "ScaNN": scann_tree,
    "RaBitQ IVF": rabitq_ivf,
    "LoRANN": lorann_regression,
}
