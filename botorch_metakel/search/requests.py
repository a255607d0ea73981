"""What a campaign is given: the trials so far, and the kind of batch that is wanted."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from botorch_metakel.confidence import Confidence
from botorch_metakel.trials.tasks import Spent


@dataclass(frozen=True)
class Trials:
    """A new task's experiments, in natural units.

    Attributes:
        X: `t x d` points that have a result.
        Y: Their `t x m` results, in each outcome's own units and sign, and NaN where one lacks.
        pending: `n x d` points that are still running.
        failed: `n' x d` points that gave no result.
        pruned: `n'' x d` points that were stopped for looking poor.
        sems: The results' `t x m` standard errors, NaN where one lacks; or None.
        spent: What the finished, failed and pruned trials cost; or None.
    """

    X: Tensor
    Y: Tensor
    pending: Tensor
    failed: Tensor
    pruned: Tensor
    sems: Tensor | None = None
    spent: Spent | None = None

    @classmethod
    def finished(cls, X: Tensor, y: Tensor) -> Trials:
        """Trials that all have a result.

        Args:
            X: `t x d` points.
            y: `t` values of one outcome.
        """
        return cls(X, y[:, None], pending=X[:0], failed=X[:0], pruned=X[:0])

    def failing(self, rows: Tensor) -> Trials:
        """The trials, if the results that `t` flags mark turn out to be failures."""
        return replace(
            self,
            X=self.X[~rows],
            Y=self.Y[~rows],
            failed=torch.cat([self.failed, self.X[rows]]),
            sems=None if self.sems is None else self.sems[~rows],
            spent=self.spent and self.spent.stopped_at(self.X[rows]),
        )


@dataclass(frozen=True)
class Request:
    """What kind of batch is wanted.

    Attributes:
        q: How many different experiments.
        explore: A factor on the optimism. 0 gives the best bets only.
        repeats: Whether an experiment that has a result may be suggested again.
        confidence: The band to be optimistic in, if not the prior's own.
        progress: Whether to show progress, or None for only in long work.
        budget: What the batch and the running trials may cost together.
        is_whole_budget: Whether the trials that have ended count against it too.
    """

    q: int = 1
    explore: float = 1.0
    repeats: bool = False
    confidence: Confidence | None = None
    progress: bool | None = None
    budget: float | None = None
    is_whole_budget: bool = False
