"""Relations that are not symmetric: the sampler, the losses, the diagnostics and NeighborHash."""

import copy
from functools import partial

import numpy as np
import pytest
from examples import hidden_classes, label_map, slope_along
from scipy import sparse
from sklearn.metrics import mutual_info_score
from sklearn.neighbors import kneighbors_graph

import bitkin
import truth
from bitkin.codes.encoder import Encoder
from bitkin.evaluation import diagnose_collapse, graph_asymmetry, hamming_ranking
from bitkin.hashers.neighbor import rank_loss
from bitkin.hashers.training import graph as graphs
from bitkin.hashers.training.batches import PlantedBatches
from bitkin.hashers.training.information import information_loss
from bitkin.hashers.training.labels import as_labels
from bitkin.hashers.training.network import Network, Term, loss_and_gradient
from bitkin.hashers.training.similarity import Similarity


def neighbor_batch(rng, n_near=0):
    graph = kneighbors_graph(rng.standard_normal((3000, 6)), 5)
    batches = PlantedBatches(Similarity.from_graph(graph), 20, n_near=n_near, n_far=5)
    return graph, batches, batches.draw(rng)


def cycle(rng, n_rows=1200, n_groups=6):
    """Each group of rows points at the next, so no one code can serve both ends of an edge."""
    groups = np.arange(n_rows) % n_groups
    X = 4 * np.eye(n_groups, 10)[groups] + rng.normal(0, 0.5, (n_rows, 10))
    left = np.arange(n_rows).repeat(3)
    right = (left + 1 + n_groups * rng.integers(n_rows // n_groups, size=len(left))) % n_rows
    return X, groups, sparse.csr_array((np.ones(len(left)), (left, right)), (n_rows, n_rows))


def test_asymmetry_is_the_share_of_one_way_edges(rng):
    edges = rng.random((40, 40)) < 0.3
    off_diagonal = edges & ~np.eye(40, dtype=bool)
    expected = (off_diagonal & ~edges.T).sum() / off_diagonal.sum()
    assert graph_asymmetry(sparse.coo_array(edges * rng.random((40, 40)))) == pytest.approx(
        expected
    )
    assert (graph_asymmetry(edges | edges.T), graph_asymmetry(np.triu(edges))) == (0, 1)
    with pytest.raises(ValueError, match="square"):
        graph_asymmetry(edges[1:])


def test_collapse_counts_wasted_bits(rng):
    bits = rng.random((4000, 10)) < 0.5
    bits[:, 2], bits[:, 5], bits[:, 7], bits[:, 8] = True, bits[:, 0], ~bits[:, 1], False
    found = diagnose_collapse(np.packbits(bits, axis=1), 10)
    assert found[:2] == (2, 2)
    assert found.bucket_entropy == pytest.approx(6, abs=0.03)
    assert found.largest_bucket == np.unique(bits, axis=0, return_counts=True)[1].max() / 4000


def test_a_batch_holds_every_directed_edge_among_its_rows(rng):
    graph, _, batch = neighbor_batch(rng, n_near=2)
    among = graph[batch.rows][:, batch.rows].toarray() > 0
    np.testing.assert_array_equal(batch.similar(), among)
    assert (among != among.T).any()
    assert among.any(axis=1).sum() > 30  # more members have an edge than the 20 anchors
    two_steps = (graph @ graph)[batch.rows][:, batch.rows].toarray() > 0
    assert (two_steps & ~among & ~np.eye(len(among), dtype=bool)).sum() > 20


def test_a_batchs_weights_undo_the_planting(rng):
    graph, batches, _ = neighbor_batch(rng)
    popularity = graph.getnnz(axis=0)
    drawn = [batches.draw(rng) for _ in range(400)]
    assert np.mean([popularity[b.rows].mean() for b in drawn]) > 5.3
    assert np.mean([popularity[b.rows] @ b.weights for b in drawn]) == pytest.approx(5, rel=0.03)


def test_the_rank_loss_is_its_formula(rng):
    batch = neighbor_batch(rng)[2]
    queries, rows = rng.uniform(-1, 1, (2, len(batch.rows), 8))
    scores, losses = 0.7 * queries @ rows.T, []
    for i, similar in enumerate(batch.similar()):
        others = ~similar & (np.arange(len(rows)) != i)
        shares = np.exp(scores[i, others] - scores[i, similar, None]) @ batch.weights[others]
        losses += [np.log1p(9 * shares).mean()] if similar.any() else []
    loss = rank_loss(queries, rows, batch, sharpness=0.7, crowd=9)[0]
    assert loss == pytest.approx(np.mean(losses))


def test_the_information_loss_is_what_distance_leaves_unknown(rng):
    y = rng.integers(3, size=60)
    batch = PlantedBatches(Similarity.from_labels(as_labels(y, 60)), 30).draw(rng)
    codes = np.sign(rng.standard_normal((3, 8))[y] + rng.standard_normal((60, 8)))[batch.rows]
    shares = []
    for i, similar in enumerate(batch.similar()):
        similar, distances = np.delete(similar, i), np.delete((codes != codes[i]).sum(axis=1), i)
        shares.append(mutual_info_score(similar, distances) / mutual_info_score(similar, similar))
    loss = information_loss(codes, codes, batch, n_bins=8)[0]
    assert loss == pytest.approx(1 - np.mean(shares), abs=1e-3)


def test_the_networks_gradient_is_its_slope(rng):
    batch = neighbor_batch(rng)[2]
    x, shapes = rng.standard_normal((len(batch.rows), 6)), [(6, 8), (6, 5), (5,), (5, 8)]
    at, direction = ([rng.standard_normal(shape) for shape in shapes] for _ in range(2))
    ranks = partial(rank_loss, sharpness=0.7, crowd=9)
    terms = [Term(ranks, slice(4, None), slice(4)), Term(ranks, slice(2), slice(2), 2.0, True)]

    def loss(step):
        moved = Network(*(a + step * d for a, d in zip(at, direction, strict=True)))
        return loss_and_gradient(moved, x, batch, terms, 1.5)

    slope = sum((g * d).sum() for g, d in zip(loss(0)[1], direction, strict=True))
    assert slope == pytest.approx(slope_along(lambda step: loss(step)[0], 0, 1), rel=1e-4)


@pytest.mark.parametrize(("n_inputs", "n_hidden", "n_bits"), [(6, 9, 20), (20, 9, 6), (6, 0, 6)])
def test_the_core_computes_the_same_network(rng, n_inputs, n_hidden, n_bits):
    shapes = (n_inputs, n_bits), (n_inputs, n_hidden), (n_hidden,), (n_hidden, n_bits)
    network = Network(*(rng.standard_normal(shape, np.float32) for shape in shapes))
    x = rng.standard_normal((30, n_inputs), np.float32)
    found = Encoder(network.layers()).project(x)
    np.testing.assert_allclose(found, network.forward(x)[1], atol=1e-4)


def test_a_searched_graph_is_nearly_the_exact_one(rng, monkeypatch):
    monkeypatch.setattr(graphs, "EXACT_ROWS", 100)
    X = truth.clustered_rows(rng, 6000, 32)
    X[:30] = X[0]
    edges = graphs.nearest_edges(X, 10)
    assert not edges.diagonal().any()
    assert (edges.getnnz(axis=1) == 10).all()
    assert edges.multiply(kneighbors_graph(X, 10)).nnz > 0.85 * edges.nnz


@pytest.mark.parametrize(
    "make",
    [bitkin.NeighborHash, partial(bitkin.MIHash, kernel=None, hidden=128), bitkin.MIHash],
    ids=["NeighborHash", "MIHash hidden", "MIHash kernel"],
)
def test_learned_neighbours_beat_itq_on_new_queries(make, rng):
    X, Q = np.split(truth.clustered_rows(rng, 4300, 32, rank=6), [4000])
    nearest = truth.nearest(truth.distances(Q, X, "l2"), 10)[1]

    def share(hasher):
        codes = hasher.transform_queries(Q), hasher.transform(X)
        return hamming_ranking(*codes, neighbors=nearest).recall_at_k(30)

    hasher = make(16).fit(X)
    assert share(hasher) > 1.2 * share(bitkin.ITQ(16).fit(X))
    assert not hasher.ranks_by_code
    history = hasher.history_
    assert history["loss"][-1] < history["loss"][0]
    assert history["constant_bits"][-1] == history["repeated_bits"][-1] == 0


def test_labels_are_learned_and_kept():
    X, y = hidden_classes()
    hasher = bitkin.NeighborHash(16).fit(X[:-50], y[:-50])
    assert label_map(hasher, X, y) > 0.95
    assert hasher.ranks_by_code


@pytest.mark.parametrize("lookup", ["scan", "buckets"])
def test_two_encoders_learn_a_direction_that_one_cannot(rng, tmp_path, lookup):
    (X, groups, graph), (Q, asking, _) = cycle(rng), cycle(rng, 60)

    def precision(index):
        return (groups[index.search(Q, 50).ids] == (asking[:, None] + 1) % 6).mean()

    one, two = (
        bitkin.HashIndex(bitkin.NeighborHash(16, n_encoders=n), lookup=lookup).fit(X, graph=graph)
        for n in (1, "auto")
    )
    one.add(X), two.add(X)
    assert precision(one) < 0.6
    assert precision(two) > 0.95
    two.save(tmp_path / "index")
    loaded = bitkin.load(tmp_path / "index", mmap=True)
    truth.assert_same(loaded.search(Q), two.search(Q))
    table = truth.quantization_distances(loaded.hasher.project_queries(Q), two.hasher.transform(X))
    distances, ids = two.search(Q)
    np.testing.assert_allclose(distances, np.take_along_axis(table, ids, axis=1), atol=1e-4)


def test_a_refit_with_one_encoder_forgets_the_second(rng):
    X, groups, graph = cycle(rng, 120)
    hasher = bitkin.NeighborHash(8).fit(X, graph=graph)
    assert (hasher.transform_queries(X) != hasher.transform(X)).any()
    hasher.fit(X, groups)
    np.testing.assert_array_equal(hasher.project_queries(X), hasher.project(X))


@pytest.mark.parametrize(
    "name", ["NeighborHash", "MIHash", "AdaptiveHash", "OnlineKernelHash", "BoostedSSC"]
)
def test_a_graph_is_not_taken_for_its_symmetric_closure(rng, name):
    X, _, graph = cycle(rng, 120)
    hasher = getattr(bitkin, name)(8)
    directed, closed = (
        copy.copy(hasher).fit(X, graph=g).project(X) for g in (graph, graph + graph.T)
    )
    assert not np.allclose(directed, closed)


@pytest.mark.parametrize("cls", [bitkin.KSH, bitkin.SelfTaughtHash])
def test_a_symmetric_method_says_that_it_drops_directions(rng, cls):
    X, _, graph = cycle(rng, 120)
    with pytest.warns(UserWarning, match="100.0% of graph's edges are one-way"):
        cls(8).fit(X, graph=graph)
    cls(8).fit(X, graph=graph + graph.T)


def test_without_torch_the_error_names_the_install_command(run_python):
    script = """
        import sys, bitkin, sklearn.base
        sys.modules["torch"] = None
        bitkin.TripletHash(8).fit([[0.0], [1.0]])
    """
    assert 'pip install ".[deep]"' in run_python(script, check=False)
