"""Predictions of each result by the model that is built from all the others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.likelihoods import GaussianLikelihood
from linear_operator.operators import DiagLinearOperator
from torch import Tensor
from torch.distributions import Normal

from botorch_metakel.modes.task import TaskModel

# The folds are conditioned together, as many at a time as keep folds x results^2 below this.
_ENTRIES = 2**18


class LooPredictions(NamedTuple):
    """What the other results say of each of `batch x t` results."""

    mean: Tensor
    variance: Tensor
    noise: Tensor


def leave_one_out(
    condition: Callable[[Tensor, Tensor, Tensor | None], TaskModel], task: TaskModel
) -> LooPredictions:
    """Leave each of a task's results out in turn. `condition` takes X, y and the variances."""
    t = task.y.shape[-1]
    positions = torch.arange(t, device=task.y.device)
    parts = []
    for folds in positions.split(max(1, _ENTRIES // t**2)):
        others = positions[:-1] + (positions[:-1] >= folds[:, None])
        declared = task.variances
        rest = None if declared is None else declared[..., others]
        fold = condition(task.X[..., others, :], task.y[..., others], rest)
        mean, state = fold.process.embed(task.X[..., folds, None, :])
        noise = fold.noise(None if declared is None else declared[..., folds, None])
        parts.append(
            torch.stack(torch.broadcast_tensors(mean, fold.process.variance(state), noise))
        )
    return LooPredictions(*torch.cat(parts, dim=-2)[..., 0])


class GivenNoise(GaussianLikelihood):
    """A likelihood with nothing to fit. Its model sets the noise of each output that it gives.

    Args:
        in_use: Gives the noise variances of the model's observations.
    """

    variances: Tensor | None = None

    def __init__(self, in_use: Callable[[], Tensor]) -> None:
        super().__init__()
        self.in_use = in_use
        self.requires_grad_(False)

    @property  # type: ignore[misc]
    def noise(self) -> Tensor:
        return self.in_use()

    def _like(self, values: Tensor) -> Tensor:
        variances = self.noise if self.variances is None else self.variances
        return variances.to(values) + torch.zeros_like(values)

    def forward(self, function_samples: Tensor, *_: Any, **__: Any) -> Normal:
        return Normal(function_samples, self._like(function_samples).sqrt())

    def marginal(self, function_dist: MultivariateNormal, *_: Any, **__: Any) -> MultivariateNormal:
        mean = function_dist.mean
        noise = DiagLinearOperator(self._like(mean))
        return MultivariateNormal(mean, function_dist.lazy_covariance_matrix + noise)
