import shutil
import sqlite3
from contextlib import closing

import pytest

from botorch_metakel.optuna import read_studies, sqlite
from tests.optuna.studies import bowl, studies_of

# With so small a cache, the pages reach the file before the transaction ends.
UNFINISHED = "PRAGMA cache_size=1; BEGIN EXCLUSIVE; CREATE TABLE pad AS SELECT zeroblob(300000)"


@pytest.fixture
def path(tmp_path):
    studies_of(bowl, 2, trials=3, storage=f"sqlite:///{tmp_path / 'past.db'}")
    return shutil.copy(tmp_path / "past.db", tmp_path / "own.db")


def read_untouched(path):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    names = read_studies(path).names
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    return names


def test_a_locked_database_is_said_to_be_locked(path, monkeypatch):
    monkeypatch.setattr(sqlite, "_PATIENCE", 0.01)
    with closing(sqlite3.connect(path)) as writer, pytest.raises(OSError, match="is locked"):
        writer.executescript(UNFINISHED)
        read_studies(path)


def test_a_dead_writers_journal_is_rolled_back_in_the_copy(path):
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript(UNFINISHED)
        for suffix in ("", "-journal"):
            shutil.copy(f"{path}{suffix}", path.with_name(f"left.db{suffix}"))
    assert read_untouched(path.with_name("left.db")) == ["gb-0", "gb-1"]


def test_a_write_ahead_log_is_read_and_leaves_no_file(path):
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("PRAGMA journal_mode=WAL; UPDATE studies SET study_name = study_id")
        assert read_studies(path).names == ["1", "2"]
    assert read_untouched(path) == ["1", "2"]
