"""Fit the predictor for inverted lists of codes, and write it into the package. It takes 3 minutes.

Its problems are the signs of the float ones. Ties, which cost no recall, are common among Hamming
distances, so the predictor for float rows would expect several times too many misses.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import bitkin
from bench.predictors import network, problems, traces
from bench.predictors.problems import Problem, Rng
from bitkin._utils.matrices import Array
from bitkin.search import stopping
from bitkin.search.code_lists.router import CodeListRouter
from bitkin.search.results import Goal
from bitkin.search.router import Router, Scope
from bitkin.tuning.maintenance import reencoded, sample
from bitkin.tuning.query_sample import QueryGroup, query_sample, recalls

TARGET = (
    Path(__file__).parents[2] / "python" / "bitkin" / "search" / stopping.CODE_WEIGHTS_FILE.name
)
N_PROBLEMS, N_QUERIES, MAX_K = 123, 60, 500
EMBEDDINGS = "states", "wordnet", "headwords"  # whose own signs are codes that users have
# The problems with these numbers are whole real sets, and have more queries.
WHOLE_SETS = {0: "sift", 1: "states", 2: "wordnet", 3: "fashion"}
WHOLE_SETS |= dict.fromkeys(range(120, N_PROBLEMS), "headwords")


def draw_problem(rng: Rng, number: int) -> Problem:
    """Its rows' signs are the codes."""
    while number not in WHOLE_SETS:
        problem = problems.draw(rng, 100_000, 800, distant=number % 16 == 0)
        if not problem.label.startswith("headwords"):
            break
    else:
        problem = problems.real(WHOLE_SETS[number])
    rows, queries, dim = problem.rows, problem.queries, problem.rows.shape[1]
    if problem.label.startswith(EMBEDDINGS) and rng.random() < 0.7 and dim >= 128:
        return problem
    n_bits = 256 if number == 0 else int(rng.choice([32, 64, 128, 256, 256, 384, 512, 1024]))
    hyperplanes = problems.normal(rng, dim, n_bits)
    thresholds = rows[: problem.n_learned].mean(axis=0) @ hyperplanes * (rng.random() < 0.8)
    rows, queries = rows @ hyperplanes - thresholds, queries @ hyperplanes - thresholds
    return problem._replace(rows=rows, queries=queries)


def build(problem: Problem) -> tuple[Router, Scope]:
    """Train the index without calibrating it, which would need the predictor."""
    n_bits, codes = problem.rows.shape[1], np.packbits(problem.rows > 0, axis=1)
    data, model = bitkin.BinaryIndex(n_bits, recall=0.95).state
    data = data.appended({"ids": np.arange(len(codes)), "codes": codes})
    router = CodeListRouter(n_bits).train(codes[: problem.n_learned], None, problem.n_learned, 1, 1)
    return router, Scope.whole(reencoded(data, model, router).data)


def query_groups(
    rng: Rng, problem: Problem, router: Router, scope: Scope, n: int, depth: int
) -> Iterator[tuple[str, QueryGroup]]:
    def groups(kind: str, floats: Array, scope: Scope) -> Iterator[tuple[str, QueryGroup]]:
        for queries in np.packbits(floats > 0, axis=1), floats[::2].copy():
            truth = router.search_exact(scope, queries, Goal(depth))
            yield kind, QueryGroup(scope, queries, truth.distances)

    given = rng.permutation(problem.queries)
    yield from groups("given", given[: 2 * n], scope)
    yield from groups(*problems.unlike_queries(rng, problem, n), scope)
    kind, allowed = problems.allowed_ids(rng, problem)
    yield from groups(kind, given[-n:], scope._replace(snapshot=scope.snapshot.restrict(allowed)))
    strata = query_sample(router, scope, *sample(scope.data, n), None, depth)[:2]
    for kind, stratum in zip(("stored", "displaced"), strata, strict=True):
        yield kind, stratum[0].known_to(depth, 1)


def ladder(tracer: traces.Tracer, k: int) -> tuple[Array, Array]:
    """The evidence and the misses after ever more probes."""
    stage, (scope, _, distances) = tracer.stages.probing, tracer.group
    assert stage is not None
    evidence: list[Array] = []
    misses: list[Array] = []
    n = 3 * traces.LADDER ** tracer.rng.random()
    while not misses or (n < scope.data.layout.n_lists and misses[-1].mean() > 1 - traces.ENOUGH):
        found, work = tracer.search(k, tracer.never_stopping(stage, k, int(n), int(n)), None)
        evidence.append(work.evidence[:, 0])
        has_k = evidence[-1].any(axis=1)
        misses.append(1 - has_k * recalls(found, distances[:, :k]))
        n *= traces.LADDER
    return np.array(evidence), np.array(misses)


def trace(number: int) -> Iterator[traces.Examples]:
    rng = np.random.default_rng([len(traces.FAMILIES), number])
    problem = draw_problem(rng, number)
    router, scope = build(problem)
    large_k = min(len(problem.rows) // 12, int(problems.log_uniform(rng, 30, MAX_K)))
    n = N_QUERIES * (8 if number in WHOLE_SETS else 1)
    for kind, group in query_groups(rng, problem, router, scope, n, large_k):
        if len(group.distances) >= 16:
            unlike = kind != "stored" and (problem.unlike or kind not in ("given", "random filter"))
            tracer = traces.Tracer(rng, router, group)
            assert tracer.stages.probing is not None
            for k in 1, int(rng.choice([10, 10, 3, 5, 20])), large_k:
                label = f"{problem.label}, {kind} k={k}"
                yield traces.as_examples(tracer.stages.probing, label, unlike, *ladder(tracer, k))


def main() -> None:
    examples = [some for number in range(N_PROBLEMS) for some in trace(number)]
    np.save(TARGET, network.fit(examples)[None])
    print(f"wrote {TARGET}; install the package again to use it")


if __name__ == "__main__":
    main()
