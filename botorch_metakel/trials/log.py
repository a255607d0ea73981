"""The one record of past trials. Tables, Optuna and Ax translate into it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.space import Space
from botorch_metakel.trials.states import DONE, PRUNED
from botorch_metakel.trials.tasks import UNRANKED_QUANTILE, Pruned, Spent, Tasks, merge_pruned


class Outcome(NamedTuple):
    """What was measured in n trials.

    Attributes:
        name: Its name.
        maximize: Whether larger values are better, or None if only the name says.
        values: `n`, NaN where a trial has none.
        sems: `n` standard errors, NaN where a trial has none; or None if none has.
    """

    name: str
    maximize: bool | None
    values: np.ndarray
    sems: np.ndarray | None = None


@dataclass(frozen=True)
class TrialLog:
    """n trials of some tasks, whatever became of them.

    Attributes:
        space: What the columns of X are.
        X: `n x d` points, NaN where an active parameter has no usable value.
        task_names: The tasks' names.
        owners: `n`, each trial's position among those, or -1 if it has no task.
        states: `n` of the states in `trials/states.py`.
        outcomes: What was measured.
        bad_states: The states of the trials that are learned from although they have no result.
        feasible: `n`, whether each trial met its constraints; or None if nothing says.
        quantiles: `n`, as in `Pruned`, for the trials that were pruned; or None if none is known.
        costs: `n`, what each trial spent, or NaN; or None if that is not asked for.
    """

    space: Space
    X: Tensor
    task_names: Sequence[str]
    owners: np.ndarray
    states: np.ndarray
    outcomes: Sequence[Outcome]
    bad_states: Collection[str]
    feasible: np.ndarray | None = None
    quantiles: np.ndarray | None = None
    costs: np.ndarray | None = None

    @cached_property
    def _done(self) -> np.ndarray:
        return self.states == DONE

    @cached_property
    def _finished(self) -> dict[int, np.ndarray]:
        """For each task that has any, the positions of its complete trials."""
        return self._by_task(self._done)

    def _by_task(self, chosen: np.ndarray) -> dict[int, np.ndarray]:
        rows = np.flatnonzero(chosen)
        # Small integers sort in linear time.
        owners = self.owners[rows].astype(np.min_scalar_type(-len(self.task_names) - 1))
        rows = rows[np.argsort(owners, kind="stable")]
        parts = np.split(rows, np.flatnonzero(np.diff(self.owners[rows])) + 1)
        return {int(self.owners[part[0]]): part for part in parts if len(part)}

    @cached_property
    def _missing(self) -> np.ndarray:
        return self.X.isnan().numpy()

    @cached_property
    def _points(self) -> Tensor:
        """X, with a placeholder for each missing value."""
        if not self._missing.any():
            return self.X
        return self.X.where(~self.X.isnan(), self.X.new_tensor([p.middle for p in self.space]))

    @cached_property
    def unknown(self) -> np.ndarray:
        """`tasks x d`, whether a task has results for which it did not record a parameter."""
        unknown = np.zeros((len(self.task_names), len(self.space)), dtype=bool)
        if self._missing.any():
            np.logical_or.at(unknown, self.owners[self._done], self._missing[self._done])
        return unknown

    @cached_property
    def bad(self) -> np.ndarray:
        """`n`, which trials without a result are learned from.

        One is not if it stopped before it had all its parameters, if its task has no result, or if
        the same point gave a result at another try.
        """
        stopped = ~self._done
        stopped[stopped] = [state in self.bad_states for state in self.states[stopped]]
        bad = np.zeros_like(stopped)
        for task, rows in self._by_task(stopped).items():
            if task in self._finished:
                finished = set(map(tuple, self._points[self._finished[task]].tolist()))
                unmatched = [tuple(x) not in finished for x in self._points[rows].tolist()]
                bad[rows] = unmatched & ~(self._missing[rows] & ~self.unknown[task]).any(-1)
        return bad

    @cached_property
    def skipped(self) -> Counter[str]:
        """How many trials gave no result, by their state."""
        return Counter(self.states[~self._done])

    def to_tasks(self, outcome: Outcome, **fields: Any) -> Tasks:
        """The tasks that have results for one of the outcomes. `fields` are further ones."""
        known = ~np.isnan(outcome.values)
        rows = {task: positions[known[positions]] for task, positions in self._finished.items()}
        rows = {task: positions for task, positions in rows.items() if len(positions)}
        bad = self._by_task(self.bad)
        pruned = self._by_task(self.bad & (self.states == PRUNED)) if bad else {}
        quantiles = self.quantiles
        if quantiles is None:
            quantiles = np.full(len(self.X), UNRANKED_QUANTILE)
        names = np.array(self.space.names, dtype=object)
        lacking = Counter({f"without {outcome.name}": int((self._done & ~known).sum())})
        return Tasks(
            pairs=[
                (self._points[positions], outcome.values[positions]) for positions in rows.values()
            ],
            names=[self.task_names[task] for task in rows],
            space=self.space,
            objective=outcome.name,
            maximize=outcome.maximize,  # type: ignore[arg-type]
            skipped=dict(self.skipped + lacking),
            bad=[self._points[bad.get(task, slice(0))] for task in rows],
            pruned=merge_pruned(
                (
                    self.task_names[task],
                    Pruned(self._points[positions], torch.tensor(quantiles[positions])),
                )
                for task, positions in pruned.items()
            ),
            unknown=[names[self.unknown[task]].tolist() for task in rows]
            if self.unknown.any()
            else (),
            sems=_split(outcome.sems, rows),
            feasible=_split(self.feasible, rows),
            costs=[] if self.costs is None else [self._spent(task, self.costs) for task in rows],
            **fields,
        )

    def _spent(self, task: int, costs: np.ndarray) -> Spent:
        rows = self._paid[task]
        return Spent.of(self._points[rows], costs[rows], ~self._done[rows])

    @cached_property
    def _paid(self) -> dict[int, np.ndarray]:
        """For each task, the trials whose spending says something of a whole run's cost."""
        return self._by_task(self._done | self.bad)


def _split(values: np.ndarray | None, rows: dict[int, np.ndarray]) -> list[Tensor]:
    return (
        [] if values is None else [torch.tensor(values[positions]) for positions in rows.values()]
    )
