"""Pickles made by release 0.1 (fa23484), which every release must open whole.

They must never be regenerated. Each learned from the first 200 (the streaming index, 100) of the
synthetic rows in answers.npz, which also holds what that release answered for the last 40.
"""

import pickle
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import InconsistentVersionWarning

import bitkin
from bitkin import evaluation

FOLDER = Path(__file__).parent / "format_1" / "hashers"
with np.load(FOLDER / "answers.npz") as saved:
    ANSWERS = dict(saved)
X, y = ANSWERS["X"], ANSWERS["y"]
QUERIES = X[-40:]

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the extra `deep`")
HASHERS = [
    pytest.param(name, marks=[needs_torch] if name.endswith("-module") else [])
    for name in sorted(path.stem for path in FOLDER.glob("*.pickle"))
    if name.split("-")[0] in bitkin.hashers.__all__
]


def unpickled(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def assert_close(found, expected, tolerance=1e-4):
    """Another instruction set may round differently."""
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


def test_all_twenty_hashers_of_that_release_are_held():
    assert len({param.values[0].split("-")[0] for param in HASHERS}) == 20


@pytest.mark.parametrize("name", HASHERS)
def test_a_hasher_gives_its_old_codes_alone_and_in_an_index(name, tmp_path):
    hasher = unpickled(name)
    assert_close([hasher.project(QUERIES), hasher.project_queries(QUERIES)], ANSWERS[name])
    np.testing.assert_array_equal(hasher.transform(QUERIES), ANSWERS[f"{name}-codes"])
    bitkin.HashIndex(hasher).save(tmp_path / "index")
    code = {"module": hasher.module} if name.endswith("-module") else {}
    loaded = bitkin.load(tmp_path / "index", **code).hasher
    np.testing.assert_array_equal(loaded.transform(QUERIES), ANSWERS[f"{name}-codes"])


@pytest.mark.parametrize("name", ["OnlineKernelHash", "AdaptiveHash", "MIHash", "MIHash-stream"])
def test_an_online_learner_goes_on_learning(name):
    hasher = unpickled(name).partial_fit(X[200:260], y[200:260])
    assert hasher.n_seen_ == hasher.reservoir_.n_seen == 260
    assert not np.allclose(hasher.project(QUERIES), ANSWERS[name][0])
    codes = hasher.transform(X)
    score = evaluation.mean_average_precision(codes[-40:], codes[:-40], y[-40:], y[:-40])
    assert score > 0.8  # Chance is 0.26.


@needs_torch
@pytest.mark.parametrize("name", ["TripletHash", "SphereHash", "DivideEncodeHash-module"])
def test_a_triplet_learner_goes_on_from_its_old_weights(name):
    hasher = unpickled(name).partial_fit_triplets(X[:20], X[20:40], X[40:60])
    assert hasher.n_triplets_ == 20
    assert not np.array_equal(hasher.project(QUERIES), ANSWERS[name][0])
    assert_close(hasher.project(QUERIES), ANSWERS[name][0], tolerance=0.1)


def test_a_live_model_keeps_its_deployed_model_and_its_learner():
    assert unpickled("LiveModel").observe(X[200:], y[200:]) is None  # Its threshold is infinite.
    live = unpickled("LiveModel")
    live.threshold = -np.inf
    assert_close(live.observe(X[200:], y[200:]).project(QUERIES), ANSWERS["LiveModel"], 0.02)


def test_an_index_gives_its_old_answers():
    found = unpickled("HashIndex-buckets").search(QUERIES, 5, candidates=200)
    assert_close(found.distances, ANSWERS["HashIndex-buckets"])


def test_a_streaming_index_gives_its_old_answers_and_goes_on_learning():
    index = unpickled("HashIndex-stream")
    assert_close(index.search(QUERIES, 5).distances, ANSWERS["HashIndex-stream"])
    index.partial_fit(X[100:260], y[100:260], threshold=-np.inf).add(X[100:260])
    assert len(index) == index.hasher.n_seen_ == 260


def test_evaluation_results_keep_their_types_and_values():
    ranking, scores, collapse, trial = unpickled("evaluation")
    codes = ANSWERS["evaluation-codes"]
    again = evaluation.hamming_ranking(codes[-40:], codes[:200], y[-40:], y[:200])
    assert ranking.mean_average_precision() == again.mean_average_precision()
    assert scores._asdict() == pytest.approx(again.within_radius(2)._asdict())
    assert collapse._asdict() == pytest.approx(evaluation.diagnose_collapse(codes)._asdict())
    assert isinstance(trial, evaluation.Trial)
    assert (trial.index_name, trial.recall) == ("exact", 1.0)
