"""The files that hold a collection's vectors: one for the model, and one for each segment.

A file never changes. A checkpoint writes only those that are new, and lists them all in the log.
"""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bitkin.collection.database import FILE_NAME
from bitkin.file import archive, serialization
from bitkin.file.atomic import reserve
from bitkin.file.serialization import Tree
from bitkin.index.vector import VectorIndex
from bitkin.storage.dataset import Dataset, State
from bitkin.storage.segment import Segment, full_mask
from bitkin.storage.vectors import stored_columns
from bitkin.tuning import maintenance
from bitkin.tuning.model import Model, ModelState

# Also matches the hidden files that a killed writer leaves. The number is the log's version.
FILE = re.compile(r"\.?(\d+)-(?:model|rows)-[0-9a-f]{8}\.bitkin(?:\.\w+\.tmp)?")
COUNTERS = "until_training", "until_calibration", "until_drift_check"


class Checkpoint(NamedTuple):
    state: ModelState
    model_file: str | None = None  # there is none before the first rows
    files: tuple[str, ...] = ()  # of the state's segments


def _is_saved(model: Model, old: Checkpoint) -> bool:
    saved = old.state.model
    return model.router is saved.router and model.calibration is saved.calibration


def _tidied(data: Dataset, model: Model, purges: bool) -> ModelState:
    """Merged, with codes for the write buffer, and trained and calibrated if that is due."""
    layout, segments = data.layout, list(data.segments)
    if layout.arrangement and segments and not segments[-1].arranged:
        codes = maintenance.encode_segment(segments[-1], layout, model.store, model.router)
        segments[-1] = segments[-1].with_codes(layout, codes)
    if purges:
        segments = [segment.compacted(layout) for segment in segments if segment.n_live]
    return maintenance.maintained(data.compacted(tuple(segments), data.next_id), model)


def write(folder: Path, version: int, state: ModelState, old: Checkpoint, purges: bool) -> Tree:
    """What `read` takes. With `purges`, no file that it lists holds a removed row."""
    data, model = _tidied(*state, purges)
    saved = dict(zip([s.native for s in old.state.data.segments], old.files, strict=True))

    def new_file(role: str, tree: Tree) -> str:
        name = f"{version}-{role}-{os.urandom(4).hex()}.bitkin"
        reserve(folder / name, like=folder / FILE_NAME)
        archive.write(folder / name, tree)
        return name

    def listed(segment: Segment) -> tuple[str, bytes | None]:
        if (name := saved.get(segment.native)) is not None:
            is_whole = segment.n_live == segment.n_rows
            return name, None if is_whole else zlib.compress(segment.live.data, 1)
        tree = serialization.pack_segment(data.layout, segment.compacted(data.layout))
        return new_file("rows", {"kind": "Collection"} | tree), None

    model_file = old.model_file
    if model_file is None or purges or not _is_saved(model, old):
        tree = serialization.pack("Collection", State(Dataset(data.layout), model), {})
        model_file = new_file("model", tree)
    return {
        "model": model_file,
        "segments": [listed(segment) for segment in data.segments],
        "next_id": data.next_id,
        "counters": [getattr(model, name) for name in COUNTERS],
    }


def read(folder: Path, listing: Tree, old: Checkpoint | None) -> Checkpoint:
    """Maps and verifies the files that `old` does not have open."""
    tree = None
    if old is not None and old.model_file == listing["model"]:
        layout, model = old.state.data.layout, old.state.model
    else:
        with archive.reading(_path(folder, listing["model"]), False, {}) as tree:
            layout = serialization.unpack_layout(tree["table"]["layout"])
            model = serialization.unpack_model(VectorIndex.kind, tree["model"])
    known = {} if old is None else dict(zip(old.files, old.state.data.segments, strict=True))
    stored, segments = stored_columns(str(model.store), False, layout.metric.unit_rows), []
    for name, mask in listing["segments"]:
        if (segment := known.get(name)) is None:
            with archive.reading(_path(folder, name), True, {}) as saved:
                segment = serialization.unpack_segment(layout, saved, stored, is_last=False)
        if mask is not None:
            live = np.frombuffer(zlib.decompress(mask), np.uint64) & full_mask(segment.n_rows)
            segment = segment._replace(live=live, n_live=int(np.bitwise_count(live).sum()))
        segments.append(segment)
    data = Dataset(layout, tuple(segments), listing["next_id"])
    if tree is not None:
        data, model = serialization.with_calibration(data, model, tree["model"])
    counters: dict[str, Any] = dict(zip(COUNTERS, listing["counters"], strict=True))
    files = tuple(name for name, _ in listing["segments"])
    return Checkpoint(State(data, model._replace(**counters)), listing["model"], files)


def _path(folder: Path, name: str) -> Path:
    if not FILE.fullmatch(name):
        raise archive.CorruptIndexError(f"{folder} is damaged: it lists the file {name!r}")
    return folder / name


def delete_others(folder: Path, version: int, kept: Checkpoint) -> None:
    """Files of later versions are left, since another writer may be about to list them."""
    for name in set(os.listdir(folder)) - {kept.model_file, *kept.files}:
        if (match := FILE.fullmatch(name)) and int(match[1]) <= version:
            with suppress(OSError):
                os.unlink(folder / name)
