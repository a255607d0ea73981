"""A prior's costs, as a cost model for BoTorch."""

from __future__ import annotations

import torch
from botorch.models.deterministic import DeterministicModel
from torch import Tensor

from botorch_metakel.prior import MetaPrior
from botorch_metakel.trials.trials import Trials


class MetaCostModel(DeterministicModel):
    """A trial's median cost, for `MetaUCB`'s `cost_model` or `InverseCostWeightedUtility`.

    Args:
        train_X: `n x d` points in natural units; n may be zero.
        train_cost: `n x 1`, what their whole runs cost, or NaN where that is not known.
        prior: From a history that was read with `cost=`.
    """

    _num_outputs = 1

    def __init__(self, train_X: Tensor, train_cost: Tensor, prior: MetaPrior) -> None:
        super().__init__()
        if prior.costs is None:
            raise ValueError("This prior has no costs. Read its history with cost=.")
        costs = torch.as_tensor(train_cost).flatten()
        if len(costs) != len(train_X):
            raise ValueError(
                f"Got {len(costs)} costs for {len(train_X)} points. Give one for each."
            )
        self._forecast = prior.costs.forecast(Trials.of(train_X, costs=costs))

    def forward(self, X: Tensor) -> Tensor:
        """Map `batch x q x d` points to their `batch x q x 1` costs."""
        log_cost = self._forecast(X.flatten(0, -2)).mean
        return log_cost.exp().reshape(*X.shape[:-1], 1).to(X)
