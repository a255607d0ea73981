"""Results that were taken too early to be compared with the others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from botorch_metakel.tables import numbers
from botorch_metakel.tables.points import task_codes
from botorch_metakel.tables.table import Table
from botorch_metakel.trials.states import DONE, PRUNED

# Stands for the column of budgets that an exporter implies.
AUTO = "auto"


def last_steps(table: Table) -> Table:
    """Each trial's last row, in the blocks of an export that has a row for every step."""
    earlier = np.zeros(len(table), dtype=bool)
    for block, span in table.spans():
        if block.export and block.export.trial and block.export.budget:
            steps = numbers.parse(table, table.require(block.export.budget, "budget")).values[span]
            order = np.argsort(steps, kind="stable")
            trials = pd.Series(table.cells[table.require(block.export.trial, "trial")][span][order])
            earlier[span.start + order] = trials.duplicated(keep="last")
    table.leave_out(earlier, "a later step of the same trial is used")
    return table.select(~earlier)


def column_of(table: Table, budget: str | None, parameters: Sequence[str]) -> str | None:
    """The column of budgets: the user's, or the one that an export implies."""
    if budget != AUTO:
        if budget in parameters:
            raise ValueError(f"{budget!r} is the budget, so it cannot be a parameter.")
        return budget and table.require(budget, "budget")
    implied = [block.export.budget for block in table.blocks if block.export]
    return next((name for name in implied if name and name not in parameters), None)


def mark_short_runs(
    table: Table, states: np.ndarray, column: str | None, task: str | None, implied: bool
) -> np.ndarray:
    """The states, with each result below its task's largest budget as a pruned trial.

    If the column is `implied` by an export of steps, trials may have had lengths of their own.
    """
    if column is None:
        return states
    done = (states == DONE) & table.has(column)
    spent = np.where(done, numbers.parse(table, column).values, np.nan)
    table.complain(done & np.isnan(spent), column, "a result needs a number as its budget.")
    owners = task_codes(table, task)[0]
    full = pd.Series(spent).groupby(owners).transform("max").to_numpy(copy=True)
    for block, span in table.spans():
        if not (implied and block.export and block.export.trial and done[span].any()):
            continue
        planned = _planned(table, block.declared, span, spent[span])
        if planned is not None:
            full[span] = planned
        elif _ran_to_convergence(spent[span][done[span]]):
            full[span] = 0
            table.notes.append(
                f"trials of {block.where} differ in length and are taken to have converged; if "
                f"they were cut short, give --budget-column {column} (budget=)"
            )
    short = spent < full
    if short.any():
        table.notes.append(
            f"results below their full {column} count as pruned; if they are comparable, give "
            "--budget-column none (budget=None)"
        )
    return np.where(short, PRUNED, states)


def _ran_to_convergence(lengths: np.ndarray) -> bool:
    """Whether trials chose their own lengths.

    A scheduler would have let several of them finish, or stopped many at the same rungs.
    """
    counts = np.unique(lengths, return_counts=True)[1]
    one_longest = counts[-1] == 1
    mostly_different = len(counts) > len(lengths) / 2
    return bool(len(lengths) > 1 and one_longest and mostly_different)


def _planned(table: Table, names: list[str], span: slice, spent: np.ndarray) -> np.ndarray | None:
    """The parameter that set the trials' lengths: most of them met it, and none exceeded it."""
    for name in names:
        plan = numbers.parse(table, table.require(name, "parameter")).values[span]
        if (spent == plan)[~np.isnan(spent)].mean() > 0.5 and not (spent > plan).any():
            return plan
    return None
