"""A validated history of past tasks."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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

# The key of the tasks' own descriptors.
TASK = "task"
# A pruner stops a trial that trails the median, so it is put in the middle of the worse half.
UNRANKED_QUANTILE = 0.25


# A list of rows shows this many.
_SHOWN_ROWS = 10


class LeftOut(NamedTuple):
    """A row of a source that is not used."""

    where: str
    row: Any
    reason: str


class Pruned(NamedTuple):
    """One task's pruned trials.

    Attributes:
        points: `n x d`.
        quantiles: `n`, the share of the task's finished trials that each is taken to beat.
    """

    points: Tensor
    quantiles: Tensor

    @classmethod
    def unranked(cls, points: Tensor) -> Pruned:
        """Trials of which it is only known that they were pruned."""
        return cls(points, torch.full_like(points[:, 0], UNRANKED_QUANTILE))


class Spent(NamedTuple):
    """What one task's trials cost.

    Attributes:
        points: `n x d`.
        amounts: `n` positive costs.
        stopped: `n`, which trials were pruned or failed, so that a whole run costs at least that.
    """

    points: Tensor
    amounts: Tensor
    stopped: Tensor

    @classmethod
    def of(cls, points: Tensor, amounts: Any, stopped: Any) -> Spent:
        """The record of some trials, less those whose cost is NaN.

        A cost of zero was too small to measure, and counts as half of the least other one.
        """
        amounts = torch.as_tensor(amounts, dtype=torch.float64, device=points.device).flatten()
        if (amounts < 0).any() or amounts.isinf().any() or len(amounts) != len(points):
            raise ValueError("Give each trial a finite cost of at least zero, or NaN if unknown.")
        stopped = torch.as_tensor(stopped, device=points.device).expand_as(amounts)
        positive = amounts > 0
        least = amounts[positive].min() if positive.any() else math.nan
        amounts = amounts.where(amounts != 0, least / 2)
        known = ~amounts.isnan()
        return cls(points[known].double(), amounts[known], stopped[known])

    @classmethod
    def nothing(cls, like: Tensor) -> Spent:
        """No trials, on the space of some `n x d` points."""
        return cls.of(like[:0], [], False)

    def stopped_at(self, X: Tensor) -> Spent:
        """The record, if the trials at `n x d` points turn out to have failed."""
        return self._replace(stopped=self.stopped | (self.points[:, None] == X).all(-1).any(-1))

    def at(self, X: Tensor) -> Tensor:
        """The `n` costs of the finished trials at `n x d` points, or NaN where there is none."""
        points = map(tuple, self.points[~self.stopped].tolist())
        known = dict(zip(points, self.amounts[~self.stopped].tolist(), strict=True))
        return self.amounts.new_tensor([known.get(tuple(x), math.nan) for x in X.tolist()])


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
        pruned: By the name of a task, those of its bad points that were pruned, and did not fail.
            If you rename tasks, rename these keys too.
        sems: For each task, its results' `n` standard errors, NaN where one has none; or empty.
        feasible: For each task, which of its `n` results met its constraints; or empty if all did.
        sem: The name of the source's column of standard errors, if it had one.
        costs: For each task, what its trials cost; or empty if that is not known of any.
        cost: The cost's name, such as that of its column.
        has_direction: False if neither the user nor a name has said which way is better.
        answers: How its tables were read, for those of a new task to be read alike.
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
    pruned: Mapping[str, Pruned] = field(default_factory=dict)
    sems: Sequence[Tensor] = ()
    feasible: Sequence[Tensor] = ()
    sem: str | None = None
    costs: Sequence[Spent] = ()
    cost: str = "cost"
    has_direction: bool = True
    answers: Mapping[str, Any] = field(default_factory=dict)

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
        object.__setattr__(self, "sems", self._by_row("sems", self.sems, torch.float64))
        object.__setattr__(self, "feasible", self._by_row("feasible", self.feasible, torch.bool))
        if any((sems < 0).any() or sems.isinf().any() for sems in self.sems):
            raise ValueError("sems must be finite and not negative, or NaN where there is none.")
        if all(sems.isnan().all() for sems in self.sems):
            object.__setattr__(self, "sems", [])
        if all(rows.all() for rows in self.feasible):
            object.__setattr__(self, "feasible", [])
        if len(self.costs) not in (0, len(self)):
            raise ValueError(f"Got {len(self.costs)} records of costs for {len(self)} tasks.")
        if not any(len(spent.amounts) for spent in self.costs):
            object.__setattr__(self, "costs", [])
        self._check_names()

    def _by_row(self, name: str, given: Sequence[Any], dtype: torch.dtype) -> list[Tensor]:
        """Check a field that has one value for each result, unless it is empty."""
        device = self.pairs[0][0].device
        tensors = [torch.as_tensor(entry, dtype=dtype, device=device).flatten() for entry in given]
        if tensors and list(map(len, tensors)) != [len(Y) for _, Y in self]:
            raise ValueError(f"{name} must have one value for each result of each task.")
        return tensors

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

    def pruned_quantiles(self, index: int) -> Tensor:
        """For one task's `n'` bad points, their quantiles as in `Pruned`, or NaN if they failed."""
        bad = self.bad_points(index)
        points, quantiles = self.pruned.get(self.names[index], Pruned.unranked(bad[:0]))
        known = dict(zip(map(tuple, points.to(bad).tolist()), quantiles.tolist(), strict=True))
        found = [known.get(tuple(point), math.nan) for point in bad.tolist()]
        return bad.new_tensor(found, dtype=torch.float64)

    def pruned_trials(self, index: int) -> Pruned:
        """Those of one task's bad points that were pruned."""
        quantiles = self.pruned_quantiles(index)
        return Pruned(self.bad_points(index)[~quantiles.isnan()], quantiles[~quantiles.isnan()])

    def failed_points(self, index: int) -> Tensor:
        """Those of one task's bad points that failed."""
        return self.bad_points(index)[self.pruned_quantiles(index).isnan()]

    def sems_of(self, index: int) -> Tensor:
        """One task's `n` standard errors, NaN where there is none."""
        return self.sems[index] if self.sems else torch.full_like(self[index][1][:, 0], math.nan)

    def spent(self, index: int) -> Spent:
        """What one task's trials cost, as far as that is known."""
        return self.costs[index] if self.costs else Spent.nothing(self[index][0])

    def feasible_rows(self, index: int) -> Tensor:
        """Which of one task's `n` results met its constraints."""
        if self.feasible:
            return self.feasible[index]
        return torch.ones_like(self[index][1][:, 0], dtype=torch.bool)

    def bad_points(self, index: int) -> Tensor:
        """The `n' x d` points at which one task's trials were pruned or failed."""
        return self.bad[index] if self.bad else self.pairs[index][0][:0]

    def unknown_in(self, index: int) -> list[str]:
        """The parameters that one task did not record."""
        return list(self.unknown[index]) if self.unknown else []

    def trials(self) -> list[np.ndarray]:
        """For each task, the `n x d` points of all its trials, with a result or not."""
        parts = [torch.cat([X, self.bad_points(s)]) for s, (X, _) in enumerate(self)]
        return [part.double().cpu().numpy() for part in parts]

    def hints(self) -> list[str]:
        """How to keep to the values of any number that took only a few."""
        complete = [X for s, X in enumerate(self.trials()) if not self.unknown_in(s)]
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
        return replace(
            self,
            pairs=[self.pairs[s] for s in indices],
            names=[self.names[s] for s in indices],
            bad=[self.bad_points(s) for s in indices] if self.bad else (),
            unknown=[self.unknown_in(s) for s in indices] if self.unknown else (),
            sems=[self.sems[s] for s in indices] if self.sems else (),
            feasible=[self.feasible[s] for s in indices] if self.feasible else (),
            costs=[self.costs[s] for s in indices] if self.costs else (),
            skipped={},
            notes=(),
            left_out=(),
        )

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
            pairs=[*self, *other],
            names=[*self.names, *other.names],
            bad=[part.bad_points(s) for part in (self, other) for s in range(len(part))],
            pruned=merge_pruned([*self.pruned.items(), *other.pruned.items()]),
            unknown=[part.unknown_in(s) for part in (self, other) for s in range(len(part))],
            sems=[part.sems_of(s) for part in (self, other) for s in range(len(part))],
            feasible=[part.feasible_rows(s) for part in (self, other) for s in range(len(part))],
            sem=self.sem or other.sem,
            costs=[part.spent(s) for part in (self, other) for s in range(len(part))],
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
            known = sum(len(spent.amounts) for spent in self.costs)
            lines.append(f"  cost: {self.cost}, of {known} trials")
        lines += [f"  left out: {line}" for line in describe_left_out(self.left_out)]
        return "\n".join([*lines, *(f"  note: {note}" for note in [*self.notes, *self.hints()])])


def _same_cost(first: str, second: str) -> bool:
    return bool(match_name(first, [second])) or (is_duration(first) and is_duration(second))


def merge_pruned(parts: Iterable[tuple[str, Pruned]]) -> dict[str, Pruned]:
    """Tasks' pruned trials by their names. Tasks that share a name share their entry."""
    grouped = defaultdict(list)
    for name, pruned in parts:
        if len(pruned.points):
            grouped[name].append(pruned)
    return {
        name: Pruned(*map(torch.cat, zip(*namesakes, strict=True)))
        for name, namesakes in grouped.items()
    }


def _merged(
    first: Mapping[str, pd.DataFrame], second: Mapping[str, pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    """Both sets of descriptors. Where they differ, the second's hold."""
    both = {key: second[key].combine_first(first[key]) for key in first.keys() & second.keys()}
    return {**first, **second, **both}
