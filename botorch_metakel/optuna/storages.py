"""Studies from wherever they are kept. Nothing is ever written there."""

from __future__ import annotations

import json
import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import copy
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, TypeAlias

import optuna
from alembic.util import CommandError
from optuna.storages import BaseStorage, InMemoryStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial
from sqlalchemy.engine import make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from botorch_metakel.passwords import is_sqlite_url, may_hold_password, scrubbed, shown
from botorch_metakel.space.parameter import listing

Storage: TypeAlias = BaseStorage | str | os.PathLike[str]

_DAMAGE = (optuna.exceptions.OptunaError, SQLAlchemyError, sqlite3.Error, UnicodeError)
_URL_FORMS = (
    "A URL is written as sqlite:///past.db, or as postgresql://user:password@host/database."
)
_MAGIC = b"SQLite format 3\0"
# The byte of the header that is 2 if the database keeps a write-ahead log.
_WAL_FLAG = 18
# A writer gets this many seconds to finish.
_PATIENCE = 5.0
# The low byte of an error's code says what kind it is.
_KIND = 0xFF


class PastStudy(NamedTuple):
    """A study, read once."""

    name: str
    maximize: list[bool]
    metrics: list[str]
    trials: list[FrozenTrial]
    parameter_names: frozenset[str]

    @classmethod
    def of(cls, study: Study) -> PastStudy:
        maximize = [direction == StudyDirection.MAXIMIZE for direction in study.directions]
        trials = study.get_trials(deepcopy=False)
        names = frozenset(name for trial in trials for name in trial.params)
        return cls(study.study_name, maximize, study.metric_names or [], trials, names)

    @property
    def start(self) -> float:
        """When its first trial began, in seconds since 1970, or NaN."""
        starts = [t.datetime_start.timestamp() for t in self.trials if t.datetime_start]
        return min(starts, default=float("nan"))

    def renamed(self, names: Mapping[str, str]) -> PastStudy:
        """The study with new names for some parameters. Its own trials are not changed."""
        if self.parameter_names.isdisjoint(names):
            return self
        trials = list(map(copy, self.trials))
        for trial in trials:
            new = {old: names.get(old, old) for old in trial.params}
            if len(set(new.values())) < len(new):
                raise ValueError(
                    f"Trial {trial.number} of {self.name} has a parameter under two names, among "
                    f"{list(new)}, so they cannot be one. Do not rename it."
                )
            trial.params = {new[old]: value for old, value in trial.params.items()}
            trial.distributions = {new[old]: value for old, value in trial.distributions.items()}
        known = frozenset(names.get(name, name) for name in self.parameter_names)
        return self._replace(trials=trials, parameter_names=known)


def load(
    source: Study | Sequence[Study] | Storage,
    patterns: Sequence[str] | None,
    running: str | None = None,
) -> list[PastStudy]:
    """The studies whose names match some patterns, each of which must match one.

    Args:
        source: As for `read_studies`.
        patterns: Names, or patterns such as "gb-*"; or None for all.
        running: The name of a study that is looking for a history. On its first day a storage has
            no other, and no pattern need match.
    """
    if isinstance(source, Study):
        source = [source]
    if not isinstance(source, BaseStorage | str | os.PathLike):
        listed = list(source)
        if not all(isinstance(study, Study) for study in listed):
            raise TypeError("source must be studies, or one storage: an object, a URL or a path.")
        studies = [PastStudy.of(study) for study in listed]
        chosen = _matching([study.name for study in studies], patterns)
        return [study for study in studies if study.name in chosen]
    try:
        with _opened(source) as storage:
            names = optuna.get_all_study_names(storage)
            if running is not None and set(names) <= {running}:
                patterns = None
            chosen = _matching(names, patterns)
            return [PastStudy.of(optuna.load_study(study_name=n, storage=storage)) for n in chosen]
    except (*_DAMAGE, ImportError) as error:
        if isinstance(source, BaseStorage):
            raise
        cause = scrubbed(str(error.__cause__ or error).splitlines()[0], source)
    # Outside the handler, the error keeps no trace of the driver's, which may repeat the URL.
    if may_hold_password(source):
        raise ValueError(f"{shown(source)} cannot be read: {cause}. {_URL_FORMS}")
    raise ValueError(f"{source} is damaged, or is not a storage of Optuna's: {cause}")


def _matching(names: list[str], patterns: Sequence[str] | None) -> list[str]:
    if patterns is None:
        return names
    chosen = []
    for pattern in patterns:
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            raise ValueError(
                f"There is no study {pattern!r}. The studies are: {listing(names) or 'none'}."
            )
        chosen += matches
    return list(dict.fromkeys(chosen))


@contextmanager
def _opened(source: Storage) -> Iterator[BaseStorage]:
    """A storage to read from. Optuna itself would create a missing file, or missing tables."""
    if isinstance(source, BaseStorage):
        yield source
        return
    text = os.fspath(source)
    if "://" in text and not is_sqlite_url(text):
        with _database(text, shown(text), is_copy=False) as storage:
            yield storage
        return
    path = Path((make_url(text).database or "").removeprefix("file:") if "://" in text else text)
    if not path.is_file():
        place = shown(text) if may_hold_password(text) else path.resolve()
        raise FileNotFoundError(f"There is no file {place}. Check the path. {_URL_FORMS}")
    if "://" not in text and not is_sqlite(path):
        yield _journal(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.db")
        if not copy_database(path, copy):
            yield InMemoryStorage()
            return
        with _database(f"sqlite:///{copy}", shown(text), is_copy=True) as storage:
            yield storage


@contextmanager
def _database(url: str, name: str, is_copy: bool) -> Iterator[RDBStorage]:
    """A database in today's schema. Only a copy is upgraded."""
    try:
        storage = RDBStorage(url, skip_compatibility_check=True, skip_table_creation=True)
    except (ValueError, TypeError):  # Their text may quote the password, as a port or an option.
        raise ArgumentError("its port or one of its options is not valid") from None
    try:
        version = storage.get_current_version()
        if version not in storage.get_all_versions():
            raise ValueError(
                f"{name} was written by a newer Optuna than {optuna.__version__}. Upgrade Optuna."
            )
        if version != storage.get_head_version():
            _upgrade(storage, name, is_copy)
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _upgrade(storage: RDBStorage, name: str, is_copy: bool) -> None:
    version = storage.get_current_version()
    if not is_copy:
        raise ValueError(
            f"{name} has the schema {version} of an older Optuna, and reading never changes it. "
            "Back it up, and run `optuna storage upgrade` on it."
        )
    try:
        with _logging_left_alone():
            storage.upgrade()
    except (SQLAlchemyError, CommandError, LookupError, ValueError) as error:
        raise ValueError(
            f"{name} has the schema {version} of an old Optuna, which today's cannot upgrade "
            f"({str(error).splitlines()[0]}). Export its trials with the release that wrote it, "
            "using study.trials_dataframe(), and read those with read_tasks."
        ) from None


@contextmanager
def _logging_left_alone() -> Iterator[None]:
    """An upgrade sets up all of Python's logging, unless the root logger has a handler."""
    handler = logging.NullHandler()
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)


def _journal(path: Path) -> JournalStorage:
    with path.open("rb") as stream:
        first = stream.readline()
    # Optuna takes a lone line that it cannot read for one that is still being written.
    if first and not _is_record(first):
        remedy = "If it holds a prior, read it with MetaPrior.load."
        raise ValueError(f"{_no_journal(path, 1)} {remedy}")
    try:
        return JournalStorage(JournalFileBackend(str(path)))
    except (json.JSONDecodeError, LookupError, TypeError):
        lines = path.read_bytes().splitlines()
    place = next((n for n, line in enumerate(lines, 1) if not _is_record(line)), 1)
    raise ValueError(_no_journal(path, place))


def _no_journal(path: Path, line: int) -> str:
    return f"{path} is damaged, or is not a storage of Optuna's: line {line} is no journal entry."


def _is_record(line: bytes) -> bool:
    try:
        return "op_code" in json.loads(line)
    except (ValueError, TypeError):
        return False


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
