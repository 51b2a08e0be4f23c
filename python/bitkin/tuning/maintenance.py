"""Keeping a model true as the rows change: when to train again, and when to calibrate again."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bitkin._utils.matrices import BLOCK_VALUES, Array, Matrix, by_blocks, row_blocks
from bitkin._utils.memory import pageable
from bitkin._utils.metrics import HAMMING
from bitkin._utils.progress import with_progress
from bitkin.search.exact import postings
from bitkin.search.results import Goal
from bitkin.search.router import Router, Scope
from bitkin.search.searcher import Searcher
from bitkin.storage.dataset import Dataset, State
from bitkin.storage.layout import Layout
from bitkin.storage.segment import Segment
from bitkin.storage.vectors import raw_rows, read_rows
from bitkin.tuning.calibration import Calibration
from bitkin.tuning.calibrator import calibrate
from bitkin.tuning.model import CODES, Model, ModelState
from bitkin.tuning.query_sample import query_sample

MAX_SAMPLE_VALUES = 1 << 26  # read out of the store to train on
CALIBRATION_QUERIES, CALIBRATION_KS = 1000, (1, 10, 100, 1000)
CALIBRATION_SHARE = 0.25  # recall is measured again once this share of the rows has changed
# Whenever DRIFT_SHARE of the rows are new, some of them are searched for. If they take DRIFT_COST
# times the work of the calibrated queries, the model does not describe them, and it trains again.
DRIFT_SHARE, MIN_DRIFT_ROWS, DRIFT_QUERIES, DRIFT_COST = 1 / 16, 256, 64, 1.5


def counted(model: Model, n_added: int, n_removed: int) -> Model:
    return model._replace(
        until_training=model.until_training - n_added,
        until_calibration=model.until_calibration - n_added - n_removed,
        until_drift_check=model.until_drift_check - n_added,
    )


def _may_train(data: Dataset, model: Model) -> bool:
    is_due = min(model.until_training, model.until_drift_check) <= 0
    return is_due and not model.is_pinned and model.can_train(data.n_rows)


def is_due(data: Dataset, model: Model) -> bool:
    """Whether `maintained` has anything to do."""
    return model.until_calibration <= 0 or _may_train(data, model)


def maintained(data: Dataset, model: Model) -> ModelState:
    if _may_train(data, model):
        if model.until_training <= 0:
            return retrained(data, model)
        newest = data.ids_by_age()[-_drift_rows(data.n_rows) :]
        ids = np.sort(newest[:: len(newest) // DRIFT_QUERIES + 1])
        if _has_drifted(data, model, ids):
            data, model = retrained(data, model)
            if _has_drifted(data, model, ids):  # such rows are hard under any model
                model = model._replace(until_drift_check=model.until_training)
        else:
            model = model._replace(until_drift_check=_drift_rows(data.n_rows))
    return calibrated(data, model) if model.until_calibration <= 0 else State(data, model)


def _drift_rows(n_rows: int) -> int:
    return max(MIN_DRIFT_ROWS, int(DRIFT_SHARE * n_rows))


def _has_drifted(data: Dataset, model: Model, ids: Array) -> bool:
    """Whether the median search for these rows, among the others, is unusually slow."""
    k, scope = model.tuned_k, Scope.whole(data).excluding(ids)
    params = model.searcher(Scope.whole(data), k, model.recall).params
    if params is None or not len(scope.snapshot):
        return False
    searcher = Searcher(model.router, scope, model.costs(data, len(scope.snapshot)), params)
    _, stats = searcher.search(stored_rows(data, ids), Goal(k))
    usual = model.calibration.point(k, model.recall).nanoseconds(k, searcher.costs)
    return float(np.median(searcher.nanoseconds(stats))) / usual >= DRIFT_COST


def stored_rows(data: Dataset, ids: Array) -> Matrix:
    """As the router takes them: codes, or float32."""
    if data.layout.metric == HAMMING:
        return data.take_codes(ids)
    if len(ids) * data.layout.dim > BLOCK_VALUES and "vectors" in data.segments[0].rows:
        shape = len(ids), data.layout.dim
        return by_blocks(shape, np.float32, lambda at: read_rows(data.take(ids[at]), data.layout))
    return read_rows(data.take(ids), data.layout)


def sample(data: Dataset, max_rows: int, seed: int = 0) -> tuple[Array, Matrix]:
    """Random ids, and their rows."""
    if len(ids := data.ids()) > max_rows:
        ids = np.sort(np.random.default_rng([seed, len(ids)]).choice(ids, max_rows, replace=False))
    return ids, stored_rows(data, ids)


def training_size(model: Model, dim: int, n_rows: int) -> int:
    """How many rows to train on, for an index of `n_rows`."""
    affordable = MAX_SAMPLE_VALUES // (1000 if model.sparse else dim)
    return max(256, min(affordable, model.router.sample_size(n_rows)))


def retrained(data: Dataset, model: Model) -> ModelState:
    """Trained on a sample of its own rows, and calibrated."""
    rows = sample(data, training_size(model, data.layout.dim, data.n_rows))[1]
    router = model.router.train(rows, None, data.n_rows, model.recall, model.tuned_k)
    del rows  # encoding and calibration need the memory
    return calibrated(*reencoded(data, model, router))


def with_router(data: Dataset, model: Model, router: Router, n_rows: int) -> ModelState:
    """With a router that the user had trained, for an index that is to have `n_rows`."""
    data, model = reencoded(data, model, router)
    is_pinned, until_training = not router.traits.retrains_for_size, 2 * n_rows - data.n_rows
    return calibrated(data, model._replace(is_pinned=is_pinned, until_training=until_training))


def encode_blocks(router: Router, rows: Matrix, read: Callable[[slice], Matrix]) -> Array:
    """The codes of many rows, which `read` gives as float32 a block at a time."""
    n_rows, codes = rows.shape[0], np.empty(0)
    for block in with_progress(row_blocks(rows), n_rows, "encoding"):
        if len(some := router.encode(read(block))) == n_rows:
            return some
        codes = codes if block.start else pageable((n_rows, some.shape[1]), np.uint8)
        codes[block] = some
    return codes


def encode_segment(segment: Segment, layout: Layout, store: str | None, router: Router) -> Array:
    if store == CODES:
        return router.encode(layout.bare(segment.codes(layout)))
    # Under cosine a row is encoded as it came if it can be, so that it rounds as its query will.
    as_given = store == "float32" and router.traits.normalizes
    rows = {"vectors": segment.rows["vectors"]} if as_given else segment.rows
    return encode_blocks(router, raw_rows(rows, layout.dim), lambda at: read_rows(rows, layout, at))


def _layout(data: Dataset, router: Router) -> Layout:
    layout = router.layout(router.traits.n_features or data.layout.dim, data.n_rows)
    return replace(layout, centre=data.layout.centre)


def reencoded(data: Dataset, model: Model, router: Router) -> ModelState:
    old, layout, n_rows = data.layout, _layout(data, router), data.n_rows
    data = data.reencoded(layout, lambda s: encode_segment(s, old, model.store, router))
    model = model._replace(router=router, until_training=n_rows)
    return State(data, model._replace(until_drift_check=_drift_rows(n_rows)))


def calibrated(data: Dataset, model: Model) -> ModelState:
    """With its recall measured afresh."""
    router, n_rows, old_layout = model.router, data.n_rows, data.layout
    if (router := router.regrouped(data)) is not model.router:
        model, regroup = model._replace(router=router), router.regrouped_codes
        layout = _layout(data, router)
        data = data.reencoded(layout, lambda s: regroup(old_layout.bare(s.codes(old_layout))))
    elif (layout := _layout(data, router)) != old_layout:  # hash tables follow the number of rows
        data = data.reencoded(layout, lambda segment: segment.codes(old_layout))
    if model.sparse and n_rows:
        n_entries = sum(len(segment.rows["entries"]) for segment in data.segments)
        model = model._replace(row_values=1 + 16 * n_entries // n_rows)
    until_calibration = int(CALIBRATION_SHARE * n_rows) + 16
    model = model._replace(calibration=Calibration(), until_calibration=until_calibration)
    if not (model.store and model.recall < 1 and n_rows > 32):
        return State(data, model)
    searcher = Searcher(router, Scope.whole(data), model.costs(data, n_rows), None)
    if searcher.costs.fixed >= searcher.costs.exact:
        return State(data, model)

    n_queries, wanted = CALIBRATION_QUERIES, {*CALIBRATION_KS, model.tuned_k}
    if router.traits.fast_build:  # fewer queries give a wider margin, so the recall still holds
        n_queries, wanted = min(n_queries, max(250, 4000 // model.tuned_k)), {model.tuned_k}
    ks = sorted({min(k, n_rows // 4) for k in wanted})
    own = sample(data, n_queries, seed=1)
    queries = query_sample(router, searcher.scope, *own, model.tuned_queries, ks[-1])
    model = model._replace(calibration=calibrate(searcher, queries, ks, model.recall))
    for segment in data.segments:  # the user's searches may never need these
        segment.cache.pop(postings.CACHE_KEY, None)
    return State(data, model)
