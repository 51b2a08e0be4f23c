"""The peers of `bitkin dedup`, from a file of texts to groups: PEER FILE SIMILARITY THREADS.

None of them shingles, so Python does, the quickest way: by splitting on blanks alone. They get 128
hashes in 16 bands, which suits a similarity of 0.8, and they do not check their pairs.
"""

import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

N_HASHES, N_BANDS, NGRAM, BATCH = 128, 16, 5, 500


def words_of(path: str) -> Iterator[list[list[str]]]:
    with open(path, "rb") as file:
        while lines := list(islice(file, BATCH)):
            yield [json.loads(line)["text"].lower().split() or [""] for line in lines]


def shingles(words: list[str]) -> list[str]:
    return list(
        map(" ".join, zip(*(words[n:] for n in range(min(NGRAM, len(words)))), strict=False))
    )


def hashed_shingles(batch: list[list[str]]) -> list[Any]:
    """A rolling hash of a whole batch in NumPy, which makes no string for a shingle."""
    padded = [hash(word) for words in batch for word in words + [""] * (NGRAM - len(words))]
    hashes, rolled = np.array(padded).view(np.uint64), np.zeros(len(padded) - NGRAM + 1, np.uint64)
    for n in range(NGRAM):
        rolled = rolled * np.uint64(0x9E3779B97F4A7C15) + hashes[n : n + len(rolled)]
    ends = np.cumsum([max(NGRAM, len(words)) for words in batch]).tolist()
    return [rolled[start : end - NGRAM + 1] for start, end in zip([0, *ends], ends, strict=False)]


def rensa(path: str, similarity: float, threads: int) -> dict[int, int]:
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    from rensa import RMinHash, RMinHashLSH

    sketches, tables = [], RMinHashLSH(similarity, N_HASHES, N_BANDS)
    for batch in words_of(path):
        sketches += RMinHash.from_token_sets(list(map(shingles, batch)), N_HASHES, 0)
    tables.insert_many(sketches)
    return kept_for(tables, sketches)


def fast_sketch(
    path: str, similarity: float, threads: int, prehashed: bool = False
) -> dict[int, int]:
    from FastSketchLSH import LSH, FastSimilaritySketch

    sketcher, tables = FastSimilaritySketch(N_HASHES), LSH(N_HASHES, N_BANDS, num_threads=threads)
    sets = (hashed_shingles(b) if prehashed else list(map(shingles, b)) for b in words_of(path))
    sketches = np.concatenate([sketcher.batch(batch, prehashed, threads) for batch in sets])
    tables.insert(sketches)
    return kept_for(tables, sketches)


def datasketch(path: str, similarity: float, threads: int) -> dict[int, int]:
    from datasketch import MinHash, MinHashLSH

    sets = ([s.encode() for s in shingles(words)] for batch in words_of(path) for words in batch)
    sketches, tables = MinHash.bulk(sets, num_perm=N_HASHES), MinHashLSH(similarity, N_HASHES)
    for number, sketch in enumerate(sketches):
        tables.insert(number, sketch, check_duplication=False)
    return kept_for(tables, sketches)


def kept_for(tables: Any, sketches: Any) -> dict[int, int]:
    """Each kept text takes its candidates, and a text that is taken is not searched for."""
    owners: dict[int, int] = {}
    for number, sketch in enumerate(sketches):
        if number not in owners:
            for other in tables.query(sketch):
                owners.setdefault(other, number)
    return owners


PEERS: dict[str, Any] = {
    "rensa": rensa,
    "FastSketchLSH": fast_sketch,
    "FastSketchLSH with NumPy": partial(fast_sketch, prehashed=True),
    "datasketch": datasketch,
}

if __name__ == "__main__":
    owners = PEERS[sys.argv[1]](sys.argv[2], float(sys.argv[3]), int(sys.argv[4]))
    print(sum(number != owner for number, owner in owners.items()), "duplicates")
