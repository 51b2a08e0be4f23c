"""A collection's folder: creating it, and keeping this process's view in step with its log."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection, Error
from typing import Any

from bitkin.collection import checkpoints, log, records, words
from bitkin.collection.database import FILE_NAME, Damage, Database, patiently
from bitkin.collection.log import Change
from bitkin.collection.view import View, replayed
from bitkin.file.archive import CannotLoad
from bitkin.file.atomic import PathLike, sync_folder
from bitkin.file.serialization import Tree

APPLICATION_ID, FORMAT_VERSION = 0x6269746B, 1  # "bitk"
PAGE_BYTES = 1024  # a small write rewrites about two whole pages for each record


def is_collection(path: PathLike) -> bool:
    return os.path.isfile(os.path.join(path, FILE_NAME))


def _make_folder(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise NotADirectoryError(
            f"{path} is a file, and a collection is a folder; to open an index, use bitkin.load"
        )
    for folder in reversed([path, *path.parents]):
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            sync_folder(folder.parent)
    # The database comes first, so another process's new files are never seen without it.
    others = [name for name in os.listdir(path) if name not in (".DS_Store", "lost+found")]
    if others and not is_collection(path):
        raise ValueError(f"{path} holds other files and no {FILE_NAME}; choose an empty folder")


class Folder:
    def __init__(self, path: PathLike, settings: dict[str, Any]) -> None:
        """`settings` are those of a new collection's index."""
        self.path = Path(path).absolute()
        _make_folder(self.path)
        self._database = Database(self.path)
        self._view: View | None = None
        self._replaying = threading.Lock()
        try:
            with self._database.connected(writes=True) as connection:
                self._create_or_check(connection, settings)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()
        self._view = None

    def _create_or_check(self, connection: Connection, settings: dict[str, Any]) -> None:
        has_tables = "SELECT 1 FROM sqlite_master LIMIT 1"
        has_files = any(map(checkpoints.FILE.fullmatch, os.listdir(self.path)))
        if not (patiently(connection, has_tables) or has_files):
            patiently(connection, f"PRAGMA page_size = {PAGE_BYTES}")
            patiently(connection, "PRAGMA journal_mode = WAL")
            patiently(connection, "BEGIN IMMEDIATE")
            if not patiently(connection, has_tables):
                for statement in log.SCHEMA, records.SCHEMA, records.KEY_INDEX, words.SCHEMA:
                    connection.execute(statement)
                connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                log.append(connection, 1, {"settings": settings, "kinds": {}})
            connection.commit()
        if patiently(connection, "PRAGMA application_id") != [(APPLICATION_ID,)]:
            raise Damage(f"{FILE_NAME} is not bitkin's")
        if (version := patiently(connection, "PRAGMA user_version")[0][0]) > FORMAT_VERSION:
            raise CannotLoad(
                f"the collection has format version {version}, and this bitkin reads up to "
                f"{FORMAT_VERSION}; upgrade bitkin"
            )

    # Reading

    @contextmanager
    def transaction(self, writes: bool = False) -> Iterator[tuple[Connection, View]]:
        """The records and the vectors as of one commit. Only `commit` makes a write last."""
        with self._database.connected(writes) as connection:
            failed_at = None
            while True:
                view = self._view  # read first, so that it is no newer than the transaction
                patiently(connection, "BEGIN IMMEDIATE" if writes else "BEGIN")
                entries = log.since(connection, view.version if view else 0)
                try:
                    view = view if view and not entries else self._caught_up(view, entries)
                    break
                except FileNotFoundError as error:  # a later checkpoint may have deleted it
                    if failed_at == entries[0][0]:
                        raise Damage(f"{Path(error.filename).name} is missing") from None
                    failed_at = entries[0][0]
                    connection.rollback()
            yield connection, view

    def _caught_up(self, view: View | None, entries: list[tuple[int, Tree]]) -> View:
        with self._replaying:
            if (latest := self._view) and entries and latest.version <= entries[-1][0]:
                view, entries = latest, [entry for entry in entries if entry[0] > latest.version]
            view = replayed(self.path, view, entries)
            self._publish(view)
        return view

    def _publish(self, view: View) -> None:
        if self._view is None or self._view.version < view.version:
            self._view = view

    # Writing

    def commit(
        self, connection: Connection, view: View, change: Change, purges: bool = False
    ) -> None:
        """`view` is the one after the change. A large change goes straight to files."""
        if purges or view.needs_checkpoint:
            return self._checkpoint(connection, view, purges)
        is_far = view.index.state.model.router.origin is not None
        log.append(connection, view.version, change.entry("<f8" if is_far else "<f4"))
        self._commit(connection, view)

    def _commit(self, connection: Connection, view: View) -> None:
        patiently(connection, "COMMIT")
        with self._replaying:
            self._publish(view)

    def _checkpoint(self, connection: Connection, view: View, purges: bool) -> None:
        version, old = view.version, view.checkpoint
        checkpoints.delete_others(self.path, version, old)  # those of writers that were killed
        try:
            listing = checkpoints.write(self.path, version, view.index.state, old, purges)
            entry = {"checkpoint": listing, "kinds": log.listed_kinds(view.kinds)}
            log.restart(connection, version, entry)
            self._commit(connection, view := View.at_checkpoint(self.path, version, entry, view))
        except BaseException:
            # The new files may be what fills the disk. SQLite may have given up the lock by now.
            with suppress(OSError, Error, Damage):
                connection.rollback()
                connection.execute("BEGIN IMMEDIATE")
                if not log.since(connection, version - 1):
                    checkpoints.delete_others(self.path, version, old)
            raise
        # The write has happened, and a caller that saw an error would think otherwise.
        with suppress(OSError, Error):
            checkpoints.delete_others(self.path, version, view.checkpoint)
            # Readers that always overlap would keep SQLite's own log growing.
            connection.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()

    def purge(self) -> None:
        with self.transaction(writes=True) as (connection, view):
            if view.checkpoint.model_file is not None:
                words.forget_removed(connection)
                self.commit(connection, view.after([Change()]), Change(), purges=True)
        with self._database.connected(writes=True) as connection:
            patiently(connection, "VACUUM")
            while patiently(connection, "PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                pass  # another connection is still reading the old pages
