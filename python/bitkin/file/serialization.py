"""An index's state as the tree that a file or a pickle holds, and back.

A file's keys never change. KEYS and COLUMNS map the names in the code to them.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from bitkin import _core
from bitkin._utils.checks import MAX_ROWS, check_choice, check_count, check_positive, check_recall
from bitkin._utils.matrices import Csr, check_features, to_float32
from bitkin._utils.metrics import CODE_METRICS, METRICS
from bitkin.search.code_lists.router import Centroids, CodeListRouter
from bitkin.search.hashing.additive import Lists, TableScanRouter, router_class
from bitkin.search.hashing.fitted_hasher import FittedHasher
from bitkin.search.hashing.scan import ScanRouter
from bitkin.search.ivf.router import IvfRouter
from bitkin.search.ivf.training import Codebook
from bitkin.search.pstable.collisions import Settings
from bitkin.search.pstable.distance_model import DistanceModel
from bitkin.search.pstable.router import PStableRouter
from bitkin.search.router import Router
from bitkin.search.sets.rows import SET_COLUMNS, SET_LAYOUT
from bitkin.search.sets.settings import SetSettings
from bitkin.search.stopping import predictors_checksum
from bitkin.storage.columns import check_shapes
from bitkin.storage.dataset import Dataset, State
from bitkin.storage.layout import Layout
from bitkin.storage.segment import Segment
from bitkin.storage.vectors import STORES, stored_columns
from bitkin.tuning.calibration import Calibration, OperatingPoint
from bitkin.tuning.maintenance import calibrated, reencoded
from bitkin.tuning.model import CODES, Model, ModelState

Tree = dict[str, Any]

# For each type, its saved fields. "field:key" is one whose key in the file is another word.
KEYS: dict[type, str] = {
    Layout: "metric dim n_bits arrangement n_tables key_bits n_lists:n_cells p centre",
    Model: "store recall is_pinned:pinned sparse row_values tuned_k tuned_queries "
    "until_training:until_refit until_calibration:until_replan until_drift_check:until_review",
    Calibration: "recall exact_from ks points:settings",
    OperatingPoint: "tolerance filtered_tolerance min_probes min_candidates shortlist probes rows "
    "candidates min_distance:nearest max_distance:furthest",
    IvfRouter: "metric random_state codebook:learned",
    Codebook: "axes mean centroids:centres int8:coarse spreads outside bits",
    CodeListRouter: "n_bits centroids",
    Centroids: "planes scales spread",
    ScanRouter: "hasher:coder metric order rescore n_tables exact_store unit_rows:unit live",
    SetSettings: "ngram unit recall",
    PStableRouter: "p given random_state settings distances layers short_code",
}
_LIST_COLUMNS = ("starts", "rows", "constants", "factors", "excesses", "bounds", "codes")
_CODE_LIST_COLUMNS = ("code_list_starts", "code_list_rows", "code_list_codes")
# For each arrangement, its name in the file, and the file's key for each column that it must have.
COLUMNS: dict[str | None, tuple[str | None, dict[str, str]]] = {
    None: (None, {}),
    "planes": ("planes", {"planes": "planes"}),
    "blocks": ("blocks", {"blocks": "blocks"}),
    "lists": ("cells", {f"list_{name}": f"cell_{name}" for name in _LIST_COLUMNS}),
    "code_lists": ("code_lists", {key: key for key in _CODE_LIST_COLUMNS}),
    "buckets": ("buckets", {key: key for key in ("table_directory", "table_rows", "table_codes")}),
    "keys": ("keys", {key: key for key in ("table_directory", "table_rows", "table_keys")}),
}


def _keys(cls: type) -> list[tuple[str, str]]:
    return [(pair.split(":")[0], pair.split(":")[-1]) for pair in KEYS[cls].split()]


def _saved(cls: type, value: Any, **converted: Any) -> Tree:
    return {key: converted.get(field, getattr(value, field)) for field, key in _keys(cls)}


def _fields(cls: type, saved: Tree, **converted: Any) -> Tree:
    """A key that an older format lacks is left to the field's default."""
    return {field: saved[key] for field, key in _keys(cls) if key in saved} | converted


def pack(kind: str, state: State[Any], metadata: dict[str, Any]) -> Tree:
    """Removed rows are left out. Segments come lazily, so only one is ever copied at a time."""
    (data, model), layout = state, state.data.layout
    arrangement = COLUMNS[layout.arrangement][0]
    segments = (pack_segment(layout, segment.compacted(layout)) for segment in data.segments)
    saved_layout = _saved(Layout, layout, metric=layout.metric.name, arrangement=arrangement)
    return {
        "kind": kind,
        "metadata": json.dumps(metadata),  # as text, so that no key can pass for an array
        "model": {} if model is None else _pack_model(model),
        "table": {"layout": saved_layout, "next_id": data.next_id, "segments": segments},
    }


def pack_segment(layout: Layout, segment: Segment) -> Tree:
    """With its removed rows, and without its mask."""
    keys = COLUMNS[layout.arrangement][1]
    arranged = {keys.get(name, name): column for name, column in segment.arranged.items()}
    return {"rows": segment.rows, "arranged": arranged}


def _pack_model(model: Model | SetSettings) -> Tree:
    if isinstance(model, SetSettings):
        return _saved(SetSettings, model)
    router, calibration = model.router, model.calibration
    if isinstance(router, IvfRouter):
        saved = _saved(
            IvfRouter, router, codebook=router.codebook and _saved(Codebook, router.codebook)
        )
    elif isinstance(router, CodeListRouter):
        centroids = router.centroids and _saved(Centroids, router.centroids)
        saved = _saved(CodeListRouter, router, centroids=centroids)
    elif isinstance(router, ScanRouter):
        live = router.live.state() if hasattr(router.live, "state") else router.live
        saved = _saved(ScanRouter, router, hasher=router.hasher.state, live=live)
        saved["lookup"] = router.lookup
        if isinstance(router, TableScanRouter):
            saved |= {"recall": router.recall, "lists": router.lists and list(router.lists)}
    else:  # named tuples become lists, so that a pickle names none of our classes
        saved = _saved(PStableRouter, router)
        saved |= {key: saved[key] and list(saved[key]) for key in ("settings", "distances")}
        if saved["short_code"] is None:
            del saved["short_code"]
    points = [_saved(OperatingPoint, point) for point in calibration.points]
    checksum = predictors_checksum(model.store == CODES)
    plan = _saved(Calibration, calibration, points=points) | {"predictors": checksum}
    return _saved(Model, model) | {"router": saved, "plan": plan, "origin": router.origin}


def unpack(saved: Tree) -> tuple[State[Any], dict[str, Any]]:
    """The state and the metadata. Anything impossible raises, since a file is not trusted."""
    metadata, table = dict(json.loads(saved.get("metadata", "{}"))), saved["table"]
    if (of_codes := saved["kind"] == "BinaryIndex") and not saved.get("model"):
        check_choice("metric", table["layout"]["metric"], CODE_METRICS)
        check_choice("arrangement", table["layout"]["arrangement"], ["planes"])
        check_count("n_bits", table["layout"]["n_bits"])
        return State(_unpack_dataset(table, set()), None), metadata

    tree = saved["model"]
    if saved["kind"] == "TextIndex":
        if (data := _unpack_dataset(table, SET_COLUMNS)).layout != SET_LAYOUT:
            raise ValueError("the rows' layout is not that of sets")
        return State(data, SetSettings(**_fields(SetSettings, tree))), metadata
    model = unpack_model(saved["kind"], tree)
    router = model.router
    is_unit = METRICS[table["layout"]["metric"]].unit_rows
    store = None if of_codes else model.store
    columns = stored_columns(store, bool(model.sparse), is_unit) if store else set()
    # The inverted lists of format 1 lack a column, so its rows load without them and are encoded.
    if has_old_lists := "predictors" not in tree["plan"] and bool(tree["router"].get("learned")):
        layout = table["layout"] | {"arrangement": None, "n_bits": 0, "n_cells": 0}
        segments = [segment | {"arranged": {}} for segment in table["segments"]]
        table = table | {"layout": layout, "segments": segments}
        model = model._replace(
            router=_unpack_router("VectorIndex", tree["router"] | {"learned": None})
        )
    data = _unpack_dataset(table, columns)
    _check_model(model, data)
    if has_old_lists:
        data, new_model = reencoded(data, model, router)
        model = new_model._replace(until_training=model.until_training)
    return with_calibration(data, model, tree), metadata


def unpack_model(kind: str, saved: Tree) -> Model:
    """Without its calibration."""
    router = replace(_unpack_router(kind, saved["router"]), origin=saved.get("origin"))
    model = Model(router, **_fields(Model, saved))
    if isinstance(model.tuned_queries, list):
        model = model._replace(tuned_queries=Csr._make(model.tuned_queries))
    check_choice("store", model.store, [CODES] if kind == "BinaryIndex" else [*STORES, None])
    return model


def with_calibration(data: Dataset, model: Model, saved: Tree) -> ModelState:
    # A calibration holds only for the predictors that it was made with. Format 1 had none.
    if saved["plan"].get("predictors") != predictors_checksum(model.store == CODES):
        return calibrated(data, model)
    calibration = _unpack_calibration(saved["plan"])
    if calibration.ks and not model.router.traits.is_trained:
        raise ValueError("there is a calibration, but nothing has been learned")
    return State(data, model._replace(calibration=calibration))


def unpack_layout(saved: Tree) -> Layout:
    arrangement = {name: ours for ours, (name, _) in COLUMNS.items()}[saved["arrangement"]]
    metric = METRICS[saved["metric"]]
    return Layout(**_fields(Layout, saved, metric=metric, arrangement=arrangement))


def unpack_segment(layout: Layout, saved: Tree, stored: set[str], is_last: bool) -> Segment:
    arrangement, rows, arranged = layout.arrangement, saved["rows"], saved["arranged"]
    names = {key: name for name, key in COLUMNS[arrangement][1].items()}
    if arrangement == "keys" and layout.n_bits > 32 * layout.n_tables:
        names["short_codes"] = "short_codes"
    check_shapes(rows)
    named = {"names", "name_starts"} if "names" in rows else set()
    is_buffer = arrangement in ("lists", "keys") and not arranged and is_last
    optional = {"slot_rows", "table_keys"} if arrangement else set()
    has_codes = names.keys() <= arranged.keys() <= names.keys() | optional
    if rows.keys() != {"ids", *stored, *named} or not (has_codes or is_buffer):
        raise ValueError("a segment has the wrong columns")
    return Segment.of(layout, rows, {names.get(key, key): a for key, a in arranged.items()})


def _unpack_dataset(saved: Tree, stored: set[str]) -> Dataset:
    layout = unpack_layout(saved["layout"])
    data = Dataset(layout, (), check_count("next_id", saved["next_id"], 0, 2**63))
    for number, segment in enumerate(saved["segments"], 1):
        new = unpack_segment(layout, segment, stored, is_last=number == len(saved["segments"]))
        if (ids := new.rows["ids"])[-1] >= data.next_id:
            raise ValueError("an id is above the id counter")
        if any(s.rows["ids"][-1] >= ids[0] for s in data.segments) and data.contains(ids).any():
            raise ValueError("an id is repeated")
        data = Dataset(layout, (*data.segments, new), data.next_id)
    return data


def _unpack_router(kind: str, saved: Tree) -> Router:
    if kind == "VectorIndex":
        codebook = saved["learned"] and Codebook(**_fields(Codebook, saved["learned"]))
        return IvfRouter(**_fields(IvfRouter, saved, codebook=codebook or None))
    if kind == "BinaryIndex":
        centroids = saved["centroids"] and Centroids(**_fields(Centroids, saved["centroids"]))
        return CodeListRouter(**_fields(CodeListRouter, saved, centroids=centroids or None))
    if kind == "HashIndex":
        fields = _fields(ScanRouter, saved, hasher=FittedHasher.from_state(saved["coder"]))
        if fields["hasher"].has_tables:
            lists = saved["lists"] and Lists(*saved["lists"])
            fields |= {"recall": check_recall(saved["recall"]), "lists": lists}
        return router_class(fields["hasher"], saved["lookup"])(**fields)
    router = PStableRouter(**_fields(PStableRouter, saved))
    if router.settings is None:
        return router
    settings, distances = Settings(*router.settings), DistanceModel(*saved["distances"][:3])
    check_positive("width", settings.width)
    p, pairs, neighbours = distances
    if (p, pairs.ndim, neighbours.ndim) != (router.p, 1, 2) or not pairs.size * neighbours.size:
        raise ValueError("the model of distances is impossible")
    router = replace(router, settings=settings, distances=distances)
    router.encode(np.zeros((1, router.traits.n_features or 0), np.float32))  # the shapes must agree
    return router


def _unpack_calibration(saved: Tree) -> Calibration:
    ks = [check_count("a calibrated k", k, max_value=MAX_ROWS) for k in saved["ks"]]
    points = tuple(OperatingPoint(**_fields(OperatingPoint, point)) for point in saved["settings"])
    in_range = all(1e-30 < check_positive("a setting", v) < 1e30 for p in points for v in p)
    in_order = ks == sorted(set(ks)) and len(ks) == len(points)
    if not (in_range and in_order and 1e-20 < saved["recall"] < 1):
        raise ValueError("the calibration is impossible")
    return Calibration(
        saved["recall"], tuple(ks), points, check_count("exact_from", saved["exact_from"])
    )


def _check_model(model: Model, data: Dataset) -> None:
    layout, router = data.layout, model.router
    check_recall(model.recall)
    if replace(router.layout(layout.dim, data.n_rows), key_bits=layout.key_bits) != layout:
        raise ValueError("the rows' layout does not match the model")
    check_count("tuned_k", model.tuned_k)
    check_count("row_values", model.row_values, int(data.n_rows > 0), 1 << 48)
    for count in model.until_training, model.until_calibration, model.until_drift_check:
        check_count("a count of rows", count, -(1 << 62), 1 << 62)
    if model.store == CODES and (layout.dim != layout.n_bits or router.origin is not None):
        raise ValueError("the model does not suit codes")
    if (queries := model.tuned_queries) is not None:
        are_codes = model.store == CODES and getattr(queries, "dtype", None) == np.uint8
        width = layout.width if are_codes else layout.dim
        check_features(queries, width, "the index", "a saved query")
        _core.check_values(to_float32(queries) if are_codes else queries)
    for offset in router.origin, layout.centre:
        if offset is not None and (model.sparse or offset.shape != (layout.dim,)):
            raise ValueError("an offset does not match the rows")
    if router.origin is not None:
        _core.check_values(to_float32(router.origin[None]))
    has_rows = model.store is not None and model.row_values > 0
    check_choice(
        "sparse", model.sparse, [False, router.traits.keeps_sparse] if has_rows else [None]
    )
