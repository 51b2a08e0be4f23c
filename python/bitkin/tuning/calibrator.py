"""Finding the tolerance at which an index's searches give a recall.

The predictors know nothing of this index's data, and are off by some factor for it. Calibration
measures that factor, by running the real search on queries whose answers are known. The constants
in this file were set by hand, for the least work that kept the recall on `bench`'s unstarred cases.
"""

import math
from typing import NamedTuple

import numpy as np

from bitkin._utils.checks import MAX_ROWS
from bitkin._utils.matrices import Array
from bitkin.search.results import Goal
from bitkin.search.searcher import SHORTLIST_GROWTH, Searcher
from bitkin.search.stopping import SearchStats
from bitkin.tuning.calibration import MAX_DISTANCE, Calibration, OperatingPoint, miss_odds
from bitkin.tuning.query_sample import QueryGroup, QuerySample, recalls

STANDARD_ERRORS = 2  # the margin that keeps recall on target for queries not yet seen
# Real queries can be harder than stored rows, so those may loosen the tolerance only to this many
# times the target's own misses. The user's queries may loosen it as far as they like.
HELD_OUT_LOOSENING, GIVEN_LOOSENING = 2.1, 1000
LOWEST_PREDICTED_RECALL = 0.1
# Stored rows that take under this share of the displaced rows' work owe their ease to relatives in
# the index, such as overlapping chunks, and say nothing of how far the tolerance may be loosened.
MIN_TYPICAL_WORK = 0.25
# Misses fall more slowly than the tolerance, so it is divided by this power of their excess.
STRICTNESS = 1.4
MAX_STRICTNESS = 10
USUAL_DISTANCES = (0.06, 0.98)  # as quantiles; a dense cluster may be several per cent of the rows
MAX_TRIALS = 8
CLOSE_ENOUGH = 0.88  # the trials end at one that has this share of the misses allowed
FIRST_CHECK = 0.5  # the share of the pilot's queries that are done at their first check
# The first check comes no later than this, so that easier queries than the pilot's can stop early.
LATEST_PROBES, LATEST_CANDIDATES = 20, 15
# A trial is cut to about this many neighbours and this much modelled time, but not below so many
# queries at a small k and at a large one, where recall varies less between queries.
TRIAL_NEIGHBOURS, TRIAL_NANOSECONDS, MIN_QUERIES = 40_000, 1e8, (250, 60)


class Trial(NamedTuple):
    point: OperatingPoint
    recall_bound: float  # the mean, less the margin for sampling error
    stats: SearchStats


class Calibrator(NamedTuple):
    searcher: Searcher
    k: int
    recall: float

    def trial(self, groups: list[QueryGroup], point: OperatingPoint, n_queries: float) -> Trial:
        """On about `n_queries` of the queries."""
        k, step = self.k, max(1, round(sum(len(g.distances) for g in groups) / n_queries))
        shares, records = [np.empty(0)], [SearchStats.blank(0).records]
        for group in (group.known_to(k, step) for group in groups):
            if len(group.distances):
                params = point.params(k, len(group.scope.snapshot))
                searcher = self.searcher._replace(scope=group.scope, params=params)
                results, stats = searcher.search(group.queries, Goal(k))
                shares.append(recalls(results.distances, group.distances))
                records.append(stats.records)
        return Trial(
            point, _lower_bound(np.concatenate(shares)), SearchStats(np.concatenate(records))
        )

    def n_queries(self, point: OperatingPoint) -> float:
        affordable = TRIAL_NANOSECONDS / point.nanoseconds(self.k, self.searcher.costs)
        return max(min(TRIAL_NEIGHBOURS / self.k, affordable), MIN_QUERIES[self.k > 30])

    def loosest(
        self, groups: list[QueryGroup], point: OperatingPoint, max_tolerance: float
    ) -> Trial | None:
        """Misses are about proportional to the tolerance, which gives each next trial."""
        n_queries, best, failing = self.n_queries(point), None, math.inf
        tolerance = min(point.tolerance, max_tolerance)
        for n_failed in range(MAX_TRIALS):
            trial = self.trial(groups, point.with_tolerance(tolerance), n_queries)
            used = (1 - trial.recall_bound) / (1 - self.recall)
            best, failing = (trial, failing) if used <= 1 else (best, tolerance)
            # While every trial fails, each aims further below the target.
            aim = 0.97 if best else 0.95 * 0.8**n_failed
            tolerance = min(max_tolerance, tolerance * min(4, max(0.25, aim / (used + 1e-9))))
            if best and not best.point.tolerance < tolerance < failing:
                tolerance = math.sqrt(best.point.tolerance * min(failing, max_tolerance))
            if best and (CLOSE_ENOUGH <= used <= 1 or tolerance < 1.07 * best.point.tolerance):
                break
        return best

    def measured(self, sample: QuerySample, start: OperatingPoint) -> Trial | None:
        """The loosest trial that keeps the recall, unless exact search is the quicker way."""
        odds = miss_odds(self.recall)
        pilot = self.trial(sample.typical, start, MIN_QUERIES[self.k > 30])
        if self._is_mostly_exact(pilot):
            return None
        kths = np.concatenate([group.distances[:, self.k - 1] for group in sample.typical])
        usual = np.nanquantile(kths, USUAL_DISTANCES).clip(1 / MAX_DISTANCE, MAX_DISTANCE)
        low, high = usual.tolist()
        point = self._suited_to(pilot)._replace(min_distance=low, max_distance=high)
        if point.nanoseconds(self.k, self.searcher.costs) > self.searcher.costs.exact:
            return None
        limit = self._max_tolerance()
        max_tolerance = GIVEN_LOOSENING * odds if sample.is_given else limit
        best = self.loosest(sample.typical, point, max_tolerance)
        if best is None or self._is_mostly_exact(best):
            return None

        displaced = self.trial(sample.displaced, best.point, self.n_queries(point))
        excess = max(1, (1 - displaced.recall_bound) / (1 - self.recall))
        strict = min(limit, best.point.tolerance / min(excess**STRICTNESS, MAX_STRICTNESS))
        is_too_easy = _units(best.stats) < MIN_TYPICAL_WORK * _units(displaced.stats)
        if is_too_easy and not sample.is_given and max(odds, strict) < best.point.tolerance:
            best = self.loosest(sample.typical, best.point, max(odds, strict)) or best
        strict = min(strict, best.point.tolerance)
        return best._replace(point=best.point._replace(filtered_tolerance=strict))

    @staticmethod
    def _is_mostly_exact(trial: Trial) -> bool:
        return 2 * int(trial.stats.exact.sum()) >= len(trial.stats.exact)

    def _max_tolerance(self) -> float:
        """Real queries are most unlike the rows at a small k. Under "ip" they are so at any k, and
        `attention` loses the most recall at a large one."""
        decades = math.log10(self.k)
        by_product = self.searcher.scope.data.layout.metric.is_product
        share = max(0, 3 - decades) / 6 if by_product else min(1, (1 + decades) / 2)
        recall = 1 - HELD_OUT_LOOSENING**share * (1 - self.recall)
        return miss_odds(max(recall, min(self.recall, LOWEST_PREDICTED_RECALL)))

    def _suited_to(self, pilot: Trial) -> OperatingPoint:
        """With the first checks and the shortlist that suit its queries, and their median work."""
        stats, k = SearchStats(pilot.stats.records[pilot.stats.exact == 0]), self.k
        counts = np.maximum(1, [stats.probes, stats.rows, stats.candidates / k])
        first_probes, _, first_candidates = np.quantile(counts, FIRST_CHECK, axis=1).tolist()
        probes, rows, candidates = np.median(counts, axis=1).tolist()
        return pilot.point._replace(
            min_probes=min(first_probes, LATEST_PROBES * k**0.3),
            min_candidates=min(first_candidates, 2 + LATEST_CANDIDATES / k),
            shortlist=max(1.0, self._cheapest_shortlist(stats) / k),
            probes=probes,
            rows=rows,
            candidates=candidates,
        )

    def _cheapest_shortlist(self, stats: SearchStats) -> float:
        """A longer one costs every query a little, and a shorter one costs some a second search."""
        sizes = np.maximum(1, np.quantile(stats.candidates, np.linspace(0.5, 1, 26)))[:, None]
        needs = np.maximum(1, stats.candidates / sizes)
        n_attempts = 1 + np.ceil(np.log(needs) / math.log(SHORTLIST_GROWTH))
        kept = sizes * (SHORTLIST_GROWTH**n_attempts - 1) / (SHORTLIST_GROWTH - 1)
        costs = self.searcher.costs
        # A retry shares little with other queries, and so takes about twice as long.
        totals = (2 * n_attempts - 1) * costs.total(stats.probes, stats.rows, 0, 0)
        totals = totals + kept * costs.kept
        totals += (kept - sizes) / SHORTLIST_GROWTH * costs.candidate  # rescored again
        return float(sizes[totals.mean(axis=1).argmin(), 0])


def _lower_bound(shares: Array) -> float:
    if len(shares) == 0:
        return 0
    return float(shares.mean() - STANDARD_ERRORS * shares.std() / math.sqrt(len(shares)))


def _units(stats: SearchStats) -> float:
    """What a query's first stage took."""
    return float(stats.probes.mean() or stats.candidates.mean() or 1)


def calibrate(searcher: Searcher, sample: QuerySample, ks: list[int], recall: float) -> Calibration:
    points: list[OperatingPoint] = []
    recall_bounds: dict[int, float] = {}
    tolerance, exact_from = 1.5 * miss_odds(recall), MAX_ROWS

    for k in ks:
        start = OperatingPoint.pilot(tolerance, k, recall)
        if (trial := Calibrator(searcher, k, recall).measured(sample, start)) is None:
            exact_from = k
            break
        points.append(trial.point)
        tolerance, recall_bounds[k] = trial.point.tolerance, trial.recall_bound
    return Calibration(recall, tuple(recall_bounds), tuple(points), exact_from, recall_bounds)
