"""Finding the tolerance at which an index's searches reach a recall.

The predictors know nothing of this index's data, and are off by some factor for it. Calibration
measures that factor, by running the real search on queries whose answers are known.
"""

import math
from typing import NamedTuple

import numpy as np

from bitkin.index.plan import MIN_PROBES, Plan, Setting, miss_odds
from bitkin.index.query_sample import QueryGroup, QuerySample, recalls
from bitkin.index.searching import SHORTLIST_GROWTH, Searcher
from bitkin.index.stopping import Work
from bitkin.matrices import Array
from bitkin.storage.table import MAX_ROWS

STANDARD_ERRORS = 1.5  # the margin that keeps recall on target for queries not yet seen
# Real queries can be harder than stored rows, so those may loosen the tolerance only to this many
# times the target's own odds. The user's queries may loosen it as far as they like.
HELD_OUT_LOOSENING, GIVEN_LOOSENING = 2.2, 1000
# Stored rows that take under this share of the displaced rows' work owe their ease to relatives in
# the index, such as overlapping chunks, and say nothing of how far the tolerance may be loosened.
FOOLED_WORK = 0.25
STRICTNESS = 1.4  # misses fall more slowly than the tolerance; this power of their excess makes up
MAX_TRIALS = 7
CLOSE_ENOUGH = 0.88  # of the misses that the target allows
FIRST_CHECK = 0.4  # the share of the pilot's queries that are done at their first check
# Beside this much work a check costs little, and easier queries than these can then stop early.
LATEST_PROBES, LATEST_CANDIDATES = 16, 15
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

    def measured(self, sample: QuerySample, start: Setting) -> tuple[Setting, float | None]:
        """The setting, and unless exact search is the quicker way, the recall that it assures."""
        costs, odds = self.searcher.costs, miss_odds(self.recall)
        n_pilot = MIN_QUERIES[self.k > 30]
        setting = self._with_work(self._with_checks(self.trial(sample.typical, start, n_pilot)))
        if setting.nanoseconds(self.k, costs) > costs.exact:
            return setting, None
        most = GIVEN_LOOSENING if sample.is_given else self._max_loosening()
        if (best := self.loosest(sample.typical, setting, most * odds)) is None:
            return self._too_costly(setting), None

        displaced = self.trial(sample.displaced, best.setting, self.n_queries(setting))
        excess = max(1, (1 - displaced.assured_recall) / (1 - self.recall))
        strict = best.setting.tolerance / excess**STRICTNESS
        is_fooled = not sample.is_given and _units(best.work) < FOOLED_WORK * _units(displaced.work)
        if is_fooled and max(odds, strict) < best.setting.tolerance:
            best = self.loosest(sample.typical, best.setting, max(odds, strict)) or best
        setting = self._too_costly(best.setting) if best.work.exact.mean() > 0.5 else best.setting
        strict = min(strict, setting.tolerance, self._max_loosening() * odds)
        return setting._replace(filtered_tolerance=strict), best.assured_recall

    def _max_loosening(self) -> float:
        """Real queries are most unlike the rows at a small k, and under "ip"."""
        by_product = self.searcher.scope.table.layout.metric == "ip"
        return 1 if by_product else float(HELD_OUT_LOOSENING ** min(1, math.log10(self.k)))

    def _with_checks(self, trial: Trial) -> Trial:
        """With the first checks and the shortlist that suit its queries."""
        routed, k = Work(trial.work.records[trial.work.exact == 0]), self.k
        if len(routed.records) == 0:
            return trial
        probes, candidates = np.quantile([routed.probes, routed.candidates], FIRST_CHECK, axis=1)
        setting = trial.setting._replace(
            min_probes=max(1.0, min(float(probes), LATEST_PROBES * k**0.3)),
            min_candidates=max(1.0, min(float(candidates), 2 * k + LATEST_CANDIDATES) / k),
            shortlist=max(1.0, self._cheapest_shortlist(routed) / k),
        )
        return trial._replace(setting=setting)

    def _cheapest_shortlist(self, work: Work) -> float:
        """A longer one costs every query a little, and a shorter one costs some a second search."""
        sizes = np.maximum(1, np.quantile(work.candidates, np.linspace(0.5, 1, 26)))[:, None]
        needs = np.maximum(1, work.candidates / sizes)
        n_attempts = 1 + np.ceil(np.log(needs) / math.log(SHORTLIST_GROWTH))
        kept = sizes * (SHORTLIST_GROWTH**n_attempts - 1) / (SHORTLIST_GROWTH - 1)
        costs = self.searcher.costs
        totals = n_attempts * costs.of(work.probes, work.rows, 0, 0) + kept * costs.kept
        return float(sizes[totals.mean(axis=1).argmin(), 0])

    def _with_work(self, trial: Trial) -> Setting:
        work, routed = trial.work, trial.work.exact == 0
        if 2 * routed.sum() <= len(routed):
            return self._too_costly(trial.setting)
        probes, rows, candidates = (
            max(1.0, float(np.median(counts[routed])))
            for counts in (work.probes, work.rows, work.candidates / self.k)
        )
        return trial.setting._replace(probes=probes, rows=rows, candidates=candidates)

    def _too_costly(self, setting: Setting) -> Setting:
        """With so much work that searches prefer to be exact."""
        costs = self.searcher.costs
        return setting._replace(
            rows=4.0 * costs.max_rows, candidates=4 * costs.exact / costs.candidate
        )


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
    """The plan, and the recall assured at each of its k that is not searched exactly."""
    settings: dict[int, Setting] = {}
    assured: dict[int, float] = {}
    tolerance = 1.5 * miss_odds(recall)
    shortlist = 60.0
    for k in ks:
        start = Setting(
            tolerance, tolerance, MIN_PROBES, 1, shortlist, MAX_ROWS, MAX_ROWS, MAX_ROWS
        )
        settings[k], reached = Calibrator(searcher, k, recall).measured(sample, start)
        if reached is None:
            break  # a larger k would be searched exactly too
        assured[k] = reached
        tolerance, shortlist = settings[k].tolerance, max(3, settings[k].shortlist / 2)
    return Plan(recall, tuple(settings), tuple(settings.values())), assured
