"""The one picker of batches, for any acquisition function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from botorch.acquisition import AcquisitionFunction
from torch import Tensor

from botorch_metakel.acquisition import MetaUCB, PoolValues
from botorch_metakel.errors import NothingLeftError
from botorch_metakel.notes import warn
from botorch_metakel.progress import bar
from botorch_metakel.search.aims import Request
from botorch_metakel.search.optimize import evaluate
from botorch_metakel.search.spending import Spending
from botorch_metakel.space.geometry import Geometry
from botorch_metakel.trials.states import DONE, FAILED, PENDING, PRUNED
from botorch_metakel.trials.trials import Trials

# Points of one batch that are this close in every parameter are near-copies.
_NEAR = 0.05
# A batch is picked from this many of the best points of a pool. Each pick only lowers the others.
SHORTLIST = 20_000


class Pick(NamedTuple):
    position: int
    value: float


@dataclass(frozen=True)
class Picker:
    """Takes the best points that may come next, one at a time, each as if it were running.

    Attributes:
        geometry: The space's distances.
        trials: The experiments so far.
        request: What is wanted.
        preferences: Maps `n x d` points to masks of those to prefer, the most important first.
        spending: The costs, if there is a budget.
        irrelevant: The columns that hardly matter. Points that differ only there are near-copies.
    """

    geometry: Geometry
    trials: Trials
    request: Request
    preferences: Callable[[Tensor], list[Tensor]] = lambda pool: []
    spending: Spending | None = None
    irrelevant: Sequence[int] = ()

    def pending(self, batch: Tensor) -> Tensor:
        """The points that a pick keeps its distance from: running, pruned, and the batch's."""
        return torch.cat([self.trials.points(PENDING), self.trials.points(PRUNED), batch])

    def picks(
        self,
        acquisition: AcquisitionFunction | Tensor,
        pool: Tensor,
        batch: Tensor,
        count: int,
        bonus: Tensor | None = None,
    ) -> Iterator[Pick]:
        """More points for a batch. They are fewer than asked for if the budget holds no more.

        Args:
            acquisition: What they maximise, or `n` values that no pick changes.
            pool: `n x d` points.
            batch: `q x d`, those that the batch has already.
            count: How many more it needs.
            bonus: `n` additions to the values. With them the pool is the user's candidates, and
                one that has a result may be taken once no other is left.
        """
        choices = _Choices(self, pool, batch, last_resort=bonus is not None)
        extra = 0 if bonus is None else bonus
        pending = self.pending(batch)
        if count > 1 and len(pool) > SHORTLIST and not isinstance(acquisition, Tensor):
            short = choices.ranked(_Rescored(acquisition, pool, pending).values() + extra)[
                :SHORTLIST
            ]
            short_bonus = None if bonus is None else bonus[short]
            for pick in self.picks(acquisition, pool[short], batch, count, short_bonus):
                yield pick._replace(position=int(short[pick.position]))
            return
        scored: PoolValues | _Rescored = _Rescored(acquisition, pool, pending)
        if isinstance(acquisition, MetaUCB) and count > 1:
            acquisition.set_X_pending(pending)
            scored = PoolValues(acquisition, pool)
        for turn in bar(range(count), "rows", count > 1 and self.request.progress):
            if not choices.can_pay():
                return
            values = scored.values() + extra
            position = choices.take_best(values)
            yield Pick(position, float(values[position]))
            if turn < count - 1:
                scored.take(position)


class _Rescored:
    """A pool's values, evaluated again after each pick. `PoolValues` does that more quickly."""

    def __init__(
        self, acquisition: AcquisitionFunction | Tensor, pool: Tensor, pending: Tensor
    ) -> None:
        self.acquisition = acquisition
        self.pool = pool
        self.pending = pending

    def values(self) -> Tensor:
        if isinstance(self.acquisition, Tensor):
            return self.acquisition
        self.acquisition.set_X_pending(self.pending)
        return evaluate(self.acquisition, self.pool)

    def take(self, index: int) -> None:
        self.pending = torch.cat([self.pending, self.pool[index, None]])


class _Choices:
    """Which points of a pool may come next in a batch. `Picker.picks` describes the arguments."""

    def __init__(self, picker: Picker, pool: Tensor, batch: Tensor, last_resort: bool) -> None:
        geometry, trials, spending = picker.geometry, picker.trials, picker.spending
        self.picker = picker
        self.pool = pool
        self.count = len(batch)
        self.preferences = picker.preferences(pool)
        running = torch.cat([trials.points(PENDING), batch])
        self.essentials = self._essentials(pool)
        self.distance = geometry.distance(self.essentials, self._essentials(running))
        self.open = ~geometry.is_among(pool, torch.cat([running, trials.points(FAILED, PRUNED)]))
        self.untried = torch.ones_like(self.open)
        if not picker.request.repeats:
            self.untried = ~geometry.is_among(pool, trials.points(DONE))
        if not last_resort:
            self.open &= self.untried
        self.costs = self.at_most = torch.zeros_like(self.distance)
        self.left = torch.inf
        if spending is not None:
            self.costs = spending.predicted(pool)
            self.at_most = spending.at_most(pool)
            self.left = spending.left - float(spending.predicted(batch).sum())

    def _essentials(self, X: Tensor) -> Tensor:
        """`n x d` points, all with the same values in the irrelevant columns."""
        columns = list(self.picker.irrelevant)
        X = X.clone()
        X[:, columns] = self.picker.geometry.space.placeholder.to(X)[columns]
        return X

    def can_pay(self) -> bool:
        """Whether some point is likely to fit into the budget. An empty batch is an error."""
        costs = self.costs[self.open]
        if self.picker.spending is None or not len(costs) or costs.min() <= self.left:
            return True
        if not self.count:
            raise self.picker.spending.too_little(float(costs.min()))
        warn(f"The budget holds only {self.count} of the {self.picker.request.q} trials.")
        return False

    def ranked(self, values: Tensor) -> Tensor:
        """The pool's positions, in the order in which `take_best` prefers these `n` values now."""
        order = values.argsort(descending=True, stable=True)
        allowed = self.open & (self.costs <= self.left)
        for preference in reversed([allowed, self.untried, *self.preferences]):
            order = order[(~preference[order]).argsort(stable=True)]
        return order

    def take_best(self, values: Tensor) -> int:
        """The best point that is untried, in each preferred mask, and no near-copy, if any is."""
        allowed = self.open & (self.costs <= self.left)
        if not allowed.any():
            raise NothingLeftError(
                f"Asked for {self.picker.request.q}, but only {self.count} points are left that "
                "are neither tried, pending nor failed. To repeat a finished experiment, allow it "
                "with --repeats (repeats=True).",
                self.count,
            )
        # The values allow for a point overdrawing the budget alone, but not after earlier ones.
        sure = (self.at_most <= self.left) | (self.count == 0)
        for preference in (self.untried, sure, *self.preferences, self.distance >= _NEAR):
            if (allowed & preference).any():
                allowed &= preference
        pick = int(values.masked_fill(~allowed, -torch.inf).argmax())
        geometry = self.picker.geometry
        distance = geometry.distance(self.essentials, self.essentials[pick, None])
        self.distance = self.distance.minimum(distance)
        self.open &= ~geometry.is_among(self.pool, self.pool[pick, None])
        self.left -= float(self.costs[pick])
        self.count += 1
        return pick
