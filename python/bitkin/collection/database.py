"""A collection's SQLite file: connections for threads, transactions, and errors."""

import errno
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from bitkin.file.archive import CorruptIndexError

FILE_NAME = "collection.sqlite"
BUSY_SECONDS = 0.02  # SQLite's wait for a lock ignores Ctrl-C, so it is short and is repeated
MAX_PARAMETERS = 500
SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS, fsync leaves the data in the drive's cache
    "secure_delete = FAST",  # some builds would write every freed page again
    "cache_size = -16384",
    "wal_autocheckpoint = 16000",  # pages; a longer wait lets more writes share a page's copying
    "journal_size_limit = 33554432",
)
_SYSTEM_ERRORS = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_READONLY: errno.EACCES,
    sqlite3.SQLITE_CANTOPEN: errno.EACCES,
    sqlite3.SQLITE_PERM: errno.EACCES,
}


class Damage(Exception):
    """The database's contents are impossible."""


def _code(error: BaseException) -> int:
    """Without the extended part."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def patiently(connection: Connection, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
    """For a statement that takes a lock. It waits for as long as another writer needs."""
    while True:
        try:
            return connection.execute(statement, parameters).fetchall()
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY:
                raise


def select_among(connection: Connection, start: str, wanted: Sequence[Any]) -> list[Any]:
    """The rows of a statement that ends in IN."""
    rows = []
    for first in range(0, len(wanted), MAX_PARAMETERS):
        some = wanted[first : first + MAX_PARAMETERS]
        rows += connection.execute(f"{start} (?{',?' * (len(some) - 1)})", some).fetchall()
    return rows


class _Slot:
    """A connection that one thread at a time uses."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.connection: Connection | None = None

    def close(self) -> None:
        with self.lock:
            if (connection := self.connection) is not None:
                self.connection = None
                connection.close()

    __del__ = close


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder, self._is_closed = folder, False
        self._slots: list[_Slot] = []
        self._idle: list[_Slot] = []
        self._writer = threading.Lock()  # threads queue here, where SQLite would have them poll

    def close(self) -> None:
        self._is_closed = True
        for slot in self._slots:
            slot.close()

    def _take_slot(self) -> _Slot:
        try:
            return self._idle.pop()
        except IndexError:
            with _no_new_slots:
                _slots.add(slot := _Slot())
                self._slots.append(slot)
            return slot

    def _connect(self) -> Connection:
        connection = sqlite3.connect(
            self.folder / FILE_NAME,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            for setting in SETTINGS:
                patiently(connection, f"PRAGMA {setting}")
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def connected(self, writes: bool = False) -> Iterator[Connection]:
        """A transaction that is still open at the end is rolled back."""
        slot = self._take_slot()
        try:
            with slot.lock, self._writer if writes else slot.lock:
                if self._is_closed:
                    raise ValueError("the collection is closed")
                connection = slot.connection = slot.connection or self._connect()
                try:
                    yield connection
                finally:
                    connection.rollback()
        except (sqlite3.Error, Damage) as error:
            raise self._explained(error) from error
        finally:
            self._idle.append(slot)

    def _explained(self, error: Exception) -> Exception:
        if number := _SYSTEM_ERRORS.get(_code(error)):
            return OSError(number, f"{os.strerror(number)} ({error})", str(self.folder))
        if _code(error) == sqlite3.SQLITE_TOOBIG:
            return ValueError("a record takes over 1 GB, which is SQLite's limit")
        if _code(error) in (sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_MISUSE):
            return RuntimeError(f"{self.folder}: SQLite says {error}")
        return CorruptIndexError(f"{self.folder} is damaged or is not a collection: {error}")


# SQLite's record of the locks that it holds is false in a forked child, and acting on it can lose
# writes. So a fork waits for all transactions, and both processes then connect anew.
_slots: weakref.WeakSet[_Slot] = weakref.WeakSet()
_no_new_slots, _held_for_fork = threading.RLock(), ExitStack()


def _before_fork() -> None:
    _held_for_fork.enter_context(_no_new_slots)
    for slot in list(_slots):
        _held_for_fork.enter_context(slot.lock)
        slot.close()


def _after_fork() -> None:
    _held_for_fork.pop_all().close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
