"""Optimism over a confidence band, as a BoTorch acquisition function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, cast

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.acquisition.input_constructors import acqf_input_constructor
from botorch.acquisition.objective import PosteriorTransform, ScalarizedPosteriorTransform
from botorch.models.model import Model
from botorch.utils.safe_math import log_softplus
from botorch.utils.transforms import t_batch_mode_transform
from torch import Tensor

from botorch_metakel.confidence import Confidence, ScaledConfidence
from botorch_metakel.confidence.observed import Observed, marginals
from botorch_metakel.confidence.views import split_outputs, view_of
from botorch_metakel.errors import check_positive
from botorch_metakel.weighting import GivenPending, Weighting, proximity, std_ratio

# How much worse a point gets for coinciding with another, in units of the outcomes' deviation.
_LOCAL_PENALTY = 5.0
# The same for each unit of certain violation. It must outweigh any gain in the objective.
_VIOLATION = 2e3
# What a point promises is its excess over the best result, softened over this share of the
# deviation.
_SOFTNESS = 0.02
# The multiplier of an outcome without a prior, where no caller can choose its band.
_COLD_MULTIPLIER = 1.5
# Constraints are tried at every corner of the outcomes' intervals.
MAX_CONSTRAINED_OUTCOMES = 12


class MetaUCB(AcquisitionFunction):
    """The optimistic end of a confidence band: mu_t(x) + nu_t sigma_t(x).

    The dual mixture bound has no single multiplier. Under it `nu` is the analytic mixture's, and mu
    and nu sigma are the band's centre and half of its width.

    t is read from the model, and may be zero. For q > 1 the value is the sum over the batch,
    each point's width shrunk as if the pending and earlier points had been observed, less a
    penalty for points that nearly coincide. That only spreads the batch: it is no confidence
    bound, and `confidence.interval` never sees pending points.

    Args:
        model: A `MetaGP`, a stock model with a learned kernel, or a list of them.
        confidence: The band, or one for each outcome. The default is the prior's own, with a
            certified prior's delta = 0.1 shared between the outcomes.
        posterior_transform: A `ScalarizedPosteriorTransform`, required for several outcomes.
        maximize: If False, the negative of the lower end is maximised. By default a lone `MetaGP`
            without a transform follows its prior. Anything else is maximised, but this must be said
            if that would seek more of an outcome whose prior minimises.
        X_pending: `n x d` points that are being evaluated.
        constraints: Functions from `... x m` outcomes to values that are feasible where at most
            zero, as elsewhere in BoTorch. A point counts as feasible if the centre or a corner
            of its outcomes' intervals is, and is otherwise heavily penalised. So a trial may
            break them; `SafeOptimizer` is for limits that none may break.
        explore: A factor on the objective's optimism. With 0 the band's centre is maximised. A
            certified band's bound on the regret needs 1.
        X_failed: `n x d` points that gave no result, for a `MetaGP`. They and the history's
            failures give each point a chance of a result, which weighs its excess over the best
            result. The values are then on a logarithmic scale.
        cost_model: Maps `batch x q x d` points to their `batch x q x 1` positive costs, as a
            `MetaCostModel` or any `DeterministicModel` does. A point's excess over the best result
            is then divided by its cost, on that same scale.

    Example:
        >>> from botorch.optim import optimize_acqf
        >>> from botorch_metakel import MetaGP, meta_learn
        >>> X = torch.linspace(0, 1, 20).double()[:, None]
        >>> prior = meta_learn([(X, -s * (X - 0.3) ** 2) for s in (1, 2, 3)])
        >>> acquisition = MetaUCB(MetaGP(X[:0], X[:0], prior))
        >>> point, _ = optimize_acqf(acquisition, prior.bounds, 1, 4, raw_samples=64)
        >>> round(point.item(), 1)
        0.3
    """

    def __init__(
        self,
        model: Model,
        confidence: Confidence | Sequence[Confidence] | None = None,
        posterior_transform: PosteriorTransform | None = None,
        maximize: bool | None = None,
        X_pending: Tensor | None = None,
        constraints: Sequence[Callable[[Tensor], Tensor]] | None = None,
        *,
        explore: float = 1.0,
        X_failed: Tensor | None = None,
        cost_model: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__(model)
        self.cost_model = cost_model
        self.explore = check_positive("explore", explore, or_zero=True)
        self.outputs = split_outputs(model)
        count = len(self.outputs)
        self._observed = [view_of(output) for output in self.outputs]
        weights, offset = _scalarization(posterior_transform, count)
        if maximize is None:
            maximize = _default_direction(self._observed, weights, posterior_transform is None)
        sign = 1.0 if maximize else -1.0
        self.weights = [sign * weight for weight in weights]
        self.offset = sign * offset
        # BoTorch reads this attribute, and takes None to mean that there are no constraints.
        self.constraints = list(constraints or []) or None
        if not all(map(callable, self.constraints or [])):
            raise TypeError(
                "MetaUCB's constraints are functions of the outcomes that are met at or below "
                "zero, such as lambda Y: Y[..., 1] - 5. Pairs of a prior and a threshold are for "
                "SafeOptimizer."
            )
        if self.constraints and count > MAX_CONSTRAINED_OUTCOMES:
            raise ValueError(
                f"Constraints work with up to {MAX_CONSTRAINED_OUTCOMES} outcomes, got {count}. "
                "Leave the unused ones out of the model."
            )
        if confidence is None:
            confidence = [_default_confidence(observed, count) for observed in self._observed]
        if not isinstance(confidence, Confidence | Sequence):
            raise TypeError(
                f"confidence is a {type(confidence).__name__}. For a constant multiplier of the "
                "standard deviation, pass ScaledConfidence(multiplier)."
            )
        self.confidences = (
            [confidence] * count if isinstance(confidence, Confidence) else confidence
        )
        if len(self.confidences) != count:
            raise ValueError(f"Got {len(self.confidences)} confidences for {count} outcomes.")
        self._objective_std = sum(
            abs(w) * o.outcome_std for w, o in zip(weights, self._observed, strict=True)
        )
        self._bind()
        self.set_X_failed(X_failed)
        self.set_X_pending(X_pending)

    @t_batch_mode_transform()  # type: ignore[arg-type]
    def forward(self, X: Tensor) -> Tensor:
        """mu_t(x) + nu_t sigma_t(x), from `batch x q x d` points to `batch` values."""
        mean, sigma = self._mean_and_sigma(X)
        ucb = self.objective(mean + self.nu.to(sigma) * self._towards_better(sigma, X))
        value = self._weighted(ucb, self._log_weight(X))
        return (value - self._crowding(X) - self._violation(mean, sigma)).sum(-1)

    @property
    def nu(self) -> Tensor:
        """The multiplier in force: each band's nu_t, times `explore`.

        It has an entry for each of the m outcomes. Under a batched model it may be `batch x 1 x m`.
        """
        return self.explore * self._multipliers

    def objective(self, outcomes: Tensor) -> Tensor:
        """Map `batch x m` outcomes to the `batch` values that are maximised."""
        return self.offset + outcomes @ outcomes.new_tensor(self.weights)

    def _mean_and_sigma(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """The bands' mu and sigma at `batch x q x d` points, each `batch x q x m`."""
        means, sigmas = zip(*(band.mean_and_sigma(X) for band in self._bands), strict=True)
        return _by_outcome(means), _by_outcome(sigmas)

    def _is_batched(self, X: Tensor) -> bool:
        return X.shape[-2] > 1 or self.X_pending is not None

    def _towards_better(self, sigma: Tensor, X: Tensor) -> Tensor:
        """Sigma, signed towards each outcome's better end, and shrunk by a batch's other points."""
        sigma = sigma * sigma.new_tensor(self.weights).sign()
        if not self._is_batched(X):
            return sigma
        shrinkage = [
            self._given_pending(index, X).shrinkage(X) if weight else X.new_ones(())
            for index, weight in enumerate(self.weights)
        ]
        return sigma * _by_outcome(shrinkage).to(sigma)

    def _given_pending(self, index: int, X: Tensor) -> GivenPending:
        if index not in self._conditioned:
            point = X.flatten(0, -2)[:1]
            self._conditioned[index] = GivenPending(self._observed[index], self.X_pending, point)
        return self._conditioned[index]

    def _log_weight(self, X: Tensor) -> Tensor | None:
        return None if self._weighting.is_even else self._weighting.log_weight(X)

    def _weighted(self, ucb: Tensor, log_weight: Tensor | None) -> Tensor:
        """Weigh what `batch` values promise over the best result, on a logarithmic scale.

        Equal weights keep the values' order, so failures at random and equal costs change no pick.
        Before the first result there is no excess, and a factor of e is worth half a deviation.
        """
        if log_weight is None:
            return ucb
        if self._best is None:
            return ucb + self._objective_std * log_weight / 2
        excess = (ucb - self._best) / (_SOFTNESS * self._objective_std)
        return self._objective_std * (log_softplus(excess) + log_weight)

    def _crowding(self, X: Tensor) -> Tensor | float:
        """The penalty for lying in the neighbourhoods of the pending and earlier points."""
        if not self._is_batched(X):
            return 0.0
        points = others = self._observed[0].coordinates(X)
        if self.X_pending is not None:
            pending = self._observed[0].coordinates(self.X_pending.to(X))
            others = torch.cat([pending.expand(*points.shape[:-2], -1, -1), points], dim=-2)
        depths = proximity(points, others).tril(others.shape[-2] - points.shape[-2] - 1)
        return _LOCAL_PENALTY * self._objective_std * depths.sum(-1)

    def _violation(self, mean: Tensor, sigma: Tensor) -> Tensor | float:
        """The penalty for the least total violation of the constraints within the bands."""
        if not self.constraints:
            return 0.0
        count = mean.shape[-1]
        corners = mean.new_tensor([*product([-1.0, 1.0], repeat=count), [0.0] * count])
        corners = corners.reshape(-1, *[1] * (mean.ndim - 1), count)
        outcomes = mean + corners * self._multipliers.to(sigma) * sigma
        steps = torch.diag(mean.new_tensor([observed.outcome_std for observed in self._observed]))
        total = torch.zeros_like(outcomes[..., 0])
        for constraint in self.constraints:
            unit = (constraint(steps[None]) - constraint(-steps[None])).abs().max() / 2
            total = total + constraint(outcomes).clamp_min(0) / (unit if unit > 0 else 1.0)
        least = total.amin(0)
        # It is squared at first, since a kink stalls L-BFGS-B.
        return _VIOLATION * self._objective_std * least.square() / (1 + least)

    def set_X_failed(self, X_failed: Tensor | None) -> None:
        """Replace the `n x d` points that gave no result."""
        self._weighting = Weighting.of(self._observed, X_failed, self.cost_model)
        self._best = None if self._weighting.is_even else self._best_so_far()

    @torch.no_grad()
    def _best_so_far(self) -> Tensor | None:
        """The objective's largest posterior mean at a tried point, feasible if any seems to be."""
        tried = next((observed.points() for observed in self._observed if observed.count), None)
        if tried is None:
            return None
        mean = _by_outcome([marginals(output, tried).mean for output in self.outputs])
        values = self.objective(mean)
        feasible = torch.as_tensor(self._violation(mean, torch.zeros_like(mean)) == 0)
        return (values[feasible] if feasible.any() else values).max()

    def _bind(self) -> None:
        pairs = zip(self.confidences, self.outputs, strict=True)
        self._bands = [confidence.band_of(output) for confidence, output in pairs]
        like = self._observed[0].points()
        nus = [
            torch.as_tensor(band.nu, dtype=torch.float64, device=like.device)
            for band in self._bands
        ]
        multipliers = _by_outcome(nus)
        self._multipliers = multipliers if multipliers.ndim > 2 else multipliers.flatten()

    def __getstate__(self) -> dict[str, Any]:
        # A bound band may be any closure, so a copy or a pickle binds its own.
        return {**super().__getstate__(), "_bands": [], "_conditioned": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._bind()

    @property  # type: ignore[override]
    def X_pending(self) -> Tensor | None:
        """The `n x d` points that are being evaluated. BoTorch's wrappers assign them directly."""
        return self._pending

    @X_pending.setter
    def X_pending(self, points: Tensor | None) -> None:
        self._pending = points if points is not None and points.numel() else None
        self._conditioned: dict[int, GivenPending] = {}

    @property
    def X_baseline(self) -> Tensor:
        """Stand-ins for the training points, where `sample_around_best` would find none."""
        points = self._observed[0].baseline_points()
        if points is None:
            raise AttributeError("MetaUCB has no baseline but its model's training points.")
        return points


def _by_outcome(parts: Sequence[Tensor]) -> Tensor:
    """`batch x m`, from one tensor for each outcome."""
    return torch.stack(torch.broadcast_tensors(*parts), dim=-1)


class PoolValues:
    """A `MetaUCB`'s values at `n x d` points, as some of those become pending one after another.

    Each costs one update of rank one. It is for one outcome, without constraints.
    """

    @torch.no_grad()
    def __init__(self, acquisition: MetaUCB, pool: Tensor) -> None:
        (observed,) = acquisition._observed
        (weight,) = acquisition.weights
        mean, sigma = acquisition._mean_and_sigma(pool)
        self._acquisition = acquisition
        self._mean = acquisition.objective(mean)
        self._optimism = abs(weight) * (acquisition.nu.to(sigma) * sigma)[:, 0]
        self._log_weight = acquisition._log_weight(pool)
        self._pool = pool.double()
        self._unit = observed.coordinates(pool)
        self._given = acquisition._given_pending(0, pool)
        self._state = self._given.process.embed(self._pool)[1]
        self._conditioned, self._unconditioned = self._given.variances(self._state)
        self._factors = self._pool.new_zeros(len(pool), 0)
        pending = pool[:0] if acquisition.X_pending is None else acquisition.X_pending
        self._depths = proximity(self._unit, observed.coordinates(pending)).sum(-1)

    def values(self) -> Tensor:
        shrinkage = std_ratio(self._conditioned, self._unconditioned).to(self._mean)
        ucb = self._mean + self._optimism * shrinkage
        crowding = _LOCAL_PENALTY * self._acquisition._objective_std * self._depths
        return self._acquisition._weighted(ucb, self._log_weight) - crowding

    @torch.no_grad()
    def take(self, index: int) -> None:
        """Make the point at this position pending."""
        process = self._given.process
        _, taken = process.embed(self._pool[index, None])
        covariance = process.covariance(self._state, taken)[:, 0]
        covariance = covariance - self._factors @ self._factors[index]
        factor = covariance / (self._conditioned[index] + self._given.noise).sqrt()
        self._factors = torch.cat([self._factors, factor[:, None]], dim=-1)
        self._conditioned = (self._conditioned - factor.square()).clamp_min(0)
        self._depths = self._depths + proximity(self._unit, self._unit[index, None])[:, 0]


def _scalarization(transform: PosteriorTransform | None, count: int) -> tuple[list[float], float]:
    if transform is None and count == 1:
        return [1.0], 0.0
    if (
        not isinstance(transform, ScalarizedPosteriorTransform)
        or len(cast(Tensor, transform.weights)) != count
    ):
        raise ValueError(
            f"MetaUCB optimises one linear objective of the model's {count} outcome(s). Pass "
            f"posterior_transform=ScalarizedPosteriorTransform with {count} weight(s), or use "
            "qLogNoisyExpectedHypervolumeImprovement on the same model for a Pareto front."
        )
    return cast(Tensor, transform.weights).tolist(), float(transform.offset)


def _default_direction(outcomes: Sequence[Observed], weights: list[float], is_bare: bool) -> bool:
    """Whether to maximise. A lone `MetaGP` without a transform follows its prior."""
    if is_bare and outcomes[0].maximize is not None:
        return outcomes[0].maximize
    for index, (observed, weight) in enumerate(zip(outcomes, weights, strict=True)):
        if weight > 0 and observed.bands is not None and not observed.bands.maximize:
            raise ValueError(
                f"The prior of outcome {index} minimises, and MetaUCB would seek more of it. Pass "
                "maximize=False, or give it a negative weight. If more is better now, as for a "
                "negated train_Y, pass maximize=True."
            )
    return True


def _default_confidence(observed: Observed, shared_by: int) -> Confidence:
    if observed.bands is not None:
        return observed.bands.for_search(shared_by)
    raise ValueError(
        "This model's kernel did not come from a prior, so MetaUCB has no default band for it. "
        "Pass confidence=, such as prior.confidence(), MetaKeLConfidence(...) or "
        "ScaledConfidence(2)."
    )


@acqf_input_constructor(MetaUCB)
def _inputs(
    model: Model,
    posterior_transform: PosteriorTransform | None = None,
    X_pending: Tensor | None = None,
    constraints: list[Callable[[Tensor], Tensor]] | None = None,
) -> dict[str, Any]:
    # Ax passes only the arguments that are named here, and drops the others in silence.
    bands = [view_of(output).bands for output in split_outputs(model)]
    cold = ScaledConfidence(_COLD_MULTIPLIER)
    return {
        "model": model,
        "confidence": [own.for_search(len(bands)) if own else cold for own in bands],
        "posterior_transform": posterior_transform,
        "maximize": True,
        "X_pending": X_pending,
        "constraints": constraints,
    }
