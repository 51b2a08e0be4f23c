"""AdditiveHash and its searches, against sums of its own tables and brute force."""

import pickle
from functools import cache

import faiss
import numpy as np
import pytest
from examples import labelled_rows
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

import bitkin
import paths
import truth
from bitkin import AdditiveHash, HashIndex, evaluation
from bitkin.cli.demo import patches
from bitkin.codes.encoder import Encoder, beam_search
from bitkin.hashers.training.tables import rank_slopes

ROWS = truth.clustered_rows(np.random.default_rng(0), 45_300, 32, n_centres=100)
X, Q = ROWS[:6000], ROWS[-300:]


@cache
def fitted(n_bits=24, n_iter=100):
    return AdditiveHash(n_bits, n_iter=n_iter).fit(X)


def table_sums(hasher, queries, rows):
    codes = np.asarray(hasher.transform(rows))
    return sum(
        table[:, own]
        for table, own in zip(hasher.tables(queries).swapaxes(0, 1), codes.T, strict=True)
    )


def share(found, true):
    return (found[:, :, None] == true[:, None]).any(axis=1).mean()


def nearest(queries, rows, metric="l2"):
    return truth.distances(queries, rows, metric).argsort()[:, :10]


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([AdditiveHash(8, n_iter=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("penalty", [0, 0.3])
def test_the_beam_search_against_a_plain_one(rng, penalty):
    books = rng.standard_normal((3, 256, 5)) * [[[1]], [[0.5]], [[0.2]]]
    offsets, usual, rows = rng.random((3, 256)), [5, 1, 0.5], rng.standard_normal((40, 5))
    layer = beam_search(books.reshape(-1, 5), offsets.ravel(), [penalty] * 3, usual, 0.4, [], 7)
    for row, code in zip(rows, Encoder([layer]).encode(rows), strict=True):
        paths, sums, additive = np.zeros((1, 0), int), np.zeros((1, 5)), np.zeros(1)
        for book, own, usual_error in zip(books, offsets, usual, strict=True):
            relative = np.clip(np.square(row - sums[0]).sum() / usual_error, 1e-4, 4)
            sums = (sums[:, None] + book).reshape(-1, 5)
            additive = (additive[:, None] + np.square(book).sum(axis=1) + own).ravel()
            excess = np.square(sums).sum(axis=1) - additive - 0.4 * (1 - relative)
            best = (np.square(row - sums).sum(axis=1) + penalty / relative * excess**2).argsort()[
                :7
            ]
            paths, sums, additive = (
                np.column_stack([paths[best // 256], best % 256]),
                sums[best],
                additive[best],
            )
        assert code.tolist() == paths[0].tolist()


def test_a_last_byte_can_name_the_excess(rng):
    books, rows = rng.standard_normal((512, 5)), rng.standard_normal((200, 5))
    levels = np.sort(3 * rng.standard_normal(256))
    layer = beam_search(books, np.zeros(512), [0, 0], [5, 1, 2], 0.4, levels, 4)
    codes = Encoder([layer]).encode(rows)
    first, second = books[:256][codes[:, 0]], books[256:][codes[:, 1]]
    aims = 0.4 * (1 - np.square(rows - first - second).sum(axis=1) / 2)
    values = 2 * (first * second).sum(axis=1) - aims
    assert (codes[:, 2] == np.abs(values[:, None] - levels).argmin(axis=1)).mean() > 0.99


def test_the_loss_has_the_gradient_that_it_claims(rng):
    scores, flags = (
        [rng.standard_normal((4, n)) for n in (3, 9)],
        [rng.random((4, n)) < 0.7 for n in (3, 9)],
    )
    loss, *slopes = rank_slopes(scores[0], flags[0], scores[1], flags[1])
    steps = [1e-6 * rng.standard_normal(own.shape) for own in scores]
    moved = rank_slopes(scores[0] + steps[0], flags[0], scores[1] + steps[1], flags[1])[0]
    assert moved - loss == pytest.approx(sum(map(np.vdot, slopes, steps, strict=True)), rel=1e-3)


@pytest.mark.parametrize("name", ["digits", "patches"])
def test_it_is_level_with_faiss_with_either_way_of_keeping_lengths(name, rng):
    """Flat patches are far nearer each other than any penalty could keep their codes' lengths."""
    if name == "patches":
        rows, queries = patches(first=0, step=7), patches(first=3, step=35)
    else:
        digits = load_digits().data[rng.integers(1797, size=(2, 12_500))]
        queries, rows = np.split((0.7 * digits[0] + 0.3 * digits[1]).astype(np.float32), [500])
    true, peer = faiss.knn(queries, rows, 10)[1], faiss.index_factory(rows.shape[1], "PCA32,RQ4x8")
    peer.train(rows)
    peer.add(rows)
    hasher = AdditiveHash(32, n_iter=100).fit(rows)
    assert bool(len(hasher.encoder_.layers[-1].arguments["levels"])) == (name == "patches")
    own = share(table_sums(hasher, queries, rows).argsort()[:, :30], true)
    # On the patches Faiss is 0.02 to 0.03 ahead, and would be over 0.1 ahead of a penalty.
    assert own > share(peer.search(queries, 30)[1], true) - 0.045 * (name == "patches")


def test_long_codes_of_tight_clusters_keep_their_precision():
    assert share(table_sums(fitted(64, 0), Q, X).argsort()[:, :15], nearest(Q, X)) > 0.96


@pytest.mark.parametrize("n_bits", [8, 24, 128])
@pytest.mark.parametrize("n_queries", [1, 7, 40])
def test_a_scan_is_exact_and_keeps_only_codes_and_ids(n_bits, n_queries):
    hasher, queries = fitted(n_bits, 10), Q[:n_queries]
    index = HashIndex(hasher, store=None)
    for part in np.split(X, [5000, 5901, 5999]):
        index.add(part)
    assert index.nbytes < len(X) * (n_bits // 8 + 8.9)
    index.remove(np.arange(0, len(X), 7))
    sums = table_sums(hasher, queries, X)
    sums[:, ::7] = np.inf
    for k in 1, 10, 700:
        distances, ids = index.search(queries, k)
        np.testing.assert_allclose(distances, np.sort(sums)[:, :k], 1e-5)
        np.testing.assert_allclose(distances, np.take_along_axis(sums, ids, 1), 1e-5)
    np.testing.assert_allclose(
        index.search(queries, 5, allow=range(70)).distances, np.sort(sums[:, :70])[:, :5], 1e-5
    )
    radius = float(index.search(queries[0], 20).distances[-1])
    assert len(index.range_search(queries[0], radius).ids) == (sums[0] <= radius * (1 + 1e-6)).sum()


@pytest.fixture(scope="module")
def scanned():
    (index := HashIndex(fitted(), store=None)).add(ROWS[:45_000])
    return index


@pytest.mark.parametrize("recall", [0.8, 0.95, 1])
def test_lists_find_their_share_of_the_scans_results(scanned, recall, tmp_path):
    index, n_lists = HashIndex(fitted(), lookup="buckets", store=None, recall=recall), []
    for part in np.split(ROWS[:45_000], [10_000, 20_000, 44_990]):
        index.add(part)
        n_lists.append(index.state.data.layout.n_lists)
    assert 0 == n_lists[0] < n_lists[1] < n_lists[2] == n_lists[3]
    np.testing.assert_array_equal(index.state.data.codes()[1], scanned.state.data.codes()[1])
    index.save(tmp_path / "index")
    loaded = bitkin.load(tmp_path / "index", mmap=True)
    for k, allow in (1, None), (10, None), (300, None), (10, range(0, 45_000, 50)), (10, [5, 9]):
        found, expected = loaded.search(Q, k, allow=allow), scanned.search(Q, k, allow=allow)
        np.testing.assert_array_equal(found, index.search(Q, k, allow=allow))
        np.testing.assert_array_equal(found.ids[5], index.search(Q[5], k, allow=allow).ids)
        assert (found.distances <= expected.distances[:, -1:]).mean() >= recall - 0.015 * (
            recall < 1
        )
    few, every = (index.search(Q, 300, candidates=n).ids for n in (300, 45_000))
    assert (share(few, every) < 0.9) and few.shape == every.shape  # noqa: PT018
    assert (share(every, scanned.search(Q, 300).ids) < 1) == (recall < 1)  # it did not scan


@pytest.mark.parametrize("lookup", ["scan", "buckets"])
def test_rescoring_keeps_the_recall(lookup):
    (index := HashIndex(fitted(), lookup=lookup)).add(ROWS[:45_000])
    with paths.routed():
        assert share(index.search(Q).ids, nearest(Q, ROWS[:45_000])) > 0.935


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_it_learns_the_metric_of_its_index(metric, form, rng):
    rows = X[:3000] * rng.uniform(0.3, 3, (3000, 1)).astype(np.float32)
    index = HashIndex(AdditiveHash(32, n_iter=30), metric, rescore=False)
    index.add(form(rows))
    assert share(index.search(form(Q), 50).ids, nearest(Q, rows, metric)) > 0.9
    other = "l2" if metric == "ip" else "ip"
    if metric != "cosine":  # that one saw rows of length 1, among which all metrics agree
        with pytest.raises(ValueError, match=f"learned neighbours by '{metric}'"):
            HashIndex(index.hasher, other, store=None)


def test_sets(rng):
    rows = sparse.csr_matrix(np.unpackbits(truth.clustered_codes(rng, 600, 200), axis=1))
    (index := HashIndex(AdditiveHash(16, n_iter=5), "jaccard")).add(rows)
    assert index.is_trained
    assert (index.search(rows[:50], 1, candidates=100).distances == 0).all()


@pytest.mark.parametrize("given", ["graph", "queries"])
def test_it_learns_a_relation_that_distance_does_not_show(given, rng):
    turned = (X - X.mean(axis=0)) @ np.linalg.qr(rng.standard_normal((32, 32)))[0] + X.mean(axis=0)
    answers = nearest(turned[:3300], X)[:, :3]
    edges = np.ones(9000), (np.arange(3000).repeat(3), answers[:3000].ravel())
    index = HashIndex(AdditiveHash(16, n_iter=400))
    if given == "graph":
        index.fit(X, graph=sparse.csr_matrix(edges, (6000, 6000)))
    else:
        index.fit(X, graph=sparse.csr_matrix(edges, (3000, 6000)), queries=X[:3000])
    index.add(X)
    assert share(nearest(X[3000:3300], X), answers[3000:]) < 0.05
    assert share(index.search(X[3000:3300], 100).ids, answers[3000:]) > 0.7


def test_sample_queries_help_queries_unlike_the_rows(rng):
    queries = (ROWS[10_000:13_300] + ROWS[20_000:23_300]) / 2
    true = nearest(queries[3000:], X)
    without, taught = (
        share(
            table_sums(
                AdditiveHash(16, n_iter=200).fit(X, queries=sample), queries[3000:], X
            ).argsort()[:, :30],
            true,
        )
        for sample in (None, queries[:3000])
    )
    assert taught > without + 0.01


def test_labels():
    rows, labels = labelled_rows(600)
    index = HashIndex(AdditiveHash(8, n_iter=100)).fit(rows[:500], labels[:500])
    index.add(rows[:500])
    assert (labels[index.search(rows[500:], 20).ids] == labels[500:, None]).mean() > 0.8


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("shape", ["one row", "one feature", "identical", "empty", "tiny", "huge"])
def test_degenerate_rows(shape, metric):
    rows = X[:60]
    rows = {
        "one row": rows[:1],
        "one feature": rows[:, :1],
        "identical": rows * 0 + 3,
        "empty": sparse.csr_array((60, 300)),
        "tiny": rows * 1e-12,
        "huge": rows * 1e12,
    }[shape]
    index = HashIndex(AdditiveHash(16, n_iter=5), metric, store=None).fit(rows)
    index.add(rows)
    wild = np.full((1, rows.shape[1]), 1e15)
    index.add(wild)
    for queries in rows, wild:
        assert index.search(queries, 2).ids.shape == (queries.shape[0], 2)
    assert np.isfinite(index.hasher.tables(rows)).all()


def test_one_seed_gives_one_hasher_which_needs_no_learning_library_to_search(tmp_path, run_python):
    hasher = fitted(24, 10)
    (index := HashIndex(hasher, store=None)).add(X)
    index.save(tmp_path / "index")
    again, loaded = AdditiveHash(24, n_iter=10).fit(X), bitkin.load(tmp_path / "index").hasher
    for other in again, loaded, pickle.loads(pickle.dumps(hasher)):
        np.testing.assert_array_equal(table_sums(other, Q[:3], X), table_sums(hasher, Q[:3], X))
    script = """
        import sys, bitkin
        index = bitkin.load("index")
        print(index.add([[1.0] * 32]), index.search([1] * 32).ids.shape, "sklearn" in sys.modules)
    """
    assert run_python(script) == "[6000] (10,) False"


def test_whatever_would_read_the_codes_as_bits_refuses():
    hasher = fitted(24, 10)
    codes = hasher.transform(X[:50])
    for call in (
        lambda: HashIndex(hasher, order="hamming"),
        lambda: HashIndex(AdditiveHash(), lookup="buckets", n_tables=2),
        lambda: hasher.project(X),
        lambda: hasher.transform_queries(X),
        lambda: bitkin.BinaryIndex(24).add(codes[:9]),
        lambda: bitkin.BinaryIndex(24).search(codes[0]),
        lambda: bitkin.as_codes(list(codes)),
        lambda: bitkin.match(codes, codes),
        lambda: evaluation.hamming_ranking(codes, codes, np.arange(50), np.arange(50)),
        lambda: evaluation.diagnose_collapse(codes),
    ):
        with pytest.raises((TypeError, ValueError), match="lookup table"):
            call()
    trial = list(evaluation.compare({"own": HashIndex(hasher)}, X, Q, recalls=[0.9]))[-1]
    assert trial.recall > 0.85


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ({"n_bits": 12}, {}, "multiple of 8"),
        ({"n_bits": 264}, {}, "from 8 to 256"),
        ({"metric": "l1"}, {}, "metric must be"),
        ({}, {"queries": Q[:, :5]}, "queries has 5 features"),
        ({}, {"queries": Q * np.nan}, "queries has NaN"),
        ({}, {"queries": Q, "graph": sparse.eye(6000)}, r"shape \(300, 6000\)"),
        ({}, {"queries": Q, "y": np.arange(6000) % 2}, "not y"),
    ],
)
def test_bad_input_is_named(settings, given, message):
    with pytest.raises(ValueError, match=message):
        AdditiveHash(**settings).fit(X, **given)
