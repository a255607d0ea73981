"""The noise that a task's replicates show."""

from __future__ import annotations

import torch
from torch import Tensor

# Replicates are looked for among this many of the newest results.
_NEWEST = 256
# They disagree beyond their declared noise if a chi-squared statistic lies this many of its
# standard deviations above its mean.
_BEYOND_CHANCE = 3.0
# Rounds of the iteration of Paule and Mandel (1982), which converges from below.
_ROUNDS = 30


def pure_error(X: Tensor, y: Tensor, variances: Tensor | None) -> Tensor:
    """The variance between results at the same point, beyond any that was declared.

    Args:
        X: `batch x t x d` points.
        y: `batch x t` results.
        variances: `batch x t` declared variances, which may be NaN.

    Returns:
        `batch x 1` variances, which are zero without replicates that disagree.
    """
    X = X[..., -_NEWEST:, :]
    y = y[..., -_NEWEST:]
    same = (X[..., :, None, :] == X[..., None, :, :]).all(-1).to(y)
    freedom = (1 - 1 / same.sum(-1)).sum(-1, keepdim=True)
    if not freedom.any():
        return y.new_zeros(*y.shape[:-1], 1)

    def departures(weights: Tensor) -> Tensor:
        """Each result less the weighted mean of those at its point."""
        shares = same * weights[..., None, :]
        gaps = y[..., :, None] - y[..., None, :]
        return (shares * gaps).sum(-1) / shares.sum(-1)

    pooled = departures(torch.ones_like(y)).square().sum(-1, keepdim=True) / freedom.clamp_min(1)
    if variances is None:
        return pooled

    declared = variances[..., -_NEWEST:].detach().nan_to_num(0.0) + 1e-8 * pooled + 1e-100
    extra = torch.zeros_like(pooled)
    statistics = []
    for _ in range(_ROUNDS):
        weights = 1 / (declared + extra)
        squares = departures(weights).square()
        statistics.append((weights * squares).sum(-1, keepdim=True))
        slope = (weights.square() * squares).sum(-1, keepdim=True)
        extra = extra + (statistics[-1] - freedom).clamp_min(0) / slope.clamp_min(1e-300)
    return extra * (statistics[0] > freedom + _BEYOND_CHANCE * (2 * freedom).sqrt())
