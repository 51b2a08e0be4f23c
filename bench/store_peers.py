"""Stores with keys, fields and filters, behind one interface. A filter is a range of "number"."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

import bitkin
from bench.vector_peers import zvec_module
from bitkin._utils.matrices import Array

Span = tuple[int, int] | None
K = 10


class Records(NamedTuple):
    keys: list[str]
    vectors: Array
    numbers: list[int]
    tenants: list[str]

    def take(self, rows: range | list[int]) -> Records:
        lists: list[Any] = [self.keys, self.numbers, self.tenants]
        keys, numbers, tenants = ([own[row] for row in rows] for own in lists)
        return Records(keys, self.vectors[rows], numbers, tenants)

    def blocks(self, size: int) -> list[Records]:
        ends = range(0, len(self.keys), size)
        return [Records(*(column[at : at + size] for column in self)) for at in ends]  # type: ignore[arg-type]

    def fields(self) -> list[dict[str, Any]]:
        return [{"number": n, "tenant": t} for n, t in zip(self.numbers, self.tenants, strict=True)]


class Store(Protocol):
    """Distances are Euclidean. `width` is the setting that trades speed for recall."""

    max_width: int

    def load(self, records: Records) -> None: ...
    def upsert(self, records: Records) -> None: ...
    def search(self, query: Array, span: Span, width: int) -> list[str]: ...


class Bitkin:
    max_width = 1  # it keeps its default recall

    def __init__(self, path: Path) -> None:
        self.collection = bitkin.Collection(path, "l2")

    def upsert(self, records: Records) -> None:
        self.collection.upsert(records.keys, records.vectors, records.fields())

    load = upsert

    def search(self, query: Array, span: Span, width: int) -> list[str]:
        where = span and {"number": {"$gte": span[0], "$lt": span[1]}}
        return [hit.key for hit in self.collection.search(query, K, where)]


class Chroma:
    max_width = 1  # a changed ef_search has no effect on an open collection

    def __init__(self, path: Path) -> None:
        os.environ["ANONYMIZED_TELEMETRY"] = "False"
        import chromadb

        client = chromadb.PersistentClient(path, chromadb.Settings(anonymized_telemetry=False))
        graph = {"space": "l2", "ef_search": 50}
        self.collection = client.create_collection(
            "base", configuration={"hnsw": graph}, embedding_function=None
        )

    def load(self, records: Records) -> None:
        for block in records.blocks(5000):
            self.collection.add(block.keys, block.vectors, block.fields())

    def upsert(self, records: Records) -> None:
        self.collection.upsert(records.keys, records.vectors, records.fields())

    def search(self, query: Array, span: Span, width: int) -> list[str]:
        where = span and {"$and": [{"number": {"$gte": span[0]}}, {"number": {"$lt": span[1]}}]}
        found = self.collection.query(query, n_results=K, where=where, include=["metadatas"])
        return list(found["ids"][0])


class Lance:
    max_width = 2048

    def __init__(self, path: Path, by_graph: bool) -> None:
        import lancedb

        self.database, self.by_graph = lancedb.connect(path), by_graph

    @staticmethod
    def _table(records: Records) -> Any:
        vectors = pa.FixedSizeListArray.from_arrays(
            records.vectors.ravel(), records.vectors.shape[1]
        )
        return pa.table(
            [records.keys, vectors, *records[2:]], ["key", "vector", "number", "tenant"]
        )

    def load(self, records: Records) -> None:
        from lancedb import index

        self.table = self.database.create_table("base", self._table(records))
        config = index.IvfHnswSq(m=16, ef_construction=100) if self.by_graph else index.IvfRq()
        self.table.create_index("vector", config=config)
        for name in "number", "key":
            self.table.create_index(name, config=index.BTree())

    def upsert(self, records: Records) -> None:
        merge = self.table.merge_insert("key").when_matched_update_all()
        merge.when_not_matched_insert_all().execute(self._table(records))

    def search(self, query: Array, span: Span, width: int) -> list[str]:
        search = self.table.search(query).limit(K).select(["key", "number", "tenant", "_distance"])
        if self.by_graph:
            search = search.ef(2 * K + width).refine_factor(2)
        else:
            search = search.nprobes(width).refine_factor(4 + width // 2)
        if span:
            search = search.where(f"number >= {span[0]} AND number < {span[1]}", prefilter=True)
        return list(search.to_arrow()["key"].to_pylist())


class Zvec:
    max_width = 2048

    def __init__(self, path: Path, by_graph: bool) -> None:
        self.zvec, self.path, self.by_graph = zvec_module(), path, by_graph

    def load(self, records: Records) -> None:
        zvec, (n_rows, dim) = self.zvec, records.vectors.shape
        if self.by_graph:
            index = zvec.HnswIndexParam(zvec.MetricType.L2, 16, 100, zvec.QuantizeType.INT8)
        else:
            index = zvec.IvfRabitqIndexParam(zvec.MetricType.L2, round(n_rows**0.5))
        ranges = zvec.InvertIndexParam(enable_range_optimization=True)
        fields = [
            zvec.FieldSchema("number", zvec.DataType.INT64, index_param=ranges),
            zvec.FieldSchema("tenant", zvec.DataType.STRING),
        ]
        vectors = zvec.VectorSchema("row", zvec.DataType.VECTOR_FP32, dim, index_param=index)
        schema = zvec.CollectionSchema(name="base", fields=fields, vectors=vectors)
        self.collection = zvec.create_and_open(str(self.path), schema)
        for block in records.blocks(1000):
            self.collection.insert(self._documents(block))
        self.collection.optimize()

    def _documents(self, records: Records) -> list[Any]:
        rows = zip(records.keys, records.vectors.tolist(), records.fields(), strict=True)
        return [self.zvec.Doc(id=key, vectors={"row": row}, fields=own) for key, row, own in rows]

    def upsert(self, records: Records) -> None:
        self.collection.upsert(self._documents(records))

    def sync(self) -> None:
        self.collection.flush()

    def search(self, query: Array, span: Span, width: int) -> list[str]:
        zvec = self.zvec
        param = zvec.HnswQueryParam(K + width) if self.by_graph else zvec.IvfRabitqQueryParam(width)
        where = span and f"number >= {span[0]} AND number < {span[1]}"
        found = self.collection.query(
            zvec.Query("row", vector=query, param=param), topk=K, filter=where
        )
        return [document.id for document in found]


STORES: dict[str, Callable[[Path], Store]] = {
    "bitkin": Bitkin,
    "zvec HNSW": lambda path: Zvec(path, by_graph=True),
    "zvec IVF-RaBitQ": lambda path: Zvec(path, by_graph=False),
    "LanceDB IVF-RQ": lambda path: Lance(path, by_graph=False),
    "LanceDB HNSW": lambda path: Lance(path, by_graph=True),
    "Chroma": Chroma,
}
