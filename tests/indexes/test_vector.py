"""What is particular to VectorIndex. Its recall under change is in test_recall.py."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import paths
import truth
from bitkin import VectorIndex


def measured(index, X, Q, metric="l2", k=10):
    exact, (distances, ids) = truth.distances(Q, X, metric), index.search(Q, k)
    if index.store == "float32":
        tolerance = 1e-5 * np.abs(exact).max()
        np.testing.assert_allclose(
            distances, np.take_along_axis(exact, ids, axis=1), atol=tolerance
        )
    return truth.recall(exact, ids)


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("dim", [1, 2, 7, 100, 530])
def test_any_dimension(rng, metric, dim):
    X, Q = np.split(truth.clustered_rows(rng, 12_400, dim), [12_000])
    index = VectorIndex(metric)
    index.add(X)
    with paths.routed(0.9 if dim >= 7 else 0):
        assert measured(index, X, Q, metric) > 0.935


def test_the_widest_rows(rng):
    X, index = truth.clustered_rows(rng, 2100, 8192), VectorIndex()
    index.add(X)
    assert index.search(X[:20], 1).ids.ravel().tolist() == list(range(20))
    with pytest.raises(ValueError, match="at most 8192; HashIndex"):
        VectorIndex().add(sparse.csr_array((5, 8193)))


SHAPES = {
    "noise": lambda X, rng: rng.standard_normal(X.shape),
    "far from the origin": lambda X, rng: X + 1e4,
    "tiny": lambda X, rng: X * 1e-12,
    "huge": lambda X, rng: X * 1e12,
    "one loud feature": lambda X, rng: X * np.where(np.arange(X.shape[1]), 1, 300),
    "tight clusters": lambda X, rng: (
        X + 2000 * rng.standard_normal((9, X.shape[1]))[rng.integers(9, size=len(X))]
    ),
    "outliers": lambda X, rng: X * np.where(rng.random((len(X), 1)) < 0.002, 1e4, 1),
    "few distinct rows": lambda X, rng: X[rng.integers(40, size=len(X))],
    "half zeros": lambda X, rng: X * (rng.random((len(X), 1)) < 0.5),
    "all alike": lambda X, rng: X * 0 + 7.5,
    "bytes": lambda X, rng: np.clip(np.rint(4 * X + 100), 0, 255),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_data_keeps_the_recall(rng, shape):
    X = SHAPES[shape](truth.clustered_rows(rng, 10_400, 48), rng).astype(np.float32)
    X, Q = np.split(X, [10_000])
    index = VectorIndex()
    index.add(X)
    # Rows that codes cannot tell apart may be quicker to search exactly.
    with paths.routed(0 if shape in ("noise", "few distinct rows", "tight clusters") else 0.7):
        assert measured(index, X, Q) > 0.935
    assert not index.search(X[:300], 1).distances.any()


@pytest.mark.parametrize(("store", "most"), [("float32", 1.4), ("float16", 0.7), ("int8", 0.4)])
def test_memory_and_recall_of_each_store(rng, store, most):
    X, Q = np.split(truth.clustered_rows(rng, 20_400, 128), [20_000])
    index = VectorIndex(store=store)
    index.add(X)
    assert index.nbytes < most * X.nbytes
    with paths.routed():
        assert measured(index, X, Q) > 0.935


def test_byte_rows_are_stored_small_and_widen_without_loss(rng):
    X, index = rng.integers(0, 256, (3000, 64)).astype(np.float32), VectorIndex(recall=1)
    index.add(X)
    assert index.nbytes < 0.6 * X.nbytes
    more = np.vstack([X[:2000] + 0.25, X[:1] - 300])
    index.add(more)
    assert measured(index, np.vstack([X, more]), X[:20] + 0.2) == 1


def test_a_memmap_is_read_in_blocks(rng, tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float64, (400_000, 64))
    for block in np.split(X, 40):
        block[:] = truth.clustered_rows(rng, len(block), 64)
    index = VectorIndex(store="int8")
    tracemalloc.start()
    index.add(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < index.nbytes + 0.45 * X.nbytes
    assert index.search(X[-1], 1).ids[0] == len(X) - 1


def test_progress_shows_only_on_a_terminal(rng, capsys, monkeypatch):
    X = truth.clustered_rows(rng, 3000, 8)
    monkeypatch.setattr("bitkin._utils.progress.DELAY_SECONDS", 0)
    monkeypatch.setattr("bitkin._utils.progress.MIN_ROWS", 0)
    VectorIndex().add(X)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    VectorIndex().add(X)
    assert "encoding" in capsys.readouterr().err


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_one_query_a_call_gives_the_batchs_results(rng, metric):
    X, index = truth.clustered_rows(rng, 20_400, 24), VectorIndex(metric)
    index.add(X[:20_000])
    index.add(X[20_000:20_030])
    index.remove(range(0, 20_030, 9))
    Q = np.vstack([X[20_000:], rng.standard_normal((100, 24), np.float32)])
    for k, recall in (1, None), (10, None), (10, 0.99), (60, 0.8):
        batch = index.search(Q, k, recall=recall)
        with paths.watched() as taken:
            flat = [index.search(query, k, recall=recall) for query in Q]
            rows = [index.search(query[None], k, recall=recall) for query in Q]
        assert taken.n_prepared > 0.7 * taken.n_queries
        for column, expected in enumerate(batch):
            np.testing.assert_array_equal(np.stack([found[column] for found in flat]), expected)
            np.testing.assert_array_equal(
                np.concatenate([found[column] for found in rows]), expected
            )


def test_a_single_query_that_is_not_clean_is_converted_or_refused(rng):
    X, index = truth.clustered_rows(rng, 20_000, 24), VectorIndex()
    index.add(X)
    query, expected = X[5], index.search(X[5])
    for form in (
        query.astype("f8"),
        query.astype(">f4"),
        query.repeat(2)[::2],
        truth.unaligned(query),
    ):
        with paths.watched() as taken:
            truth.assert_same(index.search(form), expected)
        assert (taken.n_prepared, taken.n_routed) == (0, 1)
    for bad, message in [
        (np.append(query[1:], np.float32("nan")), "NaN in row 0"),
        (query[1:], "23 features"),
        (query.reshape(2, 12), "12 features"),
        (query.reshape(1, 1, 24), "must be 2-D"),
        (np.ma.masked_greater(query, 0), "masked"),
    ]:
        with pytest.raises(ValueError, match=message):
            index.search(bad)


def test_a_few_axes_of_huge_variance_do_not_shorten_the_codes(rng):
    X, bits = truth.clustered_rows(rng, 20_000, 256, rank=200), []
    for scale in 1, 30:
        index = VectorIndex().fit(np.hstack([X, scale * rng.standard_normal((len(X), 16))]))
        bits.append(len(index.state.model.router.codebook.bits))
    assert bits[1] >= bits[0]


def test_only_rows_of_uneven_length_get_longer_codes_under_ip(rng):
    X = rng.standard_normal((20_000, 200)).astype(np.float32) / np.arange(5, 205) ** 0.5
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    bits = {}
    for name, metric, rows in ("cosine", "cosine", unit), ("unit", "ip", unit), ("uneven", "ip", X):
        index = VectorIndex(metric).fit(rows)
        bits[name] = len(index.state.model.router.codebook.bits)
    assert bits["unit"] == bits["cosine"] < bits["uneven"] / 1.5


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_a_large_projection_is_rounded_to_bytes_except_under_ip(rng, metric):
    X, Q = np.split(truth.clustered_rows(rng, 12_200, 800, 60, 120), [12_000])
    index = VectorIndex(metric)
    index.add(X)
    axes = index.state.model.router.codebook.axes
    steps = axes * 127 / np.abs(axes).max(axis=0)
    assert np.allclose(steps, steps.round(), atol=1e-3) == (metric != "ip")
    with paths.routed():
        assert truth.recall(truth.distances(Q, X, metric), index.search(Q).ids) > 0.935


def test_one_search_rescores_segments_of_bytes_and_of_floats(rng):
    X = truth.clustered_rows(rng, 24_000, 40)
    X = np.rint((X - X.min()) * 250 / np.ptp(X))
    X[20_000:] += 0.25
    index = VectorIndex()
    for batch in np.split(X, [20_000]):
        index.add(batch)
    assert len({segment.rows["vectors"].dtype for segment in index.state.data.segments}) == 2
    Q = X[::200] + 0.5
    with paths.routed():
        distances, ids = index.search(Q, 30)
    assert np.allclose(distances, np.take_along_axis(truth.distances(Q, X, "l2"), ids, 1))
    assert 0.05 < (ids >= 20_000).mean() < 0.5
