"""Any sequence of verbs, against a dictionary and brute force."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from kinds import every_kind

import bitkin
import paths
import truth

POOL_ROWS = 700
SETTINGS = settings(
    max_examples=12,
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
batches = st.builds(
    lambda seed, size: np.random.default_rng(seed).integers(POOL_ROWS, size=size),
    st.integers(0, 99),
    st.sampled_from([0, 1, 1, 1, 2, 70, 300]),
)
first_ids = st.sampled_from([-(2**63), -40, 0, 1, 50, 300, 2**53])
names = st.none() | st.text(max_size=3)


class Machine(RuleBasedStateMachine):
    def __init__(self, kind, empty):
        super().__init__()
        self.kind, self.index = kind, copy.copy(empty)
        self.pool = kind.rows(np.random.default_rng(0), POOL_ROWS)
        self.rows, self.names, self.next_id = {}, {}, 0
        self.folder = tempfile.TemporaryDirectory()

    def teardown(self):
        self.folder.cleanup()

    def write(self, verb, picked, ids, name):
        given = None if name is None else [f"{name}{row}" for row in picked]
        ids = verb(self.pool[picked], ids, names=given).tolist()
        self.rows |= zip(ids, picked, strict=True)
        self.names |= zip(ids, given or [], strict=False)
        self.next_id = max([self.next_id, *(id + 1 for id in ids)])
        return ids

    @rule(picked=batches, name=names)
    def add(self, picked, name):
        expected = list(range(self.next_id, self.next_id + len(picked)))
        assert self.write(self.index.add, picked, None, name) == expected

    @rule(picked=batches, first=first_ids)
    def add_with_ids(self, picked, first):
        ids = first + 2 * np.arange(len(picked))[::-1]
        if self.rows.keys() & set(ids.tolist()):
            with pytest.raises(ValueError, match="already"):
                self.index.add(self.pool[picked], ids)
        else:
            self.write(self.index.add, picked, ids, None)

    @rule(picked=batches, first=first_ids, name=names)
    def upsert(self, picked, first, name):
        self.write(self.index.upsert, picked, first + np.arange(len(picked)), name)

    @precondition(lambda self: self.rows)
    @rule(picked=batches, newest=st.booleans(), with_unknown=st.booleans())
    def remove(self, picked, newest, with_unknown):
        held = list(self.rows)
        ids = held[-1:] if newest else [held[row % len(held)] for row in picked]
        if with_unknown:
            with pytest.raises(KeyError):
                self.index.remove([*ids, self.next_id])
            return
        self.index.remove(ids)
        for id in set(ids):
            del self.rows[id]
            self.names.pop(id, None)

    @rule(mmap=st.booleans())
    def save_and_load(self, mmap):
        self.index.save(path := Path(self.folder.name) / "index")
        self.index = bitkin.load(path, mmap=mmap)

    @rule()
    def pickle(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @rule(picked=batches)
    def change_a_copy(self, picked):
        twin = copy.copy(self.index)
        twin.add(self.pool[picked])
        twin.remove(twin.ids[:2])

    @rule(k=st.sampled_from([1, 7, 2000]), step=st.sampled_from([None, 1, 3, 500]))
    def search(self, k, step):
        allow = None if step is None else [*list(self.rows)[::step], self.next_id]
        ids, Q = list(self.rows)[::step], self.pool[:3]
        exact = truth.distances(Q, self.pool[[self.rows[id] for id in ids]], self.kind.metric)
        truth.assert_same(self.index.search(Q, k, allow=allow), truth.nearest(exact, k, ids))
        if ids:
            radius = float(np.median(exact)) + 1e-4
            found = self.index.range_search(Q, radius, allow=allow)
            truth.assert_same(found, truth.within(exact, radius, ids))

    @rule()
    def read_back(self):
        ids = list(self.rows)
        assert self.index.ids.tolist() == sorted(ids)
        assert self.index.names(ids) == [self.names.get(id) for id in ids]
        assert not ids or abs(self.index.rows(ids) - self.pool[list(self.rows.values())]).max() == 0

    @invariant()
    def counts_its_rows(self):
        assert len(self.index) == len(self.rows)
        assert all(id in self.index for id in list(self.rows)[-2:])
        assert self.next_id not in self.index


@every_kind
def test_any_sequence_of_verbs(kind):
    empty = kind.make()
    with paths.watched() as taken:
        run_state_machine_as_test(lambda: Machine(kind, empty), settings=SETTINGS)
    assert (taken.n_routed > 0) == kind.routed
