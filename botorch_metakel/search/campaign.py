"""A new task so far, and what to do next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from botorch.models.utils.assorted import fantasize
from scipy.stats import t as student
from torch import Tensor

from botorch_metakel.acquisition import MetaUCB
from botorch_metakel.confidence import Confidence
from botorch_metakel.model import MetaGP
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.optimize import evaluate, search
from botorch_metakel.space.geometry import SAME, Geometry

# Points of one batch that are this close in every parameter are near-copies.
_NEAR = 0.05
# Acquisition values this close, in units of the outcome's spread, are a tie.
_TIE = 1e-6
# Errors have heavier tails than a Gaussian's, and are given Student's with these degrees.
_TAIL_FREEDOM = 4
# A first plate without a history is taken from this many Sobol points.
_DESIGN_POINTS = 4096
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


@dataclass(frozen=True)
class Request:
    """What kind of batch is wanted.

    Attributes:
        q: How many different experiments.
        explore: A factor on the optimism. 0 gives the best bets only.
        repeats: Whether an experiment that has a result may be suggested again.
        confidence: The band to be optimistic in, if not the prior's own.
    """

    q: int = 1
    explore: float = 1.0
    repeats: bool = False
    confidence: Confidence | None = None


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
        >>> Campaign(prior, Trials.finished(X[:0], X[:0, 0])).choose(X, Request(q=1))
        [6]
    """

    def __init__(self, prior: MetaPrior, trials: Trials) -> None:
        self.prior = prior
        self.trials = trials
        self._geometry = Geometry(prior.space, trials.X.device)
        prior.limits.check(trials.y, "the results")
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

    def propose(self, request: Request, seed: int = 0) -> Tensor:
        """`q x d` points from anywhere in the space. The seed is for the search of it."""
        acquisition = MetaUCB(self.model, request.confidence, explore=request.explore)
        batch = self.trials.X[:0]
        for index in range(request.q):
            if self.prior.is_cold and not len(self.trials.y):
                # With nothing known, optimism would fill a plate with the box's corners.
                pool = self.prior.space.sample(_DESIGN_POINTS, seed).to(batch)
                values = -torch.arange(len(pool)).to(batch)
            else:
                acquisition.set_X_pending(torch.cat([self._busy, batch]))
                pool = search(acquisition, self.prior.space, seed + index, batch)
                if request.repeats:
                    pool = torch.cat([self._repeatable(), pool])
                values = evaluate(acquisition, pool)
            allowed = self._allowed(pool, batch, request.repeats, last_resort=False)
            pick = _best(values, allowed, request, index)
            batch = torch.cat([batch, pool[pick, None]])
        return batch

    def choose(self, pool: Tensor, request: Request, favoured: Tensor | None = None) -> list[int]:
        """The positions of q of the `n x d` candidates in `pool`.

        Unless repeats are allowed, one that has a result is chosen only when no other is left.
        Ties, up to rounding, go to the candidates in the mask `favoured`.
        """
        bonus = 0.0 if favoured is None else _TIE * self.model.task.spread * favoured.to(pool)
        acquisition = MetaUCB(self.model, request.confidence, explore=request.explore)
        picks: list[int] = []
        for index in range(request.q):
            acquisition.set_X_pending(torch.cat([self._busy, pool[picks]]))
            allowed = self._allowed(pool, pool[picks], request.repeats, last_resort=True)
            values = evaluate(acquisition, pool) + bonus
            picks.append(_best(values, allowed, request, index))
        return picks

    def _repeatable(self) -> Tensor:
        """The points with a result that lie in the space."""
        X = self.trials.X
        return X[(self.prior.space.snap(X) == X).all(-1)]

    def _allowed(self, pool: Tensor, batch: Tensor, repeats: bool, last_resort: bool) -> Tensor:
        """Which of the `n x d` points may follow those of `batch`."""
        allowed = self._geometry.distance(pool, torch.cat([self._busy, batch])) >= SAME
        if not repeats:
            untried = allowed & (self._geometry.distance(pool, self.trials.X) >= SAME)
            if untried.any() or not last_resort:
                allowed = untried
        company = torch.cat([self.trials.pending, batch])
        apart = allowed & (self._geometry.distance(pool, company) >= _NEAR)
        # A near-copy is better than no suggestion at all.
        return apart if apart.any() else allowed

    def predict(self, X: Tensor, delta: float = 0.1) -> Prediction:
        """Predict at `n x d` points. `prior.confidence(delta)` says what the intervals mean."""
        intervals = self.prior.confidence(delta, warped=True).bind(self.model)
        with torch.no_grad():
            parts = [
                torch.stack([self.model.marginals(part).mean, *intervals(part)])
                for part in X.split(_CHUNK)
            ]
        # Quantiles pass through a monotone map, and so through both of these.
        values = self.warp.inverse(torch.cat(parts, dim=-1)).clamp(*self.prior.limits.ends)
        return Prediction(*values)

    @torch.no_grad()
    def expected_better(self, X: Tensor, margin: float) -> float:
        """How many of `n x d` points are expected to beat the best result by more than a margin."""
        sign = 1 if self.prior.maximize else -1
        bar = self.warp(sign * ((sign * self.trials.y).max() + margin))
        mean, variance = self.model.marginals(X, observation_noise=True)
        gaps = sign * (bar - mean) / variance.sqrt()
        return float(student.sf(gaps.cpu().numpy(), _TAIL_FREEDOM).sum())


def _best(values: Tensor, allowed: Tensor, request: Request, found: int) -> int:
    if not allowed.any():
        raise ValueError(
            f"Asked for {request.q}, but only {found} points are left that are neither tried, "
            "pending nor failed. To repeat a finished experiment, allow it with --repeats "
            "(repeats=True)."
        )
    return int(values.masked_fill(~allowed, -torch.inf).argmax())
