"""Which points may come next in a batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from botorch_metakel.errors import NothingLeftError
from botorch_metakel.notes import warn
from botorch_metakel.search.requests import Request, Trials
from botorch_metakel.search.spending import Spending
from botorch_metakel.space.geometry import Geometry

# Points of one batch that are this close in every parameter are near-copies.
_NEAR = 0.05


class Choices:
    """Which points of a pool may come next in a batch.

    Args:
        geometry: The space's distances.
        pool: `n x d` points.
        trials: The experiments so far.
        batch: The points that the batch has already.
        request: What is wanted.
        last_resort: Whether a point with a result may be taken once no other is left.
        spending: The costs, if there is a budget.
        idle: The columns that hardly matter. Points that differ only in these are near-copies.
    """

    def __init__(
        self,
        geometry: Geometry,
        pool: Tensor,
        trials: Trials,
        batch: Tensor,
        request: Request,
        last_resort: bool = False,
        spending: Spending | None = None,
        idle: Sequence[int] = (),
    ) -> None:
        self.geometry = geometry
        self.pool = pool
        self.request = request
        self.count = len(batch)
        self.spending = spending
        self.idle = list(idle)
        self.essentials = self._essentials(pool)
        others = self._essentials(torch.cat([trials.pending, batch]))
        self.distance = geometry.distance(self.essentials, others)
        self.open = ~geometry.is_among(pool, torch.cat([trials.pending, batch]))
        self.open &= ~geometry.is_among(pool, torch.cat([trials.failed, trials.pruned]))
        self.untried = torch.ones_like(self.open)
        if not request.repeats:
            self.untried = ~geometry.is_among(pool, trials.X)
        if not last_resort:
            self.open &= self.untried
        self.costs = self.at_most = torch.zeros_like(self.distance)
        self.left = torch.inf
        if spending is not None:
            self.costs = spending.predicted(pool)
            self.at_most = spending.at_most(pool)
            self.left = spending.left - float(spending.predicted(batch).sum())

    def _essentials(self, X: Tensor) -> Tensor:
        """`n x d` points, all with the same values in the idle columns."""
        X = X.clone()
        X[:, self.idle] = self.geometry.space.resting.to(X)[self.idle]
        return X

    def turns(self, count: int) -> Iterator[int]:
        """`range(count)`, which ends early once no point is likely to fit into the budget."""
        for turn in range(count):
            costs = self.costs[self.open]
            if self.spending is not None and len(costs) and costs.min() > self.left:
                if not self.count:
                    raise self.spending.too_little(float(costs.min()))
                message = f"The budget holds only {self.count} of the {self.request.q} trials."
                warn(message)
                return
            yield turn

    def ranked(self, values: Tensor, preferences: Sequence[Tensor]) -> Tensor:
        """The pool's positions, in the order in which `take_best` prefers them now.

        Args:
            values: `n` acquisition values.
            preferences: Masks of `n`, the most important first.
        """
        order = values.argsort(descending=True, stable=True)
        for preference in reversed(
            [self.open & (self.costs <= self.left), self.untried, *preferences]
        ):
            order = order[(~preference[order]).argsort(stable=True)]
        return order

    def take_best(self, values: Tensor, preferences: Sequence[Tensor] = ()) -> int:
        """The best point that is untried, in each preferred mask, and no near-copy, if any is.

        Args:
            values: `n` acquisition values.
            preferences: Masks of `n`, the most important first.
        """
        allowed = self.open & (self.costs <= self.left)
        if not allowed.any():
            raise NothingLeftError(
                f"Asked for {self.request.q}, but only {self.count} points are left that are "
                "neither tried, pending nor failed. To repeat a finished experiment, allow it with "
                "--repeats (repeats=True).",
                self.count,
            )
        # The values allow for a point overdrawing the budget alone, but not after earlier ones.
        sure = (self.at_most <= self.left) | (self.count == 0)
        for preference in (self.untried, sure, *preferences, self.distance >= _NEAR):
            if (allowed & preference).any():
                allowed &= preference
        pick = int(values.masked_fill(~allowed, -torch.inf).argmax())
        taken = self.pool[pick, None]
        distance = self.geometry.distance(self.essentials, self.essentials[pick, None])
        self.distance = self.distance.minimum(distance)
        self.open &= ~self.geometry.is_among(self.pool, taken)
        self.left -= float(self.costs[pick])
        self.count += 1
        return pick
