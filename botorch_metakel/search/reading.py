"""From a new task's tables to the tensors of its campaign."""

from __future__ import annotations

import warnings

import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.campaign import Trials
from botorch_metakel.tables import cells
from botorch_metakel.tables.reading import Rows, outside, read_rows
from botorch_metakel.tables.sources import Source


class TaskReader:
    """Reads one new task's tables. A label that the prior lacks keeps its number across them."""

    def __init__(self, prior: MetaPrior) -> None:
        self.prior = prior
        self.space = prior.space

    def rows(self, source: Source | Rows, called: str, objective: str | None = None) -> Rows:
        if isinstance(source, Rows):
            return source
        return read_rows(source, self.prior.space, objective, called=called)

    def points(self, rows: Rows, strict: bool = False) -> Tensor:
        """Labels and numbers beyond the prior's space are unexplored, or errors if `strict`."""
        known = self.space
        try:
            X = known.encode(rows.parameters, rows.where)
        except ValueError:
            if strict:
                raise
            self.space = known.widened(rows.parameters)
            X = self.space.encode(rows.parameters, rows.where)
        place = outside(self.space, X, rows.parameters.index)
        if place and strict:
            raise ValueError(
                f"In {rows.where}, {place}. Drop the row, or learn with a wider space."
            )
        new_labels = [
            label
            for parameter, old in zip(self.space, known, strict=True)
            for label in parameter.choices[len(old.choices) :]
        ]
        if place or new_labels:
            warnings.warn(
                f"In {rows.where}, {place or f'the labels {new_labels} are new'}. The history "
                "says nothing there, so it counts as unexplored.",
                MetaKeLWarning,
                stacklevel=4,
            )
        return X.to(self.prior.eta.device)

    def trials(self, results: Source | Rows | None) -> Trials:
        objective = self.prior.objective
        if results is None or (isinstance(results, pd.DataFrame) and len(results) == 0):
            results = pd.DataFrame(columns=[*self.space.names, objective], dtype=float)
        rows = self.rows(results, "the results", objective)
        X = self.points(rows)
        y = torch.from_numpy(rows.values.copy()).to(X)
        done = torch.from_numpy(rows.states == cells.DONE)
        pending = torch.from_numpy(rows.states == cells.PENDING)
        return Trials(X[done], y[done], pending=X[pending], failed=X[~done & ~pending])
