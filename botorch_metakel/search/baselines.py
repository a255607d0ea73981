"""What a user without a history would run, on a list of candidates."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np
import torch
from botorch.acquisition.analytic import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.utils.sampling import manual_seed
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.stats import hypergeom
from torch import Tensor

from botorch_metakel.space import Space

# Given the positions tried and their values, larger being better, names the next position.
Chooser = Callable[[list[int], Tensor], int]
# A cold start tries this many random rows before it fits a model.
_RANDOM_STARTS = 3


def one_hot(space: Space, X: Tensor) -> Tensor:
    """Points as stock models want them: in the unit cube, with a column for each label."""
    unit = space.to_unit(X)
    columns = [
        torch.eye(len(p.choices)).to(X)[X[:, i].long()] if p.is_label else unit[:, i, None]
        for i, p in enumerate(space)
    ]
    return torch.cat(columns, dim=-1)


def cold_start(space: Space, X: Tensor, seed: int) -> Chooser:
    """BoTorch's default: three random rows, then a fitted `SingleTaskGP` and LogEI."""
    unit = one_hot(space, X.double())
    first = np.random.default_rng(seed).permutation(len(X))

    def choose(tried: list[int], values: Tensor) -> int:
        if len(tried) < _RANDOM_STARTS:
            return int(first[len(tried)])
        with manual_seed(seed), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of tied values and of restarts, on the peer's behalf
            model = SingleTaskGP(unit[tried], values.double()[:, None])
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            with torch.no_grad():
                scores = LogExpectedImprovement(model, values.max())(unit[:, None])
        scores[tried] = -torch.inf
        return int(scores.argmax())

    return choose


def regrets(values: np.ndarray) -> np.ndarray:
    """Each value's distance from the best, over the median's distance, capped at 1."""
    scale = values.max() - np.median(values) or values.max() - values.min()
    return np.minimum((values.max() - values) / scale, 1.0)


def play(choose: Chooser, values: Tensor, budget: int) -> list[int]:
    """The positions that a method tries, in order, among `n` rows with these values."""
    tried: list[int] = []
    for _ in range(min(budget, len(values))):
        tried.append(choose(tried, values[tried]))
    return tried


def regret_curve(values: Tensor, tried: list[int], budget: int) -> np.ndarray:
    """The best regret so far after each of `budget` trials."""
    curve = np.minimum.accumulate(regrets(values.cpu().numpy())[tried])
    return np.pad(curve, (0, budget - len(curve)))


def random_search(values: Tensor, budget: int) -> np.ndarray:
    """The exact expectation of `regret_curve` for rows in random order."""
    ordered = np.sort(regrets(values.cpu().numpy()))
    n = len(values)
    trials = np.minimum(np.arange(1, budget + 1), n)[:, None]
    # The regret passes the k-th gap if none of the best k rows has been drawn.
    return np.exp(hypergeom.logpmf(0, n, np.arange(1, n), trials)) @ np.diff(ordered)
