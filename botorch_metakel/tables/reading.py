"""From tables to past tasks, and to a new task's rows."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.space import Space, text_key
from botorch_metakel.tables import budgets, cells, exports, unfinished
from botorch_metakel.tables.inference import infer_space
from botorch_metakel.tables.sources import Source, Sources, open_tables
from botorch_metakel.tables.table import Table, split_unit
from botorch_metakel.tasks import Tasks


def read_tasks(
    source: Sources,
    *,
    task: str | None = None,
    objective: str | None = None,
    maximize: bool = True,
    space: Space | None = None,
    parameters: Sequence[str] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    count_as_bad: Collection[str] = unfinished.STOPPED,
    budget: str | None = budgets.AUTO,
) -> Tasks:
    """Read past tasks from tables. Print the result to see the space and what was left out.

    docs/files.md lists the formats and exports that it knows, and how it reads messy files.

    Args:
        source: A DataFrame, a file or a folder, or a list or dict of these.
        task: The column that says which task a row is from. Without it a column named "task" is
            used, and failing that each file, sheet or DataFrame is a task.
        objective: The column of results. The default is "y", "value" or "mean_test_score".
        maximize: Whether larger results are better.
        space: The parameters. If not given, it is inferred from the values.
        parameters: The columns to infer it from, where that is unclear.
        encoding: Of text files, if the guess is wrong.
        decimal: "." or ",", if a file leaves that ambiguous.
        count_as_bad: Which trials without a result mark bad settings: "pruned", "failed", both or
            neither. Leave "failed" out if failures have nothing to do with the settings.
        budget: The column that says how long each trial ran, such as its epochs. A result below
            its task's largest budget counts as pruned. By default this is Ray Tune's
            `training_iteration` or scikit-learn's `n_resources`. None compares all results.

    Returns:
        The tasks, in the order of their names.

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
    bad_states = unfinished.check_states(count_as_bad)
    names = list(space.names if space else parameters or [])
    goals = [objective] if objective else exports.DEFAULT_OBJECTIVES
    tables = open_tables(source, [*goals, *names, task or "task"], encoding, decimal, "the table")
    objective = objective or next((name for name in goals if tables[0].find(name)), goals[0])
    if task is None and "task" not in [*names, objective] and all(t.find("task") for t in tables):
        task = "task"
    if clash := {objective, task} & set(names):
        raise ValueError(
            f"{clash.pop()!r} is the objective or the task, so it cannot be a parameter."
        )
    for table in tables:
        table.require(objective, "objective")
        exports.prepare(table)
    _check_units(tables, [objective, *names])
    outcomes = [cells.outcomes(table, table.require(objective, "objective")) for table in tables]
    states = budgets.mark_short_runs(tables, [state for _, state in outcomes], budget, task, names)
    skipped = Counter(name for state in states for name in state[state != cells.DONE])
    stopped_tables = _rows_in(tables, states, bad_states)
    pruned_tables = _rows_in(tables, states, list({cells.PRUNED} & set(bad_states)))
    results = []
    for table, (values, _), state in zip(tables, outcomes, states, strict=True):
        done = state == cells.DONE
        if not done.any():
            table.notes.append(f"{table.where} has no finished trial")
        table.frame = table.frame[done]
        results.append(values[done])
    if not any(map(len, results)):
        raise ValueError(f"No row of {tables[0].where} has a finished result in {objective!r}.")
    owners = pd.Series(np.concatenate([_owners(table, task) for table in tables]))
    inferred = space is None
    if space is None:
        names = names or exports.parameter_names(tables, task, objective)
        _check_units(tables, names)
        space = _infer(tables, pruned_tables, names, keep_constants=parameters is not None)
    stopped = None
    if stopped_tables:
        stopped = unfinished.read_stopped(stopped_tables, space, task)
        if inferred:  # a label that always failed is a choice too, and a bad one
            words = [p.name for p in space if any(isinstance(c, str) for c in p.choices)]
            space = space.widened(stopped.parameters[words])
        usable = space.encodable(stopped.parameters)
        stopped = unfinished.Stopped(stopped.parameters[usable], stopped.tasks[usable])

    points = [space.encode(_parameters(table, space), table.where) for table in tables]
    for table, X in zip(tables, points, strict=True):
        if place := outside(space, X, table.frame.index):
            warnings.warn(
                f"In {table.where}, {place}. The row is kept.", MetaKeLWarning, stacklevel=2
            )
    X, Y = torch.cat(points), torch.from_numpy(np.concatenate(results))[:, None]
    keys = {name: text_key(name) for name in owners.unique()}
    groups = owners.groupby(owners.map(keys), sort=True).indices.values()
    if len(groups) < len(keys):
        tables[0].notes.append(
            f"{len(keys)} spellings of task names were read as {len(groups)} tasks"
        )
    if task is None and len(groups) == 1:
        tables[0].notes.append("all rows are one task; name a column of tasks with --task (task=)")
    pairs = [(X[rows], Y[rows]) for rows in groups]
    task_names = [owners[rows[0]] for rows in groups]
    bad = []
    if stopped is not None:
        bad = [
            stopped.points(space, keys[name], finished)
            for name, (finished, _) in zip(task_names, pairs, strict=True)
        ]
    _report_unfinished(skipped, sum(map(len, bad)))
    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    return Tasks(pairs, task_names, space, objective, maximize, inferred, dict(skipped), notes, bad)


def _rows_in(
    tables: Sequence[Table], states: Sequence[np.ndarray], wanted: list[str]
) -> list[Table]:
    """The parts of the tables whose trials are in the wanted states."""
    masks = [np.isin(state, wanted) for state in states]
    pairs = zip(tables, masks, strict=True)
    return [replace(table, frame=table.frame[mask]) for table, mask in pairs if mask.any()]


def _infer(
    tables: list[Table], pruned: list[Table], names: Sequence[str], keep_constants: bool
) -> Space:
    """The space of the finished and the pruned trials, since survivors show only a part of it.

    A pruned trial may have stopped before it had all its parameters. Only finished ones count then.
    """
    if pruned:
        trial = [replace(table, notes=[]) for table in [*tables, *pruned]]
        with suppress(ValueError):
            space = infer_space(trial, names, keep_constants)
            if all(space.encodable(_parameters(table, space)).all() for table in trial):
                tables[0].notes.extend(trial[0].notes)
                return space
    return infer_space(tables, names, keep_constants)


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


def _owners(table: Table, task: str | None) -> np.ndarray:
    if task is None:
        return np.full(len(table.frame), table.name, dtype=object)
    column = table.require(task, "task")
    codes, names = pd.factorize(cells.labels(table, column))
    if (codes < 0).any():
        raise table.error(int(codes.argmin()), column, "every row needs its task. Fill it down.")
    return np.array([" ".join(str(name).split()) for name in names], dtype=object)[codes]


def _parameters(table: Table, space: Space) -> pd.DataFrame:
    """The parameters' columns as numbers and labels, under the space's names."""
    columns = {}
    for p in space:
        column = table.find(p.name) if p.active_when else table.require(p.name, "parameter")
        if column is None:
            columns[p.name] = np.full(len(table.frame), np.nan)
        else:
            columns[p.name] = np.asarray(
                (cells.labels if p.is_label else cells.numbers)(table, column)
            )
    return pd.DataFrame(columns, index=table.frame.index)


def outside(space: Space, X: Tensor, rows: pd.Index) -> str | None:
    """Describe the first number that lies outside the space's bounds, if any does."""
    low, high = space.bounds
    slack = 1e-6 * (high - low)
    numeric = torch.tensor([not p.is_label for p in space])
    for row, i in (numeric & ((low - slack > X) | (high + slack < X))).nonzero()[:1].tolist():
        return f"row {rows[row]} has {X[row, i].item():.6g}, outside {space.parameters[i]}"
    return None


@dataclass
class Rows:
    """A new task's results or candidates.

    Attributes:
        where: What errors call them.
        parameters: Their parameters, as numbers and labels.
        source: The rows to hand back: the user's own, or a file's with these parameters.
        values: Their results, if an objective was asked for.
        states: Whether each is complete, pending, failed or pruned.
    """

    where: str
    parameters: pd.DataFrame
    source: pd.DataFrame
    values: np.ndarray
    states: np.ndarray


def read_rows(
    source: Source,
    space: Space,
    objective: str | None = None,
    *,
    called: str = "the table",
    encoding: str | None = None,
    decimal: str | None = None,
) -> Rows:
    """Read one table of a new task, as leniently as `read_tasks` reads past ones."""
    table, *others = open_tables(source, [*space.names, objective or ""], encoding, decimal, called)
    if others:
        raise ValueError(f"Expected one table, but there is {others[0].where} too. Keep only one.")
    values, states = np.zeros(0), np.zeros(0, dtype=object)
    if objective is not None:
        task = None if "task" in space.names else table.find("task")
        if task and (count := cells.labels(table, task).nunique()) > 1:
            raise ValueError(f"{table.where} holds {count} tasks. Keep only the new task's rows.")
        exports.prepare(table)
        values, states = cells.outcomes(table, table.require(objective, "results"))
        (states,) = budgets.mark_short_runs([table], [states], budgets.AUTO, None, space.names)
    parameters = _parameters(table, space)
    if isinstance(source, pd.DataFrame):
        return Rows(table.where, parameters, source, values, states)
    rest = table.frame.drop(
        columns=[column for name in space.names if (column := table.find(name))]
    )
    return Rows(table.where, parameters, pd.concat([parameters, rest], axis=1), values, states)
