"""Optimisation that tries only points which are known to be safe."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from botorch.exceptions import BotorchError, OptimizationWarning
from botorch.generation import gen_candidates_scipy
from torch import Tensor

from botorch_metakel.confidence import CertifiedConfidence
from botorch_metakel.errors import AssumptionWarning, check_finite, check_probability
from botorch_metakel.outcomes import Outcomes
from botorch_metakel.prior import MetaPrior

MAX_CANDIDATES = 1_000_000
_POOL, _RADII, _TARGETS, _CHUNK = 512, (0.3, 0.1, 0.03, 0.01, 0.001), 1024, 1024


class SafetyError(RuntimeError):
    """No point can be vouched for, so the search must stop."""


class AtLeast(NamedTuple):
    """A quantity is safe at or above the threshold."""

    prior: MetaPrior
    threshold: float


class AtMost(NamedTuple):
    """A quantity is safe at or below the threshold."""

    prior: MetaPrior
    threshold: float


class SafeOptimizer:
    """SafeOpt (Sui et al., 2015) on learned bands: maximise f while each g_i is safe.

    Among the points whose lower bounds clear all thresholds, it proposes the most uncertain one
    that may be the best, or whose result may certify more points. With certified priors, the
    chance that any proposal is ever unsafe is at most delta, under the priors' assumptions.

    Args:
        objective: The prior of f. It is minimised if the prior says so.
        constraints: Each an `AtLeast(prior, threshold)` or an `AtMost(prior, threshold)`. A plain
            pair means "at least". These are not BoTorch's functions, which are met at or below 0.
        safe_X: `k x d` points that are known to be safe, in the dtype and on the device to use.
        delta: Shared between the constraints. The objective's band has its own, equal one.
        accept_unproved: Allows priors that prove nothing: adaptive ones, and certified ones whose
            history contradicted their dictionary. It also silences the warning about a prior
            whose assumptions are merely in doubt.
        seed: For the search of a box.
    """

    def __init__(
        self,
        objective: MetaPrior,
        constraints: Sequence[tuple[MetaPrior, float]],
        safe_X: Tensor,
        *,
        delta: float = 0.1,
        accept_unproved: bool = False,
        seed: int = 0,
    ) -> None:
        if not constraints:
            raise ValueError("There are no constraints. Without any, use MetaUCB.")
        if any(map(callable, constraints)):
            raise TypeError(
                "SafeOptimizer takes no functions of the outcomes, as MetaUCB does. For a quantity "
                "that must stay at or below zero, pass AtMost(its_prior, 0)."
            )
        priors = [objective, *(prior for prior, _ in constraints)]
        self._names = ["the objective", *(f"constraint {i}" for i in range(len(constraints)))]
        for name, prior in zip(self._names, priors, strict=True):
            if not accept_unproved and (prior.certificate is None or prior.certificate.misfit):
                reason = (
                    "is adaptive" if prior.certificate is None else "does not hold its own history"
                )
                raise ValueError(
                    f"The prior of {name} {reason}, so it proves nothing. Learn a certified one "
                    "whose dictionary holds the tasks, or pass accept_unproved=True."
                )
        if safe_X.ndim != 2 or safe_X.shape[1] != len(objective.space):
            raise ValueError(
                f"safe_X must be k x {len(objective.space)}, got {tuple(safe_X.shape)}."
            )
        check_finite("safe_X", safe_X)
        self.thresholds = safe_X.new_tensor([threshold for _, threshold in constraints])
        check_finite("The thresholds", self.thresholds)
        # Within this class, a quantity with an upper limit is negated, so that more is safer.
        upside_down = [False, *(isinstance(limit, AtMost) for limit in constraints)]
        self._negated = torch.tensor(upside_down, device=safe_X.device)
        self._floors = self.thresholds.where(~self._negated[1:], -self.thresholds)
        shares = [check_probability("delta", delta), *[delta / len(constraints)] * len(constraints)]
        bands = [prior.confidence(share) for prior, share in zip(priors, shares, strict=True)]
        for name, band in zip(self._names, bands, strict=True):
            if isinstance(band, CertifiedConfidence):
                if band.doubts and not accept_unproved:
                    message = f"Safety is not guaranteed. For {name}, {band.doubts[0]}"
                    warnings.warn(message, AssumptionWarning, stacklevel=2)
                band.doubts = []  # they are said once, and not at every step
        self.outcomes = Outcomes(priors, bands, safe_X)
        self.space, self.safe_X, self.seed = objective.space, safe_X, seed
        self._sign = 1.0 if objective.maximize else -1.0
        self._vouched, self._refuted = safe_X, ""

    def observe(self, X: Tensor, Y: Tensor) -> None:
        """Add `n x d` points with `n x (1 + c)` results: the objective, then each constraint."""
        self.outcomes.observe(X, Y)
        wrong = torch.tensor(self.outcomes.contradicted, device=self._floors.device)
        if len(self._vouched):
            wrong[1:] |= (self._interval(self._vouched)[1][:, 1:] < self._floors).any(0)
        if wrong.any() and not self._refuted:
            self._refuted = self._names[int(wrong.int().argmax())]

    def _interval(self, X: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = self.outcomes.interval(X)
        return lower.where(~self._negated, -upper), upper.where(~self._negated, -lower)

    def is_safe(self, X: Tensor) -> Tensor:
        """Which of `n x d` points clear every threshold for certain, or are in `safe_X`."""
        return self._safe(X, self._bands(X)[0]) & (not self._refuted)

    def _safe(self, X: Tensor, lower: Tensor) -> Tensor:
        given = (X[:, None] == self.safe_X).all(-1).any(-1)
        return given | (lower[:, 1:] >= self._floors).all(-1)

    @torch.no_grad()
    def _bands(self, X: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = zip(*map(self._interval, X.split(_CHUNK)), strict=True)
        return torch.cat(lower), torch.cat(upper)

    def _survey(self, candidates: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Points, which are safe, and their bands, with the objective's turned to be maximised."""
        if self._refuted:
            raise SafetyError(
                f"The results contradict the assumptions on {self._refuted}, so no point can be "
                "vouched for. Stop, and check the dictionary, the noise and the safe points."
            )
        points = (
            self._pool()
            if candidates is None
            else torch.cat([candidates.to(self.safe_X), self.safe_X])
        )
        if len(points) > MAX_CANDIDATES:
            raise ValueError(
                f"There are over {MAX_CANDIDATES:,} candidates. Use fewer, or none for the box."
            )
        lower, upper = self._bands(points)
        safe = self._safe(points, lower)
        if not safe.any():
            raise SafetyError(
                "No point is known to be safe. Give one in safe_X, or observe safe points first."
            )
        if self._sign < 0:
            lower[:, 0], upper[:, 0] = -upper[:, 0].clone(), -lower[:, 0].clone()
        return points, safe, lower, upper

    def _pool(self) -> Tensor:
        """Points all over the box, and clouds of several sizes around those vouched for."""
        sobol = torch.quasirandom.SobolEngine(
            len(self.space), True, self.seed + len(self.outcomes.X)
        )
        unit = sobol.draw(_POOL, dtype=torch.float64).to(self.safe_X)
        known = torch.cat([self._vouched, self.outcomes.X])
        clouds = [unit]
        if len(known):
            centres = self.space.to_unit(known)[torch.arange(_POOL // 2) % len(known)]
            clouds += [centres + radius * (2 * unit[: _POOL // 2] - 1) for radius in _RADII]
        return torch.cat(
            [self.space.snap(self.space.from_unit(torch.cat(clouds).clamp(0, 1))), known]
        )

    def _uncertainty(self, lower: Tensor, upper: Tensor) -> Tensor:
        scales = lower.new_tensor([model.task.spread for model in self.outcomes.models])
        return ((upper - lower) / scales).amax(-1)

    def _expands(self, X: Tensor, points: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """Whether the best possible result at each of `X` would certify one of the other points."""
        reach = self._interval(X)
        cleared = torch.ones(len(X), len(points), dtype=torch.bool, device=X.device)
        for i, model in enumerate(self.outcomes.models[1:], 1):
            process = model.task.process
            here, there = process.embed(X.double())[1], process.embed(points.double())[1]
            cross = process.covariance(here, there)
            noisy = (process.variance(here) + model.task.noise())[:, None]
            lift = cross / noisy * (reach[1][:, i, None] - reach[0][:, i, None]) / 2
            left = (
                (1 - cross.square() / noisy / process.variance(there).clamp_min(1e-300))
                .clamp_min(0)
                .sqrt()
            )
            new = (lower[:, i] + upper[:, i]) / 2 + lift - left * (upper[:, i] - lower[:, i]) / 2
            cleared &= new.maximum(lower[:, i]) >= self._floors[i - 1]
        return cleared.any(-1)

    def suggest(self, candidates: Tensor | None = None) -> Tensor:
        """The next point, `1 x d`: one of `n x d` candidates or `safe_X`, or else any in the box.

        Raises:
            SafetyError: If no point is safe, or the results contradict the assumptions.
        """
        points, safe, lower, upper = self._survey(candidates)
        floor, widths = lower[safe, 0].max(), self._uncertainty(lower, upper)
        choice = int(widths.masked_fill(~safe | (upper[:, 0] < floor), -torch.inf).argmax())
        open_ = (~safe & (upper[:, 1:] >= self._floors).all(-1)).nonzero()[:, 0]
        open_ = open_[:: 1 + len(open_) // _TARGETS]
        wider = (safe & (widths > widths[choice])).nonzero()[:, 0]
        wider = wider[widths[wider].argsort(descending=True)]
        for rows in wider.split(_CHUNK) if len(wider) and len(open_) else []:
            with torch.no_grad():
                expands = self._expands(points[rows], points[open_], lower[open_], upper[open_])
            if expands.any():
                choice, floor = int(rows[expands][0]), floor.new_tensor(-torch.inf)
                break
        point = points[choice, None]
        if candidates is None:
            moved = self._refine(point, float(floor))
            # The optimiser may end outside its constraints, so back off towards the safe start.
            steps = point.new_tensor([1.0, 0.999, 0.99, 0.9, 0.5])[:, None]
            tries = self.space.snap(torch.lerp(point, moved, steps).nan_to_num())
            point = torch.cat([tries[self.is_safe(tries)], point])[:1]
        self._vouched = torch.cat([self._vouched, point])
        return point

    def _refine(self, start: Tensor, floor: float) -> Tensor:
        """Climb the uncertainty from a safe point, staying safe and, if it was, a contender."""

        def band(unit: Tensor) -> tuple[Tensor, Tensor]:
            return self._interval(self.space.snap(self.space.from_unit(unit), whole=False))

        def slack(unit: Tensor) -> Tensor:
            lower, upper = band(unit[None])
            hope = upper[0, :1] if self._sign > 0 else -lower[0, :1]
            return torch.cat([lower[0, 1:] - self._floors, (hope - floor).clamp_max(1e30)]).min()

        unit = self.space.to_unit(start).clamp(0, 1)
        if slack(unit[0]) <= 0:  # a given safe point, which the bands do not yet cover
            return start
        size = self._uncertainty(*band(unit)).detach()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", OptimizationWarning)
                found, _ = gen_candidates_scipy(
                    unit[None],
                    cast(Any, lambda batch: self._uncertainty(*band(batch))[..., 0] / size),
                    0.0,
                    1.0,
                    nonlinear_inequality_constraints=[(slack, True)],
                    options={"maxiter": 15},
                )
        except BotorchError:
            return start
        return self.space.from_unit(found.detach()[0])

    def best(self, candidates: Tensor | None = None) -> Tensor:
        """The safe point, `1 x d`, whose objective is best in the worst case."""
        points, safe, lower, _ = self._survey(candidates)
        return points[int(lower[:, 0].masked_fill(~safe, -torch.inf).argmax()), None]
