"""A new task's results or candidates, read against a known space."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from botorch_metakel.prior.limits import Limits
from botorch_metakel.space import Space
from botorch_metakel.space.names import same_unit, split_unit
from botorch_metakel.tables import budgets, cells, measurements, numbers, points
from botorch_metakel.tables.layout import Known
from botorch_metakel.tables.owners import owners_of
from botorch_metakel.tables.sources import Opener, Source
from botorch_metakel.tables.table import Answers, Table
from botorch_metakel.trials.tasks import TASK, LeftOut

# In a symbol or a formula, unlike a word, the case may be all that tells two things apart.
_FORMULA = re.compile(r"[A-Za-z]{1,2}|[A-Za-z]\S*\d\S*")


@dataclass
class Rows:
    """A new task's results or candidates.

    Attributes:
        where: What errors call them.
        parameters: Their parameters, as numbers and labels.
        source: The rows to hand back: the user's own, or a file's with these parameters.
        values: Their results: `n` for one objective, and `n x m` for a list of them.
        states: Whether each is complete, pending, failed, pruned or lost.
        left_out: The source's other rows, each with its place and the reason.
        notes: What else the reader decided or passed over.
        sems: The results' `n x m` standard errors, NaN where one lacks; or None.
        costs: What each of the `n` has spent, NaN where that is not known; or None.
    """

    where: str
    parameters: pd.DataFrame
    source: pd.DataFrame
    values: np.ndarray
    states: np.ndarray
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sems: np.ndarray | None = None
    costs: np.ndarray | None = None

    @property
    def outcomes(self) -> np.ndarray:
        """`values` as `n x m`, also for one objective."""
        return self.values if self.values.ndim > 1 else self.values[:, None]


def open_rows(
    source: Source,
    space: Space,
    objectives: Sequence[str],
    called: str,
    encoding: str | None,
    decimal: str | None,
    answers: Mapping[str, Any] | None,
) -> Table:
    """The one table of a source that has a space's columns."""
    known = Known.of(objectives, space.parameters)
    opener = Opener(known, objectives or space.names, encoding, decimal, Answers(**answers or {}))
    return opener.one(source, called)


def read_rows(
    source: Source,
    space: Space,
    objective: str | Sequence[str] | None = None,
    *,
    called: str = "the table",
    encoding: str | None = None,
    decimal: str | None = None,
    task: str | None = None,
    units: Mapping[str, str] | None = None,
    sems: Sequence[str | None] = (),
    limits: Sequence[Limits] = (),
    cost: str | None = None,
    answers: Mapping[str, Any] | None = None,
) -> Rows:
    """Read one table of a new task, as leniently as `read_tasks` reads past ones.

    Args:
        source: A DataFrame or a file.
        space: The parameters. Labels and numbers beyond it are read too.
        objective: The column of results, or several. A row is complete if it has any of them.
        called: What errors call a DataFrame.
        encoding: As for `read_tasks`.
        decimal: As for `read_tasks`.
        task: What the history called its column of tasks. There must be only one task here.
        units: By column, the unit that the history's cells had. These must not have another.
        sems: For each objective, the column of its standard errors, which the table may lack.
        limits: For each objective, the values that it can take.
        cost: The column of what each trial spent, which the table may lack.
        answers: Those of the history's `Tasks`.
    """
    objectives = [objective] if isinstance(objective, str) else list(objective or [])
    table = open_rows(source, space, objectives, called, encoding, decimal, answers)
    values = np.zeros(0)
    states = np.zeros(0, dtype=object)
    errors = costs = None
    if objectives:
        _check_one_task(table, [name for name in (task, TASK) if name and name not in space.names])
        # A campaign's rounds are repeats unless the history's answers say otherwise.
        table = budgets.last_steps(table, objectives, space.names, None, may_ask=False)
        values, states = cells.results(table, objectives, "results", limits)
        errors = measurements.standard_errors(table, sems, values)
        if cost and (column := table.find(cost)):
            costs = measurements.costs(table, column)
        states = budgets.mark_short_runs(table, states, budgets.column_of(table, space.names), None)
        values = values[:, 0] if isinstance(objective, str) else values
    for parameter in space:
        if not (parameter.active_when or parameter.has_default):
            table.require(parameter.name, "parameter")
    named = [*objectives, *sems, task, TASK, cost]
    points.check_renamed(table, space, [name and table.find(name) for name in named])
    parameters = points.parameter_cells(table, space)
    if not table.answers.merge_spellings:
        _check_cases(table, space)
    if not (objectives or isinstance(source, pd.DataFrame)):
        _check_digits(table, space)
    if table.problems or not space.encodable(parameters).all():
        points.encode(table, parameters, space.widened(parameters))
    in_names = {name: split_unit(name)[1] for name in [*space.names, *objectives]}
    _check_units(table, {**in_names, **(units or {})})

    used = [table.find(name) for name in space.names]
    is_frame = isinstance(source, pd.DataFrame) and len(source) == len(table)
    parameters.index = source.index if is_frame else pd.Index(_row_names(table))  # type: ignore[union-attr]
    if not is_frame:
        rest = {name: column for name, column in table.cells.items() if name not in used}
        plain = parameters.astype({p.name: object for p in space if p.is_label})
        source = pd.concat([plain, pd.DataFrame(rest, parameters.index)], axis=1)
    return Rows(
        table.where, parameters, source, values, states, table.left_out, table.notes, errors, costs
    )


def _row_names(table: Table) -> Sequence[object] | np.ndarray:
    """The rows' numbers, with their sheets if there are several."""
    if len({block.sheet for block in table.blocks}) < 2:
        return table.rows
    places = zip(table.rows, table.origin, strict=True)
    return [f"{row} of {table.blocks[index].sheet}" for row, index in places]


def _check_cases(table: Table, space: Space) -> None:
    """Complain of a formula such as CO in a table that also has the choice Co."""
    for parameter in (p for p in space if p.is_label and table.find(p.name)):
        column = table.require(parameter.name, "parameter")
        labels = cells.labels(table, column)
        used = set(labels.categories)
        exact = {str(c).lower(): c for c in parameter.choices if c in used}
        for label in used.difference(parameter.choices):
            if str(label).lower() in exact and _FORMULA.fullmatch(str(label)):
                remedy = "Spell them alike, or if they differ, list both in a --space (prior.over)."
                problem = f"only its case is not that of {exact[str(label).lower()]!r}. {remedy}"
                table.complain(np.asarray(labels == label), column, problem)


def _check_digits(table: Table, space: Space) -> None:
    """Complain of whole numbers that would not come back as they were written."""
    for column in filter(None, (table.find(p.name) for p in space if p.type == "int")):
        lossy = abs(numbers.parse(table, column).values) >= 2**53
        texts = map(str, table.cells[column][lossy])
        lossy[lossy] = [text.isdigit() and int(text) != float(text) for text in texts]
        table.complain(lossy, column, "a number has at most 15 digits. Make the parameter a label.")


def _check_one_task(table: Table, names: list[str]) -> None:
    for name in names:
        if table.find(name) and (count := len(owners_of(table, name).names)) > 1:
            raise ValueError(
                f"{table.where} holds {count} tasks in its column {name!r}. Keep only the new "
                "task's rows."
            )


def _check_units(table: Table, units: Mapping[str, str]) -> None:
    for name, unit in units.items():
        column = table.find(name)
        written = column and (table.units.get(column) or table.unit(column))
        # Priors up to format 3 kept their units in lower case.
        if written and unit and not (same_unit(written, unit) or written.lower() == unit):
            raise ValueError(
                f"In {table.where}, {name!r} is in {written!r}, but the history's is in {unit!r}. "
                "Convert the column."
            )
