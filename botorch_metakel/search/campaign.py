"""A new task so far, and what to do next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from botorch.models.utils.assorted import fantasize
from torch import Tensor

from botorch_metakel.acquisition import MetaUCB
from botorch_metakel.confidence import Confidence
from botorch_metakel.model import MetaGP
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.optimize import evaluate, search

# Points this close, as a fraction of the box, are the same experiment.
_SAME = 1e-4
# Long lists of points are handled this many at a time, which bounds the memory.
_CHUNK = 4096


@dataclass(frozen=True)
class Trials:
    """A new task's experiments, in natural units.

    Attributes:
        X: `t x d` points that have a result.
        y: Their `t` results, in the objective's own units and sign.
        pending: `n x d` points that are still running.
        failed: `n' x d` points that will never have a result.
    """

    X: Tensor
    y: Tensor
    pending: Tensor
    failed: Tensor

    @classmethod
    def finished(cls, X: Tensor, y: Tensor) -> Trials:
        """Trials that all have a result."""
        return cls(X, y, pending=X[:0], failed=X[:0])


class Prediction(NamedTuple):
    """Predictions at `n` points, in the objective's own units."""

    median: Tensor
    lower: Tensor
    upper: Tensor


class Campaign:
    """A prior and a new task's trials.

    It alone applies the direction and the warp, accounts for failed and pending points, and picks
    the band that matches the model. What goes in and comes out is in the user's own units.

    Attributes:
        warp: What was applied to the results.
        model: The model of the warped results.

    Example:
        >>> from botorch_metakel import meta_learn
        >>> X = torch.linspace(0, 1, 21).double()[:, None]
        >>> prior = meta_learn([(X, s * (X - 0.3) ** 2) for s in (1, 2, 3)], maximize=False)
        >>> Campaign(prior, Trials.finished(X[:0], X[:0, 0])).choose(X, q=1)
        [6]
    """

    def __init__(self, prior: MetaPrior, trials: Trials) -> None:
        self.prior = prior
        self.trials = trials
        self.warp = prior.inference.warp(trials.y, prior.maximize)
        self.model = MetaGP(trials.X, self.warp(trials.y)[:, None], prior)
        if prior.inference.takes_guesses and len(trials.y) and len(trials.failed):
            self.model = self._with_failures(self.model)

    def _with_failures(self, model: MetaGP) -> MetaGP:
        """Take each failure to be at least as bad as the worst result.

        That is a guess, so like a fantasy it has no say in the scale, or in whether the history
        misleads.
        """
        sign = 1 if self.prior.maximize else -1
        worst = (sign * self.warp(self.trials.y)).min()
        expected = sign * model.marginals(self.trials.failed).mean
        guess = sign * expected.clamp_max(worst)
        with fantasize():
            return model.condition_on_observations(self.trials.failed, guess[:, None])

    @property
    def _busy(self) -> Tensor:
        """The points without a result, which are never suggested."""
        return torch.cat([self.trials.pending, self.trials.failed])

    def propose(self, q: int, seed: int = 0, confidence: Confidence | None = None) -> Tensor:
        """`q x d` new points from anywhere in the space.

        Args:
            q: How many.
            seed: For the search of the space.
            confidence: The band to be optimistic in, if not the prior's own.
        """
        acquisition = MetaUCB(self.model, confidence)
        busy = self._busy
        for index in range(q):
            acquisition.set_X_pending(busy)
            pool = search(acquisition, self.prior.space, seed + index, busy)
            allowed = ~self._among(pool, torch.cat([busy, self.trials.X]))
            pick = _best(acquisition, pool, allowed, q, index)
            busy = torch.cat([busy, pool[pick, None]])
        return busy[-q:]

    def choose(self, pool: Tensor, q: int, confidence: Confidence | None = None) -> list[int]:
        """The positions of q of the `n x d` candidates in `pool`. See `propose` for the rest.

        A candidate that has a result already is chosen only when no other is left.
        """
        acquisition = MetaUCB(self.model, confidence)
        busy = self._busy
        free = ~self._among(pool, busy)
        untried = ~self._among(pool, self.trials.X)
        picks = []
        for index in range(q):
            acquisition.set_X_pending(busy)
            allowed = free & untried
            if not allowed.any():
                allowed = free
            picks.append(_best(acquisition, pool, allowed, q, index))
            busy = torch.cat([busy, pool[picks[-1], None]])
            free &= ~self._among(pool, busy[-1:])
        return picks

    def predict(self, X: Tensor, delta: float = 0.1) -> Prediction:
        """Predict at `n x d` points. `prior.confidence(delta)` says what the intervals mean."""
        intervals = self.prior.confidence(delta, warped=True).bind(self.model)
        with torch.no_grad():
            parts = [
                torch.stack([self.model.marginals(part).mean, *intervals(part)])
                for part in X.split(_CHUNK)
            ]
        return Prediction(*self.warp.inverse(torch.cat(parts, dim=-1)))

    def _among(self, points: Tensor, others: Tensor) -> Tensor:
        """Which of the `n x d` points are the same experiment as one of the others."""
        space = self.prior.space
        known = space.to_unit(others)
        parts = space.to_unit(points).split(_CHUNK)
        return torch.cat(
            [(torch.cdist(part, known, p=torch.inf) < _SAME).any(-1) for part in parts]
        )


def _best(acquisition: MetaUCB, pool: Tensor, allowed: Tensor, q: int, found: int) -> int:
    if not allowed.any():
        raise ValueError(
            f"Asked for {q}, but only {found} points are left that are neither tried, pending "
            "nor failed. To repeat a finished experiment, pass it in candidates."
        )
    return int(evaluate(acquisition, pool).masked_fill(~allowed, -torch.inf).argmax())
