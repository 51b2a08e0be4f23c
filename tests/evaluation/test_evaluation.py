import itertools
import sys
import tracemalloc

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn.metrics import mutual_info_score

import bitkin
from bitkin import evaluation
from bitkin.cli.main import main
from bitkin.evaluation import hamming_ranking
from hashers.examples import hidden_classes, label_map


def example(rng, n_bits=12, n_rows=200, n_queries=9):
    """Query codes, codes, their labels, and by brute force the distances and the relevance."""
    bits, labels = (
        rng.random((n_queries + n_rows, n_bits)) < 0.5,
        rng.integers(3, size=n_queries + n_rows),
    )
    distances = (bits[:n_queries, None] != bits[n_queries:]).sum(axis=2)
    given = *np.split(np.packbits(bits, axis=1), [n_queries]), *np.split(labels, [n_queries])
    return given, distances, labels[:n_queries, None] == labels[n_queries:]


@pytest.mark.parametrize("k", [1, 3, 7, 50])
@pytest.mark.parametrize("seed", range(3))
def test_scores_are_means_over_every_order_of_the_ties(k, seed):
    rng = np.random.default_rng(seed)
    codes, relevant = rng.integers(4, size=(7, 1), dtype=np.uint8), rng.permutation(7) < 2 + seed
    distances = np.bitwise_count(codes[:, 0])
    orders = np.array(list(itertools.permutations(range(7))))
    hits = relevant[orders[(np.diff(distances[orders].astype(int)) >= 0).all(axis=1)]][:, :k]
    precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    average = (precisions * hits).sum(axis=1).mean() / min(k, relevant.sum())

    given = np.zeros((1, 1), np.uint8), codes, [True], relevant
    ranking = hamming_ranking(*given)
    assert ranking.precision_at_k(k) == pytest.approx(hits.mean())
    assert ranking.recall_at_k(k) == pytest.approx(hits.sum(axis=1).mean() / relevant.sum())
    assert ranking.mean_average_precision(k) == pytest.approx(average)
    hashnet = ((precisions * hits).sum(axis=1) / np.maximum(hits.sum(axis=1), 1)).mean()
    found = evaluation.mean_average_precision(*given, k, convention="hashnet")
    assert found == pytest.approx(hashnet)
    if k >= 7:
        assert evaluation.mean_average_precision(*given) == pytest.approx(average)


@pytest.mark.parametrize(("n_bits", "n_rows"), [(12, 200), (70, 70_001), (600, 200)])
def test_counts_are_those_of_brute_force(n_bits, n_rows, rng):
    given, distances, relevant = example(rng, n_bits, n_rows, 3)
    ranking = hamming_ranking(*given)
    for counts, mask in (ranking.rows, True), (ranking.relevant, relevant):
        expected = [((distances == d) & mask).sum(axis=1) for d in range(counts.shape[1])]
        np.testing.assert_array_equal(counts.T, expected)


def test_every_way_to_state_relevance_agrees(rng):
    (queries, codes, _, _), _, _ = example(rng)
    of_queries, of_rows = rng.random((9, 4)) < 0.4, rng.random((200, 4)) < 0.3
    of_queries[0] = False  # a query with nothing to find is left out
    by_labels = hamming_ranking(queries, codes, of_queries, sparse.csr_array(of_rows))
    by_matrix = hamming_ranking(queries, codes, neighbors=sparse.csr_array(of_queries @ of_rows.T))
    np.testing.assert_array_equal(by_labels.relevant, by_matrix.relevant)
    assert len(by_labels.rows) == of_queries.any(axis=1).sum()
    by_numbers = hamming_ranking(queries, codes, neighbors=np.tile([5, 3, 5], (9, 1)))
    by_classes = hamming_ranking(queries, codes, [True] * 9, np.isin(np.arange(200), [3, 5]))
    np.testing.assert_array_equal(by_numbers.relevant, by_classes.relevant)


@pytest.mark.parametrize("radius", [0, 3, 99])
def test_scores_within_a_radius(radius, rng):
    given, distances, relevant = example(rng)
    found = distances <= radius
    precision = np.mean((found & relevant).sum(axis=1) / np.maximum(found.sum(axis=1), 1))
    recall = np.mean((found & relevant).sum(axis=1) / relevant.sum(axis=1))
    expected = precision, recall, stats.hmean([precision, recall])
    assert hamming_ranking(*given).within_radius(radius) == pytest.approx(expected)


def test_the_curve_takes_precision_from_the_queries_that_find_a_row(rng):
    given, distances, relevant = example(rng, n_bits=16)
    precision, recall = hamming_ranking(*given).precision_recall_curve()
    assert 0 < distances.min() < distances.min(axis=1).max()
    for radius in range(17):
        found = distances <= max(radius, distances.min())
        each = [hits[row].mean() for hits, row in zip(relevant, found, strict=True) if row.any()]
        assert precision[radius] == pytest.approx(np.mean(each))
    assert (recall[0], recall[-1]) == (0, 1)


@pytest.mark.parametrize("form", [bool, np.uint8, np.int64, np.float32, "signs"])
def test_unpacked_codes_score_as_packed_ones(form, rng):
    (queries, codes, *labels), _, _ = example(rng)
    bits = [np.unpackbits(packed, axis=1, count=12) for packed in (queries, codes)]
    bits = [2.0 * each - 1 if form == "signs" else each.astype(form) for each in bits]
    expected = hamming_ranking(queries, codes, *labels)
    for given in bits, [queries, bits[1]]:
        np.testing.assert_array_equal(hamming_ranking(*given, *labels).relevant, expected.relevant)
    for name in "bit_balance", "bit_correlation", "bucket_entropy", "diagnose_collapse":
        measure = getattr(evaluation, name)
        np.testing.assert_array_equal(measure(bits[1]), measure(codes, 12))


def test_packed_codes_that_happen_to_be_small_stay_packed():
    query, codes = np.uint8([[1, 0]]), np.uint8([[1, 0], [1, 255]])
    assert hamming_ranking(query, codes, [0], [0, 0]).rows[0].nonzero()[0].tolist() == [0, 8]
    assert evaluation.bit_balance(query, 16).tolist() == [0] * 7 + [1] + [0] * 8


@pytest.mark.parametrize("rescore", ["auto", True])
def test_compare_teaches_the_hashers_that_read_labels(rescore):
    X, y = hidden_classes(800)
    hashers = {"KSH": bitkin.KSH(8), "ITQ": bitkin.ITQ(8), "fitted": bitkin.KSH(8).fit(X[:-50])}
    indexes = {name: bitkin.HashIndex(own, rescore=rescore) for name, own in hashers.items()}
    given = {"recalls": [0.9], "labels": y[:-50], "query_labels": y[-50:]}
    trials = {t.index_name: t for t in evaluation.compare(indexes, X[:-50], X[-50:], **given)}
    assert trials["KSH"].label_map == label_map(bitkin.KSH(8).fit(X[:-50], y[:-50]), X, y)
    assert trials["KSH"].label_map > 0.9 > 0.5 > trials["ITQ"].label_map
    assert trials["fitted"].label_map == label_map(hashers["fitted"], X, y)
    assert np.isnan(trials["KSH"].target) == (trials["KSH"].recall < 0.5) == (rescore == "auto")


def test_the_eval_command_trains_on_the_files_labels(tmp_path):
    X, y = hidden_classes(800)
    np.savez(tmp_path / "rows.npz", X=X, y=y)
    main(["eval", f"{tmp_path}/rows.npz", "--hashers", "KSH:8", "-o", f"{tmp_path}/trials.csv"])
    assert float((tmp_path / "trials.csv").read_text().split(",")[-1]) > 0.9


def test_mutual_information(rng):
    given, distances, relevant = example(rng)
    expected = np.mean(list(map(mutual_info_score, distances, relevant, strict=True)))
    assert hamming_ranking(*given).mutual_information() == pytest.approx(expected)
    perfect = np.arange(3, dtype=np.uint8)[:, None]
    ranking = hamming_ranking(perfect[given[2]], perfect[given[3]], *given[2:])
    assert ranking.mutual_information(normalized=True) == pytest.approx(1)


def test_memory_grows_with_queries_plus_rows(rng):
    codes, labels = rng.integers(256, size=(200_000, 4), dtype=np.uint8), np.arange(200_000) % 2
    tracemalloc.start()
    hamming_ranking(codes[:500], codes, labels[:500], labels).mean_average_precision()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 25e6  # a byte for each pair would be 100 MB


def test_statistics_of_bits(rng):
    bits = rng.random((500, 11)) < np.linspace(0.1, 0.9, 11)
    bits[:, 1], bits[:, 10] = ~bits[:, 0], True
    codes = np.packbits(bits, axis=1)
    np.testing.assert_allclose(evaluation.bit_balance(codes, 11), bits.mean(axis=0))
    correlation = evaluation.bit_correlation(codes, 11)
    np.testing.assert_allclose(correlation[:10, :10], np.corrcoef(bits[:, :10].T), atol=1e-9)
    np.testing.assert_array_equal(correlation[10], np.arange(11) == 10)
    for n_bits in (3, None):
        _, sizes = np.unique(bits[:, :n_bits], axis=0, return_counts=True)
        assert evaluation.bucket_entropy(codes, n_bits) == pytest.approx(
            stats.entropy(sizes, base=2)
        )


def test_scores_of_returned_ids():
    found, truth = [[1, 2, 3], [7, 7, 9]], [[3, 1, 8, 2], [7, 5, 6, 9]]
    assert evaluation.recall_at_k(found, truth) == pytest.approx(3 / 6)
    assert evaluation.recall_at_k(found, truth, 1) == 0.5
    assert evaluation.recall_at_k(found[0], [3, 8]) == 0.5
    assert evaluation.precision_at_k(found, [{1, 2, 4}, []], 2) == 0.5
    assert evaluation.precision_at_k(found[0], [3]) == pytest.approx(1 / 3)


def test_bad_input_is_named(rng):
    (queries, codes, query_labels, labels), _, _ = example(rng)
    for call, message in [
        (lambda: hamming_ranking(queries, codes), "Say what is relevant"),
        (lambda: hamming_ranking(queries / 2, codes, query_labels, labels), "packed uint8"),
        (lambda: hamming_ranking(queries[:, :1], codes, query_labels, labels), "1 bytes"),
        (lambda: hamming_ranking(queries, codes, labels, labels), "query_labels has 200 rows"),
        (lambda: hamming_ranking(queries, codes, query_labels + 9, labels), "No query has"),
        (lambda: hamming_ranking(queries, codes, neighbors=np.full((9, 1), 200)), "0 to 199"),
        (lambda: evaluation.recall_at_k([[0.5]], [[1]]), "integer ids"),
        (lambda: evaluation.recall_at_k([[1], [2]], [[1]]), "2 queries"),
        (lambda: evaluation.bit_balance(codes, 17), "n_bits must be from 1 to 16"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_plots_draw_the_measured_values(rng, monkeypatch):
    given, distances, relevant = example(rng)
    ranking = hamming_ranking(*given)
    curves, histograms = Figure().subplots(2)
    (line,) = evaluation.plot_precision_recall({"random": ranking}, curves).lines
    assert line.get_xydata()[-1] == pytest.approx([1, relevant.mean()])
    near, far = evaluation.plot_distances(ranking, histograms).patches
    for patch, mask in (near, relevant), (far, ~relevant):
        assert patch.get_data().values @ np.arange(17) == pytest.approx(distances[mask].mean())
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "matplotlib.pyplot", raising=False)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        evaluation.plot_distances(ranking)
