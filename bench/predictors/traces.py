"""Examples to fit on: a query's evidence after some units, and the share of neighbours missed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import bitkin
from bench.predictors import problems
from bench.predictors.problems import Problem, Rng
from bitkin import _core
from bitkin._utils.checks import MAX_ROWS
from bitkin._utils.matrices import Array, dense_sample, take_rows
from bitkin.search.results import Goal
from bitkin.search.router import Router, Scope
from bitkin.search.stopping import Limits, SearchStats, Stage, fixed_rule
from bitkin.tuning.maintenance import reencoded, training_size
from bitkin.tuning.query_sample import QueryGroup, query_sample, recalls

# For each, how many problems are drawn freely, and how many more have a distant topic.
FAMILIES = {"lists": (200, 12), "scan": (70, 24), "buckets": (90, 16), "lsh": (45, 0)}
LADDER = 1.7  # from one count of units to the next
ENOUGH = 0.998  # the recall at which a ladder ends
SHORTLIST_RECALL = 0.96  # of the probing stage, when the rescoring stage is traced


class Examples(NamedTuple):
    """From one group of queries, at one k, after ever more units."""

    kind: str
    label: str
    unlike: bool  # the queries are unlike the rows that calibration would hold out
    inputs: Array  # (steps, queries, features and traits); zeros where there was no evidence
    misses: Array  # (steps, queries)


def draw_index(rng: Rng, family: str, metric: str) -> Any:
    """An empty index."""
    if family == "lists":
        return bitkin.VectorIndex(metric)
    if family == "lsh":
        return bitkin.LSHIndex(
            int(rng.choice([1, 2, 2])), n_tables=int(rng.choice([4, 8, 16, 16, 16, 32]))
        )
    n_bits = int(
        rng.choice(
            [32, 64, 128, 128, 256, 512] if family == "scan" else [12, 16, 16, 24, 32, 64, 96, 128]
        )
    )
    hashers = [bitkin.ITQ(n_bits, n_iter=8), bitkin.PCAHash(n_bits), bitkin.SimHash(n_bits)]
    n_tables = int(rng.choice([1, 1, 2, 4])) if family == "buckets" and n_bits >= 64 else 1
    order = str(rng.choice(["qd", "qd", "qd", "hamming"]))
    return bitkin.HashIndex(
        hashers[rng.integers(3)], metric, lookup=family, order=order, n_tables=n_tables
    )


def build(rng: Rng, family: str, problem: Problem) -> tuple[Router, Scope]:
    """Train the index without calibrating it, which would need the predictors."""
    metric = "l2" if family == "lsh" else problem.metric
    stored = bitkin.VectorIndex(metric, recall=1)
    stored.add(problem.rows)
    (data, model), n_rows = stored.state, problem.n_learned
    model = model._replace(router=draw_index(rng, family, metric).state.model.router)
    rows = dense_sample(problem.rows[:n_rows], training_size(model, data.layout.dim, n_rows), rng)
    router = model.router.train(rows, None, n_rows, rng.choice([0.8, 0.9, 0.95]), 10)
    return router, Scope.whole(reencoded(data, model, router).data)


def query_groups(
    rng: Rng, problem: Problem, router: Router, scope: Scope, n: int, depth: int
) -> Iterator[tuple[str, QueryGroup]]:
    def group(queries: Array, scope: Scope) -> QueryGroup:
        return QueryGroup(
            scope, queries, router.search_exact(scope, queries, Goal(depth)).distances
        )

    given = rng.permutation(problem.queries)
    yield "given", group(given[: 2 * n], scope)
    kind, unlike = problems.unlike_queries(rng, problem, n)
    yield kind, group(unlike, scope)
    kind, allowed = problems.allowed_ids(rng, problem)
    yield kind, group(given[-n:], scope._replace(snapshot=scope.snapshot.restrict(allowed)))
    own = np.sort(rng.choice(len(problem.rows), n, replace=False))
    strata = query_sample(router, scope, own, problem.rows[own], None, depth)[:2]
    for kind, stratum in zip(("stored", "displaced"), strata, strict=True):
        yield kind, stratum[0].known_to(depth, 1)


class Tracer:
    def __init__(self, rng: Rng, router: Router, group: QueryGroup) -> None:
        self.rng, self.router, self.group = rng, router, group
        self.stages = router.stages(group.scope.data.layout)
        self.n_eligible = len(group.scope.snapshot)
        self.true_ids = router.search_exact(
            group.scope, group.queries, Goal(group.distances.shape[1])
        ).ids

    def never_stopping(self, stage: Stage, k: int, n_units: int, max_units: int) -> _core.StopRule:
        """A rule that gathers evidence once, after `n_units`, and never stops the search."""
        hidden = np.zeros(_core.MissPredictor.HIDDEN, np.float32)
        weights = np.zeros((_core.EVIDENCE_FEATURES, len(hidden)), np.float32)
        predictor = _core.MissPredictor(weights, hidden, hidden, 0, stage.distance_unit)
        return _core.StopRule(predictor, k, stage.n_hits(k), n_units, max_units, 1, 1)

    def search(self, k: int, probing: Any, rescoring: Any) -> tuple[Array, SearchStats]:
        scope, queries, _ = self.group
        work = SearchStats.blank(queries.shape[0], with_evidence=True)
        found = self.router.search(
            scope, queries, Goal(k), Limits((probing, rescoring, work.records), MAX_ROWS)
        )
        return found.distances, work

    def _probed_ladder(self, ks: list[int]) -> tuple[list[int], dict[int, Array]]:
        """Counts of probes, and for each k the share of each query's neighbours that they hold."""
        scope, queries, distances = self.group
        layout, depth = scope.data.layout, distances.shape[1]
        rescoring = self.stages.rescoring and fixed_rule(1, depth)
        scopes = [scope._replace(snapshot=scope.snapshot.restrict(ids)) for ids in self.true_ids]
        found = np.zeros(distances.shape, bool)
        counts, shares, n = [], [], max(3, layout.n_tables) * LADDER ** self.rng.random()
        while (
            n < (layout.n_lists or scope.data.n_rows / 8)
            and found[:, : min(ks)].mean() + found.mean() < 2 * ENOUGH
        ):
            for q in np.flatnonzero(~found.all(axis=1)):
                stages = fixed_rule(1, int(n)), rescoring, SearchStats.blank(1).records
                query = take_rows(queries, slice(q, q + 1))
                found[q] = np.isin(
                    self.true_ids[q],
                    self.router.search(scopes[q], query, Goal(), Limits(stages, MAX_ROWS)).ids,
                )
            counts.append(int(n))
            shares.append(np.sort(np.where(found, distances, np.inf), axis=1))
            n *= LADDER
        return counts, {
            k: np.array([recalls(s[:, :k], distances[:, :k]) for s in shares]) for k in ks
        }

    def examples(self, ks: list[int], label: str, unlike: bool) -> Iterator[Examples]:
        probing, rescoring = self.stages
        counts, shares = self._probed_ladder(ks) if probing else ([0], {})
        for k in ks if counts else ():
            rule, attainable = None, np.ones(len(self.true_ids))
            if probing:
                means = shares[k].mean(axis=1)
                steps = counts[: int(np.searchsorted(means, ENOUGH)) + 1]
                evidence = self._probing_evidence(probing, k, steps)
                yield as_examples(
                    probing, f"{label} k={k}", unlike, evidence, 1 - shares[k][: len(evidence)]
                )
                at = min(len(evidence) - 1, int(np.searchsorted(means, SHORTLIST_RECALL)))
                rule, attainable = fixed_rule(k, counts[at]), shares[k][at]
            if rescoring:
                yield as_examples(
                    rescoring,
                    f"{label} k={k}",
                    unlike,
                    *self._rescored(rescoring, k, rule, attainable),
                )

    def _probing_evidence(self, stage: Stage, k: int, counts: list[int]) -> Array:
        evidence = []
        for n in counts:
            rule = self.never_stopping(stage, k, n, n)
            work = self.search(k, rule, self.stages.rescoring and fixed_rule(k, k))[1]
            evidence.append(work.evidence[:, 0])
            if stage.kind != "lists" and work.rows.mean() > 0.4 * self.n_eligible:
                break
        return np.array(evidence)

    def _rescored(
        self, stage: Stage, k: int, probing: Any, attainable: Array
    ) -> tuple[Array, Array]:
        evidence: list[Array] = []
        misses: list[Array] = []
        n: float = (k + 2) * (LADDER ** self.rng.random() if self.rng.random() < 0.7 else 1)
        while not misses or (misses[-1].mean() > 1 - ENOUGH and n < min(self.n_eligible / 8, 6000)):
            shortlist = max(2 * k + 20, int(n * self.rng.choice([1, 1.2, 2, 3])), int(n))
            distances, work = self.search(
                k, probing, self.never_stopping(stage, k, int(n), shortlist)
            )
            evidence.append(work.evidence[:, 1])
            misses.append(
                np.maximum(0, attainable - recalls(distances, self.group.distances[:, :k]))
            )
            n *= LADDER if misses[-1].mean() > 0.1 else 1.4
        return np.array(evidence), np.array(misses)


def as_examples(stage: Stage, label: str, unlike: bool, evidence: Array, misses: Array) -> Examples:
    traits = np.broadcast_to(stage.inputs, (*misses.shape, len(stage.inputs)))
    inputs = np.concatenate([evidence, traits * evidence.any(axis=2, keepdims=True)], axis=2)
    return Examples(stage.kind, label, unlike, inputs.astype(np.float16), misses.astype(np.float16))


def draw_problem(rng: Rng, family: str, number: int) -> tuple[Problem, int]:
    """A problem, and how many queries of each kind to trace. The first ones are the real sets."""
    distant = number >= FAMILIES[family][0]
    if family == "lists":
        if number < len(problems.REAL_SETS):
            return problems.real(problems.REAL_SETS[number]), 600
        return problems.draw(rng, 100_000, 400, distant), 100
    while True:
        problem = problems.draw(rng, 100_000, 800 if rng.random() < 0.4 else 160, distant)
        # Sign codes mostly ignore lengths, and such indexes then search exactly.
        if problem.metric != "ip" or rng.random() < 0.15:
            return problem, 50


def trace(family: str, number: int) -> list[Examples]:
    """All the examples from one problem."""
    rng = np.random.default_rng([list(FAMILIES).index(family), number])
    problem, n_queries = draw_problem(rng, family, number)
    router, scope = build(rng, family, problem)
    depth, examples = min(1000, len(problem.rows) // 12), list[Examples]()
    for kind, group in query_groups(rng, problem, router, scope, n_queries, depth):
        large_k = min(depth, int(problems.log_uniform(rng, 30, 1200)))
        ks = sorted({1, int(rng.choice([10, 10, 3, 5, 20])), large_k})
        if len(group.distances) >= 16:
            unlike = kind != "stored" and (problem.unlike or kind not in ("given", "random filter"))
            tracer = Tracer(rng, router, group.known_to(ks[-1], 1))
            examples += tracer.examples(ks, f"{problem.label}, {problem.metric}, {kind}", unlike)
    return examples
