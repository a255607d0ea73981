import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from botorch_metakel.optuna import read_studies, storages
from tests.optuna.networks import past
from tests.optuna.studies import bowl, studies_of

OLD = Path(__file__).parents[1] / "fixtures" / "optuna" / "release_2_10.sql"
# With so small a cache, the pages reach the file before the transaction ends.
UNFINISHED = "PRAGMA cache_size=1; BEGIN EXCLUSIVE; CREATE TABLE pad AS SELECT zeroblob(300000)"


def old_database(folder, *edits):
    path = folder / "old.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(";".join([OLD.read_text(), *edits]))
    return path


def test_an_old_database_is_read(tmp_path):
    tasks = read_studies(old_database(tmp_path))
    assert [Y[:, 0].tolist() for _, Y in tasks] == [[0, 1, 2], [10, 11, 12]]
    assert tasks.maximize
    assert tasks.space["rate"].log
    assert tasks.space["width"].step == 8


def test_an_old_database_is_left_as_it_was(tmp_path):
    path = old_database(tmp_path)
    before = path.read_bytes()
    read_studies(f"sqlite:///{path}")
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_an_upgrade_leaves_logging_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    logger = logging.getLogger("a user's own")
    read_studies(old_database(tmp_path))
    assert not logging.getLogger().handlers
    assert not logger.disabled


def test_a_schema_that_cannot_be_upgraded_is_named(tmp_path):
    path = old_database(tmp_path, "UPDATE alembic_version SET version_num = 'v0.9.0.a'")
    with pytest.raises(ValueError, match="schema v0.9.0.a of an old Optuna.*trials_dataframe"):
        read_studies(path)


def test_a_newer_schema_is_named(tmp_path):
    path = old_database(tmp_path, "UPDATE alembic_version SET version_num = 'v99.0.0.a'")
    with pytest.raises(ValueError, match="newer Optuna"):
        read_studies(path)


def test_a_url_may_have_spaces_and_options(tmp_path):
    (tmp_path / "my runs").mkdir()
    url = f"sqlite:///{tmp_path}/my runs/past.db"
    studies_of(bowl, 2, trials=3, storage=url)
    assert len(read_studies(f"{url}?timeout=30")) == 2


def test_a_mistyped_url_makes_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo.db"):
        read_studies(f"sqlite:///{tmp_path}/typo.db?timeout=30")
    assert not list(tmp_path.iterdir())


def test_a_torn_line_of_a_journal_is_named(tmp_path):
    path = tmp_path / "past.log"
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(path)))
    studies_of(bowl, 1, trials=3, storage=storage)
    lines = path.read_text().splitlines()
    lines[4] = lines[4][:20]
    path.write_text("\n".join([*lines, ""]))
    with pytest.raises(ValueError, match="line 5 "):
        read_studies(path)


def test_a_storage_is_read_and_never_written(tmp_path):
    folder = tmp_path / "50% a#b"
    folder.mkdir()
    past(count=3, trials=4, storage=f"sqlite:///{tmp_path / 'past.db'}")
    path = (tmp_path / "past.db").rename(folder / "past.db")
    journal = folder / "past.log"
    past(
        count=1, trials=4, storage=optuna.storages.JournalStorage(JournalFileBackend(str(journal)))
    )
    (folder / "empty.db").write_bytes(b"")
    (folder / "notes.txt").write_text("not a storage\nat all\n")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert read_studies(path).names == ["s0", "s1", "s2"] and len(read_studies(journal)) == 1
    assert read_studies(f"sqlite:///{path}", ["s2", "s0"]).names == ["s2", "s0"]
    with pytest.raises(ValueError, match="no study 's9'.*s0, s1, s2"):
        read_studies(path, "s9")
    with pytest.raises(FileNotFoundError, match="no file"):
        read_studies(f"sqlite:///{folder / 'typo.db'}")
    with pytest.raises(ValueError, match="The studies are: none"):
        read_studies(f"sqlite:///{folder / 'empty.db'}")
    with pytest.raises(ValueError, match="not a storage"):
        read_studies(folder / "notes.txt")
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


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
    monkeypatch.setattr(storages, "_PATIENCE", 0.01)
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
