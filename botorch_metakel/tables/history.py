"""A table of past trials, once its columns have their roles."""

from __future__ import annotations

import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.space import Space
from botorch_metakel.space.parameter import listing
from botorch_metakel.tables import points
from botorch_metakel.tables.inference import infer_space
from botorch_metakel.tables.states import DONE, PRUNED
from botorch_metakel.tables.table import Table
from botorch_metakel.tasks import Pruned, Tasks, by_name


def _positions(owners: np.ndarray) -> dict[int, np.ndarray]:
    """Each task's rows, in order."""
    order = np.argsort(owners.astype(np.min_scalar_type(-owners.max() - 1)), kind="stable")
    starts = np.flatnonzero(np.diff(owners[order])) + 1
    return {int(owners[rows[0]]): rows for rows in np.split(order, starts)}


class History:
    """The rows of a table, by their task and by what became of them.

    Args:
        table: All the trials.
        task: The name of the tasks' column.
        values: The `n x m` results.
        sems: Their standard errors, if there are any.
        states: The trials' states.
        bad_states: Those that mark bad settings.
    """

    def __init__(
        self,
        table: Table,
        task: str | None,
        values: np.ndarray,
        sems: np.ndarray | None,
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
        self.values = values[self.done]
        self.sems = None if sems is None else sems[self.done]
        self.owners, self.names, spellings = points.task_codes(table, task)
        self.skipped = Counter(states[~self.done])
        if task is not None:
            column = table.require(task, "task")
            blank = self.done & (self.owners < 0)
            table.complain(blank, column, "every row needs its task. Fill it down.")
            for index, block in enumerate(table.blocks):
                if index not in table.spellings[column]:
                    table.notes.append(f"{block.where} has no column {column!r}, so it is one task")
            if not self.names:
                table.check()
        if spellings > len(self.names):
            table.notes.append(
                f"{spellings} spellings of task names were read as {len(self.names)} tasks"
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
        warnings.warn(f"In this history, {note}.", MetaKeLWarning, stacklevel=4)

    def encode(self, space: Space) -> None:
        """Find the points of the finished and the stopped trials, and account for all others."""
        self.space = space
        table = self.finished
        owners = self.owners[self.done]
        frame = points.parameter_cells(table, space)
        gaps = points.lacking(table, frame, space, self.owners[self.done])
        gaps = np.pad(gaps, [(0, len(self.names) + 1 - len(gaps)), (0, 0)])
        self.X = points.encode(table, points.with_placeholders(frame, space, gaps[owners]), space)
        if found := points.outside(space, self.X):
            row, what = found
            place = f"{table.blocks[table.origin[row]].where}, row {table.rows[row]}"
            warnings.warn(f"In {place} {what}. The row is kept.", MetaKeLWarning, stacklevel=3)
        self.members = _positions(owners)
        self.unknown = np.zeros_like(gaps)
        if gaps.any():
            np.logical_or.at(self.unknown, owners, gaps[owners] & space.active(self.X).numpy())
        for name, tasks in zip(space.names, self.unknown.T, strict=True):
            if tasks.any():
                self._tell(
                    f"{name} is not recorded in the task(s) "
                    f"{listing([self.names[s] for s in np.flatnonzero(tasks)])}, so its value "
                    "there is unknown. If you know it, give it as the parameter's default"
                )
        self._find_bad(gaps)

    def _find_bad(self, gaps: np.ndarray) -> None:
        """A stopped trial marks a bad setting if it is a point, and its task has results."""
        self.bad = dict.fromkeys(self.members, self.X[:0])
        self.pruned = dict(self.bad)
        used = np.zeros(len(self.table), dtype=bool)
        if self.stopped.any():
            owners = self.owners[self.stopped]
            frame = points.parameter_cells(
                self.table.select(self.stopped), self.space, strict=False
            )
            X, invalid = self.space.read(points.with_placeholders(frame, self.space, gaps[owners]))
            usable = ~invalid.any(-1).numpy() & np.isin(owners, list(self.members))
            pruned = self.states[self.stopped] == PRUNED
            for task, rows in _positions(owners).items():
                if task in self.members:
                    finished = set(map(tuple, self.X[self.members[task]].tolist()))
                    usable[rows] &= [tuple(point) not in finished for point in X[rows].tolist()]
                    self.bad[task] = X[rows[usable[rows]]]
                    self.pruned[task] = X[rows[usable[rows] & pruned[rows]]]
            used[self.stopped] = usable
        for state in self.skipped:
            self.table.leave_out((self.states == state) & ~used, f"its trial is {state}")

    def tasks(self, column: int, objective: str, **fields: Any) -> Tasks:
        """The tasks that have results for one objective."""
        y = self.values[:, column]
        rows = {task: own[~np.isnan(y[own])] for task, own in self.members.items()}
        rows = {task: own for task, own in rows.items() if len(own)}
        account = replace(self.table, left_out=list(self.table.left_out))
        lacking = self.done.copy()
        lacking[self.done] = np.isnan(y)
        account.leave_out(lacking, f"it has no {objective}")
        names = np.array(self.space.names, dtype=object)
        Y = torch.from_numpy(np.ascontiguousarray(y))[:, None]
        return Tasks(
            pairs=[(self.X[own], Y[own]) for own in rows.values()],
            names=[self.names[task] for task in rows],
            space=self.space,
            objective=objective,
            skipped=dict(self.skipped + Counter({f"without {objective}": int(lacking.sum())})),
            notes=list(dict.fromkeys(self.table.notes)),
            sems=() if self.sems is None else [self.sems[own, column] for own in rows.values()],
            bad=[self.bad[task] for task in rows],
            pruned=by_name((self.names[task], Pruned.unranked(self.pruned[task])) for task in rows),
            unknown=[names[self.unknown[task]].tolist() for task in rows]
            if self.unknown.any()
            else (),
            left_out=account.left_out,
            **fields,
        )
