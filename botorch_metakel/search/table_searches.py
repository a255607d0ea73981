"""Searches of a table whose results are known: ours, a cold start, and one at random."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from botorch.acquisition.analytic import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.utils.sampling import manual_seed
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.stats import hypergeom
from torch import Tensor

from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.aims import Request
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.space import Geometry, Space
from botorch_metakel.trials.trials import Trials

# Given the positions tried, their values with larger being better, and q, names q new positions.
Chooser = Callable[[list[int], Tensor, int], list[int]]
# A cold start tries this many random rows before it fits a model.
_RANDOM_STARTS = 3
# A search that pays runs at most this many trials for each average one, which bounds the time.
_MOST_TRIALS = 5
# The curve of such a search at random is averaged over this many orders.
_ORDERS = 200


def one_hot(space: Space, X: Tensor) -> Tensor:
    """Points as stock models want them: in the unit cube, with a column for each label."""
    unit = space.to_unit(X)
    columns = [
        torch.eye(len(p.choices)).to(X)[X[:, i].long()] if p.is_label else unit[:, i, None]
        for i, p in enumerate(space)
    ]
    return torch.cat(columns, dim=-1)


def cold_start(space: Space, X: Tensor, seed: int) -> Chooser:
    """BoTorch's default: three random rows, then a fitted `SingleTaskGP` and LogEI.

    In a batch, each pick is believed to give its predicted result.
    """
    unit = one_hot(space, X.double())
    first = np.random.default_rng(seed).permutation(len(X))

    def choose(tried: list[int], values: Tensor, q: int) -> list[int]:
        if len(tried) < _RANDOM_STARTS:
            return first[len(tried) : len(tried) + q].tolist()
        picks: list[int] = []
        with manual_seed(seed), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of tied values and of restarts, on the peer's behalf
            model: Any = SingleTaskGP(unit[tried], values.double()[:, None])
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            best = values.double().max()
            with torch.no_grad():
                for _ in range(q):
                    if picks:
                        believed = model.posterior(unit[picks[-1:]]).mean
                        model = model.condition_on_observations(unit[picks[-1:]], believed)
                        best = best.maximum(believed.max())
                    scores = LogExpectedImprovement(model, best)(unit[:, None])
                    scores[tried + picks] = -torch.inf
                    picks.append(int(scores.argmax()))
        return picks

    return choose


def with_history(prior: MetaPrior, X: Tensor, costs: Tensor | None = None) -> Chooser:
    """`suggest`'s rule, on tensors. Like any `Chooser`, it is told values where more is better.

    Args:
        prior: The outcome's.
        X: `n x d`, the table's points.
        costs: `n`, what each costs, if that is known.
    """
    sign = 1 if prior.maximize else -1
    geometry = Geometry(prior.space, X.device)

    def choose(tried: list[int], values: Tensor, q: int) -> list[int]:
        untried = np.setdiff1d(np.arange(len(X)), tried)
        spent = None if costs is None else costs[tried]
        campaign = Campaign(prior, Trials.of(X[tried], sign * values, costs=spent))
        distinct = len(geometry.distinct(X[untried]))
        picks = untried[campaign.choose(X[untried], Request(min(q, distinct)))]
        # A table with replicates can run out of different rows before the batch is full.
        return [*picks.tolist(), *np.setdiff1d(untried, picks).tolist()][:q]

    return choose


def regrets(values: np.ndarray) -> np.ndarray:
    """Each value's distance from the best, over the median's distance, capped at 1."""
    scale = values.max() - np.median(values) or values.max() - values.min()
    return np.minimum((values.max() - values) / scale, 1.0)


def play(
    choose: Chooser,
    values: Tensor,
    budget: int,
    q: int = 1,
    is_over: Callable[[list[int]], bool] = lambda tried: False,
) -> list[int]:
    """The positions that a method tries, q at a time, among `n` rows with these values."""
    tried: list[int] = []
    while (left := min(budget, len(values)) - len(tried)) > 0 and not is_over(tried):
        tried += choose(list(tried), values[tried], min(q, left))
    return tried


def _by_batch(curve: np.ndarray, q: int) -> np.ndarray:
    """Give each trial the regret at the end of its batch, since their order within it is moot."""
    ends = np.minimum((np.arange(len(curve)) // q + 1) * q, len(curve))
    return curve[ends - 1]


def regret_curve(values: Tensor, tried: list[int], budget: int, q: int = 1) -> np.ndarray:
    """The best regret so far after each of `budget` trials, taken q at a time."""
    curve = np.minimum.accumulate(regrets(values.cpu().numpy())[tried])
    return _by_batch(np.pad(curve, (0, budget - len(curve))), q)


def random_search(values: Tensor, budget: int, q: int = 1) -> np.ndarray:
    """The exact expectation of `regret_curve` for rows in random order."""
    ordered = np.sort(regrets(values.cpu().numpy()))
    n = len(values)
    trials = np.minimum(np.arange(1, budget + 1), n)[:, None]
    # The regret passes the k-th gap if none of the best k rows has been drawn.
    curve = np.exp(hypergeom.logpmf(0, n, np.arange(1, n), trials)) @ np.diff(ordered)
    return _by_batch(curve, q)


@dataclass(frozen=True)
class TableSearch:
    """A search among `n` rows with these values, q at a time.

    With `n` costs it lasts until it has spent `budget` average trials, and otherwise for so many.
    """

    values: Tensor
    budget: int
    q: int
    costs: Tensor | None = None

    def play(self, choose: Chooser) -> list[int]:
        """The positions that a method tries."""
        if self.costs is None:
            return play(choose, self.values, self.budget, self.q)
        costs = self.costs

        def is_spent(tried: list[int]) -> bool:
            return bool(costs[tried].sum() >= self.budget * costs.mean())

        return play(choose, self.values, _MOST_TRIALS * self.budget, self.q, is_spent)

    def curve(self, tried: list[int]) -> np.ndarray:
        """The best regret after each step of the budget. It is 1 until a batch is paid for."""
        if self.costs is None:
            return regret_curve(self.values, tried, self.budget, self.q)
        best = np.minimum.accumulate(regrets(self.values.cpu().numpy())[tried])
        spent = _by_batch((self.costs[tried].cumsum(0) / self.costs.mean()).cpu().numpy(), self.q)
        return np.append(1.0, best)[np.searchsorted(spent, np.arange(1, self.budget + 1) + 1e-9)]

    def at_random(self, seed: int) -> np.ndarray:
        """The expected `curve` for rows in random order."""
        if self.costs is None:
            return random_search(self.values, self.budget, self.q)
        rng = np.random.default_rng(seed)
        orders = (rng.permutation(len(self.values)).tolist() for _ in range(_ORDERS))
        return np.mean([self.curve(order) for order in orders], axis=0)
