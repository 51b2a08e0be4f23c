"""Exact search of codes that the user already has."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_choice, check_count, check_number, check_radius
from bitkin.codes import convert_codes
from bitkin.index import multi_index, signs
from bitkin.index.base import Index, check_threads
from bitkin.index.joins import Groups, Pairs, SelfJoin
from bitkin.index.queue import MOST_WRITES, Queue
from bitkin.index.results import Found
from bitkin.index.writing import State
from bitkin.matrices import Array, Matrix, MatrixLike
from bitkin.storage.columns import Columns
from bitkin.storage.layout import Layout
from bitkin.storage.table import Table

METRICS = ("hamming", "tanimoto")


class BinaryIndex(Index[None]):
    """Exact search of binary codes of any length, by Hamming or Tanimoto distance.

    Codes and queries are anything that `as_codes` accepts. Hamming distances count differing bits.
    Tanimoto distance is 1 - similarity, and a code of zeros is at 1 from everything.

    If the codes are the signs of embeddings, a query may be the embedding itself. Its distance is
    the sum of |value| over the bits that differ from its signs, which ranks like a dot product.
    """

    __slots__ = ()
    kind = "BinaryIndex"

    def __init__(self, n_bits: int, metric: str = "hamming") -> None:
        n_bits = check_count("n_bits", n_bits, most=_core.MAX_BITS)
        check_choice("metric", metric, METRICS)
        self._start(Table(Layout(metric, n_bits=n_bits, arrangement="planes")), None)

    @property
    def n_bits(self) -> int:
        return self._current[0][0].layout.n_bits

    @property
    def metric(self) -> str:
        return self._state[0].layout.metric

    def __repr__(self) -> str:
        return f"<BinaryIndex({self.n_bits}, metric={self.metric!r}) of {len(self):,} rows>"

    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Check the codes. An exact index has nothing to learn."""
        self._accept(self._current[0], X)
        return self

    def pairs(self, radius: float, *, n_threads: int | None = None) -> Pairs:
        """Every pair of rows at `radius` or nearer, ordered by (left, right).

        A result that would take over half of the machine's memory raises MemoryError.
        """
        return self._join(radius, n_threads).pairs()

    def iter_pairs(self, radius: float, *, n_threads: int | None = None) -> Iterator[Pairs]:
        """The same pairs in no set order, in batches of at most about a million."""
        return self._join(radius, n_threads).batches()

    def count_pairs(self, radius: float, *, n_threads: int | None = None) -> int:
        return self._join(radius, n_threads).count()

    def groups(
        self, radius: float, method: str = "keep", *, n_threads: int | None = None
    ) -> Groups:
        """Every id, and the id that stands for its group.

        "keep": in id order, a row joins the nearest kept row within the radius, or is kept. It is
        safe to delete where `ids != kept_ids`. "components": a group is all that chains of pairs
        connect, under its lowest id, so its ends may be far apart.
        """
        check_choice("method", method, ("keep", "components"))
        join = self._join(radius, n_threads)
        return join.kept() if method == "keep" else join.components()

    def _join(self, radius: float, n_threads: int | None) -> SelfJoin:
        table = self._state[0]
        radius = exact_radius(table.layout, check_number("radius", radius))
        return SelfJoin(table, radius, check_threads(n_threads))

    def _queries(self, state: State[None], Q: MatrixLike) -> tuple[Matrix, bool]:
        if signs.are_floats(Q):
            return signs.float_queries(state[0].layout, Q)
        codes = convert_codes(Q, None, state[0].layout.n_bits)
        return (codes[None], True) if codes.ndim == 1 else (codes, False)

    def _searched(self, state: State[None], queries: Any) -> Table:
        return state[0] if queries.itemsize == 1 else signs.in_blocks(state[0])

    def _accept(self, state: State[None], X: MatrixLike) -> tuple[State[None], Matrix]:
        codes = convert_codes(X, None, state[0].layout.n_bits)
        return state, codes[None] if codes.ndim == 1 else codes

    def _new_queue(self, state: State[None]) -> Queue:
        return Queue(state[0], np.uint8, -(-state[0].layout.n_bits // 8), MOST_WRITES)

    def _can_wait(self, state: State[None], rows: Array) -> bool:
        n_spare = -state[0].layout.n_bits % 8
        return not n_spare or len(rows) > 1 or not rows.item(-1) & (1 << n_spare) - 1

    def _cached_bytes(self, table: Table) -> int:
        return multi_index.cached_bytes(table) + signs.cached_bytes(table)

    def _rows(self, state: State[None], ids: Array) -> Array:
        return state[0].take_codes(ids)

    def _columns(self, state: State[None], rows: Any) -> Columns:
        return {"codes": rows}

    def _find(
        self,
        state: State[None],
        snapshot: _core.Snapshot,
        queries: Any,
        goal: float,
        n_threads: int,
        options: None,
    ) -> Found:
        if queries.itemsize > 1:
            return signs.search(snapshot, queries, check_radius(goal), n_threads)
        if type(goal) is float:
            goal = exact_radius(state[0].layout, goal)
        return multi_index.search(state[0], snapshot, queries, goal, n_threads)

    def _model_state(self, model: None) -> dict[str, Any]:
        return {}

    @classmethod
    def _restore_model(cls, table: Table, saved: dict[str, Any]) -> None:
        check_choice("metric", table.layout.metric, METRICS)
        check_choice("arrangement", table.layout.arrangement, ["planes"])
        check_count("n_bits", table.layout.n_bits)
        table.check_columns(set())


def exact_radius(layout: Layout, radius: float) -> float:
    """The radius that the user means: whole bits, or the fraction that a float stands for."""
    check_radius(radius)
    if layout.metric != "tanimoto":
        return float(math.floor(min(radius, layout.n_bits)))
    if radius >= 1:
        return 1.0
    # 1 - 0.9 falls just short of 1/10, and a returned float32 distance may be further off.
    fraction = float(Fraction(radius).limit_denominator(layout.n_bits))
    stands_for_it = abs(fraction - radius) < 1e-12 or float(np.float32(fraction)) == radius
    return fraction if stands_for_it else radius
