"""Studies from wherever they are kept. Nothing is ever written there."""

from __future__ import annotations

import json
import logging
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, TypeAlias

import optuna
from alembic.util import CommandError
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from botorch_metakel.parameters.parameter import listing

Storage: TypeAlias = BaseStorage | str | os.PathLike[str]

_SQLITE_MAGIC = b"SQLite format 3\0"
_DAMAGE = (optuna.exceptions.OptunaError, SQLAlchemyError, sqlite3.Error, UnicodeError)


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


def load(
    source: Study | Sequence[Study] | Storage, patterns: Sequence[str] | None, needed: bool = True
) -> list[PastStudy]:
    """The studies whose names match some patterns. If they are `needed`, each must match one."""
    if isinstance(source, Study):
        source = [source]
    if not isinstance(source, BaseStorage | str | os.PathLike):
        listed = list(source)
        if not all(isinstance(study, Study) for study in listed):
            raise TypeError("source must be studies, or one storage: an object, a URL or a path.")
        studies = [PastStudy.of(study) for study in listed]
        chosen = _matching([study.name for study in studies], patterns, needed)
        return [study for study in studies if study.name in chosen]
    with _opened(source) as storage:
        chosen = _matching(optuna.get_all_study_names(storage), patterns, needed)
        return [PastStudy.of(optuna.load_study(study_name=n, storage=storage)) for n in chosen]


def _matching(names: list[str], patterns: Sequence[str] | None, needed: bool) -> list[str]:
    if patterns is None:
        return names
    chosen = []
    for pattern in patterns:
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if needed and not matches:
            raise ValueError(f"There is no study {pattern!r}. The studies are: {listing(names)}.")
        chosen += matches
    return list(dict.fromkeys(chosen))


@contextmanager
def _opened(source: Storage) -> Iterator[BaseStorage]:
    """A storage to read from. Optuna itself would create a missing file, or missing tables."""
    if isinstance(source, BaseStorage):
        yield source
        return
    text = os.fspath(source)
    url = _url(text) if "://" in text else None
    shown = text if url is None else url.render_as_string(hide_password=True)
    try:
        with ExitStack() as stack:
            if url is not None and url.get_backend_name() != "sqlite":
                yield stack.enter_context(_database(text, shown, is_copy=False))
                return
            path = Path(text if url is None else (url.database or "").removeprefix("file:"))
            if not path.is_file():
                raise FileNotFoundError(f"There is no file {path.resolve()}. Check the path.")
            if url is None and not _is_sqlite(path):
                yield _journal(path)
                return
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy.db")
            _copy(path, copy)
            yield stack.enter_context(_database(f"sqlite:///{copy}", shown, is_copy=True))
    except _DAMAGE as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise ValueError(f"{shown} is damaged, or is not a storage of Optuna's: {cause}") from None


def _url(text: str) -> URL:
    try:
        return make_url(text)
    except ArgumentError:
        # The text is not repeated, since it may hold a password.
        raise ValueError(
            "The storage's URL cannot be read. Write it as sqlite:///past.db, or as "
            "postgresql://user:password@host/database."
        ) from None


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _copy(path: Path, copy: Path) -> None:
    """Take a consistent copy of an SQLite file, which others may be writing to."""
    original = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    with closing(original), closing(sqlite3.connect(copy)) as target:
        original.execute("SELECT count(*) FROM studies")
        original.backup(target)


@contextmanager
def _database(url: str, shown: str, is_copy: bool) -> Iterator[RDBStorage]:
    """A database in today's schema. Only a copy is upgraded."""
    storage = RDBStorage(url, skip_compatibility_check=True, skip_table_creation=True)
    try:
        version = storage.get_current_version()
        if version not in storage.get_all_versions():
            raise ValueError(
                f"{shown} was written by a newer Optuna than {optuna.__version__}. Upgrade Optuna."
            )
        if version != storage.get_head_version():
            _upgrade(storage, shown, is_copy)
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _upgrade(storage: RDBStorage, shown: str, is_copy: bool) -> None:
    version = storage.get_current_version()
    if not is_copy:
        raise ValueError(
            f"{shown} has the schema {version} of an older Optuna, and reading never changes it. "
            "Back it up, and run `optuna storage upgrade` on it."
        )
    try:
        with _logging_left_alone():
            storage.upgrade()
    except (SQLAlchemyError, CommandError, LookupError, ValueError) as error:
        raise ValueError(
            f"{shown} has the schema {version} of an old Optuna, which today's cannot upgrade "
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
