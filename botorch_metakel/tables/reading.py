"""From tables to past tasks."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, overload

import numpy as np
import pandas as pd
import torch

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.space import Space
from botorch_metakel.space.names import split_unit
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import budgets, cells, exports, points, unfinished
from botorch_metakel.tables import descriptors as describing
from botorch_metakel.tables.inference import infer_space
from botorch_metakel.tables.points import Gaps, Part
from botorch_metakel.tables.sources import Source, Sources, open_tables
from botorch_metakel.tables.table import Table
from botorch_metakel.tasks import TASK, Tasks


@overload
def read_tasks(source: Sources, *, objective: str | None = None, **options: Any) -> Tasks: ...
@overload
def read_tasks(source: Sources, *, objective: list[str], **options: Any) -> list[Tasks]: ...


def read_tasks(  # type: ignore[misc]
    source: Sources,
    *,
    task: str | None = None,
    objective: str | list[str] | None = None,
    maximize: bool | Sequence[bool] = True,
    space: Space | None = None,
    parameters: Sequence[str] | None = None,
    descriptors: Mapping[str, Source] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    count_as_bad: Collection[str] = unfinished.STOPPED,
    budget: str | None = budgets.AUTO,
) -> Tasks | list[Tasks]:
    """Read past tasks from tables. Print the result to see the space and what was left out.

    docs/files.md lists the formats and exports that it knows, and how it reads messy files.

    Args:
        source: A DataFrame, a file or a folder, or a list or dict of these.
        task: The column that says which task a row is from. Without it a column named "task" is
            used, and failing that each file, sheet or DataFrame is a task.
        objective: The column of results. The default is "y", "value" or "mean_test_score". With a
            list of columns, there is one history for each, and a row may lack some of them.
        maximize: Whether larger results are better. For several objectives, a list.
        space: The parameters. If not given, it is inferred from the values. A task may lack a
            parameter, which then has its default or is unknown, and may have further labels.
        parameters: The columns to infer it from, where that is unclear.
        descriptors: For a categorical parameter or for the task, by the column's name, a table
            with a row for each label or task. Labels that only it has join an inferred space.
        encoding: Of text files, if the guess is wrong.
        decimal: "." or ",", if a file leaves that ambiguous.
        count_as_bad: Which trials without a result mark bad settings: "pruned", "failed", both or
            neither. Leave "failed" out if failures have nothing to do with the settings.
        budget: The column that says how long each trial ran, such as its epochs. A result below
            its task's largest budget counts as pruned. By default this is Ray Tune's
            `training_iteration` or scikit-learn's `n_resources`. None compares all results.

    Returns:
        The tasks, in the order of their names; or such a history for each of a list of objectives.

    Example:
        >>> frame = pd.DataFrame({"task": list("aabb"), "C": [1, 3, 2, 5], "y": [0.1, 0.4, 2, 3]})
        >>> read_tasks(frame)
        2 tasks of 2 to 2 rows, maximising y
          C: int in [1, 5]
    """
    if space is not None and parameters is not None and set(parameters) != set(space.names):
        raise ValueError("parameters and space name different columns. Give only one of them.")
    if isinstance(parameters, str) or not isinstance(space, Space | None):
        raise TypeError(
            "parameters must be a list of names, and space a Space; see Space.from_dicts."
        )
    several = isinstance(objective, list | tuple)
    objectives = [objective] if isinstance(objective, str) else list(objective or [])
    directions = _directions(maximize, max(len(objectives), 1))
    bad_states = unfinished.check_states(count_as_bad)
    names = list(space.names if space else parameters or [])
    wanted = [*(objectives or exports.DEFAULT_OBJECTIVES), *names, task or TASK]
    tables = open_tables(source, wanted, encoding, decimal, "the table")
    roles = _roles(tables, task, objectives, names)
    log = _Log.read(tables, roles, budget, bad_states)

    known = space or _infer(log, roles, keep_constants=parameters is not None)
    reading = {"encoding": encoding, "decimal": decimal}
    described, notes = describing.attach(descriptors or {}, known, roles.task, **reading)
    log.notes.extend(notes)
    found = _encode(log, roles.task, known, inferred=space is None, described=described)
    histories = [
        _history(log, found, column, name, larger)
        for column, (name, larger) in enumerate(zip(roles.objectives, directions, strict=True))
    ]
    _report_unfinished(log.skipped, sum(map(len, histories[0].bad)))
    for key, table in described.items():
        items = list(found.names.values()) if key == TASK else known[key].choices
        describing.check_coverage(key, table, items)
    more = {
        "descriptors": described,
        "inferred": space is None,
        "wanted": None if space in (None, found.space) else space,
    }
    histories = [replace(history, **more) for history in histories]  # type: ignore[arg-type]
    return histories if several else histories[0]


def _directions(maximize: bool | Sequence[bool], count: int) -> list[bool]:
    if isinstance(maximize, list | tuple) and len(maximize) == count:
        return [bool(larger) for larger in maximize]
    if count > 1 or isinstance(maximize, list | tuple):
        raise ValueError(
            f"maximize must say for each of the {count} objectives whether more is better, such "
            f"as [True, False]; got {maximize!r}."
        )
    return [bool(maximize)]


class _Roles(NamedTuple):
    """The names of the columns. The parameters' are empty if they are yet to be found."""

    task: str | None
    objectives: list[str]
    parameters: list[str]


def _roles(
    tables: list[Table], task: str | None, objectives: list[str], parameters: list[str]
) -> _Roles:
    if not objectives:
        defaults = exports.DEFAULT_OBJECTIVES
        objectives = [next((name for name in defaults if tables[0].find(name)), defaults[0])]
    unclaimed = TASK not in [*parameters, *objectives]
    if task is None and unclaimed and all(table.find(TASK) for table in tables):
        task = TASK
    if clash := {*objectives, task} & set(parameters):
        raise ValueError(
            f"{clash.pop()!r} is the objective or the task, so it cannot be a parameter."
        )
    if len(set(objectives)) < len(objectives):
        raise ValueError(f"The objectives {objectives} name a column twice. Name each once.")
    return _Roles(task, objectives, parameters)


@dataclass
class _Log:
    """A history's rows, by what became of their trials.

    Attributes:
        finished: The rows of each table that have a result.
        values: Their `n x m` results, over all tables.
        stopped: The rows that mark bad settings, for the tables that have any.
        pruned: Those of them that were pruned.
        skipped: How many rows have no result, by their state.
    """

    finished: list[Table]
    values: np.ndarray
    stopped: list[Table]
    pruned: list[Table]
    skipped: Counter[str]

    @classmethod
    def read(
        cls, tables: list[Table], roles: _Roles, budget: str | None, bad_states: list[str]
    ) -> _Log:
        for table in tables:
            exports.prepare(table)
        _check_units(tables, [*roles.objectives, *roles.parameters])
        read = [cells.results(table, roles.objectives, "objective") for table in tables]
        states = [state for _, state in read]
        states = budgets.mark_short_runs(tables, states, budget, roles.task, roles.parameters)
        done = [state == cells.DONE for state in states]
        for table, mask in zip(tables, done, strict=True):
            if not mask.any():
                table.notes.append(f"{table.where} has no finished trial")
        values = np.concatenate([part[mask] for (part, _), mask in zip(read, done, strict=True)])
        for name, column in zip(roles.objectives, values.T, strict=True):
            if np.isnan(column).all():
                raise ValueError(f"No row of {tables[0].where} has a finished result in {name!r}.")
        return cls(
            finished=[replace(t, frame=t.frame[m]) for t, m in zip(tables, done, strict=True)],
            values=values,
            stopped=_rows_in(tables, states, bad_states),
            pruned=_rows_in(tables, states, list({cells.PRUNED} & set(bad_states))),
            skipped=Counter(name for state in states for name in state[state != cells.DONE]),
        )

    @property
    def notes(self) -> list[str]:
        """Where to put a note on the whole history."""
        return self.finished[0].notes


def _rows_in(
    tables: Sequence[Table], states: Sequence[np.ndarray], wanted: list[str]
) -> list[Table]:
    """The parts of the tables whose trials are in the wanted states."""
    masks = [np.isin(state, wanted) for state in states]
    pairs = zip(tables, masks, strict=True)
    return [replace(table, frame=table.frame[mask]) for table, mask in pairs if mask.any()]


def _infer(log: _Log, roles: _Roles, keep_constants: bool) -> Space:
    """The space of the finished and the pruned trials, since survivors show only a part of it.

    A pruned trial may have stopped before it had all its parameters. Only finished ones count then.
    """
    names = roles.parameters or exports.parameter_names(log.finished, roles.task, roles.objectives)
    _check_units(log.finished, names)
    if log.pruned:
        tables = [replace(table, notes=[]) for table in [*log.finished, *log.pruned]]
        with suppress(ValueError):
            space = infer_space(tables, names, roles.task, keep_constants)
            parts = [Part.of(table, space, roles.task) for table in tables]
            gaps = Gaps(space, parts)
            if all(space.encodable(gaps.filled(part)).all() for part in parts):
                log.notes.extend(tables[0].notes)
                return space
    return infer_space(log.finished, names, roles.task, keep_constants)


class _Encoded(NamedTuple):
    """The points of a log."""

    space: Space
    X: torch.Tensor  # `n x d`, of the finished rows
    rows: dict[str, np.ndarray]  # by the key of each task, its positions among them
    names: dict[str, str]  # by the same keys
    unknown: dict[str, list[str]]  # by the same keys
    stopped: unfinished.Stopped


def _encode(
    log: _Log, task: str | None, space: Space, inferred: bool, described: dict[str, pd.DataFrame]
) -> _Encoded:
    parts = [Part.of(table, space, task) for table in log.finished]
    stopped = [Part.of(table, space, task, strict=False) for table in log.stopped]
    given = space
    if inferred:
        # A label that always failed is a choice too, and a bad one.
        words = [p.name for p in space if any(isinstance(c, str) for c in p.choices)]
        for part in stopped:
            space = space.widened(part.cells[words])
        given = space
        space = describing.with_described_labels(space, described)
    else:
        space = points.with_retired_labels(space, parts)
    for old, new in zip(given, space, strict=True):
        further = listing(new.choices[len(old.choices) :])
        if further and inferred:
            log.notes.append(f"{new.name} may also be {further}, which only the descriptors have")
        elif further:
            _tell(
                log, f"past tasks also have the {new.name} {further}, which will not be suggested"
            )

    gaps = Gaps(space, parts)
    encoded = [gaps.encode(part) for part in parts]
    for part, X in zip(parts, encoded, strict=True):
        if (part.tasks == "").any() and task is not None:
            column = part.table.require(task, "task")
            position = int((part.tasks == "").argmax())
            raise part.table.error(position, column, "every row needs its task. Fill it down.")
        if place := points.outside(space, X, part.table.frame.index):
            message = f"In {part.table.where}, {place}. The row is kept."
            warnings.warn(message, MetaKeLWarning, stacklevel=3)

    keys = pd.Series(np.concatenate([part.tasks for part in parts]))
    rows = dict(keys.groupby(keys, sort=True).indices)
    spelled = np.concatenate([points.task_names(table, task) for table in log.finished])
    names = {key: spelled[positions[0]] for key, positions in rows.items()}
    if len(rows) < (count := len(pd.unique(spelled))):
        log.notes.append(f"{count} spellings of task names were read as {len(rows)} tasks")
    if task is None and len(rows) == 1:
        log.notes.append("all rows are one task; name a column of tasks with --task (task=)")
    for name in space.names:
        if lacking := [names[key] for key in rows if name in gaps.unknown[key]]:
            _tell(
                log,
                f"{name} is not recorded in the task(s) {listing(lacking)}, so its value there is "
                "unknown. If you know it, give it as the parameter's default",
            )
    bad = unfinished.Stopped(stopped, gaps)
    return _Encoded(space, torch.cat(encoded), rows, names, gaps.unknown, bad)


def _tell(log: _Log, note: str) -> None:
    """Note something that may be a mistake, and warn of it."""
    log.notes.append(note)
    warnings.warn(f"In this history, {note}.", MetaKeLWarning, stacklevel=4)


def _history(log: _Log, found: _Encoded, column: int, objective: str, maximize: bool) -> Tasks:
    """The tasks that have results for one objective."""
    y = log.values[:, column]
    having = {key: rows[~np.isnan(y[rows])] for key, rows in found.rows.items()}
    having = {key: rows for key, rows in having.items() if len(rows)}
    unknown = [found.unknown[key] for key in having]
    lacking = Counter({f"without {objective}": int(np.isnan(y).sum())})
    return Tasks(
        pairs=[(found.X[rows], torch.from_numpy(y[rows])[:, None]) for rows in having.values()],
        names=[found.names[key] for key in having],
        space=found.space,
        objective=objective,
        maximize=maximize,
        skipped=dict(log.skipped + lacking),
        notes=list(dict.fromkeys(note for table in log.finished for note in table.notes)),
        bad=[found.stopped.points(key, found.X[found.rows[key]]) for key in having],
        unknown=unknown if any(unknown) else (),
    )


def _report_unfinished(skipped: Counter[str], used: int) -> None:
    counts = ", ".join(f"{count} {state}" for state, count in skipped.items())
    if used:
        message = (
            f"Left out of the results: {counts}. {used} of these trials are used to mark bad "
            "settings; --count-as-bad (count_as_bad=) changes that."
        )
        warnings.warn(message, MetaKeLWarning, stacklevel=3)
    elif skipped:
        warnings.warn(f"Left out trials: {counts}.", MetaKeLWarning, stacklevel=3)


def _check_units(tables: Sequence[Table], names: Sequence[str]) -> None:
    for name in names:
        found = [
            column for table in tables if (column := table.find(name)) and split_unit(column)[1]
        ]
        for table in tables if found else []:
            table.find(found[0])  # raises for another unit
