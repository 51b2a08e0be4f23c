"""Every verb at three sizes, on data that no setting was chosen on; time a row, query or call"""

import copy
import itertools
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import faiss
import numpy as np

import bitkin
from bench import datasets
from bench.harness import Bench, Call, min_setting, one_by_one
from bitkin._utils.matrices import Array

SIZES = (1000, 100_000, 1_000_000)
N_BITS, K, LARGE_K = 192, 10, 500


class Contest:
    """One of our indexes and Faiss's nearest equivalent, holding the same rows."""

    def __init__(self, bench: Bench, rows: Array, queries: Array, folder: Path) -> None:
        self.bench, self.rows, self.queries, self.folder = bench, rows, queries, folder
        self.binary = rows.dtype == np.uint8
        self.kind = "BinaryIndex" if self.binary else "VectorIndex"
        self.ours, self.theirs = self.build_ours(), self.build_theirs()
        if hasattr(self.theirs, "nprobe"):
            found = self.ours.search(queries[:200], K).distances
            self.theirs.nprobe = self._their_search(queries[:200], K, None, found).args[0]

    def race(self, verb: str, ours: Call, theirs: Call, per: int = 1, rounds: int = 3) -> None:
        label = f"{self.kind}, {verb}, {len(self.rows):,}"
        self.bench.race(label, ours, {"Faiss": theirs}, per, rounds)

    def build_ours(self) -> Any:
        index = bitkin.BinaryIndex(N_BITS) if self.binary else bitkin.VectorIndex()
        index.add(self.rows)
        return index

    def build_theirs(self) -> Any:
        """Make the Faiss index, with ids that survive a removal, as ours do."""
        n_rows, dim = self.rows.shape
        if self.binary:
            index = faiss.IndexBinaryIDMap(faiss.IndexBinaryFlat(N_BITS))
        elif n_rows < 10_000:
            index = faiss.index_factory(dim, "IDMap,Flat")
        else:
            index = faiss.index_factory(dim, f"IVF{int(2 * n_rows**0.5)},Flat")
            index.train(self.rows[: 40 * index.nlist])
        index.add_with_ids(self.rows, np.arange(n_rows))
        return index

    def searches(self) -> None:
        n_rows, Q = len(self.rows), self.queries[:200]
        allowed = {
            "": None,
            ", 50% allowed": np.arange(0, n_rows, 2),
            ", 1% allowed": np.arange(0, n_rows, 100),
        }
        for (filtered, allow), k in [
            *((item, K) for item in allowed.items()),
            (("", None), LARGE_K),
        ]:
            ours = partial(self.ours.search, Q, k, allow=allow)
            self.race(
                f"top {k}{filtered}",
                ours,
                self._their_search(Q, k, allow, ours().distances),
                len(Q),
            )
        single = one_by_one(partial(self.ours.search, k=K), Q)
        self.race(
            f"top {K}, single", single, one_by_one(partial(self.theirs.search, k=K), Q), len(Q)
        )
        if self.binary:
            radius = int(np.median(self.ours.search(Q, K).distances[:, -1]))
            theirs = partial(self.theirs.range_search, Q, radius + 1)
            self.race("range", partial(self.ours.range_search, Q, radius), theirs, len(Q))

    def _their_search(
        self, Q: Array, k: int, allow: Array | None, our_distances: Array
    ) -> partial[Array]:
        """Set Faiss to our recall. Its filter is a bitmap, made from the same ids in each call."""
        probing = hasattr(self.theirs, "nprobe")

        def search(n_probes: int) -> Array:
            settings = (
                faiss.SearchParametersIVF(nprobe=n_probes) if probing else faiss.SearchParameters()
            )
            if allow is not None:
                mask = np.zeros(len(self.rows), bool)
                mask[allow] = True
                bits = np.packbits(mask, bitorder="little")
                settings.sel = selector = faiss.IDSelectorBitmap(bits)  # noqa: F841
            return self.theirs.search(Q, k, params=settings)[0]  # type: ignore[no-any-return]

        if not probing:
            return partial(search, 0)
        kth = np.sqrt(search(self.theirs.nlist)[:, -1:]) * 1.0001
        recall = min(0.95, (our_distances <= kth).mean())
        n_probes = min_setting(
            lambda n: float((np.sqrt(search(n)) <= kth).mean()) >= recall, 1, self.theirs.nlist
        )
        return partial(search, n_probes or self.theirs.nlist)

    def files(self) -> None:
        ours, theirs = str(self.folder / "x.bitkin"), str(self.folder / "x.faiss")
        write = faiss.write_index_binary if self.binary else faiss.write_index
        read = faiss.read_index_binary if self.binary else faiss.read_index

        def write_safely() -> None:
            """Save the Faiss index so that it is as safe against a crash as ours."""
            write(self.theirs, theirs + ".new")
            sync(theirs + ".new")
            os.replace(theirs + ".new", theirs)
            sync(str(self.folder))

        self.ours.save(ours)
        write_safely()
        self.race("save", partial(self.ours.save, ours), write_safely)
        self.race("load again", partial(bitkin.load, ours), partial(read, theirs))
        if self.bench.wants(label := f"{self.kind}, load, {len(self.rows):,}"):
            for _ in self.bench.each_thread_count():
                loads = ("bitkin", "load", ours), ("faiss", read.__name__, theirs)
                own, peer = (min(first_load(*load) for _ in range(5)) for load in loads)
                self.bench.report(label, own, {"Faiss": peer})

        np.save(rows := self.folder / "rows.npy", self.rows)
        np.save(queries := self.folder / "queries.npy", self.queries)
        suffix, metric = ("_binary", "hamming") if self.binary else ("", "l2")
        start = f"import faiss, numpy as np; index = faiss.read_index{suffix}({theirs!r}); "
        start += f"Q = np.load({str(queries)!r}); "
        search = f"index.nprobe = {self.theirs.nprobe}; " if hasattr(self.theirs, "nprobe") else ""
        search += "np.savetxt('/dev/stdout', np.stack(index.search(Q, 10), -1).reshape(-1, 2))"
        self.race(
            "bitkin search, 1,000 queries", command("search", ours, queries), script(start + search)
        )
        add = "index.add_with_ids(Q, np.arange(1000) + 10**7); "
        add += f"faiss.write_index{suffix}(index, {theirs!r})"
        self.race("bitkin add, 1,000 rows", command("add", ours, queries), script(start + add))
        if self.binary:
            build = f"import faiss, numpy as np; index = faiss.IndexBinaryFlat({N_BITS}); "
            build += (
                f"index.add(np.load({str(rows)!r})); faiss.write_index_binary(index, {theirs!r})"
            )
            self.race(
                "bitkin build",
                command("build", rows, "-o", ours, "--force", "--metric", metric),
                script(build),
            )

    def changes(self) -> None:
        """Each call starts from the same rows, and makes up to a tenth as many changes."""
        n_changes = min(len(self.rows) // 10, 2000)
        rows = [self.queries[n % 1000][None] for n in range(n_changes)]
        ids = np.random.default_rng(0).permutation(len(self.rows))[:n_changes, None]
        new_ids = itertools.count(10**7)

        def race(
            verb: str, ours: Callable[..., Any], theirs: Callable[..., Any], n: int = n_changes
        ) -> None:
            def run_ours() -> None:
                index = copy.copy(self.ours)
                for at in range(n):
                    ours(index, rows[at], ids[at])

            def run_theirs() -> None:
                for at in range(n):
                    theirs(self.theirs, rows[at], ids[at])

            self.race(verb, run_ours, run_theirs, n)

        def replace(index: Any, row: Array, id: Array) -> None:
            index.remove_ids(id)
            index.add_with_ids(row, id)

        def remove(index: Any, row: Array, id: Array) -> None:
            index.remove_ids(np.array([-5]))  # it costs the same as a known id, and can be repeated

        def add(index: Any, row: Array, id: Array) -> Any:
            return index.add_with_ids(row, np.array([next(new_ids)]))

        few = min(n_changes, 10**7 // len(self.rows))  # Faiss takes time in proportion to the rows
        race("upsert one", lambda index, row, id: index.upsert(row, id), replace, few)
        race("remove one", lambda index, row, id: index.remove(id), remove, few)
        race(
            "add one and search",
            lambda index, row, id: (index.add(row), index.search(row, K)),
            lambda index, row, id: (add(index, row, id), index.search(row, K)),
            few,
        )
        race("add one", lambda index, row, id: index.add(row, np.array([next(new_ids)])), add)


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def first_load(module: str, function: str, path: str) -> float:
    """Seconds in a new process. In a loop, Faiss gets back the memory of its last load."""
    code = f"from {module} import {function} as load; from time import perf_counter as now; "
    code += f"start = now(); index = load({path!r}); print(now() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def script(code: str) -> Call:
    return partial(subprocess.run, [sys.executable, "-c", code], check=True, capture_output=True)


def command(*words: object) -> Call:
    line = [sys.executable, "-m", "bitkin", *map(str, words)]
    return partial(subprocess.run, line, check=True, capture_output=True)


def sparse_rows(bench: Bench, n_rows: int) -> None:
    X, Q = datasets.documents(n_rows), datasets.documents(100, seed=1)
    index, by_term = bitkin.HashIndex(bitkin.SimHash(256), "cosine"), X.T.tocsr()
    index.add(X)

    def product(queries: Any) -> Array:
        return np.argpartition(-(queries @ by_term).toarray(), K)[:, :K]

    for mode, queries in ("batch", Q), ("single", Q[:1]):
        peers = {"SciPy product": partial(product, queries)}
        bench.race(
            f"CSR, top {K}, {mode}, {n_rows:,}",
            partial(index.search, queries),
            peers,
            queries.shape[0],
        )


def run(bench: Bench) -> None:
    for n_rows in SIZES:
        data = datasets.small_patches(n_rows)
        codes = [datasets.sign_codes(rows, N_BITS) for rows in (data.base, data.queries)]
        for kind, (rows, queries) in (
            ("BinaryIndex", codes),
            ("VectorIndex", (data.base, data.queries)),
        ):
            with TemporaryDirectory() as folder:
                if bench.may_want(kind):
                    contest = Contest(bench, rows, queries, Path(folder))
                    contest.race(
                        "build",
                        contest.build_ours,
                        contest.build_theirs,
                        n_rows,
                        1 if n_rows > 10**5 else 3,
                    )
                    contest.searches()
                    contest.files()
                    contest.changes()
        if bench.may_want("CSR"):
            sparse_rows(bench, n_rows)
