"""Past Optuna studies as tasks."""

from __future__ import annotations

import math
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from json import JSONDecodeError
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

import optuna
import torch
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import make_url
from sqlalchemy.exc import SQLAlchemyError

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import spaces
from botorch_metakel.optuna.spaces import Record
from botorch_metakel.space import Space
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import unfinished
from botorch_metakel.tables.states import DONE, FAILED, PENDING, PRUNED
from botorch_metakel.tasks import UNRANKED_QUANTILE, Pruned, Tasks, by_name

Storage: TypeAlias = BaseStorage | str | os.PathLike[str]

_SQLITE_MAGIC = b"SQLite format 3\0"
_STATES = {TrialState.PRUNED: PRUNED, TrialState.FAIL: FAILED}


class _Past(NamedTuple):
    """A study, read once."""

    name: str
    maximize: list[bool]
    metrics: list[str]
    trials: list[FrozenTrial]

    @classmethod
    def of(cls, study: Study) -> _Past:
        maximize = [direction == StudyDirection.MAXIMIZE for direction in study.directions]
        trials = study.get_trials(deepcopy=False)
        return cls(study.study_name, maximize, study.metric_names or [], trials)


def state_of(trial: FrozenTrial) -> str:
    """A trial's state in the package's words. One with an infinite value has failed."""
    if trial.state == TrialState.COMPLETE:
        return DONE if all(map(math.isfinite, trial.values)) else FAILED
    return _STATES.get(trial.state, PENDING)


def read_studies(
    source: Study | Sequence[Study] | Storage,
    studies: str | Sequence[str] | None = None,
    *,
    count_as_bad: Collection[str] = unfinished.STOPPED,
) -> Tasks | list[Tasks]:
    """One task for each past study. Nothing is written to the storage.

    The space is the least that covers all of theirs, with their scales, steps and choices. A
    parameter that trials ask for only under some values of another is inactive elsewhere, and one
    that a study never asks for is unknown there. Three or more choices that are all numbers keep
    their order. If studies differ in direction, the values of the minority are negated. Settings
    that failed or broke a constraint teach a new search where not to go.

    Args:
        source: Studies, a storage, its URL, or the path of an SQLite or journal file.
        studies: The names of those to read from a storage. The default is all.
        count_as_bad: Which trials mark bad settings, as for `read_tasks`.

    Returns:
        The history, or one for each objective if the studies have several. `meta_learn` takes
        either, and `MetaSampler` takes what that gives.

    Example:
        >>> study = optuna.create_study()
        >>> study.optimize(lambda trial: trial.suggest_float("lr", 1e-4, 1, log=True), n_trials=5)
        >>> read_studies([study])
        1 task of 5 rows, minimising value
          lr: float in [0.0001, 1], log
    """
    bad_states = unfinished.check_states(count_as_bad)
    everything = _read(source, [studies] if isinstance(studies, str) else studies)
    past = [study for study in everything if DONE in map(state_of, study.trials)]
    notes = _notes(everything, past)
    if strays := _strays(past):
        notes.append(f"no parameter in common with any other study: {listing(strays)}")
        warnings.warn(
            f"These have {notes[-1]}. Name those that belong together, with studies=.",
            MetaKeLWarning,
            stacklevel=2,
        )
    records = [
        Record(trial.params, trial.distributions, index, trial.state == TrialState.COMPLETE)
        for index, study in enumerate(past)
        for trial in study.trials
    ]
    parameters = spaces.seen_parameters(records)
    if not parameters:
        raise ValueError("The studies' trials have no parameters, so there is nothing to learn.")
    X = spaces.columns(parameters, [record.values for record in records])
    space = spaces.space_with(
        [spaces.with_condition(p, parameters, X, records) for p in parameters]
    )
    parts = [_task(study, space, bad_states) for study in past]

    histories = []
    for index, name in enumerate(_objective_names(past, space)):
        own = [study.maximize[index] for study in past]
        maximize = Counter(own).most_common(1)[0][0]
        if turned := [study.name for study in past if study.maximize[index] != maximize]:
            notes.append(f"{name} is negated in {listing(turned)}, whose direction is the opposite")
            warnings.warn(f"In this history, {notes[-1]}.", MetaKeLWarning, stacklevel=2)
        signs = [1 if larger == maximize else -1 for larger in own]
        histories.append(
            Tasks(
                pairs=[(p.X, sign * p.Y[:, index]) for p, sign in zip(parts, signs, strict=True)],
                names=[study.name for study in past],
                space=space,
                objective=name,
                maximize=maximize,
                skipped=dict(sum((part.skipped for part in parts), start=Counter())),
                notes=list(notes),
                bad=[part.bad for part in parts],
                feasible=[part.feasible for part in parts],
                pruned=by_name(
                    (study.name, part.pruned) for study, part in zip(past, parts, strict=True)
                ),
                unknown=[part.unknown for part in parts],
            )
        )
    return histories if histories[1:] else histories[0]


def _notes(everything: list[_Past], past: list[_Past]) -> list[str]:
    if not past:
        names = listing([study.name for study in everything])
        raise ValueError(f"No study has a complete trial. The studies are: {names or 'none'}.")
    counts = {len(study.maximize): study.name for study in past}
    if len(counts) > 1:
        examples = " and ".join(f"{name!r} has {count}" for count, name in counts.items())
        raise ValueError(
            f"The studies differ in their number of objectives: {examples}. Name those that belong "
            "together, with studies=."
        )
    kept = {id(study) for study in past}
    empty = [study.name for study in everything if id(study) not in kept]
    return [f"left out, for want of a complete trial: {listing(empty)}"] if empty else []


def _strays(past: list[_Past]) -> list[str]:
    """The studies that share no parameter with another, if there is another."""
    asked = [{name for trial in study.trials for name in trial.params} for study in past]
    users = Counter(name for names in asked for name in names)
    alone = [all(users[name] == 1 for name in names) for names in asked]
    return [study.name for study, lone in zip(past, alone, strict=True) if lone and past[1:]]


def _objective_names(past: list[_Past], space: Space) -> list[str]:
    count = len(past[0].maximize)
    unnamed = [f"values_{index}" for index in range(count)] if count > 1 else ["value"]
    named = {tuple(study.metrics): study.name for study in past if study.metrics}
    if len(named) > 1 and count > 1:
        raise ValueError(
            f"The studies have different objectives: {list(named)}. Name those that belong "
            "together, with studies=."
        )
    names = next(iter(named)) if len(named) == 1 else unnamed
    return [f"{name} (objective)" if name in space.names else name for name in names]


class _Task(NamedTuple):
    X: torch.Tensor
    Y: torch.Tensor  # `n x m`
    feasible: torch.Tensor  # `n`
    bad: torch.Tensor
    pruned: Pruned
    unknown: list[str]
    skipped: Counter[str]


def _task(study: _Past, space: Space, bad_states: list[str]) -> _Task:
    states = [state_of(trial) for trial in study.trials]
    rows = [trial.params for trial in study.trials]
    X, missing = spaces.at_rest(space, spaces.columns(space.parameters, rows))
    done = torch.tensor([state == DONE for state in states])
    unknown = missing[done].any(0)
    # A trial that stopped before it had asked for all its parameters is no point.
    partial = missing[:, ~unknown].any(-1)
    stopped = torch.tensor([state in bad_states for state in states]) & ~partial
    finished = set(map(tuple, X[done].tolist()))
    stopped &= torch.tensor([tuple(point) not in finished for point in X.tolist()])
    pruned = stopped & torch.tensor([state == PRUNED for state in states])
    complete = list(compress(study.trials, done))
    feasible = [all(value <= 0 for value in trial.constraints.values()) for trial in complete]
    return _Task(
        X=X[done],
        Y=torch.tensor([trial.values for trial in complete], dtype=torch.float64),
        feasible=torch.tensor(feasible),
        bad=X[stopped],
        pruned=Pruned(X[pruned], X.new_tensor(_quantiles(study, pruned.tolist()))),
        unknown=[name for name, lacking in zip(space.names, unknown, strict=True) if lacking],
        skipped=Counter(state for state in states if state != DONE),
    )


def _quantiles(study: _Past, chosen: list[bool]) -> list[float]:
    """For the chosen trials, the share of finished ones that each led at the step where it stopped.

    It is at most one half, since a pruned trial did not look good to its pruner.
    """
    sign = 1 if study.maximize[0] else -1
    finished = defaultdict(list)
    for trial in study.trials:
        if state_of(trial) == DONE:
            for reported, value in trial.intermediate_values.items():
                finished[reported].append(sign * value)
    quantiles = []
    for trial in compress(study.trials, chosen):
        step = trial.last_step
        if step is None or step not in finished:
            quantiles.append(UNRANKED_QUANTILE)
            continue
        own = sign * trial.intermediate_values[step]
        beaten = sum((other < own) + (other == own) / 2 for other in finished[step])
        quantiles.append(min(beaten / len(finished[step]), 0.5))
    return quantiles


def _read(source: Study | Sequence[Study] | Storage, names: Sequence[str] | None) -> list[_Past]:
    if isinstance(source, Study):
        source = [source]
    if not isinstance(source, BaseStorage | str | os.PathLike):
        listed = list(source)
        if not all(isinstance(study, Study) for study in listed):
            raise TypeError("source must be studies, or one storage: an object, a URL or a path.")
        found = [_Past.of(study) for study in listed]
        chosen = _chosen([study.name for study in found], names)
        return [study for study in found if study.name in chosen]
    with _opened(source) as storage:
        chosen = _chosen(optuna.get_all_study_names(storage), names)
        return [_Past.of(optuna.load_study(study_name=name, storage=storage)) for name in chosen]


def _chosen(available: list[str], names: Sequence[str] | None) -> Sequence[str]:
    if missing := [name for name in names or [] if name not in available]:
        raise ValueError(
            f"There is no study {missing[0]!r}. The studies are: {listing(available)}."
        )
    return available if names is None else list(dict.fromkeys(names))


@contextmanager
def _opened(source: Storage) -> Iterator[BaseStorage]:
    """A storage to read from. Optuna itself would create a missing file, or missing tables."""
    if isinstance(source, BaseStorage):
        yield source
        return
    text = os.fspath(source)
    url = make_url(text) if "://" in text else None
    if url is None or (url.get_backend_name() == "sqlite" and not url.query):
        path = Path(text if url is None else url.database or "").resolve()
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path}. Check the storage's path.")
        with path.open("rb") as stream:
            is_journal = url is None and stream.read(len(_SQLITE_MAGIC)) != _SQLITE_MAGIC
        text = f"sqlite:///file:{quote(quote(path.as_posix()))}?mode=ro&uri=true"
    else:
        is_journal = False
    try:
        if is_journal:
            yield JournalStorage(JournalFileBackend(os.fspath(source)))
        else:
            storage = RDBStorage(text, skip_table_creation=True)
            try:
                yield storage
            finally:
                storage.remove_session()
                storage.engine.dispose()
    except (optuna.exceptions.OptunaError, SQLAlchemyError, JSONDecodeError, UnicodeError) as error:
        shown = source if url is None else url.render_as_string(hide_password=True)
        cause = str(error.__cause__ or error).splitlines()[0]
        raise ValueError(f"{shown} is damaged, or is not a storage of Optuna's: {cause}") from None
