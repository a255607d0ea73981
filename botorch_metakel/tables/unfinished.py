"""Past trials that gave no result: where they lay."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from botorch_metakel.space import Space, text_key
from botorch_metakel.tables import cells
from botorch_metakel.tables.table import Table

STOPPED = (cells.PRUNED, cells.FAILED)


def check_states(count_as_bad: Collection[str]) -> list[str]:
    """The states that the user wants to count as bad, as a list."""
    states = [count_as_bad] if isinstance(count_as_bad, str) else count_as_bad
    if not isinstance(states, Collection) or not set(states) <= set(STOPPED):
        raise ValueError(
            f"count_as_bad must list some of {list(STOPPED)}, or be () for none of them; "
            f"got {count_as_bad!r}."
        )
    return list(states)


def task_keys(table: Table, task: str | None) -> np.ndarray:
    """What each row's task is called, up to spelling; an empty text where it is blank."""
    if task is None:
        return np.full(len(table.frame), text_key(table.name), dtype=object)
    codes, names = pd.factorize(cells.labels(table, table.require(task, "task")))
    return np.array([*map(text_key, names), ""], dtype=object)[codes]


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
    keys = np.concatenate([task_keys(table, task) for table in tables])
    return Stopped(pd.concat(frames, ignore_index=True), keys)
