"""Which way searches went, so that no test of recall can pass on exact search."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from bitkin.index.approximate import ApproximateIndex
from bitkin.search.searcher import Searcher
from bitkin.tuning.model import Model


@dataclass
class Paths:
    n_queries: int = 0
    n_routed: int = 0  # whose results came from lists, buckets or a shortlist
    n_retried: int = 0
    n_prepared: int = 0  # that took one call of the core

    @property
    def routed_share(self):
        return self.n_routed / self.n_queries


@contextmanager
def watched():
    """Counts the queries of users' searches. Each round of a range search counts anew."""
    paths, depth = Paths(), [0, 0]
    plain_find, plain_searcher = ApproximateIndex._find, Searcher.search
    plain_single = Model.search_single

    def find(index, *arguments):
        depth[0] += 1
        try:
            return plain_find(index, *arguments)
        finally:
            depth[0] -= 1

    def searcher_search(searcher, *arguments):
        depth[1] += 1
        try:
            found, work = plain_searcher(searcher, *arguments)
        finally:
            depth[1] -= 1
        if depth == [1, 0]:
            paths.n_queries += len(work.exact)
            paths.n_routed += int((work.exact == 0).sum())
            paths.n_retried += int((work.retries > 0).sum())
        return found, work

    def search_single(model, *arguments):
        results = plain_single(model, *arguments)
        paths.n_queries += results is not None
        paths.n_routed += results is not None
        paths.n_prepared += results is not None
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "search_single", search_single)
        patch.setattr(ApproximateIndex, "_find", find)
        patch.setattr(Searcher, "search", searcher_search)
        yield paths


@contextmanager
def routed(min_share=0.8):
    with watched() as paths:
        yield paths
    assert paths.routed_share >= min_share, paths


@contextmanager
def exact():
    with watched() as paths:
        yield paths
    assert paths.n_queries > 0 == paths.n_routed, paths
