"""An acquisition function's values over a pool of points, while a batch is picked from it."""

from __future__ import annotations

import torch
from botorch.acquisition import AcquisitionFunction
from torch import Tensor

from botorch_metakel.acquisition import MetaUCB, PoolValues
from botorch_metakel.search.optimize import evaluate


class Rescored:
    """Evaluates the whole pool again after each pick.

    Args:
        acquisition: What is evaluated.
        pool: `n x d` points.
        pending: `n' x d` points that are running or picked.
    """

    def __init__(self, acquisition: AcquisitionFunction, pool: Tensor, pending: Tensor) -> None:
        self.acquisition = acquisition
        self.pool = pool
        self.pending = pending

    def values(self) -> Tensor:
        self.acquisition.set_X_pending(self.pending)
        return evaluate(self.acquisition, self.pool)

    def take(self, index: int) -> None:
        self.pending = torch.cat([self.pending, self.pool[index, None]])


def pool_evaluator(
    acquisition: AcquisitionFunction, pool: Tensor, pending: Tensor, picks: int
) -> Rescored | PoolValues:
    """The quickest way to make some picks from a pool.

    Args:
        acquisition: What they maximise.
        pool: `n x d` points.
        pending: `n' x d` points that are running or picked.
        picks: How many there will be.
    """
    if isinstance(acquisition, MetaUCB) and picks > 1:
        acquisition.set_X_pending(pending)
        return PoolValues(acquisition, pool)
    return Rescored(acquisition, pool, pending)
