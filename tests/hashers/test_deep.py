"""The learners on PyTorch."""

import numpy as np
import pytest
from examples import hidden_classes, label_map
from scipy import sparse
from sklearn.datasets import load_digits

import bitkin
import truth
from bitkin.codes.encoder import Encoder
from bitkin.evaluation import diagnose_collapse
from bitkin.hashers.training.batches import PlantedBatches
from bitkin.hashers.training.similarity import Similarity
from learners import DEEP

torch = pytest.importorskip("torch", reason="needs the extra `deep`")

from bitkin.hashers.deep.nn.boltzmann import Boltzmann  # noqa: E402
from bitkin.hashers.deep.nn.images import SmallNetwork  # noqa: E402
from bitkin.hashers.deep.nn.mining import mined_loss  # noqa: E402
from bitkin.hashers.deep.nn.models import Perceptron, Spheres  # noqa: E402
from bitkin.hashers.deep.nn.stack import TanhStack  # noqa: E402


@pytest.mark.parametrize("mining", ["hard", "semi-hard", "all"])
def test_mining_picks_the_triplets_that_a_loop_would(rng, mining):
    similarity = Similarity.from_graph(sparse.csr_matrix(rng.random((40, 40)) < 0.1))
    batch = PlantedBatches(similarity, 15).draw(rng)
    codes = rng.uniform(-1, 1, (len(batch.rows), 8))
    distances, losses = np.square(codes[:, None] - codes).mean(axis=2) / 4, []
    for i, j in zip(batch.left, batch.right, strict=True):
        negatives = np.sort(distances[i, ~batch.similar()[i] & (np.arange(len(codes)) != i)])
        beyond = [*negatives[negatives > distances[i, j]], negatives[-1]]
        breaking = negatives[negatives < distances[i, j] + 0.1]
        picked = {"hard": negatives[:1], "semi-hard": beyond[:1], "all": breaking}[mining]
        losses += [max(distances[i, j] + 0.1 - negative, 0) for negative in picked]
    found = mined_loss(torch.tensor(codes), batch, 0.1, mining)
    assert float(found) == pytest.approx(np.mean(losses))


@pytest.mark.parametrize(
    ("make", "width"),
    [
        (lambda: Perceptron(12, 7, 9), 12),
        (lambda: Spheres(12, 9, 1, 1, False), 12),
        (lambda: TanhStack([12, 20, 5, 9]), 12),
        (lambda: Boltzmann([12, 20, 9], True), 12),
        (lambda: SmallNetwork((17, 30, 3), 9), 17 * 30 * 3),
        (lambda: SmallNetwork((12,), 9), 12),
    ],
)
def test_the_exported_matrices_compute_what_torch_does(rng, make, width):
    torch.manual_seed(0)
    model, x = make(), rng.standard_normal((20, width), np.float32)
    with torch.no_grad():
        for weights in model.parameters():
            weights.normal_(std=0.3)
        model(torch.tensor(x))  # moves the running statistics
        expected = model.eval()(torch.tensor(x)).numpy()
    found = Encoder(model.layers()).project(x)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["TripletHash", "DeepHash", "SphereHash", "DivideEncodeHash"])
def test_labels_are_learned(name):
    X, y = hidden_classes()
    hasher = getattr(bitkin, name)(8, n_iter=300).fit(X[:-50], y[:-50])
    assert label_map(hasher, X, y) > 0.8  # ITQ is at chance, 0.26
    assert hasher.ranks_by_code


def test_a_stream_of_triplets_is_learned_across_a_save(rng, tmp_path):
    X, y = hidden_classes()
    a, p, n = rng.integers(len(X) - 50, size=(3, 100_000))
    kept = (y[a] == y[p]) & (y[a] != y[n])
    first, second = np.array_split(X[np.stack([a, p, n])[:, kept]], 2, axis=1)
    bitkin.HashIndex(bitkin.TripletHash(8).partial_fit_triplets(*first)).save(tmp_path / "index")
    hasher = bitkin.load(tmp_path / "index").hasher.partial_fit_triplets(*second)
    assert label_map(hasher, X, y) > 0.8
    before = hasher.project(X)
    with pytest.raises(ValueError, match="one shape"):
        hasher.partial_fit_triplets(X[:3], X[:3], X[:2])
    np.testing.assert_array_equal(hasher.project(X), before)


def test_a_sphere_bit_says_which_side_a_row_is_on_and_repulsion_parts_the_centres(rng):
    X, nearest = truth.clustered_rows(rng, 300, 8), []
    for repulsion in (0, 10):
        hasher = bitkin.SphereHash(12, repulsion=repulsion, separation=2, n_iter=100).fit(X)
        centres, radii = hasher.weights_["centres"], hasher.weights_["radii"]
        outside = truth.distances(hasher.inputs_.project(X), centres, "l2") - radii
        np.testing.assert_allclose(hasher.project(X), outside, atol=1e-4)
        nearest.append(np.sort(truth.distances(centres, centres, "l2"))[:, 1].mean())
    assert nearest[1] > 1.3 * nearest[0]


def test_unsupervised_deep_hashing_keeps_its_bits_varied(rng):
    X = truth.clustered_rows(rng, 500, 32)
    hasher = bitkin.DeepHash(8, n_iter=150).fit(X)
    assert diagnose_collapse(hasher.transform(X))[:2] == (0, 0)
    assert not hasher.ranks_by_code


def test_boltzmann_machines_find_topics(rng):
    topics = rng.integers(5, size=600)
    words = rng.integers(60, size=(600, 12)) + 60 * topics[:, None]
    words[:, :4] = rng.integers(300, size=(600, 4))
    X = sparse.csr_array((np.ones(words.size), (np.arange(600).repeat(12), words.ravel())))
    hasher = bitkin.RBMHash(16, hidden=(100,), n_iter=300, step=0.01).fit(X[:550])
    assert label_map(hasher, X, topics) > 2 * label_map(bitkin.SimHash(16).fit(X), X, topics)


def test_images_are_learned_from_stacks_or_flat_rows():
    digits = load_digits()
    hasher = bitkin.DivideEncodeHash(16, n_iter=200).fit(digits.images[:-50], digits.target[:-50])
    assert label_map(hasher, digits.images, digits.target) > 0.9
    np.testing.assert_array_equal(hasher.project(digits.data), hasher.project(digits.images))
    with pytest.raises(ValueError, match=r"shape \[4, 16\]"):
        hasher.project(digits.data.reshape(-1, 4, 16))


def test_a_bit_reads_only_its_own_slice():
    model, features = SmallNetwork((4,), 5), torch.ones(1, 5 * 16, requires_grad=True)
    model.features = lambda _: features
    model(torch.zeros(1, 4))[0, 2].backward()
    np.testing.assert_array_equal(features.grad[0].nonzero().ravel(), np.arange(32, 48))


def test_a_users_module_is_copied_and_handed_back_at_load(tmp_path):
    digits, nn = load_digits(), torch.nn
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 64))
    before = module[0].weight.clone()
    index = bitkin.HashIndex(bitkin.DivideEncodeHash(16, module=module, n_iter=200))
    index.fit(digits.data[:-50], digits.target[:-50]).add(digits.data)
    assert label_map(index.hasher, digits.data, digits.target) > 0.8
    assert torch.equal(module[0].weight, before)
    index.save(tmp_path / "index")
    with pytest.raises(ValueError, match=r"module=\.\.\."):
        bitkin.load(tmp_path / "index")
    loaded = bitkin.load(tmp_path / "index", module=module)
    truth.assert_same(loaded.search(digits.data[:9]), index.search(digits.data[:9]))
    elsewhere = index.hasher.set_params(device="cuda:99")
    np.testing.assert_array_equal(elsewhere.project(digits.data), index.hasher.project(digits.data))


@pytest.mark.parametrize("name", DEEP)
def test_training_leaves_torchs_state_alone_and_names_a_bad_device(name):
    X, y = hidden_classes(100)
    state = torch.get_rng_state()
    with torch.no_grad():
        getattr(bitkin, name)(8, n_iter=3).fit(X, y)
        assert not torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(ValueError, match="device='cuda:99'"):
        getattr(bitkin, name)(8, device="cuda:99").fit(X, y)


def test_a_torch_device_is_saved_by_name(tmp_path):
    hasher = bitkin.DeepHash(8, n_iter=3, device=torch.device("cpu")).fit(hidden_classes(100)[0])
    bitkin.HashIndex(hasher).save(tmp_path / "index")
    assert bitkin.load(tmp_path / "index").hasher.device == "cpu"
