"""The peers of VectorIndex. Each is built in several ways, and kept on disk between runs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from bench.datasets import HOME, Dataset
from bench.harness import available_cpus
from bitkin._utils.matrices import Array

Search = Callable[[Array], Any]  # from 2-D queries to their row numbers


class Setting(NamedTuple):
    k: int
    width: int  # the peer's own main setting, such as nprobe or ef
    depth: float  # the rows that it rescores, in units of k
    threads: int = 1


@dataclass
class Config:
    searcher: Callable[[Setting], Search]
    max_width: int
    depths: tuple[float, ...]
    cache: Path
    build_seconds: float


def cached(data: Dataset, name: str, build: Callable[[str], object]) -> tuple[Path, float]:
    """Where `build` saved an index, and the CPU time that it took. Sets may share their rows."""
    rows = xxhash.xxh3_64_hexdigest(data.base[::1000].tobytes() + data.metric.encode())
    path = HOME / "peers" / f"{rows}-{name}.index"
    if not (timing := path.with_suffix(".seconds")).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        start = time.process_time()
        build(str(path))
        timing.write_text(str(time.process_time() - start))
    return path, float(timing.read_text())


def list_counts(data: Dataset, *factors: float) -> list[int]:
    return [1 << round(np.log2(factor * np.sqrt(len(data.base)))) for factor in factors]


def symphony(data: Dataset) -> Iterator[Config]:
    from rabitqlib import SymqgIndex

    def build(degree: int, path: str) -> None:
        metric = "ip" if data.metric == "ip" else "l2"
        index = SymqgIndex(data.base.shape[1], max_degree=degree, metric=metric, seed=0)
        index.add(data.base, num_threads=len(available_cpus()))
        index.save(path)

    def searcher(index: Any, setting: Setting) -> Search:
        k, width, _, threads = setting
        return lambda queries: index.search(queries, k, max(width, k), num_threads=threads)[0]

    for degree in (32, 64) if data.base.shape[1] >= 64 else ():
        path, seconds = cached(data, f"symphony-{degree}", partial(build, degree))
        yield Config(partial(searcher, SymqgIndex.load(str(path))), 4096, (0,), path, seconds)


@cache
def zvec_module() -> Any:
    import zvec

    zvec.init(log_level=zvec.LogLevel.ERROR, query_threads=1)
    return zvec


def zvec_vamana(data: Dataset) -> Iterator[Config]:
    """It takes one query a call, so it is timed on one thread only."""
    zvec = zvec_module()
    # Its uniform 7-bit codes are the fastest, but are only for Euclidean distance.
    by_product = data.metric == "ip"
    graph = zvec.VamanaIndexParam(
        metric_type=zvec.MetricType.IP if by_product else zvec.MetricType.L2,
        quantize_type=zvec.QuantizeType.INT8 if by_product else zvec.QuantizeType.UNIFORM_UINT7,
        max_degree=32,
        search_list_size=200,
        use_contiguous_memory=True,
        use_flat_contiguous_memory=True,
    )

    def build(path: str) -> None:
        field = zvec.VectorSchema(
            "row", zvec.DataType.VECTOR_FP32, data.base.shape[1], index_param=graph
        )
        collection = zvec.create_and_open(path, zvec.CollectionSchema(name="base", vectors=field))
        for ids in np.array_split(np.arange(len(data.base)), len(data.base) // 500 + 1):
            collection.insert(
                [zvec.Doc(id=str(i), vectors={"row": data.base[i].tolist()}) for i in ids]
            )
        collection.optimize()
        collection.close()

    def searcher(setting: Setting) -> Search:
        k, width, depth, _ = setting
        param = zvec.VamanaQueryParam(
            ef_search=max(width, k), is_using_refiner=depth > 0, scale_factor=depth
        )
        find, query = collection.query_internal_ids, zvec.Query
        return lambda queries: [find(query("row", vector=q, param=param), topk=k) for q in queries]

    path, seconds = cached(data, "zvec-32", build)
    collection = zvec.open(str(path), zvec.CollectionOption(read_only=True))
    yield Config(searcher, 4096, (0, 1.2, 2, 4), path, seconds)


def deg(data: Dataset) -> Iterator[Config]:
    import deglib

    dim, threads, by_product = data.base.shape[1], len(available_cpus()), data.metric == "ip"
    full, small = (
        deglib.Metric[f"{kind}_{'InnerProduct' if by_product else 'L2'}"]
        for kind in ("FP32", "Int8")
    )

    def build(path: str) -> None:
        graph = deglib.build_from_data(data.base, metric=full, thread_count=threads, seed=0)
        deglib.optimization.prune_non_rng_edges(graph, threads)
        graph.save_graph(path)

    def searcher(native: Any, setting: Setting) -> Search:
        k, width, depth, threads = setting
        beam = float(max(width, k))
        return lambda queries: (
            native.search(queries[0], k, beam, depth, False, False)[None]
            if len(queries) == 1
            else native.search_batch(queries, k, beam, depth, threads, False, False)
        )

    path, seconds = cached(data, "deg-32", build)
    graph, quantizer = (
        deglib.load_mutable_graph(str(path)),
        deglib.optimization.ScalarQuantizerInt8(),
    )
    quantizer.fit(data.base)
    in_int8 = graph.to_readonly(deglib.FloatSpace.create(dim, small), quantizer.quantize(data.base))
    engine = deglib.create_searcher(
        in_int8, quantizer, deglib.FloatSpace.create(dim, full), data.base
    )
    engine.optimize(n_clusters=min(256, len(data.base) // 500 + 1), num_threads=threads)
    yield Config(
        lambda setting: searcher(engine.searcher_cpp, setting), 4096, (1.2, 2, 4), path, seconds
    )


def faiss_fast_scan(data: Dataset) -> Iterator[Config]:
    import faiss

    dim = data.base.shape[1]
    metric = faiss.METRIC_INNER_PRODUCT if data.metric == "ip" else faiss.METRIC_L2
    flat = faiss.IndexFlat(dim, metric)
    flat.add(data.base)

    def build(n_lists: int, n_parts: int, path: str) -> None:
        index = faiss.index_factory(dim, f"IVF{n_lists},PQ{n_parts}x4fs", metric)
        index.cp.niter = 10
        index.train(data.base[:: len(data.base) // (64 * n_lists) or 1])
        index.add(data.base)
        faiss.write_index(index, path)

    def searcher(lists: Any, refined: Any, setting: Setting) -> Search:
        def search(queries: Array) -> Any:
            lists.nprobe, refined.k_factor = setting.width, setting.depth
            return refined.search(queries, setting.k)[1]

        return search

    path, seconds = cached(data, "faiss-flat", lambda path: None)
    yield Config(lambda s: lambda queries: flat.search(queries, s.k)[1], 1, (0,), path, seconds)
    for n_lists in list_counts(data, 1, 2, 4):
        for n_parts in [dim // size for size in ((2,) if dim < 256 else (2, 4)) if dim % size == 0]:
            path, seconds = cached(
                data, f"faiss-{n_lists}-{n_parts}", partial(build, n_lists, n_parts)
            )
            lists = faiss.read_index(str(path))
            refined = faiss.IndexRefine(lists, flat)
            yield Config(
                partial(searcher, lists, refined), n_lists, (3, 6, 12, 24, 96), path, seconds
            )


def scann_tree(data: Dataset) -> Iterator[Config]:
    from scann import scann_ops_pybind as scann

    def build(n_lists: int, path: str) -> None:
        is_l2, is_unit = data.metric == "l2", data.metric == "cosine"
        builder = scann.builder(data.base, 10, "squared_l2" if is_l2 else "dot_product")
        n_sampled = min(len(data.base), 64 * n_lists)
        builder.tree(n_lists, 10, n_sampled, spherical=is_unit, quantize_centroids=True)
        builder.score_ah(2, anisotropic_quantization_threshold=0.2 if is_unit else np.nan)
        Path(path).mkdir(exist_ok=True)
        builder.reorder(100).build().serialize(path)

    def searcher(index: Any, setting: Setting) -> Search:
        k, width, depth, threads = setting
        sizes = k, round(depth * k), width
        batched = index.search_batched_parallel if threads > 1 else index.search_batched
        return lambda queries: (
            index.search(queries[0], *sizes)[0][None]
            if len(queries) == 1
            else batched(queries, *sizes)[0]
        )

    for n_lists in list_counts(data, 1, 4):
        path, seconds = cached(data, f"scann-{n_lists}", partial(build, n_lists))
        index = scann.load_searcher(str(path))
        yield Config(partial(searcher, index), n_lists, (2.5, 5, 10, 20, 80), path, seconds)


def lorann_regression(data: Dataset) -> Iterator[Config]:
    import lorann

    dim = data.base.shape[1]

    def build(n_lists: int, path: str) -> None:
        distance = lorann.IP if data.metric == "ip" else lorann.L2
        index = lorann.LorannIndex(
            data.base, n_lists, None if dim <= 128 else 192, distance=distance
        )
        index.build(n_threads=len(available_cpus()))
        index.save(path)

    def searcher(index: Any, setting: Setting) -> Search:
        k, width, depth, threads = setting
        return lambda queries: index.search(queries, k, width, round(depth * k), n_threads=threads)

    for n_lists in list_counts(data, 1, 2) if dim >= 64 else ():
        path, seconds = cached(data, f"lorann-{n_lists}", partial(build, n_lists))
        index = lorann.LorannIndex.load(str(path))
        yield Config(partial(searcher, index), n_lists, (2, 4, 10, 25, 60), path, seconds)


PEERS = {
    "SymphonyQG": symphony,
    "zvec": zvec_vamana,
    "LoRANN": lorann_regression,
    "Faiss": faiss_fast_scan,
    "ScaNN": scann_tree,
    "DEG": deg,
}
