"""Files saved in format version 1, which every release must open whole.

They hold synthetic rows, and must never be regenerated.
"""

from pathlib import Path

import numpy as np
import pytest

import bitkin
import paths
import truth

FOLDER = Path(__file__).parent / "format_1"


@pytest.mark.parametrize(
    "name", ["hamming", "tanimoto", "scan", "sparse", "buckets", "lsh", "vector"]
)
@pytest.mark.parametrize("mmap", [False, True])
def test_a_saved_index_gives_its_saved_answers_and_can_grow(name, mmap):
    index = bitkin.load(FOLDER / f"{name}.bitkin", mmap=mmap)
    with np.load(FOLDER / "answers.npz") as saved:
        queries, distances, ids = (
            saved[f"{name}-{part}"] for part in ("queries", "distances", "ids")
        )
    few = {"candidates": 12} if name in ("scan", "sparse", "buckets", "lsh") else {}
    found = index.search(queries, 5, **few)
    if name == "vector":
        # Its answers were approximate, and it now searches further for hard queries.
        again = index.search(queries, 5, allow=ids, recall=1)
        truth.assert_same(again, (distances, ids))
        true_kths = index.search(queries, 5, recall=1).distances[:, -1:] + 1e-6
        with paths.routed():
            recall = (index.search(queries, 5).distances <= true_kths).mean()
        assert recall >= index.recall > (distances <= true_kths).mean()
    else:
        # Another instruction set may round a near tie the other way.
        same = found.ids == ids
        assert same.mean() > 0.95
        np.testing.assert_allclose(found.distances[same], distances[same], rtol=1e-4, atol=1e-6)
    assert index.names([10, 13]) == ["row 0", "row 1"]
    added = index.add(np.tile(queries, (30, 1)))
    assert added[0] > ids.max()
    assert index.search(queries, 1).distances.max() < 0.2
