"""Runs that were logged step by step, and results that were taken too early to be compared."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from botorch_metakel.tables import numbers
from botorch_metakel.tables.answers import AUTO
from botorch_metakel.tables.layout import column_key
from botorch_metakel.tables.owners import owners_of
from botorch_metakel.tables.table import Block, Table, is_blank
from botorch_metakel.trials.states import DONE, PRUNED

LATER_STEP = "a later step of the same trial is used"
# A log of steps repeats its runs, and its steps, in at least this share of its rows.
_REPEATED = 0.4
# The keys of a column that counts a run's steps, and of one that names the run.
STEP = re.compile(r"(trainer/)?(global )?(epoch|step|iteration|iter)")
_RUN = re.compile(r"(run|trial|job)( (id|no\.?|number|index|name))?|seed|fold|replicate")


def last_steps(
    table: Table, objectives: Sequence[str], parameters: Sequence[str], task: str | None
) -> Table:
    """Each run's last row with a result, in the blocks that have a row for every step."""
    earlier = np.zeros(len(table), dtype=bool)
    for block, span in table.spans():
        if (runs := _runs(block, parameters, task, table.answers.budget)) is None:
            continue
        reported = np.zeros(len(runs), dtype=bool)
        for column in filter(None, map(table.find, objectives)):
            reported |= [not is_blank(cell) for cell in table.cells[column][span]]
        steps = numbers.parse(table, table.require(block.steps or "", "budget")).values[span]
        order = np.lexsort([np.nan_to_num(steps, nan=-np.inf), reported])
        earlier[span.start + order] = runs.iloc[order].duplicated(keep="last")
    table.leave_out(earlier, LATER_STEP)
    return table.select(~earlier)


def _runs(
    block: Block, parameters: Sequence[str], task: str | None, budget: str | None
) -> pd.DataFrame | None:
    """What tells a block's runs apart, if they have several rows. This sets the block's `steps`."""
    if block.export and block.export.trial:
        block.steps = block.export.budget
        return pd.DataFrame(block.cells[block.export.trial])
    keys = {column_key(name): name for name in block.cells}
    settings = set(map(column_key, [*parameters, *block.declared]))
    counters = [name for key, name in keys.items() if STEP.fullmatch(key) and key not in settings]
    # Without the settings, a run's steps cannot be told from an optimiser's trials.
    if not counters or budget is None or settings.isdisjoint(keys):
        return None
    frame = pd.DataFrame(block.cells)
    owner = [name for key, name in keys.items() if key == column_key(task or "")]
    own = [*owner, *(name for key, name in keys.items() if key in settings or _RUN.fullmatch(key))]
    steps_recur = frame.duplicated([*owner, counters[0]]).mean() >= _REPEATED
    distinct = frame.drop_duplicates([*own, counters[0]])
    if not steps_recur or distinct.duplicated(own).mean() < _REPEATED:
        return None
    block.steps = counters[0]
    repeat = frame.groupby([*own, counters[0]], dropna=False, sort=False).cumcount()
    return frame[own].set_axis(range(len(own)), axis=1).assign(repeat=repeat)


def column_of(table: Table, parameters: Sequence[str]) -> str | None:
    """The column of budgets: the user's, or the one that the table implies."""
    budget = table.answers.budget
    if budget != AUTO:
        if budget in parameters:
            raise ValueError(f"{budget!r} is the budget, so it cannot be a parameter.")
        return budget and table.find(budget)
    implied = [block.steps or (block.export and block.export.budget) for block in table.blocks]
    return next((table.find(name) for name in implied if name and name not in parameters), None)


def mark_short_runs(
    table: Table, states: np.ndarray, column: str | None, task: str | None
) -> np.ndarray:
    """The states, with each result below its task's largest budget as a pruned trial.

    If the user did not name the column of a log of steps, trials may have had lengths of their own.
    """
    if column is None:
        return states
    done = (states == DONE) & table.has(column)
    spent = np.where(done, numbers.parse(table, column).values, np.nan)
    table.complain(done & np.isnan(spent), column, "a result needs a number as its budget.")
    owners = owners_of(table, task).codes
    full = pd.Series(spent).groupby(owners).transform("max").to_numpy(copy=True)
    for block, span in table.spans():
        if not (table.answers.budget == AUTO and block.steps and done[span].any()):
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
