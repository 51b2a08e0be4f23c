"""When a query's search stops: the learned predictors of missed neighbours, and their rules.

A search has up to two stages. It probes lists or buckets, and it rescores a shortlist. The core
checks each stage now and then, and ends it once the predicted odds of a miss are within tolerance.
"""

import math
import zlib
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bitkin import _core
from bitkin._utils.checks import MAX_ROWS
from bitkin._utils.matrices import Array

# `python -m bench.predictors` fits the weights, and docs/recall.md has the method. The constants in
# this file were set by hand, for the least work that kept the recall on `bench`'s unstarred cases.
WEIGHTS_FILE = Path(__file__).with_name("predictors.npy")
CODE_WEIGHTS_FILE = WEIGHTS_FILE.with_name("code_predictor.npy")  # by `bench.predictors.codes`


class StageKind(NamedTuple):
    spare_hits: int  # the predictor sees the best 2k hits and this many more
    growth: float  # between two checks, the work done grows by this share
    retry_factor: int = 1  # each retry tightens the tolerance and delays the first check by this
    share: float = 1  # its share of the tolerance if a shortlist follows, which has the rest


STAGE_KINDS = {
    # If the estimates were too poor for a shortlist, they also misjudged which lists to probe.
    "lists": StageKind(20, 0.9, retry_factor=2, share=0.78),
    "list_shortlist": StageKind(20, 0.35),
    "hash_shortlist": StageKind(100, 0.4),
    "buckets": StageKind(100, 0.4),
    "buckets_by_code": StageKind(100, 0.4, share=0.45),
    "stable_buckets": StageKind(100, 0.4),
}
FLOAT_KINDS = list(STAGE_KINDS)  # those in WEIGHTS_FILE, in its order
STAGE_KINDS["code_lists"] = StageKind(20, 0.9)
# A query that ends at a stage's limit this far above its tolerance must be searched again. A
# shortlist with only a small share of the tolerance may overrun it up to this share.
GIVE_UP, GIVE_UP_SHARE = 1.4, 0.65
MAX_TIGHTENED_RETRIES = 3

type Rules = tuple[_core.StopRule | None, _core.StopRule | None]


class Stage(NamedTuple):
    kind: str
    inputs: tuple[float, float, float]  # facts of the index that the predictor also takes
    distance_unit: float = 0  # if not 0, the predictor sees the k-th distance in this unit

    def n_hits(self, k: int) -> int:
        return 2 * k + STAGE_KINDS[self.kind].spare_hits


class Stages(NamedTuple):
    probing: Stage | None
    rescoring: Stage | None


class SearchParams(NamedTuple):
    """One search's settings. The tolerance decides the recall."""

    k: int
    tolerance: float  # the predicted odds of a miss at which a query is done
    min_probes: int
    min_candidates: int
    shortlist: int  # the candidates to keep; a query that needs more is searched again
    usual_probes: int  # past these, the tolerance tightens
    usual_candidates: int
    usual_distances: tuple[float, float]  # it also tightens if the k-th distance is outside these
    n_retries: int = 0


class Limits(NamedTuple):
    """When a router's search stops. With no stages, it takes exactly `max_rows` candidates."""

    # The rules of the probing and the rescoring stage, and the records that the core fills.
    stages: tuple[_core.StopRule | None, _core.StopRule | None, Array] | None
    max_rows: int


class SearchStats(NamedTuple):
    """What each query took, in its last attempt."""

    records: Array  # as the core fills them: (queries, stages, fields)

    @classmethod
    def blank(cls, n_queries: int, with_evidence: bool = False) -> SearchStats:
        n_fields = _core.RECORD_FIELDS + with_evidence * _core.EVIDENCE_FEATURES
        return cls(np.zeros((n_queries, 2, n_fields), np.float32))

    @property
    def exact(self) -> Array:
        """1 where the query had to be searched exactly."""
        return self.records[:, 0, 0]

    @property
    def retries(self) -> Array:
        """How many shortlists were too short."""
        return self.records[:, 1, 0]

    @property
    def probes(self) -> Array:
        return self.records[:, 0, 1]

    @property
    def rows(self) -> Array:
        """In the probed lists or buckets."""
        return self.records[:, 0, 2]

    @property
    def candidates(self) -> Array:
        """Rescored from the shortlist."""
        return self.records[:, 1, 1]

    @property
    def evidence(self) -> Array:
        return self.records[:, :, _core.RECORD_FIELDS :]


@cache
def _weights(of_codes: bool = False) -> Array:
    """For each kind of stage, rows of: feature weights, input weights, biases, output weights and
    the output's bias."""
    return np.asarray(np.load(CODE_WEIGHTS_FILE if of_codes else WEIGHTS_FILE))


@cache
def predictors_checksum(of_codes: bool = False) -> int:
    """A calibration holds only for the predictors that it was made with."""
    return zlib.crc32(_weights(of_codes).tobytes())


@lru_cache(64)
def predictor(stage: Stage) -> _core.MissPredictor:
    of_codes = stage.kind not in FLOAT_KINDS
    rows = _weights(of_codes)[0 if of_codes else FLOAT_KINDS.index(stage.kind)]
    features, inputs = rows[: _core.EVIDENCE_FEATURES], rows[_core.EVIDENCE_FEATURES : -3]
    biases = rows[-3] + (np.array(stage.inputs, np.float32)[:, None] * inputs).sum(axis=0)
    return _core.MissPredictor(features, biases, rows[-2], rows[-1, 0], stage.distance_unit)


@lru_cache(256)
def stop_rules(stages: Stages, params: SearchParams, max_probes: int) -> Rules:
    def rule(
        stage: Stage, share: float, give_up: float, first: int, usual: int, limit: int
    ) -> _core.StopRule:
        tolerance = math.log(params.tolerance * share)
        return _core.StopRule(
            predictor(stage),
            k=params.k,
            n_hits=stage.n_hits(params.k),
            min_units=min(first, limit),
            usual_units=usual,
            usual_nearest=params.usual_distances[0],
            usual_furthest=params.usual_distances[1],
            max_units=limit,
            tolerance=tolerance,
            give_up=tolerance + math.log(give_up),
            growth=STAGE_KINDS[stage.kind].growth,
        )

    probing, rescoring = stages
    probes = params.min_probes, params.usual_probes, min(max_probes, MAX_ROWS)
    candidates = params.min_candidates, params.usual_candidates, params.shortlist
    if probing and rescoring:
        kind = STAGE_KINDS[probing.kind]
        share = kind.share
        factor = kind.retry_factor ** min(params.n_retries, MAX_TIGHTENED_RETRIES)
        return (
            rule(probing, share / factor, GIVE_UP, factor * probes[0], *probes[1:]),
            rule(rescoring, 1 - share, max(GIVE_UP, GIVE_UP_SHARE / (1 - share)), *candidates),
        )
    probing_rule = probing and rule(probing, 1, GIVE_UP, *probes)
    return probing_rule, rescoring and rule(rescoring, 1, GIVE_UP, *candidates)


def fixed_rule(k: int, n_units: int) -> _core.StopRule:
    """Examines exactly so many units."""
    return _core.StopRule(None, k, k, n_units, n_units)
