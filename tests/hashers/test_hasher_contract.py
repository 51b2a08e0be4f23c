"""What every hasher promises."""

from functools import partial

import numpy as np
import pytest
from examples import label_map, labelled_rows
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import bitkin
import truth
from bitkin import hashers
from bitkin.hashers.state import hasher_state, restore_hasher
from learners import TRAINABLE, brief

FORMS = {name: partial(getattr(hashers, name), **brief(name)) for name in TRAINABLE}
CLASSES = list(FORMS.values())
FORMS |= {
    f"{name} published": partial(cls, published=True)
    for name, cls in FORMS.items()
    if "published" in cls().get_params()
}
FORMS |= {
    "KLSH polynomial": partial(bitkin.KLSH, kernel="polynomial", bias="median", n_anchors=50),
    "SelfTaughtHash rbf": partial(bitkin.SelfTaughtHash, kernel="rbf", n_anchors=50),
    "AdaptiveHash linear": partial(bitkin.AdaptiveHash, kernel=None),
    "MIHash batch": partial(bitkin.MIHash, mode="batch", n_iter=40),
    "MIHash hidden": partial(bitkin.MIHash, hidden=16, n_iter=40),
    "NeighborHash two": partial(bitkin.NeighborHash, n_encoders=2, n_iter=25),
}
# A pair or a row to a step is slow, and the online tests cover that.
for name in ("OnlineKernelHash", "AdaptiveHash", "MIHash"):
    FORMS[f"{name} published"].keywords["batch_size"] = 64
each_class = pytest.mark.parametrize("cls", FORMS.values(), ids=FORMS)
with_and_without_labels = pytest.mark.parametrize("labelled", [True, False])


def test_every_hasher_is_exported():
    assert all(getattr(bitkin, name) is getattr(hashers, name) for name in hashers.__all__)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([cls(8) for cls in CLASSES])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_class
@pytest.mark.parametrize("n_bits", [1, 12, 70])
def test_codes_are_the_signs_of_the_projection(cls, n_bits):
    X, y = labelled_rows(100)
    hasher = cls(n_bits).fit(X, y)
    values = hasher.project(X)
    assert values.shape == (len(X), n_bits)
    np.testing.assert_array_equal(hasher.transform(X), np.packbits(values > 0, axis=1))
    np.testing.assert_array_equal(hasher.project(X[7:8]), values[7:8])


@each_class
def test_sparse_rows_project_like_dense_ones(cls):
    X, y = labelled_rows()
    X[X < 1] = 0
    hasher = cls(16).fit(sparse.csr_array(X), y)
    values = hasher.project(X)
    np.testing.assert_allclose(
        hasher.project(sparse.coo_matrix(X)), values, atol=1e-3 * np.abs(values).max()
    )


@each_class
def test_one_seed_gives_one_hasher_which_survives_saving(cls):
    X, y = labelled_rows()
    hasher = cls(16).fit(X, y)
    copies = cls(16).fit(X, y), truth.unaligned(hasher)
    for other in (*copies, restore_hasher(hasher_state(hasher))):
        np.testing.assert_array_equal(other.transform(X), hasher.transform(X))


@each_class
@with_and_without_labels
@pytest.mark.parametrize("shape", ["one feature", "identical", "few", "duplicates", "empty sparse"])
def test_degenerate_rows_get_finite_values(cls, shape, labelled):
    X, y = labelled_rows(60)
    X = {
        "one feature": X[:, :1],
        "identical": X * 0 + 3,
        "few": X[:5],
        "duplicates": X[np.arange(60) // 30],
        "empty sparse": sparse.csr_array((60, 300)),
    }[shape]
    hasher = cls(8).fit(X, y[: X.shape[0]] if labelled else None)
    assert np.isfinite(hasher.project(X)).all()


@each_class
def test_one_row_is_enough(cls):
    X, _ = labelled_rows()
    assert np.isfinite(cls(8).fit(X[:1]).project(X)).all()


@each_class
@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1000)])
def test_codes_follow_the_clusters_at_any_scale(cls, scale, shift):
    X, y = labelled_rows(200)
    X = X * scale + shift
    if cls is FORMS["MinHash"]:  # it sees only which values are filled
        X = X * (labelled_rows(200)[0] > 1)
    assert label_map(cls(8).fit(X[:150]), X, y) > 0.4  # chance is 0.26


# The mAP that each form must beat on the topics below, where chance is 0.34. The default is 0.5.
# Each bound is below the lowest score of three seeds.
MIN_TOPIC_MAP = dict.fromkeys(["KLSH", "KLSH published", "OnlineKernelHash", "MinHash"], 0.41)
MIN_TOPIC_MAP |= dict.fromkeys(["ITQ", "NeighborHash", "DivideEncodeHash", "MIHash batch"], 0.8)
MIN_TOPIC_MAP |= dict.fromkeys(
    ["BoostedSSC", "ForgivingHash", "KSH", "MIHash", "SelfTaughtHash", "TripletHash"], 0.95
)


@pytest.mark.parametrize("form", FORMS)
def test_it_follows_a_vectorizer_and_is_saved_in_an_index(form, rng, tmp_path):
    topics = rng.integers(3, size=120)
    texts = [" ".join(f"w{n}" for n in rng.integers(30, size=12) + 25 * t) for t in topics]
    pipeline = make_pipeline(TfidfVectorizer(), FORMS[form](16)).fit(texts, topics)
    X = pipeline[0].transform(texts)
    assert label_map(pipeline[1], X, topics) > MIN_TOPIC_MAP.get(form, 0.5)

    index = bitkin.HashIndex(pipeline[1], "cosine")
    index.add(X)
    index.save(tmp_path / "index")
    loaded = bitkin.load(tmp_path / "index", mmap=True)
    np.testing.assert_array_equal(loaded.hasher.transform(X), pipeline.transform(texts))
    np.testing.assert_array_equal(loaded.search(X[:9]), index.search(X[:9]))
    assert loaded.hasher.get_params() == pipeline[1].get_params()
    assert loaded.hasher.ranks_by_code == pipeline[1].ranks_by_code


def test_loaded_indexes_search_without_the_learning_libraries(tmp_path, run_python):
    X, _ = labelled_rows(60)
    native = [cls for cls in CLASSES if cls is not FORMS["MinHash"]]  # it projects in Python
    for number, cls in enumerate(native):
        index = bitkin.HashIndex(cls(8).fit(sparse.csr_array(X) if number % 2 else X))
        index.add(X)
        index.save(tmp_path / f"{number}.bitkin")
    script = """
        import glob, sys, bitkin
        found = [bitkin.load(path).search([1.0] * 20).ids for path in glob.glob("*.bitkin")]
        print(len(found), {"sklearn", "scipy", "torch"} & set(sys.modules))
    """
    assert run_python(script) == f"{len(native)} set()"


@each_class
def test_bad_input_is_named(cls):
    X, y = labelled_rows()
    with pytest.raises(NotFittedError):
        cls(8).transform(X)
    with pytest.raises(ValueError, match="n_bits must be from 1"):
        cls(0).fit(X, y)
    hasher = cls(8).fit(X, y)
    with pytest.raises(ValueError, match=r"19 features.*20"):
        hasher.transform(X[:, 1:])
    X[211, 3] = np.nan
    for call in (hasher.transform, lambda rows: cls(8).fit(rows, y)):
        with pytest.raises(ValueError, match="NaN in row 211"):
            call(X)
