"""The writer does all of a write's work, and readers do none of it."""

import copy
import threading

import numpy as np
import pytest
from kinds import every_kind

import bitkin
import paths
import truth
from bitkin.search.code_lists.router import CodeListRouter
from bitkin.search.ivf.router import IvfRouter
from bitkin.storage.segment import BUFFER_ROWS, Segment


def read_everything(index, queries, path):
    index.search(queries), index.range_search(queries, 1), index.search(queries, allow=[0, 5])
    len(index), 0 in index, index.ids, index.nbytes, repr(index), index.names(index.ids)
    index.rows(index.ids), copy.copy(index), index.save(path)


@every_kind
def test_readers_build_no_segment_and_publish_nothing(kind, rng, tmp_path, monkeypatch):
    X = kind.rows(rng, 420)
    index = kind.filled(X[:400])
    for row in range(400, 420):
        index.add(X[row : row + 1])
    state = index.state
    monkeypatch.setattr(Segment, "build", lambda *arguments: pytest.fail("a reader merged rows"))
    monkeypatch.setattr(
        CodeListRouter, "encode", lambda *arguments: pytest.fail("a reader encoded")
    )
    if state.data.layout.arrangement != "code_lists":  # whose range search caches the same codes
        monkeypatch.setattr(
            Segment, "of", lambda *arguments: pytest.fail("a reader made a segment")
        )
    read_everything(index, X[:3], tmp_path / "index")
    assert index.state is state


@every_kind
def test_readers_do_not_wait_for_a_writer(kind, rng, tmp_path):
    X = kind.rows(rng, 401)
    index = kind.filled(X[:400])
    index.add(X[400:])
    is_writing, may_finish = threading.Event(), threading.Event()

    def slow_names():
        is_writing.set()
        assert may_finish.wait(60)
        yield "late"

    writer = threading.Thread(target=lambda: index.add(X[:1], names=slow_names()))
    writer.start()
    assert is_writing.wait(60)
    read_everything(index, X[:3], tmp_path / "index")
    assert len(index) == 401
    may_finish.set()
    writer.join()
    assert index.names(401) == "late"


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("store", ["float32", "int8"])
def test_rows_in_the_write_buffer_are_found_beside_the_lists(rng, metric, store, tmp_path):
    X = truth.clustered_rows(rng, 20_000, 24)
    index = bitkin.VectorIndex(metric, store=store)
    index.add(X)
    queries = X[:30] + 0.1
    new = index.add(queries * (50 if metric == "ip" else 1))
    index.remove(new[:4])
    assert not index.state.data.segments[-1].arranged
    index.save(tmp_path / "index")
    for each in index, bitkin.load(tmp_path / "index"):
        with paths.routed():
            found = each.search(queries, 5, deny=new[4:8])
        assert not np.isin(found.ids, new[:8]).any()
        best = each.search(queries, 1, deny=new[4:8], recall=1)
        truth.assert_same((found.distances[8:, :1], found.ids[8:, :1]), (best[0][8:], best[1][8:]))
        assert np.isin(found.ids[8:, 0], new).all()


def test_each_row_is_encoded_once_and_only_the_last_segment_waits(rng, monkeypatch):
    X, index, n_encoded = truth.clustered_rows(rng, 9000, 8), bitkin.VectorIndex(recall=1), []
    index.fit(np.tile(X, (3, 1)))
    encode = IvfRouter.encode
    monkeypatch.setattr(
        IvfRouter, "encode", lambda self, rows: n_encoded.append(len(rows)) or encode(self, rows)
    )
    for batch in np.split(X, np.cumsum(rng.choice([1, 1, 1, 7, 64, 65, 200], 150))):
        index.add(batch)
        *earlier, last = index.state.data.segments
        assert all(segment.arranged for segment in earlier)
        n_waiting = 0 if last.arranged else last.n_rows
        assert sum(n_encoded) + n_waiting == len(index)
        assert n_waiting <= BUFFER_ROWS
        assert len(earlier) < 10
