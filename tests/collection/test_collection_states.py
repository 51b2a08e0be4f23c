"""Random calls on two handles of one folder, against a dict and NumPy."""

from random import Random

import numpy as np
import pytest

import bitkin
import truth
from bitkin.collection import view
from collection import oracle


@pytest.mark.parametrize(("seed", "metric"), [(0, "l2"), (1, "cosine"), (2, "ip")])
def test_a_state_machine(seed, metric, docs_path, monkeypatch):
    monkeypatch.setattr(view, "MAX_LOG_COST", 30_000)
    random, rng, model = Random(seed), np.random.default_rng(seed), {}
    handles = [bitkin.Collection(docs_path, metric) for _ in range(2)]
    wheres = [None, *(oracle.random_filter(random) for _ in range(6))]
    models = set()

    def upsert(docs, fields):
        keys = [str(key) for key in random.sample(range(6000), len(fields))]
        X = truth.clustered_rows(rng, len(keys), 6)
        texts = [random.choice([None, f"w{random.randrange(20)}"]) for _ in keys]
        docs.upsert(keys, X, fields, texts)
        for key, *record in zip(keys, X, fields, texts, strict=True):
            model.pop(key, None)
            model[key] = record

    def matching(where):
        return [key for key, (_, fields, _) in model.items() if oracle.matches(fields, where)]

    upsert(handles[0], oracle.every_kind())
    for _ in range(250):
        docs, where, choice = random.choice(handles), random.choice(wheres), random.random()
        if choice < 0.6:
            n_rows = random.choice([1, 1, 3, 10, 10, 70, 70, 900])
            upsert(docs, [oracle.random_fields(random) for _ in range(n_rows)])
        elif choice < 0.85:
            keys = [str(random.randrange(6000)) for _ in range(random.choice([1, 20, 400]))]
            keys += list(model)[-random.randrange(1, 30) :]
            assert docs.remove(keys) == sum(model.pop(key, None) is not None for key in keys)
        elif choice < 0.88 and where:
            assert docs.remove(where=where) == len([model.pop(key) for key in matching(where)])
        elif choice < 0.9:
            docs.purge()
        else:
            docs.close()
            handles[handles.index(docs)] = bitkin.Collection(docs_path)

        docs, where = random.choice(handles), random.choice(wheres)
        keys, query = matching(where), truth.clustered_rows(rng, 1, 6)
        assert (len(docs), docs.count(where)) == (len(model), len(keys))
        rows = np.array([model[key][0] for key in keys]).reshape(-1, 6)
        distances = dict(zip(keys, truth.distances(query, rows, metric)[0], strict=True))
        exact = [hit.distance for hit in docs.search(query[0], 5, where, recall=1)]
        np.testing.assert_allclose(exact, sorted(distances.values())[:5], 1e-4, 1e-4)
        hits = docs.search(query.repeat(random.choice([1, 100]), axis=0), 5, where)[0]
        assert len(hits) == min(5, len(keys))
        for key, distance, *record in hits:
            assert (distance, record) == (pytest.approx(distances[key], 1e-4, 1e-4), model[key][1:])
            np.testing.assert_array_equal(docs.get(key).vector, model[key][0])
        by_word = [hit.key for hit in docs.search(k=10**6, where=where, text="w7")]
        assert by_word == [key for key in keys if model[key][2] == "w7"]
        models.add(docs._folder._view.index.state.data.layout.n_lists)
    assert handles[0].keys() == list(model)
    assert len(models) > 1  # it trained
    for docs in handles:
        docs.close()
