"""Checks of the vectors, texts and filters that a search is given."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bitkin._utils.matrices import Array, Csr, MatrixLike, as_batch, check_values, to_float32
from bitkin.collection.ranking import Query
from bitkin.collection.view import View
from bitkin.collection.where import EVERYTHING, Condition, Where, parse


def dense_rows(vectors: MatrixLike, n_features: int, name: str) -> tuple[Array, bool]:
    """2-D rows, and whether they were one 1-D row."""
    rows, is_single = as_batch(vectors, n_features, name)
    return rows.to_dense() if isinstance(rows, Csr) else rows, is_single


def condition_of(where: Where | None, view: View) -> Condition:
    return EVERYTHING if where is None else parse(where, view.checked_kinds)


class Queries(NamedTuple):
    vectors: Array | None
    texts: list[str | None]
    conditions: list[Condition]
    is_single: bool

    @classmethod
    def of(cls, view: View, vector: Any, text: Any, where: Any) -> Queries:
        is_plain = type(vector) is np.ndarray and vector.ndim == 1 and vector.dtype == np.float32
        if is_plain and text is None and not isinstance(where, list | tuple) and len(vector):
            return cls(vector[None], [None], [condition_of(where, view)], True)
        has_texts = not isinstance(text, str | None)
        if has_texts and not (
            isinstance(text, Sequence) and all(isinstance(item, str) for item in text)
        ):
            raise TypeError(
                f"text must be a string, or a list with one for each query, not {text!r}"
            )
        if vector is not None:
            data, model = view.index.state
            vectors, is_single = dense_rows(vector, data.layout.dim, "vector")
            if (n_queries := len(vectors)) > 1:
                check_values(vectors, "vector")  # here, so that an error names the caller's row
            elif model.router.origin is None:
                vectors = to_float32(vectors)  # type: ignore[assignment]
        elif text is not None:
            vectors, is_single, n_queries = None, not has_texts, len(text) if has_texts else 1
        else:
            raise TypeError("search needs a vector, a text or both")
        if isinstance(where, list | tuple):
            conditions = [condition_of(own, view) for own in where]
        else:
            conditions = [condition_of(where, view)] * n_queries
        texts = list(text) if has_texts else [text] * n_queries
        for name, given in ("filters", conditions), ("texts", texts):
            if len(given) != n_queries:
                raise ValueError(
                    f"there are {len(given)} {name} for {n_queries} queries; give one for each "
                    "query, or one for them all without a list"
                )
        return cls(vectors, texts, conditions, is_single)

    def each(self) -> list[Query]:
        vectors = [None] * len(self.texts) if self.vectors is None else self.vectors[:, None]
        return list(map(Query, vectors, self.texts, self.conditions, strict=True))
