"""Finding the tolerance at which an index's searches reach a recall.

The predictors know nothing of this index's data, and are off by some factor for it. Calibration
measures that factor, by running the real search on queries whose answers are known.
"""

import math
from typing import NamedTuple

import numpy as np

from bitkin.index.plan import MAX_DISTANCE, MIN_PROBES, Plan, Setting, miss_odds
from bitkin.index.query_sample import QueryGroup, QuerySample, recalls
from bitkin.index.searching import SHORTLIST_GROWTH, Searcher
from bitkin.index.stopping import Work
from bitkin.matrices import Array
from bitkin.storage.table import MAX_ROWS

STANDARD_ERRORS = 2  # the margin that keeps recall on target for queries not yet seen
# Real queries can be harder than stored rows, so those may loosen the tolerance only to this many
# times the target's own misses. The user's queries may loosen it as far as they like.
HELD_OUT_LOOSENING, GIVEN_LOOSENING = 2.1, 1000
LOWEST_PREDICTED_RECALL = 0.1
# Stored rows that take under this share of the displaced rows' work owe their ease to relatives in
# the index, such as overlapping chunks, and say nothing of how far the tolerance may be loosened.
FOOLED_WORK = 0.25
STRICTNESS = 1.4  # misses fall more slowly than the tolerance; this power of their excess makes up
MAX_STRICTNESS = 10
USUAL_DISTANCES = (0.06, 0.98)  # as quantiles; a dense cluster may be several per cent of the rows
ROUGH_RECALL = 0.7  # up to this target, the usual least probes may be more than enough
MAX_TRIALS = 8
CLOSE_ENOUGH = 0.88  # of the misses that the target allows
FIRST_CHECK = 0.5  # the share of the pilot's queries that are done at their first check
# Beside this much work a check costs little, and easier queries than these can then stop early.
LATEST_PROBES, LATEST_CANDIDATES = 20, 15
PILOT_SHORTLIST = 500  # at k=1; long enough that few of the pilot's queries are searched again
# A trial is cut to about this many neighbours and this much modelled time, but not below so many
# queries at a small k and at a large one, where recall varies less between queries.
TRIAL_NEIGHBOURS, TRIAL_NANOSECONDS, MIN_QUERIES = 40_000, 1e8, (250, 60)


class Trial(NamedTuple):
    setting: Setting
    assured_recall: float  # the mean, less the margin for sampling error
    work: Work
    nanoseconds: Array


class Calibrator(NamedTuple):
    searcher: Searcher
    k: int
    recall: float

    def trial(self, groups: list[QueryGroup], setting: Setting, n_queries: float) -> Trial:
        """On about `n_queries` of the queries."""
        k, step = self.k, max(1, round(sum(len(g.distances) for g in groups) / n_queries))
        shares, records, nanoseconds = [np.empty(0)], [Work.blank(0).records], [np.empty(0)]
        for group in (group.known_to(k, step) for group in groups):
            if len(group.distances):
                effort = setting.effort(k, len(group.scope.snapshot))
                searcher = self.searcher._replace(scope=group.scope)
                (distances, _), work = searcher.search(group.queries, k, effort)
                shares.append(recalls(distances, group.distances))
                records.append(work.records)
                nanoseconds.append(searcher.nanoseconds(work, effort))
        work = Work(np.concatenate(records))
        return Trial(setting, _assured(np.concatenate(shares)), work, np.concatenate(nanoseconds))

    def n_queries(self, setting: Setting) -> float:
        affordable = TRIAL_NANOSECONDS / setting.nanoseconds(self.k, self.searcher.costs)
        return max(min(TRIAL_NEIGHBOURS / self.k, affordable), MIN_QUERIES[self.k > 30])

    def loosest(
        self, groups: list[QueryGroup], setting: Setting, max_tolerance: float
    ) -> Trial | None:
        """Misses are about proportional to the tolerance, which gives each next trial."""
        n_queries, best, failing = self.n_queries(setting), None, math.inf
        tolerance = min(setting.tolerance, max_tolerance)
        for n_failed in range(MAX_TRIALS):
            trial = self.trial(groups, setting.with_tolerance(tolerance), n_queries)
            used = (1 - trial.assured_recall) / (1 - self.recall)
            best, failing = (trial, failing) if used <= 1 else (best, tolerance)
            # While every trial fails, each aims further below the target.
            aim = 0.97 if best else 0.95 * 0.8**n_failed
            tolerance = min(max_tolerance, tolerance * min(4, max(0.25, aim / (used + 1e-9))))
            if best and not best.setting.tolerance < tolerance < failing:
                tolerance = math.sqrt(best.setting.tolerance * min(failing, max_tolerance))
            if best and (CLOSE_ENOUGH <= used <= 1 or tolerance < 1.07 * best.setting.tolerance):
                break
        return best

    def measured(self, sample: QuerySample, start: Setting) -> tuple[Setting, float] | None:
        """The setting and the recall that it assures, unless exact search is the quicker way."""
        odds = miss_odds(self.recall)
        pilot = self.trial(sample.typical, start, MIN_QUERIES[self.k > 30])
        if self._is_mostly_exact(pilot):
            return None
        kths = np.concatenate([group.distances[:, self.k - 1] for group in sample.typical])
        usual = np.nanquantile(kths, USUAL_DISTANCES).clip(1 / MAX_DISTANCE, MAX_DISTANCE)
        setting = self._suited_to(pilot)._replace(nearest=float(usual[0]), furthest=float(usual[1]))
        if setting.nanoseconds(self.k, self.searcher.costs) > self.searcher.costs.exact:
            return None
        limit = self._max_tolerance()
        best = self.loosest(
            sample.typical, setting, GIVEN_LOOSENING * odds if sample.is_given else limit
        )
        if best is None or self._is_mostly_exact(best):
            return None

        displaced = self.trial(sample.displaced, best.setting, self.n_queries(setting))
        excess = max(1, (1 - displaced.assured_recall) / (1 - self.recall))
        strict = min(limit, best.setting.tolerance / min(excess**STRICTNESS, MAX_STRICTNESS))
        is_fooled = not sample.is_given and _units(best.work) < FOOLED_WORK * _units(displaced.work)
        if is_fooled and max(odds, strict) < best.setting.tolerance:
            best = self.loosest(sample.typical, best.setting, max(odds, strict)) or best
        strict = min(strict, best.setting.tolerance)
        return best.setting._replace(filtered_tolerance=strict), best.assured_recall

    @staticmethod
    def _is_mostly_exact(trial: Trial) -> bool:
        return 2 * int(trial.work.exact.sum()) >= len(trial.work.exact)

    def _max_tolerance(self) -> float:
        """Real queries are most unlike the rows at a small k, and under "ip"."""
        by_product = self.searcher.scope.table.layout.metric == "ip"
        share = 0.5 if by_product else min(1, (1 + math.log10(self.k)) / 2)
        recall = 1 - HELD_OUT_LOOSENING**share * (1 - self.recall)
        return miss_odds(max(recall, min(self.recall, LOWEST_PREDICTED_RECALL)))

    def _suited_to(self, pilot: Trial) -> Setting:
        """With the first checks and the shortlist that suit its queries, and their median work."""
        work, k = Work(pilot.work.records[pilot.work.exact == 0]), self.k
        counts = np.maximum(1, [work.probes, work.rows, work.candidates / k])
        first_probes, _, first_candidates = np.quantile(counts, FIRST_CHECK, axis=1).tolist()
        probes, rows, candidates = np.median(counts, axis=1).tolist()
        return pilot.setting._replace(
            min_probes=min(first_probes, LATEST_PROBES * k**0.3),
            min_candidates=min(first_candidates, 2 + LATEST_CANDIDATES / k),
            shortlist=max(1.0, self._cheapest_shortlist(work) / k),
            probes=probes,
            rows=rows,
            candidates=candidates,
        )

    def _cheapest_shortlist(self, work: Work) -> float:
        """A longer one costs every query a little, and a shorter one costs some a second search."""
        sizes = np.maximum(1, np.quantile(work.candidates, np.linspace(0.5, 1, 26)))[:, None]
        needs = np.maximum(1, work.candidates / sizes)
        n_attempts = 1 + np.ceil(np.log(needs) / math.log(SHORTLIST_GROWTH))
        kept = sizes * (SHORTLIST_GROWTH**n_attempts - 1) / (SHORTLIST_GROWTH - 1)
        costs = self.searcher.costs
        # A retry shares little with other queries, and so takes about twice as long.
        totals = (2 * n_attempts - 1) * costs.of(work.probes, work.rows, 0, 0) + kept * costs.kept
        totals += (kept - sizes) / SHORTLIST_GROWTH * costs.candidate  # rescored again
        return float(sizes[totals.mean(axis=1).argmin(), 0])


def _assured(shares: Array) -> float:
    if len(shares) == 0:
        return 0
    return float(shares.mean() - STANDARD_ERRORS * shares.std() / math.sqrt(len(shares)))


def _units(work: Work) -> float:
    """What a query's first stage took."""
    return float(work.probes.mean() or work.candidates.mean() or 1)


def calibrate(
    searcher: Searcher, sample: QuerySample, ks: list[int], recall: float
) -> tuple[Plan, dict[int, float]]:
    """The plan, and the recall assured at each of its k."""
    settings: dict[int, Setting] = {}
    assured: dict[int, float] = {}
    tolerance = 1.5 * miss_odds(recall)
    for k in ks:
        start = Setting(
            tolerance,
            tolerance,
            MIN_PROBES - (recall <= ROUGH_RECALL),
            1,
            PILOT_SHORTLIST / k**0.6,
            MAX_ROWS,
            MAX_ROWS,
            MAX_ROWS,
        )
        if (found := Calibrator(searcher, k, recall).measured(sample, start)) is None:
            return Plan(recall, tuple(settings), tuple(settings.values()), exact_from=k), assured
        settings[k], assured[k] = found
        tolerance = settings[k].tolerance
    return Plan(recall, tuple(settings), tuple(settings.values())), assured
