"""A hasher as an index holds it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bitkin import _core, hashers
from bitkin._utils.checks import check_count
from bitkin._utils.matrices import Array, Matrix, check_values, take_rows, to_float32, to_library
from bitkin._utils.user_code import UserObject
from bitkin.codes.encoder import Encoder
from bitkin.file.archive import CannotLoad, CorruptIndexError


class WithGraph(NamedTuple):
    """Takes the place of `y` on its way to a hasher, when there is a graph or queries as well."""

    y: Any
    graph: Any
    queries: Any = None


@contextmanager
def blaming_saved_hasher() -> Iterator[None]:
    """Loading does not rebuild a hasher, so an impossible one shows only when it is used."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CorruptIndexError(f"the index's saved hasher is impossible: {error}") from error


class FittedHasher:
    """An immutable hasher, held as the plain data that a file holds.

    Where the core can apply the hasher's layers, only training needs the scikit-learn estimator. So
    a loaded index rebuilds that on demand, and searches without importing scikit-learn.
    """

    def __init__(self, saved: dict[str, Any]) -> None:
        tree = saved["hasher"]
        if not isinstance(tree, UserObject) and tree["class"] not in dir(hashers):
            raise ValueError(f"{tree['class']!r} is not a bitkin hasher")
        self.state = saved
        self.n_bits: int = saved["n_bits"]  # 0 until it is fitted
        self.n_features: int | None = saved["n_features"]
        self.ranks_by_code: bool = saved["ranks_by_code"]
        self.needs_labels: bool = saved["needs_labels"]
        self.needs_histograms: bool = saved["needs_histograms"]
        self.forgets: bool = saved.get("forgets", False)  # False in files of release 0.1
        self.has_tables: bool = "metrics" in saved  # its codes are additive, and not for Hamming
        self.encoder = saved["encoder"] and Encoder(saved["encoder"])
        self.query_encoder = self.encoder
        if saved["query_encoder"] != "same":
            self.query_encoder = saved["query_encoder"] and Encoder(saved["query_encoder"])
        n_query_values = self.n_bits * (_core.CODEWORDS // 8 if self.has_tables else 1)
        for encoder, width in (self.encoder, self.n_bits), (self.query_encoder, n_query_values):
            if encoder is None and not (self.has_tables and self.n_bits):
                continue
            if encoder.n_bits != width or self.n_features not in (None, encoder.n_features):
                raise ValueError("an encoder's shape does not match its hasher's")

    @classmethod
    def of(cls, hasher: Any, example: Matrix | None = None, *, taught: bool = False) -> Self:
        """Takes ownership of a hasher.

        `example` rows say that it was just fitted on such rows, and `taught` that it was given
        labels or a graph.
        """
        from bitkin.hashers.base import learned_own_similarity
        from bitkin.hashers.state import hasher_state

        if isinstance(hasher, type) or not callable(getattr(hasher, "project", None)):
            raise TypeError(f"hasher must be a hasher such as bitkin.ITQ(64), not {hasher!r}")
        n_features = getattr(hasher, "n_features_in_", None)
        n_features = n_features if example is None else example.shape[1]
        attributes = getattr(hasher, "__dict__", ())
        has_learned = any(key.endswith("_") and key[0] != "_" for key in attributes)
        fitted = example is not None or has_learned or not hasattr(hasher, "fit")
        encoder = query_encoder = None
        if fitted and hasattr(hasher, "native_encoder"):
            encoder, query_encoder = hasher.native_encoder(), hasher.native_query_encoder()
        check = None
        if fitted and encoder is None and n_features:
            check = np.asarray(hasher.project(_check_rows(n_features)), np.float32)
        n_bits = getattr(hasher, "n_bits", None) if check is None else check.shape[1]
        if fitted:
            n_bits = encoder.n_bits if encoder else n_bits
            n_bits = check_count("the hasher's n_bits", n_bits, max_value=_core.MAX_BITS)
        query_layers = query_encoder and query_encoder.layers
        saved = {
            "hasher": hasher_state(hasher),
            "n_bits": n_bits if fitted else 0,
            "n_features": n_features if fitted else None,
            "ranks_by_code": learned_own_similarity(hasher, taught),
            "needs_labels": bool(getattr(hasher, "needs_labels", False)),
            "needs_histograms": getattr(hasher, "kernel", None) in ("chi2", "intersection"),
            "encoder": encoder and encoder.layers,
            "query_encoder": "same" if query_encoder is encoder else query_layers,
            "witness": check,  # two projections, by which `load` recognises the user's own hasher
            "forgets": True,
        }
        if getattr(hasher, "has_tables", False):
            saved["metrics"] = list(getattr(hasher, "metrics_", []))
        held = cls(saved)
        held.estimator = hasher
        return held

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> Self:
        """Code that the user hands back must be the code that made the stored codes."""
        held = cls(saved)
        if (check := saved["witness"]) is not None:
            try:
                values = np.asarray(held.estimator.project(_check_rows(saved["n_features"])))
                np.testing.assert_allclose(values, check, atol=1e-3 * np.abs(check).max())
            except Exception as error:
                raise CannotLoad(
                    "the hasher or kernel handed to load does not give the codes in this index; "
                    "pass the fitted one that it was saved with (index.hasher)"
                ) from error
        return held

    @cached_property
    def estimator(self) -> Any:
        if isinstance(self.state["hasher"], UserObject):
            return copy.deepcopy(self.state["hasher"].value)
        from bitkin.hashers.state import restore_hasher

        with blaming_saved_hasher():
            hasher = restore_hasher(self.state["hasher"])
            if self.encoder and not isinstance(hasher.native_encoder(), Encoder):
                raise ValueError("it has lost its encoder")
            return hasher

    def refitted(self, rows: Matrix, y: Any, metric: str | None = None) -> Self:
        """`metric` is for a hasher that takes one, and has none of its own."""
        hasher = copy.deepcopy(self.estimator)
        if metric and hasher.metric is None:
            hasher.metric = metric
        y, graph, queries = y if isinstance(y, WithGraph) else (y, None, None)
        named = {
            name: v for name, v in {"graph": graph, "queries": queries}.items() if v is not None
        }
        hasher.fit(to_library(rows), *([] if y is None else [y]), **named)
        taught = y is not None or graph is not None
        return self.of(hasher, take_rows(rows, slice(0, 1)), taught=taught)

    @cached_property
    def may_copy_rows(self) -> bool:
        """Read off the state, so that removing from most indexes needs no scikit-learn."""
        match self.state["hasher"]:
            case UserObject(value=hasher):
                return hasattr(hasher, "forgetting")
            case {"fitted": {"reservoir_": _}}:
                return True
            case {"fitted": {"kernel_map_": {"fields": {**fields}}}}:
                return not fields.get("blended")
        return False

    def forgetting(self, is_removed: Any, examples: Any) -> tuple[Self, bool]:
        """Without copies of the removed rows, and whether that has changed its codes."""
        hasher = self.estimator.forgetting(is_removed, examples) if self.may_copy_rows else None
        if hasher is not None and hasher is not self.estimator:
            held = self.of(hasher, taught=self.ranks_by_code)
            return held, hasher.encoder_ is not self.estimator.encoder_
        return self if self.forgets else type(self)(self.state | {"forgets": True}), False

    def encode(self, rows: Matrix) -> Array:
        if self.encoder:
            return self.encoder.native.encode(rows)
        return np.packbits(self._project(self.estimator.project, rows) > 0, axis=1)

    def project_queries(self, queries: Matrix) -> Array:
        if self.query_encoder:
            return self.query_encoder.native.project(queries)
        project = getattr(self.estimator, "project_queries", self.estimator.project)
        return self._project(project, queries)

    def _project(self, project: Any, rows: Matrix) -> Array:
        values = np.asarray(to_float32(np.asarray(project(to_library(rows)))))
        if values.shape != (rows.shape[0], self.n_bits):
            raise ValueError(
                f"the hasher projected {rows.shape[0]} rows to shape {values.shape}, "
                f"but it has {self.n_bits} bits"
            )
        check_values(values, "the hasher's projection")
        return values


def _check_rows(n_features: int) -> Array:
    """Two fixed rows with values spread over [0, 1)."""
    return (np.arange(2 * n_features) * 0.6180339887 % 1).astype(np.float32).reshape(2, -1)
