"""Exact search of codes that the user already has."""

import math
from fractions import Fraction
from typing import Any, Self

import numpy as np

from bitkin import _core
from bitkin.arguments import check_choice, check_count
from bitkin.codes import convert_codes
from bitkin.index.base import Index, State
from bitkin.matrices import Array, Matrix, MatrixLike
from bitkin.storage.columns import Columns
from bitkin.storage.layout import Layout
from bitkin.storage.table import Table

METRICS = ("hamming", "tanimoto")


class BinaryIndex(Index[None]):
    """Exact search of binary codes of any length, by Hamming or Tanimoto distance.

    Codes and queries are anything that `as_codes` accepts. Hamming distances count differing bits.
    Tanimoto distance is 1 - similarity, and a code of zeros is at 1 from everything.
    """

    __slots__ = ()
    kind = "BinaryIndex"

    def __init__(self, n_bits: int, metric: str = "hamming") -> None:
        n_bits = check_count("n_bits", n_bits, most=_core.MAX_BITS)
        check_choice("metric", metric, METRICS)
        self._start(Table(Layout(metric, n_bits=n_bits, arrangement="planes")), None)

    @property
    def n_bits(self) -> int:
        return self._state[0].layout.n_bits

    @property
    def metric(self) -> str:
        return self._state[0].layout.metric

    def __repr__(self) -> str:
        return f"<BinaryIndex({self.n_bits}, metric={self.metric!r}) of {len(self):,} rows>"

    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Check the codes. An exact index has nothing to learn."""
        self._queries(self._state, X)
        return self

    def _queries(self, state: State[None], Q: MatrixLike) -> tuple[Matrix, bool]:
        codes = convert_codes(Q, None, state[0].layout.n_bits)
        return (codes[None], True) if codes.ndim == 1 else (codes, False)

    def _accept(self, state: State[None], X: MatrixLike) -> tuple[State[None], Matrix]:
        return state, self._queries(state, X)[0]

    def _columns(self, state: State[None], rows: Any) -> Columns:
        return {"codes": rows}

    def _find(
        self,
        state: State[None],
        snapshot: _core.Snapshot,
        queries: Any,
        goal: float,
        n_threads: int,
        candidates: int | None,
    ) -> tuple[Array, ...]:
        if type(goal) is float:
            goal = exact_radius(state[0].layout, goal)
        return _core.search_codes(snapshot, queries, goal, n_threads)

    def _model_state(self, model: None) -> dict[str, Any]:
        return {}

    @classmethod
    def _restore_model(cls, table: Table, saved: dict[str, Any]) -> None:
        check_choice("metric", table.layout.metric, METRICS)
        check_choice("arrangement", table.layout.arrangement, ["planes"])
        check_count("n_bits", table.layout.n_bits)


def exact_radius(layout: Layout, radius: float) -> float:
    """The radius that the user means: whole bits, or the fraction that a float stands for."""
    if radius < 0:
        raise ValueError(f"radius must be at least 0, not {radius}")
    if layout.metric != "tanimoto":
        return float(math.floor(min(radius, layout.n_bits)))
    if radius >= 1:
        return 1.0
    # 1 - 0.9 falls just short of 1/10, and a returned float32 distance may be further off.
    fraction = float(Fraction(radius).limit_denominator(layout.n_bits))
    stands_for_it = abs(fraction - radius) < 1e-12 or float(np.float32(fraction)) == radius
    return fraction if stands_for_it else radius
