"""A private copy of an SQLite file, which is taken without changing the file or its folder."""

from __future__ import annotations

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

_MAGIC = b"SQLite format 3\0"
# The byte of the header that is 2 if the database keeps a write-ahead log.
_WAL_FLAG = 18
# A writer gets this many seconds to finish.
_PATIENCE = 5.0
# The low byte of an error's code says what kind it is.
_KIND = 0xFF


def _header(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_WAL_FLAG + 1)


def is_sqlite(path: Path) -> bool:
    return _header(path).startswith(_MAGIC)


def copy_database(path: Path, copy: Path) -> bool:
    """Take a consistent copy of a file that others may be writing to. Say whether it has tables."""
    path = path.resolve()
    # Opening an idle database with a write-ahead log would leave the log's two files behind.
    is_idle = _header(path)[_WAL_FLAG:] == b"\2" and not Path(f"{path}-shm").exists()
    if is_idle or not _back_up(path, copy):
        for suffix in ("", "-wal", "-journal"):
            if Path(f"{path}{suffix}").exists():
                shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
    # This also rolls back what a writer that died had begun.
    with closing(sqlite3.connect(copy)) as connection:
        return connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] > 0


def _back_up(path: Path, copy: Path) -> bool:
    """Copy under SQLite's own lock, unless the file cannot be opened without writing to it."""
    try:
        original = sqlite3.connect(f"{path.as_uri()}?mode=ro", _PATIENCE, uri=True)
        with closing(original), closing(sqlite3.connect(copy)) as target:
            # The lock is taken first, since a backup would wait for it for ever.
            original.execute("BEGIN")
            original.execute("SELECT count(*) FROM sqlite_master")
            original.backup(target)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & _KIND in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise OSError(
                f"{path} is locked by a program that is writing to it. Try again once it is done."
            ) from None
        return False  # as for a dead writer's journal, or a network path
    return True
