"""A collection's vectors at one version of its log."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

from bitkin._utils.matrices import Array
from bitkin.collection import checkpoints
from bitkin.collection.checkpoints import Checkpoint
from bitkin.collection.database import Damage
from bitkin.collection.log import Change
from bitkin.collection.values import Kinds, merged_kinds
from bitkin.file.serialization import Tree
from bitkin.index.vector import VectorIndex
from bitkin.storage.dataset import Dataset, State
from bitkin.tuning import maintenance
from bitkin.tuning.model import ModelState

MAX_LOG_COST = 1 << 21  # about 8 MB of vectors, which take tens of milliseconds to replay


class UnmaintainedIndex(VectorIndex):
    """It never trains or calibrates. One writer does that for all processes, at a checkpoint."""

    __slots__ = ()

    @classmethod
    def of(cls, state: ModelState) -> Self:
        return cls.__new__(cls)._start(state)

    def _after_write(
        self, before: ModelState, data: Dataset, n_added: int, removed: Array
    ) -> ModelState:
        return State(data, before.model)


@dataclass(frozen=True, eq=False)
class View:
    version: int
    checkpoint: Checkpoint
    # The checkpoint's segments come first. Only their masks change, so they are never copied.
    index: UnmaintainedIndex
    kinds: Kinds
    log_cost: int = 0
    filtered: WeakKeyDictionary[Any, VectorIndex] = field(default_factory=WeakKeyDictionary)

    @classmethod
    def at_checkpoint(cls, folder: Path, version: int, entry: Tree, old: Self | None) -> Self:
        if "settings" in entry:
            checkpoint = Checkpoint(VectorIndex(**entry["settings"]).state)
        else:
            checkpoint = checkpoints.read(
                folder, entry["checkpoint"], old.checkpoint if old else None
            )
        kinds = merged_kinds({}, entry["kinds"])
        return cls(version, checkpoint, UnmaintainedIndex.of(checkpoint.state), kinds)

    @property
    def checked_kinds(self) -> Kinds | None:
        """What filters are checked against."""
        return self.kinds if len(self.index) else None

    @property
    def needs_checkpoint(self) -> bool:
        data, model = self.index.state
        learns = self.index.is_trained or model.can_train(data.n_rows)
        is_due = self.log_cost > MAX_LOG_COST or (learns and maintenance.is_due(data, model))
        return is_due or self.checkpoint.model_file is None  # the first rows settle the layout

    def after(self, changes: list[Change]) -> View:
        rows, removed, kinds = Change.joined(changes)
        (data, model), n_saved = self.index.state, len(self.checkpoint.files)
        if rows.shape[0]:
            recent = Dataset(data.layout, data.segments[n_saved:], data.next_id)
            (index := UnmaintainedIndex.of(State(recent, model))).add(rows)
            recent, model = index.state
            data = Dataset(recent.layout, data.segments[:n_saved] + recent.segments, recent.next_id)
        if len(removed):
            try:
                segments = data.segments_without(removed)
            except KeyError:
                raise Damage("a record has no vector") from None
            recent = data.compacted(segments[n_saved:], data.next_id)
            data = Dataset(data.layout, segments[:n_saved] + recent.segments, data.next_id)
        model = maintenance.counted(model, rows.shape[0], len(removed))
        return View(
            self.version + len(changes),
            self.checkpoint,
            UnmaintainedIndex.of(State(data, model)),
            merged_kinds(self.kinds, kinds),
            self.log_cost + sum([change.cost for change in changes]),
        )


def replayed(folder: Path, view: View | None, entries: list[tuple[int, Tree]]) -> View:
    if entries and "rows" not in entries[0][1]:
        view, entries = View.at_checkpoint(folder, *entries[0], view), entries[1:]
    if view is None or any(at != view.version + n for n, (at, _) in enumerate(entries, 1)):
        raise Damage("the log has a gap")
    return view.after([Change.of(entry) for _, entry in entries]) if entries else view
