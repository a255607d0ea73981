"""The shared mean without each fold of the history, for a campaign that is in that history.

Its results would otherwise count twice: once in the mean, and once as results. A past task is known
by a few of its settings, its *witnesses*, so nothing here says what its results were. If a new task
merely repeats a past one's settings, it loses that fold, whose rows it then has itself.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

from botorch_metakel.space import Geometry, Space
from botorch_metakel.trials.tasks import Tasks

# A task has at most this many witnesses, and is not looked for if it has under the second number.
_WITNESSES = 8
_LEAST_WITNESSES = 4
# A campaign must have this share of them, since a row may have been deleted or have failed.
_LEAST_FOUND = 0.75
# It has one if a point is this close in the unit box, which forgives a sheet's rounding.
_NEAR = 2e-3
# On a grid it has some of every task's. It must have so many that chance would give fewer.
_BY_CHANCE = 1e-3
# Among more tasks than this, one has little say in the mean and the patterns.
_MOST_TASKS = 64
_DECIMALS = 4


@dataclass(frozen=True)
class HeldOut:
    """A history of m tasks in k folds. Task s is in fold s mod k.

    Attributes:
        witnesses: For each task, `n x d` of its points, in the coordinates of the history's space.
        mean_weights: `k x features`, those of the mean without each fold.
    """

    witnesses: list[Tensor]
    mean_weights: Tensor

    def __deepcopy__(self, memo: dict[int, Any]) -> HeldOut:
        return self  # it is frozen, and every new model would copy it

    @classmethod
    def of(cls, tasks: Tasks, space: Space, mean_weights: Tensor) -> HeldOut | None:
        """The record of tasks that are in the order of the folds, unless they are too many."""
        if len(tasks) > _MOST_TASKS:
            return None
        witnesses = []
        geometry = Geometry(space)
        for X, _ in tasks:
            points = geometry.coordinates(X.double().cpu()).round(decimals=_DECIMALS).unique(dim=0)
            rows = np.linspace(0, len(points) - 1, min(len(points), _WITNESSES)).astype(int)
            witnesses.append(points[rows])
        return cls(witnesses, mean_weights.cpu())

    def mean_without(self, points: Tensor) -> Tensor | None:
        """The mean's weights for a task with these `n x d` coordinates, if it is a past one."""
        counts = np.array(list(map(len, self.witnesses)))
        gaps = torch.cdist(torch.cat(self.witnesses), points.cpu(), p=torch.inf)
        found = np.add.reduceat((gaps <= _NEAR).any(-1).int().numpy(), counts.cumsum() - counts)
        shares = np.where(counts >= _LEAST_WITNESSES, found / counts, 0.0)
        task = int(shares.argmax())
        if shares[task] < _LEAST_FOUND:
            return None
        usual = (found.sum() - found[task]) / max(counts.sum() - counts[task], 1)
        if len(counts) * binom.sf(found[task] - 1, counts[task], usual) > _BY_CHANCE:
            return None
        return self.mean_weights[task % len(self.mean_weights)]

    def negated(self) -> HeldOut:
        return replace(self, mean_weights=-self.mean_weights)

    @classmethod
    def from_dict(cls, entry: dict[str, Any], parameters: int, features: int) -> HeldOut:
        weights = torch.tensor(entry["mean_weights"], dtype=torch.float64)
        witnesses = [torch.tensor(points, dtype=torch.float64) for points in entry["witnesses"]]
        shapes = {points.shape[1:] for points in witnesses}
        if weights.shape[1:] != (features,) or shapes != {(parameters,)}:
            raise ValueError("its folds do not fit its mean or its space")
        return cls(witnesses, weights)
