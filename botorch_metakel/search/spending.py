"""What a batch may spend, and the price by which a search divides each point's gain."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from botorch_metakel.errors import OverBudgetError
from botorch_metakel.prior.costs import CostForecast
from botorch_metakel.search.aims import Request
from botorch_metakel.space import Geometry
from botorch_metakel.trials.states import DONE, FAILED, PENDING, PRUNED
from botorch_metakel.trials.trials import Trials
from botorch_metakel.tuning import TUNED

# Cheapness counts fully while the budget holds this many more best bets than the batch needs, and
# not at all once it holds only one more.
_SPARE_RUNS = 3
# The normal distribution's quantile at 0.9.
_Z_90 = 1.2816
# No price is above e to this power, which keeps it finite.
_MAX_LOG_PRICE = 600.0
# Long lists of points are handled this many at a time, which bounds the memory.
_CHUNK = 4096


@dataclass(frozen=True)
class Spending:
    """A new task's costs, and its budget.

    Attributes:
        name: The cost's name.
        forecast: The log cost of a whole run.
        left: The budget that is left, if there is one.
        cost_weight: From 0 to 1, how much cheapness counts.
    """

    name: str
    forecast: CostForecast
    left: float = math.inf
    cost_weight: float = 1.0

    @torch.no_grad()
    def predicted(self, X: Tensor) -> Tensor:
        """The `n` median costs at `n x d` points."""
        return torch.cat([self.forecast(part).mean for part in X.split(_CHUNK)]).exp()

    @torch.no_grad()
    def at_most(self, X: Tensor) -> Tensor:
        """The `n` costs at `n x d` points that nine runs in ten stay below."""
        costs = map(self.forecast, X.split(_CHUNK))
        return torch.cat([cost.mean + _Z_90 * cost.std for cost in costs]).exp()

    def within(self, request: Request, trials: Trials, geometry: Geometry) -> Spending:
        """With what is left of the request's budget. An unknown cost counts as predicted."""
        unknown = trials.points(PENDING)
        left = math.inf if request.budget is None else request.budget
        if request.is_whole_budget:
            ended = trials.points(DONE, FAILED, PRUNED)
            unknown = torch.cat([unknown, geometry.without(ended, trials.paid.X)])
            left -= float(trials.paid.costs.sum())
        return replace(self, left=left - float(self.predicted(unknown).sum()))

    def cost_weight_for(self, best_bet: float, q: int) -> float:
        """The cost's weight for a batch of q, if the best trial to run costs this much."""
        spare = self.left / best_bet - q
        return min(max((spare - 1) / (_SPARE_RUNS - 1), 0.0), 1.0)

    def price(self, X: Tensor) -> Tensor:
        """Map `batch x d` points to `batch x 1` prices. A run that overdraws has failed."""
        cost = self.forecast(X.flatten(0, -2))
        log_price = TUNED.cost_power * self.cost_weight * cost.mean
        if self.left < math.inf:
            log_price = log_price - TUNED.failure_power * cost.log_chance_within(self.left)
        return log_price.clamp_max(_MAX_LOG_PRICE).exp().reshape(*X.shape[:-1], 1)

    def too_little(self, cheapest: float) -> OverBudgetError:
        return OverBudgetError(
            f"The budget has {max(self.left, 0):.3g} left, beyond any running trials, and the "
            f"cheapest trial's {self.name} is predicted at {cheapest:.3g}. Stop here, or raise it."
        )
