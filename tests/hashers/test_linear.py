import numpy as np
import pytest
from scipy import sparse

from bitkin import ITQ, PCAHash, SimHash


def stretched(n_rows, n_features):
    rng = np.random.default_rng(1)
    return rng.standard_normal((n_rows, n_features)) * 0.8 ** np.arange(n_features)


@pytest.mark.parametrize("angle", [0.3, 1.2, 2.5])
def test_simhash_bits_differ_at_the_rate_angle_over_pi(angle):
    pair = np.zeros((2, 24))
    pair[0, 0], pair[1, :2] = 1, (np.cos(angle), np.sin(angle))
    first, second = SimHash(8192, center=False).fit_transform(pair)
    assert np.unpackbits(first ^ second).mean() == pytest.approx(angle / np.pi, abs=0.02)


@pytest.mark.parametrize("cls", [SimHash, PCAHash, ITQ])
def test_bits_are_balanced_far_from_the_origin(cls):
    ones = np.unpackbits(cls(16).fit_transform(stretched(2000, 24) + 1000), axis=1).mean(axis=0)
    np.testing.assert_allclose(ones, 0.5, atol=0.05)


@pytest.mark.parametrize("n_features", [12, 2500])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_pca_projects_on_the_singular_vectors(n_features, convert):
    X = np.pad(stretched(200, 12) + 1, ((0, 0), (0, n_features - 12)))
    left, singular, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    values = PCAHash(5).fit(convert(X)).project(X)
    np.testing.assert_allclose(np.abs(values), np.abs(left * singular)[:, :5], atol=2e-3)


@pytest.mark.parametrize("n_bits", [8, 40])
def test_itq_is_a_rotation_whose_quantization_loss_never_rises(n_bits):
    X = stretched(500, 8)
    losses = []
    for n_iter in range(8):
        values = ITQ(n_bits, n_iter=n_iter).fit(X).project(X)
        lengths = np.linalg.norm(X - X.mean(axis=0), axis=1)
        np.testing.assert_allclose(np.linalg.norm(values, axis=1), lengths, rtol=1e-4)
        losses.append(np.square(np.sign(values) - values).sum())
    assert (np.diff(losses) < 0).all()
