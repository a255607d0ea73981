"""A validated history of past tasks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.errors import as_float, check_finite
from botorch_metakel.space import Space
from botorch_metakel.space.meanings import direction_of
from botorch_metakel.space.names import is_duration, match_name
from botorch_metakel.space.noticing import few_levels
from botorch_metakel.trials.states import FAILED, PRUNED
from botorch_metakel.trials.trials import Trials

# The key of the tasks' own descriptors.
TASK = "task"
# The fields that have an entry for each task, unless they are empty.
_BY_TASK = ("pairs", "names", "bad", "unknown", "pruned", "sems", "feasible", "costs", "times")
# A list of rows shows this many.
_SHOWN_ROWS = 10


class LeftOut(NamedTuple):
    """A row of a source that is not used."""

    where: str
    row: Any
    reason: str


class Spent(NamedTuple):
    """What a task's `n` results and then its `n'` bad points cost, NaN where that is not known."""

    by_trial: Tensor

    @property
    def amounts(self) -> Tensor:
        """The costs that are known."""
        return self.by_trial[~self.by_trial.isnan()]


def describe_left_out(rows: Sequence[LeftOut]) -> list[str]:
    """A line for each place and reason."""
    groups = defaultdict(list)
    for where, row, reason in rows:
        groups[where, reason].append(row)
    lines = []
    for (where, reason), own in groups.items():
        shown = ", ".join(map(str, own[:_SHOWN_ROWS]))
        if len(own) > _SHOWN_ROWS:
            shown += f" and {len(own) - _SHOWN_ROWS} more"
        lines.append(f"row {shown} of {where}: {reason}")
    return lines


def check_observations(X: Any, Y: Any, where: str) -> tuple[Tensor, Tensor]:
    """Return `n x d` inputs and `n x 1` outcomes as floating-point tensors. Y loses no digits."""
    X = as_float(X)
    Y = as_float(Y)
    Y = Y.to(X.device, torch.promote_types(X.dtype, Y.dtype))
    if X.ndim != 2 or Y.shape not in [(len(X), 1), (len(X),)]:
        raise ValueError(
            f"In {where}, X must be n x d and Y n x 1, got {tuple(X.shape)} and {tuple(Y.shape)}."
        )
    check_finite(f"X of {where}", X)
    check_finite(f"Y of {where}", Y)
    return X, Y.detach().reshape(-1, 1)


@dataclass(frozen=True, repr=False)
class Tasks:
    """Past tasks, which iterate as `(X, Y)` pairs in natural units.

    `read_tasks` makes one from tables. Adding two gives their union, so a finished task joins
    the history with `history + read_tasks(...)` or `history + [(X, Y)]`.

    Attributes:
        pairs: For each task, `n x d` inputs and `n x 1` outcomes.
        names: The tasks' names.
        space: What the columns of X are, if known.
        objective: The outcome's name.
        maximize: Whether larger outcomes are better. They are by default, unless the name is that
            of a loss. One that leaves a doubt, such as "time", needs this to be said.
        inferred: Whether the space is only the range of these tasks, and not the user's limits.
        skipped: How many rows of the source gave no result, by reason.
        notes: What else the reader decided or passed over.
        bad: For each task, the `n' x d` points of trials that were pruned or failed; or empty if
            no task has any. A failure says that a setting may give no result, and nothing else.
        unknown: For each task, the names of the parameters that it held fixed and did not record;
            or empty if no task has any. Their columns in X hold placeholders.
        descriptors: For the name of a categorical parameter, or for "task", a table of descriptors
            that is indexed by the labels or by the tasks' names.
        wanted: The space that the user gave, if `space` has further labels that only past tasks
            used. The prior is over this one.
        left_out: Each row of the source that is neither a result nor a bad point, with its place
            and the reason.
        task: The name of the source's column of tasks, if it had one.
        units: By column, the unit that the source's cells were written with, if any.
        pruned: For each task's `n'` bad points, the share of its results that a pruned trial is
            taken to beat, and NaN for one that failed; or empty if all failed.
        sems: For each task, its results' `n` standard errors, NaN where one has none; or empty.
        feasible: For each task, which of its `n` results met its constraints; or empty if all did.
        sem: The name of the source's column of standard errors, if it had one.
        costs: For each task, what its trials cost, given as a `Spent` or its `by_trial`; or empty.
        cost: The cost's name, such as that of its column.
        has_direction: False if neither the user nor a name has said which way is better.
        answers: How its tables were read, for those of a new task to be read alike.
        times: For each task, when it began, as a number that grows with time and is NaN if it is
            not known; or empty. Dates are seconds since 1970. Only their order is used.
    """

    pairs: Sequence[tuple[Tensor, Tensor]]
    names: Sequence[str] = ()
    space: Space | None = None
    objective: str = "y"
    maximize: bool = None  # type: ignore[assignment]
    inferred: bool = False
    skipped: dict[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    bad: Sequence[Tensor] = ()
    unknown: Sequence[Sequence[str]] = ()
    descriptors: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    wanted: Space | None = None
    left_out: Sequence[LeftOut] = ()
    task: str | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    pruned: Sequence[Tensor] = ()
    sems: Sequence[Tensor] = ()
    feasible: Sequence[Tensor] = ()
    sem: str | None = None
    costs: Sequence[Spent] = ()
    cost: str = "cost"
    has_direction: bool = True
    answers: Mapping[str, Any] = field(default_factory=dict)
    times: Sequence[float] = ()

    def __post_init__(self) -> None:
        given = list(self.pairs)
        if not given:
            raise ValueError("There are no tasks. Give a pair (X, Y), or use MetaPrior.from_space.")
        names = list(self.names) or [str(s) for s in range(len(given))]
        if len(names) != len(given):
            raise ValueError(f"Got {len(names)} names for {len(given)} tasks.")
        pairs: list[tuple[Tensor, Tensor]] = []
        for name, pair in zip(names, given, strict=True):
            if not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise TypeError(
                    f"Task {name} is a {type(pair).__name__}, not a pair (X, Y). "
                    "Turn tables into tasks with read_tasks, Ax Clients with read_experiments, "
                    "and Optuna studies with read_studies."
                )
            X, Y = check_observations(pair[0], pair[1], f"task {name}")
            first = pairs[0][0] if pairs else X
            width = first.shape[1] if self.space is None else len(self.space)
            if len(X) == 0:
                raise ValueError(f"There are no points in task {name}. Leave it out.")
            if X.shape[1] != width:
                raise ValueError(f"X of task {name} has {X.shape[1]} columns; expected {width}.")
            pairs.append(
                (X.to(first), Y.to(first.device, torch.promote_types(first.dtype, Y.dtype)))
            )
        object.__setattr__(self, "pairs", pairs)
        object.__setattr__(self, "names", names)
        if self.maximize is None:
            all_negative = all((Y < 0).all() for _, Y in pairs)
            implied = direction_of(self.objective, all_negative)
            object.__setattr__(self, "maximize", implied is not False)
            object.__setattr__(self, "has_direction", implied is not None)
        object.__setattr__(self, "bad", self._checked_bad())
        self._check_columns()
        self._check_names()

    def _check_columns(self) -> None:
        """Check the fields that have a value for each trial, and empty those that say nothing."""
        results = [len(Y) for _, Y in self]
        bad = [len(self._bad_points(s)) for s in range(len(self))]
        sems = self._by_trial("sems", results, "result")
        if any((part < 0).any() or part.isinf().any() for part in sems):
            raise ValueError("sems must be finite and not negative, or NaN where there is none.")
        feasible = [part.bool() for part in self._by_trial("feasible", results, "result")]
        pruned = self._by_trial("pruned", bad, "bad point") if self.bad else []
        costs = self._by_trial("costs", np.add(results, bad).tolist(), "result and bad point")
        times = np.asarray(self.times, dtype=float)
        if times.shape not in [(0,), (len(self),)]:
            raise ValueError(f"Got {times.size} times for {len(self)} tasks.")
        vars(self).update(
            times=[] if np.isnan(times).all() else times.tolist(),
            sems=[] if all(part.isnan().all() for part in sems) else sems,
            feasible=[] if all(part.all() for part in feasible) else feasible,
            pruned=[] if all(part.isnan().all() for part in pruned) else pruned,
            costs=list(map(Spent, costs)) if any((part > 0).any() for part in costs) else [],
        )

    def _by_trial(self, name: str, counts: list[int], each: str) -> list[Tensor]:
        device = self.pairs[0][0].device
        given = [part.by_trial if isinstance(part, Spent) else part for part in getattr(self, name)]
        tensors = [torch.as_tensor(part, dtype=torch.float64, device=device) for part in given]
        if tensors and [part.numel() for part in tensors] != counts:
            raise ValueError(f"{name} must have one value for each {each} of each task.")
        return [part.flatten() for part in tensors]

    def _check_names(self) -> None:
        if len(self.unknown) not in (0, len(self)):
            raise ValueError(f"Got {len(self.unknown)} lists of unknowns for {len(self)} tasks.")
        parameters = {p.name: p for p in self.space or []}
        if strange := {name for names in self.unknown for name in names} - set(parameters):
            raise ValueError(f"unknown names {sorted(strange)}, which the tasks' space lacks.")
        keys = [TASK, *(name for name, p in parameters.items() if p.is_label)]
        if strange := set(self.descriptors) - set(keys):
            raise ValueError(f"Descriptors are for one of {keys}, and not for {sorted(strange)}.")

    def _checked_bad(self) -> list[Tensor]:
        if len(self.bad) not in (0, len(self)):
            raise ValueError(f"Got {len(self.bad)} sets of bad points for {len(self)} tasks.")
        like = self.pairs[0][0]
        bad = [as_float(points).to(like) for points in self.bad]
        for name, points in zip(self.names, bad, strict=False):
            if points.shape[1:] != like.shape[1:]:
                raise ValueError(
                    f"The bad points of task {name} must be n x {like.shape[1]}, got "
                    f"{tuple(points.shape)}."
                )
            check_finite(f"The bad points of task {name}", points)
        return bad if any(map(len, bad)) else []

    def _bad_points(self, index: int) -> Tensor:
        return self.bad[index] if self.bad else self.pairs[index][0][:0]

    def trials(self, index: int) -> Trials:
        """One task's trials: its results, and then its bad points."""

        def own(parts: Sequence[Tensor]) -> Tensor | None:
            return parts[index] if parts else None

        X, Y = self[index]
        spent = self.costs[index].by_trial if self.costs else None
        costs = None if spent is None else spent[: len(X)]
        results = Trials.of(X, Y, sems=own(self.sems), costs=costs, feasible=own(self.feasible))
        if not self.bad:
            return results
        bad = self.bad[index]
        quantiles = own(self.pruned)
        states = FAILED if quantiles is None else np.where(quantiles.isnan().cpu(), FAILED, PRUNED)
        costs = None if spent is None else spent[len(X) :]
        stopped = Trials.of(bad, Y.new_tensor(torch.nan), states, costs=costs, quantiles=quantiles)
        return Trials.joined([results, stopped])

    def all_trials(self) -> list[Trials]:
        """Each task's `trials`."""
        return [self.trials(s) for s in range(len(self))]

    @staticmethod
    def fields_of(tasks: Sequence[Trials]) -> dict[str, Any]:
        """The fields for tasks with these trials, of one outcome. It is the inverse of `trials`."""
        results = [trials.finished for trials in tasks]
        bad = [trials[trials.are(FAILED, PRUNED)] for trials in tasks]
        return {
            "pairs": [(trials.X, trials.Y) for trials in results],
            "sems": [trials.sems for trials in results],
            "feasible": [trials.feasible for trials in results],
            "bad": [trials.X for trials in bad],
            "pruned": [trials.quantiles.where(trials.are(PRUNED), torch.nan) for trials in bad],
            "costs": [torch.cat([a.costs, b.costs]) for a, b in zip(results, bad, strict=True)],
        }

    def with_trials(self, tasks: Sequence[Trials]) -> Tasks:
        """The same tasks, with other trials."""
        return replace(self, **self.fields_of(tasks))

    def unknown_in(self, index: int) -> list[str]:
        """The parameters that one task did not record."""
        return list(self.unknown[index]) if self.unknown else []

    def points(self) -> list[np.ndarray]:
        """For each task, the `n x d` points of all its trials, with a result or not."""
        parts = [torch.cat([X, self._bad_points(s)]) for s, (X, _) in enumerate(self)]
        return [part.double().cpu().numpy() for part in parts]

    def hints(self) -> list[str]:
        """How to keep to the values of any number that took only a few."""
        complete = [X for s, X in enumerate(self.points()) if not self.unknown_in(s)]
        if self.space is None or not complete:
            return []
        return list(few_levels(self.space, np.concatenate(complete)))

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return iter(self.pairs)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.pairs[index]

    def select(self, indices: Sequence[int]) -> Tasks:
        """The tasks at these positions."""
        by_task: dict[str, Any] = {
            name: [parts[s] for s in indices] for name in _BY_TASK if (parts := getattr(self, name))
        }
        return replace(self, **by_task, skipped={}, notes=(), left_out=())

    def __add__(self, other: Tasks | Sequence[tuple[Tensor, Tensor]]) -> Tasks:
        if not isinstance(other, Tasks):
            if not len(other):
                return self
            names = [str(len(self) + s) for s in range(len(other))]
            other = Tasks(other, names, self.space, maximize=self.maximize)
        if (other.space, other.maximize) != (self.space, self.maximize):
            raise ValueError(
                "The histories differ in space or direction. Read both with the same "
                "space= and maximize=, or read all their files in one call."
            )
        if self.costs and other.costs and not _same_cost(self.cost, other.cost):
            raise ValueError(
                f"The histories' costs are {self.cost!r} and {other.cost!r}, which may be in "
                "different units. Give the columns one name, or read one history without cost=."
            )
        return replace(
            self,
            **self.fields_of([*self.all_trials(), *(other.all_trials())]),
            names=[*self.names, *other.names],
            unknown=[part.unknown_in(s) for part in (self, other) for s in range(len(part))],
            times=[time for part in (self, other) for time in part.times or [np.nan] * len(part)],
            sem=self.sem or other.sem,
            cost=self.cost if self.costs else other.cost,
            descriptors=_merged(self.descriptors, other.descriptors),
            left_out=[*self.left_out, *other.left_out],
            skipped=dict(Counter(self.skipped) + Counter(other.skipped)),
        )

    def __repr__(self) -> str:
        sizes = [len(Y) for _, Y in self]
        direction = "maximising" if self.maximize else "minimising"
        count = f"{len(self)} tasks" if len(self) > 1 else "1 task"
        rows = f"{min(sizes)} to {max(sizes)}" if min(sizes) < max(sizes) else sizes[0]
        lines = [f"{count} of {rows} rows, {direction} {self.objective}"]
        lines += [f"  {line}" for line in repr(self.space).splitlines() if self.space]
        lines += [f"  no result: {count} {reason}" for reason, count in self.skipped.items()]
        if self.bad:
            lines.append(f"  used as bad settings: {sum(map(len, self.bad))} pruned or failed")
        if self.costs:
            known = sum(len(trials.paid) for trials in self.all_trials())
            lines.append(f"  cost: {self.cost}, of {known} trials")
        lines += [f"  left out: {line}" for line in describe_left_out(self.left_out)]
        return "\n".join([*lines, *(f"  note: {note}" for note in [*self.notes, *self.hints()])])


def _same_cost(first: str, second: str) -> bool:
    return bool(match_name(first, [second])) or (is_duration(first) and is_duration(second))


def _merged(
    first: Mapping[str, pd.DataFrame], second: Mapping[str, pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    """Both sets of descriptors. Where they differ, the second's hold."""
    both = {key: second[key].combine_first(first[key]) for key in first.keys() & second.keys()}
    return {**first, **second, **both}
