"""Optimisation that tries only points which are known to be safe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.certified.extrapolation import is_tested
from botorch_metakel.errors import check_finite, check_probability
from botorch_metakel.outcomes import Outcomes, SafetyError, require_proof
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.ascent import Slack, ascend

MAX_CANDIDATES = 1_000_000
# A box is searched from this many Sobol points.
_POOL = 512
# Half as many are added around the known points, at each of these distances in the unit cube.
_RADII = (0.3, 0.1, 0.03, 0.01, 0.001)
# Whether a result may certify more points is judged on about this many of them.
_TARGETS = 1024
# Long lists of points are handled this many at a time, which bounds the memory.
_CHUNK = 1024
# A refined point may end outside its constraints, so these shares of its move are tried in turn.
_BACK_OFF = (1.0, 0.999, 0.99, 0.9, 0.5)
_REFINING_STEPS = 15
# The optimiser needs finite slacks.
_AMPLE_SLACK = 1e30


class AtLeast(NamedTuple):
    """A quantity is safe at or above the threshold."""

    prior: MetaPrior
    threshold: float


class AtMost(NamedTuple):
    """A quantity is safe at or below the threshold."""

    prior: MetaPrior
    threshold: float


class _Survey(NamedTuple):
    """What is known of n points.

    Attributes:
        points: `n x d`.
        safe: Which of them are safe for certain.
        lower: `n x (1 + c)`, for the objective and the constraints, signed so that more is better.
        upper: Likewise.
    """

    points: Tensor
    safe: Tensor
    lower: Tensor
    upper: Tensor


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
        accept_unproved: Allows priors that prove nothing: adaptive ones, and certified ones with
            an assumption that failed or is in doubt. Proposals may then be unsafe.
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
            if prior.certificate is None and not accept_unproved:
                raise ValueError(
                    f"The prior of {name} is adaptive, so it proves nothing. Learn a certified one "
                    "whose dictionary holds the tasks, or pass accept_unproved=True."
                )
        if safe_X.ndim != 2 or safe_X.shape[1] != len(objective.space):
            raise ValueError(
                f"safe_X must be k x {len(objective.space)}, got {tuple(safe_X.shape)}."
            )
        check_finite("safe_X", safe_X)
        self.thresholds = safe_X.new_tensor([threshold for _, threshold in constraints])
        check_finite("The thresholds", self.thresholds)
        check_probability("delta", delta)
        bands = [objective.confidence(delta)]
        bands += [prior.confidence(delta / len(constraints)) for prior, _ in constraints]
        for name, band in zip(self._names, bands, strict=True):
            require_proof(name, band, accept_unproved)
        self.outcomes = Outcomes(priors, bands, safe_X)
        self.space = objective.space
        self.safe_X = safe_X
        self.seed = seed

        # Within this class, a quantity is negated if less of it is better or safer.
        negated = [not objective.maximize, *(isinstance(limit, AtMost) for limit in constraints)]
        self._negated = torch.tensor(negated, device=safe_X.device)
        self._floors = self.thresholds.where(~self._negated[1:], -self.thresholds)
        # These points were given or proposed as safe.
        self._vouched = safe_X
        # This names the first quantity whose results contradicted its band.
        self._refuted = ""

    def observe(self, X: Tensor, Y: Tensor) -> None:
        """Add observations.

        Args:
            X: `n x d` points.
            Y: `n x (1 + c)` results: the objective, then each constraint.
        """
        self.outcomes.observe(X, Y)
        wrong = torch.tensor(self.outcomes.contradicted, device=self._floors.device)
        if len(self._vouched):
            _, upper = self._interval(self._vouched)
            wrong[1:] |= (upper[:, 1:] < self._floors).any(0)
        if wrong.any() and not self._refuted:
            self._refuted = self._names[int(wrong.int().argmax())]

    def _interval(self, X: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = self.outcomes.interval(X)
        return lower.where(~self._negated, -upper), upper.where(~self._negated, -lower)

    def is_safe(self, X: Tensor) -> Tensor:
        """Which of `n x d` points clear every threshold for certain, or are in `safe_X`."""
        lower, _ = self._bands(X)
        return self._safe(X, lower) & (not self._refuted)

    def _safe(self, X: Tensor, lower: Tensor) -> Tensor:
        """Which points are known to be safe.

        Args:
            X: `n x d` points.
            lower: `n x (1 + c)` lower ends of their bands.
        """
        given = (X[:, None] == self.safe_X).all(-1).any(-1)
        cleared = (lower[:, 1:] >= self._floors).all(-1)
        for model in self.outcomes.models[1:]:
            cleared &= is_tested(model.prior.space, X)
        return given | cleared

    @torch.no_grad()
    def _bands(self, X: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = zip(*map(self._interval, X.split(_CHUNK)), strict=True)
        return torch.cat(lower), torch.cat(upper)

    def _survey(self, candidates: Tensor | None) -> _Survey:
        if self._refuted:
            raise SafetyError(
                f"The results contradict the assumptions on {self._refuted}, so no point can be "
                "vouched for. Stop, and check the dictionary, the noise and the safe points."
            )
        if candidates is None:
            points = self._pool()
        else:
            points = torch.cat([candidates.to(self.safe_X), self.safe_X])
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
        return _Survey(points, safe, lower, upper)

    def _pool(self) -> Tensor:
        """Points all over the box, and clouds of several sizes around those vouched for."""
        seed = self.seed + len(self.outcomes.X)
        sobol = torch.quasirandom.SobolEngine(len(self.space), scramble=True, seed=seed)
        unit = sobol.draw(_POOL, dtype=torch.float64).to(self.safe_X)
        known = torch.cat([self._vouched, self.outcomes.X])
        clouds = [unit]
        if len(known):
            offsets = 2 * unit[: _POOL // 2] - 1
            centres = self.space.to_unit(known)[torch.arange(len(offsets)) % len(known)]
            clouds += [centres + radius * offsets for radius in _RADII]
        points = self.space.from_unit(torch.cat(clouds).clamp(0, 1))
        return torch.cat([self.space.snap(points), known])

    def _uncertainty(self, lower: Tensor, upper: Tensor) -> Tensor:
        """The widest of each point's bands, in units of its quantity's deviation.

        Args:
            lower: `n x (1 + c)` lower ends.
            upper: `n x (1 + c)` upper ends.
        """
        scales = lower.new_tensor([model.task.outcome_std for model in self.outcomes.models])
        return ((upper - lower) / scales).amax(-1)

    @torch.no_grad()
    def _expands(self, survey: _Survey, rows: Tensor, targets: Tensor) -> Tensor:
        """For each row, whether its best possible result would certify one of the targets.

        Args:
            survey: The points and their bands.
            rows: `r` positions of safe points.
            targets: `k` positions of points that may be safe.
        """
        surprises = (survey.upper[rows] - survey.lower[rows]) / 2
        centres = (survey.lower[targets] + survey.upper[targets]) / 2
        radii = (survey.upper[targets] - survey.lower[targets]) / 2
        cleared = survey.safe.new_ones(len(rows), len(targets))
        for i, model in enumerate(self.outcomes.models[1:], 1):
            process = model.task.process
            _, here = process.embed(survey.points[rows].double())
            _, there = process.embed(survey.points[targets].double())
            cross = process.covariance(here, there)
            gain = cross / (process.variance(here) + model.task.noise())[:, None]
            # That result would lift the targets' means, and explain a share of their variances.
            lifted = centres[:, i] + gain * surprises[:, i, None]
            explained = gain * cross / process.variance(there).clamp_min(1e-300)
            lower = lifted - (1 - explained).clamp_min(0).sqrt() * radii[:, i]
            cleared &= lower.maximum(survey.lower[targets, i]) >= self._floors[i - 1]
        return cleared.any(-1)

    def _expander(self, survey: _Survey, widths: Tensor, least: Tensor) -> int | None:
        """The most uncertain safe point above the least width that may certify more, if any.

        Args:
            survey: n points and their bands.
            widths: `n`, from `_uncertainty`.
            least: The width to beat.
        """
        may_be_safe = (survey.upper[:, 1:] >= self._floors).all(-1)
        (targets,) = (may_be_safe & ~survey.safe).nonzero(as_tuple=True)
        (wider,) = (survey.safe & (widths > least)).nonzero(as_tuple=True)
        if not len(targets) or not len(wider):
            return None
        targets = targets[:: 1 + len(targets) // _TARGETS]
        for rows in wider[widths[wider].argsort(descending=True)].split(_CHUNK):
            expands = self._expands(survey, rows, targets)
            if expands.any():
                return int(rows[expands][0])
        return None

    def suggest(self, candidates: Tensor | None = None) -> Tensor:
        """The next point, `1 x d`: one of `n x d` candidates or `safe_X`, or else any in the box.

        Raises:
            SafetyError: If no point is safe, or the results contradict the assumptions.
        """
        survey = self._survey(candidates)
        widths = self._uncertainty(survey.lower, survey.upper)
        # A contender is a safe point that may reach what some safe point is sure to give.
        assured = float(survey.lower[survey.safe, 0].max())
        contenders = survey.safe & (survey.upper[:, 0] >= assured)
        choice = int(widths.masked_fill(~contenders, -torch.inf).argmax())
        expander = self._expander(survey, widths, widths[choice])
        if expander is not None:
            choice = expander
            assured = -torch.inf
        point = survey.points[choice, None]
        if candidates is None:
            moved = self._refine(point, assured)
            shares = point.new_tensor(_BACK_OFF)[:, None]
            tries = self.space.snap(torch.lerp(point, moved, shares).nan_to_num())
            point = torch.cat([tries[self.is_safe(tries)], point])[:1]
        self._vouched = torch.cat([self._vouched, point])
        return point

    def _refine(self, start: Tensor, assured: float) -> Tensor:
        """Climb the uncertainty from a safe point, while it stays safe and may reach `assured`."""

        def band(unit: Tensor) -> tuple[Tensor, Tensor]:
            return self._interval(self.space.snap(self.space.from_unit(unit), whole=False))

        def slack(unit: Tensor) -> Tensor:
            lower, upper = band(unit[None])
            hope = (upper[0, :1] - assured).clamp_max(_AMPLE_SLACK)
            return torch.cat([lower[0, 1:] - self._floors, hope]).min()

        unit = self.space.to_unit(start).clamp(0, 1)
        if slack(unit[0]) <= 0:  # It is a given safe point, which the bands do not yet cover.
            return start
        size = self._uncertainty(*band(unit)).detach()

        def uncertainty(points: Tensor) -> Tensor:
            return self._uncertainty(*band(points)) / size

        box = torch.stack([torch.zeros_like(unit[0]), torch.ones_like(unit[0])])
        refined = ascend(uncertainty, unit, box, [Slack(slack, unit)], _REFINING_STEPS)
        return self.space.from_unit(refined)

    def best(self, candidates: Tensor | None = None) -> Tensor:
        """The safe point, `1 x d`, whose objective is best in the worst case."""
        survey = self._survey(candidates)
        assured = survey.lower[:, 0].masked_fill(~survey.safe, -torch.inf)
        return survey.points[int(assured.argmax()), None]
