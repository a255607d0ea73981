"""The one record of trials, past or new. Hosts and tables translate into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.trials.states import DONE, FAILED, PRUNED

# A pruner stops a trial that trails the median, so it is put in the middle of the worse half.
UNRANKED_QUANTILE = 0.25


@dataclass(frozen=True)
class Trials:
    """n trials with m outcomes, whatever became of them. NaN stands for what is not known.

    Attributes:
        X: `n x d` points in natural units.
        Y: `n x m` results, in each outcome's own units and sign.
        states: `n` of the states in `states.py`.
        sems: `n x m` standard errors.
        costs: `n`, what each has spent. A whole run costs at least what a stopped one has.
        feasible: `n`, whether each met its constraints.
        quantiles: `n`, the share of its task's results that a pruned trial is taken to beat.
    """

    X: Tensor
    Y: Tensor
    states: np.ndarray
    sems: Tensor
    costs: Tensor
    feasible: Tensor
    quantiles: Tensor

    @classmethod
    def of(
        cls,
        X: Tensor,
        Y: Any = None,
        states: Any = DONE,
        *,
        sems: Any = None,
        costs: Any = None,
        feasible: Any = None,
        quantiles: Any = None,
    ) -> Trials:
        """Trials from what is known of them. One value may stand for all, and `n` for `n x 1`.

        Example:
            >>> trials = Trials.of(torch.eye(2), [0.5, torch.nan], [DONE, FAILED])
            >>> trials.finished.y.tolist(), trials.points(FAILED).tolist()
            ([0.5], [[0.0, 1.0]])
        """

        def by_trial(values: Any, default: float) -> Tensor:
            if not isinstance(values, Tensor):
                values = torch.tensor(np.asarray(default if values is None else values, float))
            return values.to(X.device).expand(len(X), *values.shape[1:])

        def by_outcome(values: Any) -> Tensor:
            table = by_trial(values, torch.nan)
            return table if table.ndim > 1 else table[:, None]

        Y = by_outcome(Y)
        return cls(
            X=X,
            Y=Y,
            states=np.broadcast_to(np.asarray(states, dtype=object), len(X)),
            sems=by_outcome(sems).expand_as(Y),
            costs=by_trial(costs, torch.nan).double(),
            feasible=by_trial(feasible, True).bool(),
            quantiles=by_trial(quantiles, UNRANKED_QUANTILE).double(),
        )

    @classmethod
    def joined(cls, parts: Sequence[Trials]) -> Trials:
        """Some trials, one after another."""
        names = [entry.name for entry in fields(cls) if entry.name != "states"]
        tensors = {name: torch.cat([getattr(part, name) for part in parts]) for name in names}
        return cls(states=np.concatenate([part.states for part in parts]), **tensors)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: Tensor) -> Trials:
        """The trials of a mask, or at some positions."""
        names = [entry.name for entry in fields(self) if entry.name != "states"]
        tensors = {name: getattr(self, name)[rows] for name in names}
        return Trials(states=self.states[rows.cpu().numpy()], **tensors)

    def are(self, *states: str) -> Tensor:
        """`n`, which trials are in one of these states."""
        found = np.zeros(len(self), dtype=bool)
        for state in states:
            found |= self.states == state
        return torch.from_numpy(found).to(self.X.device)

    def points(self, *states: str) -> Tensor:
        """The points of the trials in these states."""
        return self.X[self.are(*states)]

    @cached_property
    def finished(self) -> Trials:
        """Those that have a result."""
        done = self.are(DONE)
        return self if done.all() else self[done]

    def outcome(self, column: int) -> Trials:
        """The trials with one outcome alone, less any finished ones that lack it."""
        own = replace(self, Y=self.Y[:, column, None], sems=self.sems[:, column, None])
        lacking = own.are(DONE) & own.y.isnan()
        return own[~lacking] if lacking.any() else own

    @property
    def y(self) -> Tensor:
        """The `n` values of the first outcome."""
        return self.Y[:, 0]

    @property
    def errors(self) -> Tensor | None:
        """Their `n` standard errors, unless none has one."""
        return None if self.sems[:, 0].isnan().all() else self.sems[:, 0]

    def failing(self, rows: Tensor) -> Trials:
        """The trials, if those of a mask turn out to have failed."""
        return replace(self, states=np.where(rows.cpu().numpy(), FAILED, self.states))

    @cached_property
    def paid(self) -> Trials:
        """Those that have ended, and whose cost is known, with their points in float64.

        A cost of zero was too small to measure, and counts as half of the least other one.
        """
        if (self.costs < 0).any() or self.costs.isinf().any():
            raise ValueError("Give each trial a finite cost of at least zero, or NaN if unknown.")
        ended = self[self.are(DONE, FAILED, PRUNED)]
        positive = ended.costs[ended.costs > 0]
        least = positive.min() if len(positive) else torch.nan
        costs = ended.costs.where(ended.costs != 0, least / 2)
        return replace(ended, X=ended.X.double(), costs=costs)[~costs.isnan()]
