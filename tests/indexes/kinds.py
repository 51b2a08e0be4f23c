"""Every kind of index, with data that suits it. At these sizes each gives exact answers.

Those named "routed" give them through inverted lists, buckets and shortlists, not by exact search.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import bitkin
import truth


@dataclass
class Kind:
    name: str
    make: Callable
    metric: str | float
    rows: Callable
    load: Callable = bitkin.load
    sharding: dict | None = None  # the arguments of a ShardedIndex over the indexes from `make`

    @property
    def binary(self):
        return self.metric in ("hamming", "tanimoto")

    @property
    def routed(self):
        return self.name.startswith("routed")

    def filled(self, X, ids=None):
        index = self.make()
        index.add(X, ids)
        return index

    def on_cluster(self, client, stack):
        """This sharded kind, making and loading indexes that close with the ExitStack."""
        from bitkin.distributed import ShardedIndex

        def make():
            return stack.enter_context(ShardedIndex(self.make(), client, **self.sharding))

        def load(path, mmap=False):
            replicas = self.sharding.get("replicas", 1)
            return stack.enter_context(
                ShardedIndex.load(path, client, mmap=mmap, replicas=replicas)
            )

        return replace(self, make=make, load=load)


def codes(rng, n_rows):
    return truth.clustered_codes(rng, n_rows, 166, density=0.3)


def whole_rows(rng, n_rows):
    """Small integers, which every store holds exactly and whose distances tie exactly."""
    return np.rint(truth.clustered_rows(rng, n_rows, 20) / 3)


def sparse_rows(rng, n_rows):
    return sparse.csr_array(np.maximum(whole_rows(rng, n_rows) - 2, 0))


def hashed(**settings):
    return lambda: bitkin.HashIndex(bitkin.SimHash(40), recall=1, **settings)


def vector():
    """Fitted, so that even a few rows go into inverted lists."""
    return bitkin.VectorIndex(recall=1).fit(whole_rows(np.random.default_rng(5), 3000))


def code_lists():
    """So many lists for so few rows that scanning them all is the quicker."""
    return bitkin.BinaryIndex(166, recall=1 - 1e-9).fit(codes(np.random.default_rng(5), 3000))


ROUTED_RECALL = 1 - 1e-12  # conftest.py makes exact search look too dear for such an index


def routed(make, rows=whole_rows):
    return lambda: make(recall=ROUTED_RECALL).fit(rows(np.random.default_rng(5), 3000))


KINDS = [
    Kind("hamming", lambda: bitkin.BinaryIndex(166), "hamming", codes),
    Kind("tanimoto", lambda: bitkin.BinaryIndex(166, "tanimoto"), "tanimoto", codes),
    Kind("hamming-untrained", lambda: bitkin.BinaryIndex(166, recall=0.9), "hamming", codes),
    Kind("hamming-lists", code_lists, "hamming", codes),
    Kind("routed-hamming", routed(partial(bitkin.BinaryIndex, 166), codes), "hamming", codes),
    Kind("scan", hashed(), "l2", whole_rows),
    Kind("scan-int8", hashed(order="hamming", store="int8", metric="ip"), "ip", whole_rows),
    Kind("scan-csr", hashed(store="float16"), "l2", sparse_rows),
    Kind("vector", vector, "l2", whole_rows),
    Kind("buckets", hashed(lookup="buckets", n_tables=2), "l2", whole_rows),
    Kind("lsh", lambda: bitkin.LSHIndex(1, recall=1, n_tables=3, n_hashes=4), 1, whole_rows),
    Kind("routed-vector", routed(bitkin.VectorIndex), "l2", whole_rows),
    Kind("routed-ip", routed(partial(bitkin.VectorIndex, "ip")), "ip", whole_rows),
    Kind("routed-scan", routed(partial(bitkin.HashIndex, bitkin.SimHash(40))), "l2", whole_rows),
    Kind(
        "routed-buckets",
        routed(partial(bitkin.HashIndex, bitkin.SimHash(40), lookup="buckets")),
        "l2",
        whole_rows,
    ),
    Kind(
        "routed-lsh",
        routed(partial(bitkin.LSHIndex, n_tables=3, n_hashes=3, width=60)),
        "l2",
        whole_rows,
    ),
]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


def sharded(name, **sharding):
    (kind,) = (kind for kind in KINDS if kind.name == name)
    return replace(kind, name=f"sharded-{name}", sharding=sharding)


# These need a cluster, so only the contract tests run them.
SHARDED_KINDS = [
    sharded("hamming", n_shards=2, replicas=2),
    sharded("hamming-lists", n_shards=2),
    sharded("vector", n_shards=3),
    sharded("scan-csr", n_shards=2),
]
