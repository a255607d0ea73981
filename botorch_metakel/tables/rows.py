"""A new task's results or candidates, read against a known space."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from botorch_metakel.space import Space
from botorch_metakel.tables import budgets, cells, exports
from botorch_metakel.tables.points import parameter_cells
from botorch_metakel.tables.sources import Source, open_tables


@dataclass
class Rows:
    """A new task's results or candidates.

    Attributes:
        where: What errors call them.
        parameters: Their parameters, as numbers and labels.
        source: The rows to hand back: the user's own, or a file's with these parameters.
        values: Their results: `n` for one objective, and `n x m` for a list of them.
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
    objective: str | Sequence[str] | None = None,
    *,
    called: str = "the table",
    encoding: str | None = None,
    decimal: str | None = None,
) -> Rows:
    """Read one table of a new task, as leniently as `read_tasks` reads past ones.

    With several objectives, a row is complete if it has any of them.
    """
    objectives = [objective] if isinstance(objective, str) else list(objective or [])
    table, *others = open_tables(source, [*space.names, *objectives], encoding, decimal, called)
    if others:
        raise ValueError(f"Expected one table, but there is {others[0].where} too. Keep only one.")
    values = np.zeros(0)
    states = np.zeros(0, dtype=object)
    if objectives:
        task = None if "task" in space.names else table.find("task")
        if task and (count := cells.labels(table, task).nunique()) > 1:
            raise ValueError(f"{table.where} holds {count} tasks. Keep only the new task's rows.")
        exports.prepare(table)
        values, states = cells.results(table, objectives, "results")
        (states,) = budgets.mark_short_runs([table], [states], budgets.AUTO, None, space.names)
        values = values[:, 0] if isinstance(objective, str) else values
    for parameter in space:
        if not (parameter.active_when or parameter.has_default):
            table.require(parameter.name, "parameter")
    parameters = parameter_cells(table, space)
    if isinstance(source, pd.DataFrame):
        return Rows(table.where, parameters, source, values, states)
    used = [column for name in space.names if (column := table.find(name))]
    rest = table.frame.drop(columns=used)
    return Rows(table.where, parameters, pd.concat([parameters, rest], axis=1), values, states)
