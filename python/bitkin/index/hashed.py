"""Search of float rows through any hasher's codes."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, Self

from bitkin.arguments import check_choice, check_number
from bitkin.index.candidate import CandidateIndex
from bitkin.index.coder import Coder, WithGraph, blaming_saved_hasher
from bitkin.index.hash_routers import LOOKUPS, ScanRouter
from bitkin.index.model import Indexed, planned, recoded, sample
from bitkin.index.queue import Queue
from bitkin.index.removal import EVERYTHING, NOTHING, Removed
from bitkin.matrices import Array, MatrixLike, take_rows, to_float32, to_library
from bitkin.storage.table import NO_IDS, Table
from bitkin.storage.vectors import STORES, unit_rows

EXAMPLE_ROWS = 4096


class HashIndex(CandidateIndex):
    """Search dense or CSR rows by a hasher's codes, then rescore the best by the true metric.

    hasher: any hasher. One that is fitted is copied and kept as it is. Otherwise the index
        searches exactly until it has 256 rows, fits it, and fits it again as the rows double.
    metric: "l2", "cosine", "ip", or "kernel" for the distance under a kernel hasher's kernel.
    lookup: "scan" reads every code. "buckets" keys `n_tables` tables on different bits of the code,
        and visits their buckets in order until it has enough rows.
    order: "qd" ranks by quantization distance, the float query against the stored bits. "hamming"
        ranks by differing bits, which scans faster and needs more candidates.
    rescore: False ranks by code and returns code distances. "auto" does so for hashers that learn
        a similarity of their own.
    recall: the share of the true neighbours that a search aims to find.
    store: what rescoring reads: "float32", "float16" or "int8". None keeps codes alone.
    """

    __slots__ = ()
    kind = "HashIndex"
    router_class = ScanRouter

    def __init__(
        self,
        hasher: Any,
        metric: str = "l2",
        *,
        lookup: str = "scan",
        order: str = "qd",
        n_tables: int = 1,
        rescore: bool | str = "auto",
        recall: float = 0.95,
        store: str | None = "float32",
    ) -> None:
        check_choice("lookup", lookup, list(LOOKUPS))
        check_choice("store", store, [*STORES, None])
        coder = Coder.of(copy.deepcopy(hasher))
        router = LOOKUPS[lookup](coder, metric, order, rescore, n_tables, store == "float32")
        if metric == "kernel" and not (
            hasattr(hasher, "kernel_distances") and getattr(hasher, "kernel", True)
        ):
            raise ValueError(f"metric='kernel' needs a kernel hasher such as KLSH, not {hasher!r}")
        if store is None:
            if rescore is True:
                raise ValueError("rescore=True needs the rows, but store=None keeps only codes")
            router = replace(router, rescore=False)
        self._start_empty(router, store, recall)

    @property
    def _router(self) -> ScanRouter:
        return _router_of(self._state)

    @property
    def hasher(self) -> Any:
        """A copy of the hasher that made the stored codes."""
        return copy.deepcopy(self._router.coder.hasher)

    @property
    def metric(self) -> str:
        return self._router.metric

    def __repr__(self) -> str:
        hasher = self._router.coder.hasher
        return f"<HashIndex({hasher!r}, metric={self.metric!r}) of {len(self):,} rows>"

    def fit(self, X: MatrixLike, y: Any = None, *, graph: Any = None) -> Self:
        """Fit the hasher on these rows, without adding them, and re-encode the index's own rows.

        `y` or `graph` says which rows of X are similar, as in the hasher's `fit`.
        """
        return super().fit(X, y if graph is None else WithGraph(y, graph))

    def partial_fit(self, X: MatrixLike, y: Any = None, *, threshold: float | None = None) -> Self:
        """Let an online hasher learn from a batch of a stream. No rows are added.

        The learner runs ahead of the index, which takes it up and re-encodes only once it tells
        similar rows from others better by `threshold`, in normalised mutual information (0.005 at
        first, and then as last given). Queries always use the model that made the stored codes.
        """
        from bitkin.hashers.live import LiveModel

        with self._lock:
            table, model = state = self._after_removal(self._state, self._state[0], NO_IDS)
            router = _router_of(state)
            rows = self._training_rows(X)
            unit = router.unit if router.fitted else router.metric == "cosine"
            live = copy.copy(_live_model(router)) or LiveModel(router.coder.hasher)
            if threshold is not None:
                live.threshold = check_number("threshold", threshold)
            better = live.observe(to_library(unit_rows(to_float32(rows)) if unit else rows), y)
            router, model = replace(router, live=live, unit=unit), model._replace(pinned=True)
            if better is None:
                self._state = table, model._replace(router=router)
            else:
                coder = Coder.of(better, take_rows(rows, slice(0, 1)), taught=y is not None)
                router = replace(router, coder=coder)
                self._state = planned(*recoded(table, model, router))
        return self

    # Forgetting removed rows

    def _may_copy_rows(self, state: Indexed) -> bool:
        router = _router_of(state)
        return (
            router.coder.may_copy_rows or router.live is not None or super()._may_copy_rows(state)
        )

    def _forgetting(self, state: Indexed, removed: Removed) -> Indexed:
        return _hashers_forgetting(super()._forgetting(state, removed), removed, removed.shared)

    def _new_queue(self, state: Indexed) -> Queue | None:
        return super()._new_queue(state) if _router_of(state).coder.forgets else None

    def _after_removal(self, before: Indexed, table: Table, ids: Array) -> Indexed:
        """A model saved by release 0.1 may still hold rows that were removed then.

        A gap in the ids is the only sign of those, so it then keeps copies of live rows alone.
        """
        state = super()._after_removal(before, table, ids)
        if _router_of(before).coder.forgets:
            return state
        if before[0].n_rows == before[0].next_id or not self._may_copy_rows(state):
            return _hashers_forgetting(state, NOTHING)
        if state[1].store is None:
            return _hashers_forgetting(state, EVERYTHING)
        is_live = self._removed(state, table.ids())
        return _hashers_forgetting(state, lambda rows: ~is_live(rows))

    def _catch_up(self, has_gaps: bool) -> None:
        """Likewise for a shard, which cannot see the live rows of the others."""
        self._state = _hashers_forgetting(self._state, EVERYTHING if has_gaps else NOTHING, True)


def _hashers_forgetting(
    state: Indexed, is_removed: Callable[[Any], Array], shared: bool = False
) -> Indexed:
    """New anchors keep the codes' meaning, so old codes serve where rows cannot be re-encoded."""
    (table, model), router = state, _router_of(state)
    # Under cosine the store drops the rows' lengths, which a hasher that came fitted may read.
    has_rows = model.store is not None and router.unit == (router.metric == "cosine")
    examples = None
    if has_rows and table.n_rows and not shared:
        examples = cache(lambda: model.as_given(sample(table, EXAMPLE_ROWS)[1]))
    with blaming_saved_hasher():
        coder, new_codes = router.coder.forgetting(is_removed, examples)
        live = _live_model(router)
        router = replace(router, coder=coder, live=live and live.forgetting(is_removed, examples))
    model = model._replace(router=router)
    if not new_codes:
        return table, model
    return planned(recoded(table, model, router)[0] if has_rows else table, model)


def _router_of(state: Indexed) -> ScanRouter:
    return state[1].router  # type: ignore[return-value]


def _live_model(router: ScanRouter) -> Any:
    """The learner that runs ahead of the index, or None."""
    if not isinstance(router.live, dict):
        return router.live
    from bitkin.hashers.live import LiveModel

    return LiveModel.from_state(router.live)
