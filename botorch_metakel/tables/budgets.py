"""Runs that were logged step by step, and results that were taken too early to be compared."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from botorch_metakel.errors import Question
from botorch_metakel.tables import numbers
from botorch_metakel.tables.layout import column_key
from botorch_metakel.tables.owners import owners_of
from botorch_metakel.tables.table import AUTO, Block, Table, is_blank
from botorch_metakel.trials.states import DONE, PRUNED

LATER_STEP = "a later step of the same trial is used"
# In a log of steps, this share of the runs have several rows, and this share miss no step.
_CONTINUING = 0.4
_UNBROKEN = 0.9
# The keys of a column that counts a run's steps; of one that may; and of one that names the run.
_STEP = re.compile(r"(\w+/)?(global )?(epoch|step)( #)?")
_MAYBE_STEP = re.compile(r".*\b(epoch|step|iter|iteration|round)s?\b.*")
_RUN = re.compile(r"(run|trial|job)( (id|no\.?|number|index|name))?")
_REPEAT = re.compile(r"seed|fold|replicate")


def may_count_steps(table: Table, name: str) -> bool:
    """Whether a column is named like a run's steps, and its values are evenly spaced."""
    ids = [cells for other, cells in table.cells.items() if _RUN.fullmatch(column_key(other))]
    runs_continue = any(pd.Series(cells).duplicated().mean() >= _CONTINUING for cells in ids)
    key = column_key(name)
    is_named = _STEP.fullmatch(key) or key in ("iter", "iteration")
    if not (is_named or (runs_continue and _MAYBE_STEP.fullmatch(key))):
        return False
    gaps = np.diff(np.unique(pd.Series(numbers.parse(table, name).values).dropna()))
    return len(gaps) > 1 and gaps[0] >= 1 and bool((gaps == gaps[0]).mean() >= _UNBROKEN)


def last_steps(
    table: Table,
    objectives: Sequence[str],
    parameters: Sequence[str],
    task: str | None,
    may_ask: bool = True,
) -> Table:
    """Each run's last row with a result, in the blocks that have a row for every step."""
    earlier = np.zeros(len(table), dtype=bool)
    for block, span in table.spans():
        if (log := _step_log(table, block, span, parameters, task)) is None:
            continue
        if not log.is_sure:
            doubt = f"{log.column!r} may count a run's steps. If it counts repeats, answer none."
            table.questions += [Question(doubt, "budget", log.column)] if may_ask else []
            continue
        block.steps, runs = log.column, log.runs
        reported = np.zeros(len(runs), dtype=bool)
        for column in filter(None, map(table.find, objectives)):
            reported |= [not is_blank(cell) for cell in table.cells[column][span]]
        steps = numbers.parse(table, table.require(log.column, "budget")).values[span]
        order = np.lexsort([np.nan_to_num(steps, nan=-np.inf), reported])
        earlier[span.start + order] = runs.iloc[order].duplicated(keep="last")
    table.leave_out(earlier, LATER_STEP)
    return table.select(~earlier)


class _StepLog(NamedTuple):
    """A block that has several rows for each run.

    Attributes:
        column: What counts the steps.
        runs: For each row, what tells its run from the others.
        is_sure: Whether the column cannot count repeats instead.
    """

    column: str
    runs: pd.DataFrame
    is_sure: bool = True


def _step_log(
    table: Table, block: Block, span: slice, parameters: Sequence[str], task: str | None
) -> _StepLog | None:
    if block.export and block.export.trial and block.export.budget:
        return _StepLog(block.export.budget, pd.DataFrame(block.cells[block.export.trial]))
    budget = table.answers.budget
    known = set(map(column_key, [*parameters, *block.declared]))
    keys = {name: column_key(name) for name in block.cells}
    settings = [name for name, key in keys.items() if key in known]
    named = _MAYBE_STEP if budget == AUTO else re.compile(re.escape(column_key(budget or "")))
    counters = [name for name, key in keys.items() if named.fullmatch(key) and key not in known]
    # Without the settings, a run's steps cannot be told from an optimiser's trials.
    if not (budget and counters and settings):
        return None
    frame = pd.DataFrame(block.cells)
    ids = [name for name, key in keys.items() if _RUN.fullmatch(key)]
    own = [n for n, key in keys.items() if key == column_key(task or "") or _REPEAT.fullmatch(key)]
    if ids:  # A setting may follow a schedule, as long as some other one stays.
        stays = frame.groupby([*own, *ids], dropna=False)[settings].nunique().max() <= 1
        settings = [name for name in settings if stays[name] and frame[name].nunique() > 1]
    run = frame.groupby([*own, *ids, *settings], dropna=False, sort=False).ngroup()
    steps = pd.Series(numbers.parse(table, table.require(counters[0], "budget")).values[span])
    places = steps.rank(method="dense").groupby(run)
    is_unbroken = (places.max() == places.nunique()).mean() >= _UNBROKEN
    if not (settings and is_unbroken and (places.nunique() > 1).mean() >= _CONTINUING):
        return None
    repeat = run.groupby([run, steps], dropna=False).cumcount()
    is_sure = bool(budget != AUTO or ids or _STEP.fullmatch(keys[counters[0]]))
    return _StepLog(counters[0], pd.DataFrame({"run": run, "repeat": repeat}), is_sure)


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
