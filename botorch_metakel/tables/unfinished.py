"""Past trials that gave no result: which they are, and where they lay."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from botorch_metakel.space import Space, text_key
from botorch_metakel.tables import cells
from botorch_metakel.tables.table import PREFIX, Table, is_text

STOPPED = (cells.PRUNED, cells.FAILED)
# Stands for the column of budgets that an exporter implies.
AUTO = "auto"
# Each such column, with another that shows which exporter wrote the table: Ray Tune, and
# scikit-learn's successive halving.
_EXPORTED_BUDGETS = {"training_iteration": "trial_id", "n_resources": "iter"}


def check_states(count_as_bad: Collection[str]) -> list[str]:
    """The states that the user wants to count as bad, as a list."""
    states = [count_as_bad] if isinstance(count_as_bad, str) else count_as_bad
    if not isinstance(states, Collection) or not set(states) <= set(STOPPED):
        raise ValueError(
            f"count_as_bad must list some of {list(STOPPED)}, or be () for none of them; "
            f"got {count_as_bad!r}."
        )
    return list(states)


def _task_keys(table: Table, task: str | None) -> np.ndarray:
    """What each row's task is called, up to spelling; an empty text where it is blank."""
    if task is None:
        return np.full(len(table.frame), text_key(table.name), dtype=object)
    codes, names = pd.factorize(cells.labels(table, table.require(task, "task")))
    return np.array([*map(text_key, names), ""], dtype=object)[codes]


def budget_column(table: Table, budget: str | None, parameters: Sequence[str]) -> str | None:
    """The column that says how long each trial ran, unless that was itself a parameter."""
    if budget is None:
        return None
    if budget != AUTO:
        return table.require(budget, "budget")
    columns = table.frame.columns
    for column, companion in _EXPORTED_BUDGETS.items():
        if column in columns and companion in columns and column not in parameters:
            spent = cells.parse_numbers(table, column)[0]
            settings = [c for c in columns if PREFIX.match(c) and not is_text(table.frame[c])]
            planned = (table.frame[c].to_numpy(float, na_value=np.nan) for c in settings)
            # Successive halving lists its resource among the parameters, but does not tune it.
            if companion == "iter" or not any(np.array_equal(spent, plan) for plan in planned):
                return column
    return None


def mark_short_runs(table: Table, states: np.ndarray, column: str, task: str | None) -> np.ndarray:
    """The states, with each result below its task's largest budget turned into a pruned trial."""
    done = states == cells.DONE
    spent = pd.Series(np.where(done, cells.numbers(table, column), np.nan))
    if (blank := done & spent.isna().to_numpy()).any():
        raise table.error(int(blank.argmax()), column, "a result needs its budget. Fill it in.")
    short = (spent < spent.groupby(_task_keys(table, task)).transform("max")).to_numpy()
    if short.any():
        table.notes.append(
            f"results below their task's largest {column} count as pruned; if they are "
            "comparable, give --budget-column none (budget=None)"
        )
    return np.where(short, cells.PRUNED, states)


class Stopped(NamedTuple):
    """Pruned or failed trials: their parameters, and the keys of their tasks' names."""

    parameters: pd.DataFrame
    tasks: np.ndarray

    def points(self, space: Space, task: str, finished: Tensor) -> Tensor:
        """One task's `n x d` points, but for those that also have a result among `finished`."""
        X = space.encode(self.parameters[self.tasks == task])
        known = set(map(tuple, finished.tolist()))
        return X[[tuple(point) not in known for point in X.tolist()]]


def read_stopped(tables: Sequence[Table], space: Space, task: str | None) -> Stopped:
    """Read tables of stopped trials. A cell that cannot be read is blank here, and no error."""
    frames = []
    for table in tables:
        columns = {}
        for parameter in space:
            column = table.find(parameter.name)
            if column is None:
                columns[parameter.name] = np.full(len(table.frame), np.nan)
            elif parameter.is_label:
                columns[parameter.name] = cells.labels(table, column).to_numpy()
            else:
                columns[parameter.name] = cells.parse_numbers(table, column)[0]
        frames.append(pd.DataFrame(columns))
    keys = np.concatenate([_task_keys(table, task) for table in tables])
    return Stopped(pd.concat(frames, ignore_index=True), keys)
