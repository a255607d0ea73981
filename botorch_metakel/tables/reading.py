"""From tables to past tasks."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, overload

import numpy as np

from botorch_metakel.notes import entry_point, warn
from botorch_metakel.prior.limits import Limits
from botorch_metakel.space import Space
from botorch_metakel.space.matching import new_names
from botorch_metakel.space.names import split_unit
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import budgets, cells, exports, layout, measurements, owners, points
from botorch_metakel.tables import descriptors as describing
from botorch_metakel.tables.past_trials import PastTable
from botorch_metakel.tables.roles import DEFAULT_OBJECTIVES, Roles
from botorch_metakel.tables.sources import Opener, Source, Sources
from botorch_metakel.tables.table import AUTO, Answers, Table
from botorch_metakel.trials.history import learned_from, to_tasks
from botorch_metakel.trials.states import STOPPED, check_states
from botorch_metakel.trials.tasks import TASK, Tasks
from botorch_metakel.trials.trials import Trials


@overload
def read_tasks(source: Sources, *, objective: str | None = None, **options: Any) -> Tasks: ...
@overload
def read_tasks(source: Sources, *, objective: list[str], **options: Any) -> list[Tasks]: ...


@entry_point  # type: ignore[misc]
def read_tasks(
    source: Sources,
    *,
    task: str | None = None,
    objective: str | list[str] | None = None,
    maximize: bool | Sequence[bool] | None = None,
    space: Space | None = None,
    parameters: Sequence[str] | None = None,
    descriptors: Mapping[str, Source] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    count_as_bad: Collection[str] = STOPPED,
    budget: str | None = AUTO,
    sem: str | Sequence[str | None] | None = None,
    limits: Sequence[Any] | None = None,
    cost: str | None = None,
    time: str | None = None,
    rename: Mapping[str, str] | None = None,
    join_plates: bool | None = None,
    merge_spellings: bool | None = None,
) -> Tasks | list[Tasks]:
    """Read past tasks from tables. Print the result to see the space and what was left out.

    docs/files.md lists the formats and exports that it knows, and how it reads messy files. What
    has more than one reading is asked about, in one `ValueError` that names the options to give.

    Args:
        source: A DataFrame, a file or a folder, or a list or dict of these.
        task: The column that says which task a row is from. Without it a column named "task" is
            used. A file, sheet or DataFrame that lacks the column is one task.
        objective: The column of results. The default is an export's own, or else "y". With a list
            of columns, there is one history for each, and a row may lack some of them.
        maximize: Whether larger results are better. For several objectives, a list. By default
            they are, unless the column is named like a loss. A name that leaves a doubt, such as
            "time" or an Optuna export's "value", needs this to be said.
        space: The parameters. If not given, it is inferred from the values. A task may lack a
            parameter, which then has its default or is unknown, and may have further labels.
        parameters: The columns to infer it from, where that is unclear.
        descriptors: For a categorical parameter or for the task, by the column's name, a table
            with a row for each label or task. Labels that only it has join an inferred space.
        encoding: Of text files that are neither Unicode nor Western.
        decimal: "." or ",", if a file leaves that ambiguous.
        count_as_bad: Which trials without a result mark bad settings: "pruned", "failed", both or
            neither. Leave "failed" out if failures have nothing to do with the settings.
        budget: The column that says how long each trial ran, such as its epochs. A result below
            its task's largest budget counts as pruned. By default this is the column
            of steps in a log of them, or scikit-learn's `n_resources`. None compares all rows.
        sem: The column of the results' standard errors, in which a cell may be empty. A new task's
            results may then have it too. For several objectives, a list with None where one lacks.
        limits: As for `meta_learn`; for several objectives, a list of such pairs. With them "trace"
            and "n.d." can be read, and a result outside them is named by its row.
        cost: The column of what each trial spent, such as its seconds, in which a cell may be
            empty. The prior then models the cost too, and a search seeks the most gain for it.
        time: The column of dates or numbers that say when each task ran. The history then shows
            whether newer tasks should count more. Without it, no order of tasks means anything.
        rename: By a parameter's old name, its new one. A space's `aliases` count too.
        join_plates: Whether files or sheets such as "Plate 1" and "Plate 2" are one task.
        merge_spellings: Whether labels or tasks such as "DMF" and "dmf" are one, and labels such as
            "NMP" and "NMP (5)".

    Returns:
        The tasks, in the order of their names; or such a history for each of a list of objectives.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"task": list("aabb"), "C": [1, 3, 2, 5], "y": [0.1, 0.4, 2, 3]})
        >>> read_tasks(frame)
        2 tasks of 2 rows, maximising y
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
    bad_states = check_states(count_as_bad)
    names = list(space.names if space else parameters or [])
    implied = [export.objective for export in exports.EXPORTS if export.objective]
    needed = objectives or [*DEFAULT_OBJECTIVES, *implied]
    renamed = new_names(rename, space)
    known = layout.Known.of(
        [*needed, *names, *renamed, task or TASK], space.parameters if space else ()
    )
    answers = Answers(encoding, decimal, budget, merge_spellings)
    opener = Opener(known, needed, encoding, decimal, answers, renamed)
    table = opener.table(source, "the table")
    if unseen := sorted(set(rename or {}) - opener.renamed):
        warn(f"rename names {listing(unseen)}, which no table has.")
    if opener.hidden:
        table.notes.append(f"hidden, so not read: {listing(opener.hidden)}")
    sems = _for_each("sem", sem, objectives, several)
    roles = Roles(objectives, task, names, sems, cost, time).with_defaults(table)
    objectives, task = roles.objectives, roles.task
    directions = _directions(maximize, table, objectives)
    ends = [Limits.parse(stated) for stated in _for_each("limits", limits, objectives, several)]
    table = owners.without_copies(table, objectives[0])
    owners.settle_tasks(table, task, join_plates)
    table = budgets.last_steps(table, objectives, names, task)
    costs = measurements.costs(table, table.require(cost, "cost")) if cost else None
    times = measurements.times(table, table.require(time, "time")) if time else None
    for name in filter(None, sems):
        table.require(name, "standard errors")
    if budget and budget != AUTO:
        table.require(budget, "budget")

    values, states = cells.results(table, objectives, "objective", ends)
    errors = measurements.standard_errors(table, sems, values)
    states = budgets.mark_short_runs(table, states, budgets.column_of(table, names), task)
    history = PastTable(table, task, states, bad_states)
    for name, column in zip(objectives, values[history.done].T, strict=True):
        if np.isnan(column).all():
            table.check()
            raise ValueError(f"No row of {table.where} has a finished result in {name!r}.")

    roles = roles.with_parameters(history.finished)
    names = roles.parameters
    if space is not None and parameters is None:
        points.check_renamed(table, space, roles.columns(table))
    answers = answers._replace(ignored=roles.unused(table))
    history_space = space or history.infer(names, keep_constants=parameters is not None)
    history_space = tried = history.with_further_labels(history_space, inferred=space is None)
    described = describing.attach(
        descriptors or {}, history_space, task, table.notes, encoding, decimal
    )
    if space is None:
        history_space = describing.with_described_labels(history_space, described, table.notes)
    X = history.points(history_space)
    trials = Trials.of(X, values, states, sems=errors, costs=costs, feasible=cells.feasible(table))
    kept = learned_from(trials, history.owners, bad_states)
    for key, rows in described.items():
        describing.check_coverage(key, rows, history.names if key == TASK else tried[key].choices)

    fields: dict[str, Any] = {
        "notes": list(dict.fromkeys(table.notes)),
        "descriptors": described,
        "inferred": space is None,
        "wanted": None if space in (None, history_space) else space,
        "task": task,
        "answers": answers._asdict(),
        "cost": _with_unit(table, cost) if cost else Tasks.cost,
        "units": {
            name: table.units[column_name]
            for name in [*names, *objectives, *([cost] if cost else [])]
            if (column_name := table.find(name)) in table.units
        },
    }
    if time and times is not None:
        fields["times"] = measurements.starts(times, history.owners, history.names, time)
    histories = [
        to_tasks(
            trials,
            history.owners,
            history.names,
            kept,
            column=j,
            space=history_space,
            objective=name,
            maximize=directions[j],
            sem=sems[j],
            left_out=history.left_out(kept, name, values[:, j]),
            **fields,
        )
        for j, name in enumerate(_with_unit(table, name) for name in objectives)
    ]
    if cost and not histories[0].costs:
        raise ValueError(f"No trial of {table.where} has a cost above zero in {cost!r}.")
    return histories if several else histories[0]


def _directions(
    maximize: bool | Sequence[bool] | None, table: Table, objectives: list[str]
) -> list[bool | None]:
    """Each objective's direction, or None where its name is to decide."""
    count = len(objectives)
    if maximize is None and count == 1:
        return [_exported_direction(table, objectives[0])]
    if isinstance(maximize, list | tuple) and len(maximize) == count:
        return [bool(larger) for larger in maximize]
    if count > 1 or isinstance(maximize, list | tuple):
        raise ValueError(
            f"maximize must say for each of the {count} objectives whether more is better, such "
            f"as [True, False]; got {maximize!r}."
        )
    return [bool(maximize)]


def _exported_direction(table: Table, objective: str) -> bool | None:
    """What a tool's export says of the direction of its own objective."""
    for export in (block.export for block in table.blocks if block.export):
        if export.minimizes and export.objective == objective:
            return False
        if export.nameless and re.fullmatch(export.nameless, objective, re.IGNORECASE):
            raise ValueError(
                f"{table.where} is an export of {export.tool}, which does not say whether more "
                f"{objective!r} is better, or less. Say so with maximize=True or maximize=False."
            )
    return None


def _for_each(option: str, given: Any, objectives: list[str], several: bool) -> list[Any]:
    """An option's value for each objective."""
    if given is None or not several:
        return [given] * max(len(objectives), 1)
    if not isinstance(given, list | tuple) or len(given) != len(objectives):
        raise ValueError(
            f"{option} must be a list with an entry, or None, for each of {objectives}; got "
            f"{given!r}."
        )
    return list(given)


def _with_unit(table: Table, name: str) -> str:
    """An objective's name. If it has no unit and its column has one, it is the column's name."""
    column = table.find(name)
    spellings = table.spellings[column].values() if column and not split_unit(name)[1] else []
    return next((spelling for spelling in spellings if split_unit(spelling)[1]), name)
