"""Where an index was loaded from, so that saving there cannot undo another writer's save."""

import os
from typing import NamedTuple, Self

from bitkin.file import archive
from bitkin.file.atomic import PathLike


class Source(NamedTuple):
    path: str
    fingerprint: str  # of what this index last read or wrote there

    @classmethod
    def of(cls, path: PathLike, fingerprint: str) -> Self:
        return cls(os.path.realpath(path), fingerprint)

    def is_at(self, path: PathLike) -> bool:
        return os.path.realpath(path) == self.path

    def check_unchanged(self, name: PathLike) -> None:
        """A file that is gone or unreadable holds nothing to lose."""
        if archive.fingerprint(self.path) not in (None, self.fingerprint):
            raise FileExistsError(
                f"{os.fspath(name)} was replaced after this index was loaded from it, and saving "
                "would lose those changes. Load it again and repeat yours, or pass overwrite=True "
                "to discard the others. For several writers, use bitkin.Collection"
            )
