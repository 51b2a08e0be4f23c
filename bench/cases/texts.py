"""`bitkin dedup` on texts, from the file to the groups, beside MinHash libraries"""

import json
import os
import re
import subprocess
import sys
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import sparse

import bitkin
from bench import datasets
from bench.harness import Bench, duration
from bench.text_peers import PEERS
from bitkin._utils.matrices import Array

SIMILARITIES, RACED = (0.5, 0.8, 0.9), 0.8
N_SHORT, SHORT_LINES, N_JUDGED = 1_000_000, 4, 2000
# datasketch is so slow that it gets one text in this many, and its time is multiplied by that.
DATASKETCH_STEP = 20
WORD = re.compile(r"[\u3040-\u30fa\u4e00-\u9fff]|[^\W\u3040-\u30fa\u4e00-\u9fff]+")


def texts_of(path: Path) -> Iterator[str]:
    with open(path, "rb") as file:
        yield from (json.loads(line)["text"] for line in file)


def derived(name: str, texts: Iterator[str]) -> Path:
    if not (path := datasets.HOME / f"{name}.jsonl").exists():
        with open(partial := path.with_suffix(".partial"), "w") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
        partial.rename(path)
    return path


def short_texts(path: Path) -> Iterator[str]:
    """The first few runs of lines of each text."""
    for text in texts_of(path):
        lines = [line.strip() for line in text.splitlines() if len(WORD.findall(line)) > 2]
        starts = range(0, min(len(lines), 2000), SHORT_LINES)
        yield from (" ".join(lines[start : start + SHORT_LINES]) for start in starts)


def timed(*command: object) -> tuple[float, int]:
    """The time and the peak memory of a new process. It is started by a small one, since a child's
    peak counts the memory of its parent."""
    starter = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-c", starter, sys.executable, "-m", *map(str, command)]
    seconds, kilobytes = subprocess.check_output(words).split()
    return float(seconds), 1024 * int(kilobytes)


def dedup(path: Path, similarity: float) -> tuple[float, int]:
    options = "--text", "text", "--similarity", similarity, "-o", os.devnull
    return min(timed("bitkin", "dedup", path, *options) for _ in range(2))


def race(bench: Bench, name: str, path: Path) -> None:
    sample = derived(f"{name}-sample", islice(texts_of(path), 0, None, DATASKETCH_STEP))
    for threads in bench.each_thread_count():
        own, peak = dedup(path, RACED)
        row = {
            "set": name,
            "threads": threads,
            "bitkin": duration(own),
            "peak": f"{peak / 1e6:.0f} MB",
        }
        for peer in PEERS:
            step = DATASKETCH_STEP if peer == "datasketch" else 1
            given = sample if step > 1 else path
            seconds = step * timed("bench.text_peers", peer, given, RACED, threads)[0]
            row[peer] = f"{duration(seconds)}, {seconds / own:.1f}x"
        bench.row(row)


def grow(bench: Bench, name: str, path: Path) -> None:
    """On every CPU."""
    tenth = derived(f"{name}-tenth", islice(texts_of(path), 0, None, 10))
    for similarity in SIMILARITIES:
        seconds, peak = dedup(path, similarity)
        row = {
            "set": name,
            "similarity": similarity,
            "time": duration(seconds),
            "peak": f"{peak / 1e6:.0f} MB",
        }
        bench.row(row | {"over a tenth's": f"{seconds / dedup(tenth, similarity)[0]:.1f}x"})


def shingle_hashes(text: str) -> Array:
    words = WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    shingles = zip(*(words[n:] for n in range(min(5, len(words)))), strict=False)
    return np.fromiter(set(map(hash, shingles)), np.int64)


def judge(bench: Bench, name: str, path: Path) -> None:
    """Against exact Jaccard on shingles made in Python, for the pairs of some of the texts. Texts
    with the same shingles count as one, or their easy pairs would hide the rest."""
    distinct = {(int((s := shingle_hashes(t)).sum()), len(s)): (t, s) for t in texts_of(path)}
    texts, sets = zip(*distinct.values(), strict=True)
    judged = np.sort(np.random.default_rng(0).choice(len(sets), N_JUDGED, replace=False))
    known, sizes = (
        np.unique(np.concatenate([sets[n] for n in judged])),
        np.array(list(map(len, sets))),
    )
    members, owners = np.concatenate(sets), np.arange(len(sets)).repeat(sizes)
    members, owners = (column[np.isin(members, known)] for column in (members, owners))
    entries = np.ones(len(members), np.int32), (owners, known.searchsorted(members))
    matrix = sparse.csr_matrix(entries, (len(sets), len(known)))
    common = (matrix[judged] @ matrix.T).tocoo()
    own, other = judged[common.row], common.col.astype(np.int64)
    exact = np.where(own != other, common.data / (sizes[own] + sizes[other] - common.data), 0)
    keys = np.minimum(own, other) * len(sets) + np.maximum(own, other)

    index = bitkin.TextIndex()
    index.add(texts)
    for similarity in SIMILARITIES:
        left, right, _ = index.pairs(1 - similarity)
        found = (left * len(sets) + right)[np.isin(left, judged) | np.isin(right, judged)]
        true = np.unique(keys[exact >= similarity])
        n_right = np.isin(found, true).sum()
        bench.row(
            {
                "set": name,
                "similarity": similarity,
                "true pairs judged": f"{len(true):,}",
                "precision": f"{n_right / len(found):.4f}",
                "recall": f"{n_right / len(true):.4f}",
                "all pairs": f"{len(left):,}",
            }
        )


def run(bench: Bench) -> None:
    if not (long := datasets.HOME / "texts.jsonl").exists():
        raise SystemExit(f"{long} is missing (see docs/benchmarks.md)")
    short = derived("short", islice(short_texts(long), N_SHORT))
    sets = {name: {"texts": long, "short": short}[name] for name in bench.data("texts", "short")}
    for part, measure in {"race": race, "growth": grow, "recall": judge}.items():
        for name, path in sets.items() if bench.wants(part) else ():
            measure(bench, name, path)
