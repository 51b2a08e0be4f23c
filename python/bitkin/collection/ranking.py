"""From queries to hits: by vector, by words or by both, and the best of each group."""

from collections import defaultdict
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np

from bitkin._utils.matrices import Array
from bitkin.collection import records, words
from bitkin.collection.filters import Filters
from bitkin.collection.results import Hit
from bitkin.collection.values import ORDERED_KINDS, comparable, compared_kind
from bitkin.collection.view import View
from bitkin.collection.where import EVERYTHING, Condition, all_of
from bitkin.index.vector import VectorIndex

# Reciprocal rank fusion (Cormack et al., 2009) scores a row 1 / (RANK_OFFSET + rank) in each list.
RANK_OFFSET = 60
FUSED_DEPTH, MIN_FUSED = 2, 50  # each list has so many rows for each one wanted, and in all
GROUP_DEPTH = 4  # rows to search for, for each group that is wanted

Ranking = tuple[list[int], list[Any]]  # ids, and their distances


class Query(NamedTuple):
    vector: Array | None  # of shape (1, n_features)
    text: str | None
    condition: Condition


class Ranker(NamedTuple):
    """For one transaction."""

    connection: Connection
    view: View
    filters: Filters
    options: dict[str, Any]  # of the index's `search`

    def _index(self, condition: Condition, n_queries: int = 1) -> VectorIndex:
        return self.filters.index(self.connection, self.view, condition, n_queries)

    def _hits(self, ids: list[int], distances: list[Any]) -> list[Hit]:
        keys, fields, texts = records.read(self.connection, ids)
        return list(map(Hit, keys, distances, fields, texts, strict=True))

    def _nearest(self, vectors: Array, condition: Condition, n_queries: int, k: int) -> list[Hit]:
        distances, ids = self._index(condition, n_queries).search(vectors, k, **self.options)
        return self._hits(ids.ravel().tolist(), distances.ravel().tolist())

    def nearest(self, vectors: Array, conditions: list[Condition], k: int) -> list[list[Hit]]:
        """Queries that share a filter share a batch."""
        if len(conditions) == 1:
            return [self._nearest(vectors, conditions[0], 1, k)]
        places: dict[Condition, list[int]] = defaultdict(list)
        for place, condition in enumerate(conditions):
            places[condition].append(place)
        results: list[list[Hit]] = [[]] * len(conditions)
        for condition, own in places.items():
            some = vectors if len(places) == 1 else vectors[own]
            hits = self._nearest(some, condition, len(own), k)
            width = len(hits) // len(own)
            for at, place in enumerate(own):
                results[place] = hits[at * width : (at + 1) * width]
        return results

    def best(self, query: Query, k: int) -> list[Hit]:
        return self._hits(*self._ranking(query, k, []))

    def _ranking(self, query: Query, k: int, denied: list[int]) -> Ranking:
        index = self._index(query.condition)
        depth = k if query.text is None or query.vector is None else max(FUSED_DEPTH * k, MIN_FUSED)
        by_vector: dict[int, float] = {}
        if query.vector is not None:
            distances, ids = index.search(query.vector, depth, deny=denied or None, **self.options)
            by_vector = dict(zip(ids[0].tolist(), distances[0].tolist(), strict=True))
        by_words: list[int] = []
        if query.text is not None:
            data = index.state.data
            eligible = None if query.condition == EVERYTHING else data.contains
            found = words.best(
                self.connection, query.text, depth + len(denied), data.n_rows, eligible
            )
            by_words = found if not denied else np.array(found)[~np.isin(found, denied)].tolist()
        scores: dict[int, float] = defaultdict(float)
        for ranking in by_words, by_vector:  # a tie goes to the row that has the words
            for rank, id in enumerate(ranking, 1):
                scores[id] += 1 / (RANK_OFFSET + rank)
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:k]
        if query.vector is not None and (others := [id for id in best if id not in by_vector]):
            distances, ids = self.view.index.search(
                query.vector, len(others), allow=others, recall=1
            )
            by_vector |= zip(ids[0].tolist(), distances[0].tolist(), strict=True)
        return best, list(map(by_vector.get, best))

    def best_of_groups(self, query: Query, k: int, field: str) -> list[Hit]:
        """Each round leaves out the groups found so far, so large groups cost no more than small.

        A record without the field is a group of its own.
        """
        groups: dict[Any, Hit] = {}
        values: list[Any] = []
        ungrouped: list[int] = []
        while len(groups) < k:
            seen = [Condition("$in", tuple(values), field).negated()] if values else []
            rest = query._replace(condition=all_of([query.condition, *seen]))
            depth = GROUP_DEPTH * (k - len(groups))
            ids, distances = self._ranking(rest, depth, ungrouped)
            for id, hit in zip(ids, self._hits(ids, distances), strict=True):
                if (value := comparable(hit.fields.get(field))) is None:
                    ungrouped.append(id)
                elif compared_kind(value) not in ORDERED_KINDS:
                    raise TypeError(
                        f"group_by needs one plain value, but {hit.key!r} has {hit.fields[field]!r}"
                    )
                elif value not in groups:
                    values.append(value)
                groups.setdefault(("id", id) if value is None else value, hit)
            if len(ids) < depth:
                break
        return list(groups.values())[:k]
