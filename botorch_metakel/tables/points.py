"""From cells to points, where past tasks may lack a parameter or have further labels."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.space import Parameter, Space, label_key, text_key
from botorch_metakel.tables import cells
from botorch_metakel.tables.table import Table

# A label outside the space that is this alike to one of its choices is taken for a misspelling.
_MISSPELT = 0.85


def task_names(table: Table, task: str | None) -> np.ndarray:
    """What each row's task is called; an empty text where that is blank."""
    if task is None:
        return np.full(len(table.frame), table.name, dtype=object)
    codes, names = pd.factorize(cells.labels(table, table.require(task, "task")))
    return np.array([*(" ".join(str(name).split()) for name in names), ""], dtype=object)[codes]


def task_keys(table: Table, task: str | None) -> np.ndarray:
    """`task_names`, up to spelling."""
    codes, names = pd.factorize(task_names(table, task))
    return np.array([text_key(name) for name in names], dtype=object)[codes]


def parameter_cells(table: Table, space: Space, strict: bool = True) -> pd.DataFrame:
    """The parameters' columns as numbers and labels, under the space's names.

    A missing column holds its default, or blanks. So does an unreadable cell, unless `strict`.
    """
    columns = {}
    for parameter in space:
        column = table.find(parameter.name)
        if column is None:
            blank = parameter.default if parameter.has_default else np.nan
            values = np.full(len(table.frame), blank, dtype=object if parameter.is_label else float)
        elif parameter.is_label:
            values = cells.labels(table, column).to_numpy()
        elif strict:
            values = cells.numbers(table, column)
        else:
            values = cells.parse_numbers(table, column)[0]
        columns[parameter.name] = values
    return pd.DataFrame(columns, index=table.frame.index)


def outside(space: Space, X: Tensor, rows: pd.Index) -> str | None:
    """Describe the first number that lies outside the space's bounds, if any does."""
    low, high = space.bounds
    slack = 1e-6 * (high - low)
    numeric = torch.tensor([not p.is_label for p in space])
    beyond = numeric & ((low - slack > X) | (high + slack < X))
    if not beyond.any():
        return None
    row, column = beyond.nonzero()[0].tolist()
    return f"row {rows[row]} has {X[row, column].item():.6g}, outside {space.parameters[column]}"


class Part(NamedTuple):
    """Some rows of one table of a history."""

    table: Table
    cells: pd.DataFrame  # from `parameter_cells`
    tasks: np.ndarray  # from `task_keys`

    @classmethod
    def of(cls, table: Table, space: Space, task: str | None, strict: bool = True) -> Part:
        return cls(table, parameter_cells(table, space, strict), task_keys(table, task))


def with_retired_labels(space: Space, parts: Sequence[Part]) -> Space:
    """The space with the further labels that past tasks used.

    A label that occurs once, or looks like one of the choices, is more likely a slip. It is left
    out, so that encoding points at it.
    """
    retired = {}
    for parameter in space:
        if not parameter.is_label:
            continue
        labels = pd.concat([part.cells[parameter.name] for part in parts])
        strange = labels[parameter.positions(labels) < 0]
        choices = [label_key(choice) for choice in parameter.choices]
        retired[parameter.name] = pd.Series(
            [
                label
                for label, count in strange.value_counts(sort=False).items()
                if count > 1 and not _misspelt(label_key(label), choices)
            ],
            dtype=object,
        )
    for name, labels in retired.items():
        space = space.widened(labels.to_frame(name))
    return space


def _misspelt(label: str, choices: list[str]) -> bool:
    """Whether a label is nearly a choice. Those that are numbered, like L11 and L12, are not."""
    close = difflib.get_close_matches(label, choices, cutoff=_MISSPELT)
    digits = [c for c in label if c.isdigit()]
    return any([c for c in choice if c.isdigit()] == digits for choice in close)


class Gaps:
    """Which tasks did not record which parameters.

    A task lacks a parameter if it has no value for it in any finished row, and there is no default.

    Attributes:
        unknown: By the key of a task, the parameters that it lacks where they are active. `encode`
            fills it in.
    """

    def __init__(self, space: Space, parts: Sequence[Part]) -> None:
        self.space = space
        self.unknown: dict[str, list[str]] = defaultdict(list)
        self._recorded = {p.name: _recorded(p, parts) for p in space if not p.has_default}

    def _lacking(self, part: Part, name: str) -> np.ndarray:
        blank = part.cells[name].isna().to_numpy()
        if name not in self._recorded or not blank.any():
            return np.zeros_like(blank)
        return blank & ~pd.Series(part.tasks).isin(self._recorded[name]).to_numpy()

    def filled(self, part: Part) -> pd.DataFrame:
        """A part's cells, with a placeholder for what its tasks lack."""
        frame = part.cells
        for p in self.space:
            if (lacking := self._lacking(part, p.name)).any():
                middle = float(p.nearest(torch.tensor(p.resting, dtype=torch.float64)))
                column = frame[p.name].astype(object) if p.is_label else frame[p.name]
                placeholder = p.choices[0] if p.is_label else middle
                frame = frame.assign(**{p.name: column.mask(lacking, placeholder)})
        return frame

    def encode(self, part: Part) -> Tensor:
        """A part's `n x d` points."""
        X = self.space.encode(self.filled(part), part.table.where)
        for name, active in zip(self.space.names, self.space.active(X).T.numpy(), strict=True):
            for task in pd.unique(part.tasks[self._lacking(part, name) & active]):
                if name not in self.unknown[task]:
                    self.unknown[task].append(name)
        return X


def _recorded(parameter: Parameter, parts: Sequence[Part]) -> set[str]:
    """The keys of the tasks that have some value for a parameter."""
    having = [part for part in parts if part.table.find(parameter.name) is not None]
    if not having and not parameter.active_when:
        try:
            parts[0].table.require(parameter.name, "parameter")
        except ValueError as error:
            raise ValueError(
                f"{error} If it is new, give it a default, or learn without it and use prior.over."
            ) from None
    blank_is_a_label = None in parameter.choices
    return {
        task
        for part in having
        for task in pd.unique(part.tasks[part.cells[parameter.name].notna() | blank_is_a_label])
    }
