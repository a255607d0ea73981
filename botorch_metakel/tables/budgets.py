"""Results that were taken too early to be compared with the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from botorch_metakel.tables import cells
from botorch_metakel.tables.points import task_keys
from botorch_metakel.tables.table import PREFIX, Table

# Stands for the column of budgets that an exporter implies.
AUTO = "auto"
# Ray Tune's column, and that of scikit-learn's successive halving.
_RAY = "training_iteration"
_HALVING = "n_resources"
# A table has one of them as its budget only if it has this column too.
_COMPANIONS = {_RAY: "trial_id", _HALVING: "iter"}


class _Budgets(NamedTuple):
    """One table's budgets. Rows without a result have NaN."""

    column: str
    spent: np.ndarray
    planned: np.ndarray | None  # each trial's own, if its length was a parameter


def mark_short_runs(
    tables: Sequence[Table],
    states: Sequence[np.ndarray],
    budget: str | None,
    task: str | None,
    parameters: Sequence[str],
) -> list[np.ndarray]:
    """The tables' states, with each result below its task's largest budget as a pruned trial.

    The column of budgets is then removed from its table, so that it is not taken for a parameter.
    """
    if budget in parameters and budget != AUTO:
        raise ValueError(f"{budget!r} is the budget, so it cannot be a parameter.")
    found = [
        _read(table, state == cells.DONE, budget, parameters)
        for table, state in zip(tables, states, strict=True)
    ]
    spent = [
        pd.Series(budgets.spent, task_keys(table, task))
        for table, budgets in zip(tables, found, strict=True)
        if budgets is not None
    ]
    if not spent:
        return list(states)
    largest = pd.concat(spent).groupby(level=0).max()
    marked = []
    for table, state, budgets in zip(tables, states, found, strict=True):
        if budgets is not None:
            full = budgets.planned
            if full is None:
                full = largest[task_keys(table, task)].to_numpy()
            short = budgets.spent < full
            if short.any():
                table.notes.append(
                    f"results below their full {budgets.column} count as pruned; if they are "
                    "comparable, give --budget-column none (budget=None)"
                )
            state = np.where(short, cells.PRUNED, state)
            table.frame = table.frame.drop(columns=budgets.column)
        marked.append(state)
    return marked


def _read(
    table: Table, done: np.ndarray, budget: str | None, parameters: Sequence[str]
) -> _Budgets | None:
    column = _column(table, budget, parameters)
    if column is None or not done.any():
        return None
    spent = np.where(done, cells.parse_numbers(table, column)[0], np.nan)
    if (unknown := done & np.isnan(spent)).any():
        raise table.error(int(unknown.argmax()), column, "a result needs a number as its budget.")
    if (budget, column) != (AUTO, _RAY):
        return _Budgets(column, spent, None)
    planned = _planned(table, spent, done)
    if planned is None and _ran_to_convergence(spent[done]):
        table.notes.append(
            f"trials of {table.where} differ in length and are taken to have converged; if they "
            f"were cut short, give --budget-column {column} (budget=)"
        )
        return None
    return _Budgets(column, spent, planned)


def _ran_to_convergence(lengths: np.ndarray) -> bool:
    """Whether trials chose their own lengths.

    A scheduler would have let several of them finish, or stopped many at the same rungs.
    """
    counts = np.unique(lengths, return_counts=True)[1]
    one_longest = counts[-1] == 1
    mostly_different = len(counts) > len(lengths) / 2
    return bool(len(lengths) > 1 and one_longest and mostly_different)


def _column(table: Table, budget: str | None, parameters: Sequence[str]) -> str | None:
    if budget is None:
        return None
    if budget != AUTO:
        return table.require(budget, "budget")
    for column, companion in _COMPANIONS.items():
        if {column, companion} <= set(table.frame.columns) and column not in parameters:
            return column
    return None


def _planned(table: Table, spent: np.ndarray, done: np.ndarray) -> np.ndarray | None:
    """The parameter that set the trials' lengths: most of them met it, and none exceeded it."""
    for column in filter(PREFIX.match, table.frame.columns):
        plan = pd.to_numeric(table.frame[column], errors="coerce").to_numpy(float, na_value=np.nan)
        if (spent == plan)[done].mean() > 0.5 and not (spent > plan).any():
            return plan
    return None
