"""A table of past trials, once its columns have their roles, on its way into `Trials`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.notes import warn
from botorch_metakel.space import Space
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import points
from botorch_metakel.tables.inference import infer_space
from botorch_metakel.tables.owners import owners_of
from botorch_metakel.tables.table import Table
from botorch_metakel.trials.states import DONE, PRUNED
from botorch_metakel.trials.tasks import LeftOut


class PastTable:
    """The rows of a table, by their task and by what became of them.

    Args:
        table: All the trials.
        task: The name of the tasks' column.
        states: The trials' states.
        bad_states: Those that mark bad settings.
    """

    def __init__(
        self,
        table: Table,
        task: str | None,
        states: np.ndarray,
        bad_states: list[str],
    ) -> None:
        self.table = table
        self.task = task
        self.done = states == DONE
        self.states = states
        self.stopped = ~self.done
        self.stopped[self.stopped] = [state in bad_states for state in states[self.stopped]]
        self.finished = table.select(self.done)
        self.owners, self.names, spellings = owners_of(table, task)
        if task is not None:
            column = table.require(task, "task")
            blank = self.done & (self.owners < 0)
            table.complain(blank, column, "every row needs its task. Fill it down.")
            for index, block in enumerate(table.blocks):
                if index not in table.spellings[column]:
                    table.notes.append(f"{block.where} has no column {column!r}, so it is one task")
            if not self.names:
                table.check()
        if len(set(spellings)) > len(self.names):
            table.notes.append(
                f"{len(set(spellings))} spellings of tasks were read as {len(self.names)} tasks"
            )
        if task is None and len(self.names) == 1:
            table.notes.append(
                "all rows are one task; for several, give a source for each, or name a column of "
                "tasks with --task (task=)"
            )

    def infer(self, names: list[str], keep_constants: bool) -> Space:
        """The space of the finished and the pruned trials, since survivors show only a part of it.

        If a pruned trial stopped before it had all its parameters, only finished ones count.
        """
        wider = self.done | (self.stopped & (self.states == PRUNED))
        if wider.sum() > self.done.sum():
            table = replace(self.table.select(wider), notes=[], problems={})
            owners = self.owners[wider]
            with suppress(ValueError):
                space = infer_space(table, names, owners, keep_constants)
                frame = points.parameter_cells(table, space)
                unknown = points.lacking(table, frame, space, owners)[owners]
                points.encode(table, points.with_placeholders(frame, space, unknown), space)
                self.table.notes.extend(table.notes)
                return space
        return infer_space(self.finished, names, self.owners[self.done], keep_constants)

    def with_further_labels(self, space: Space, inferred: bool) -> Space:
        """The space with the labels that only stopped trials had, or that a given one lacks."""
        if inferred:
            # A label that always failed is a choice too, and a bad one.
            words = [p.name for p in space if any(isinstance(c, str) for c in p.choices)]
            if not (words and self.stopped.any()):
                return space
            stopped = self.table.select(self.stopped)
            return space.widened(points.parameter_cells(stopped, space, strict=False)[words])
        wider = points.with_retired_labels(space, points.parameter_cells(self.finished, space))
        for old, new in zip(space, wider, strict=True):
            if further := listing(new.choices[len(old.choices) :]):
                self._tell(
                    f"past tasks also have the {new.name} {further}, which will not be suggested"
                )
        return wider

    def _tell(self, note: str) -> None:
        """Note something that may be a mistake, and warn of it."""
        self.table.notes.append(note)
        warn(f"In this history, {note}.")

    def points(self, space: Space) -> Tensor:
        """The `n x d` points of the finished and the stopped trials, and NaN for what lacks."""
        table = self.finished
        frame = points.parameter_cells(table, space)
        gaps = points.lacking(table, frame, space, self.owners[self.done])
        gaps = np.pad(gaps, [(0, len(self.names) + 1 - len(gaps)), (0, 0)])
        unknown = gaps[self.owners[self.done]]
        X = points.encode(table, points.with_placeholders(frame, space, unknown), space)
        if stray := points.outside(space, X):
            row, what = stray
            place = f"{table.blocks[table.origin[row]].where}, row {table.rows[row]}"
            warn(f"In {place} {what}. The row is kept.")
        if not self.done.all():
            X = self._with_unfinished(X, space, gaps)
        if not gaps.any():
            return X
        X = X.masked_fill(torch.from_numpy(gaps[self.owners]) & space.active(X), torch.nan)
        for name, missing in zip(space.names, X[self.done].isnan().T.numpy(), strict=True):
            if tasks := [self.names[s] for s in np.unique(self.owners[self.done][missing])]:
                self._tell(
                    f"{name} is not recorded in the task(s) {listing(tasks)}, so its value "
                    "there is unknown. If you know it, give it as the parameter's default. "
                    "If it is no setting, name those with --parameters (parameters=)"
                )
        return X

    def _with_unfinished(self, finished: Tensor, space: Space, gaps: np.ndarray) -> Tensor:
        """All `n x d` points. A cell of a stopped trial that cannot be read is no error."""
        X = finished.new_full((len(self.table), len(space)), torch.nan)
        X[self.done] = finished
        if self.stopped.any():
            frame = points.parameter_cells(self.table.select(self.stopped), space, strict=False)
            unknown = gaps[self.owners[self.stopped]]
            stopped, invalid = space.read(points.with_placeholders(frame, space, unknown))
            X[self.stopped] = stopped.masked_fill(invalid, torch.nan)
        return X

    def left_out(self, kept: np.ndarray, name: str, values: np.ndarray) -> list[LeftOut]:
        """The rows that play no part in the history of an outcome with these `n` values."""
        table = replace(self.table, left_out=list(self.table.left_out))
        for state in dict.fromkeys(self.states[~kept]):
            table.leave_out((self.states == state) & ~kept, f"its trial is {state}")
        table.leave_out(self.done & np.isnan(values), f"it has no {name}")
        return table.left_out
