"""Optimism over a confidence band, as a BoTorch acquisition function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple, cast

import torch
from botorch.acquisition import AcquisitionFunction
from botorch.acquisition.objective import PosteriorTransform, ScalarizedPosteriorTransform
from botorch.models.model import Model
from botorch.utils.safe_math import log_softplus
from botorch.utils.transforms import t_batch_mode_transform
from torch import Tensor

from botorch_metakel.confidence import Confidence
from botorch_metakel.confidence.observed import Observed, marginals
from botorch_metakel.confidence.views import split_outputs, view_of
from botorch_metakel.errors import check_positive
from botorch_metakel.gp.process import ConditionedProcess, Process

# Points of a batch repel each other up to this distance, as a fraction of the box.
_SPACING = 0.1
# How much worse a point gets for coinciding with another, in units of the outcomes' deviation.
_LOCAL_PENALTY = 5.0
# The same for each unit of certain violation. It must outweigh any gain in the objective.
_VIOLATION = 2e3
# Pending points get this share of the outcome's variance as noise, so that more of them can be
# pending than the kernel has features.
_PENDING_NOISE = 1e-8
# What a point promises is multiplied by its chance of a result, to this power. A larger one than
# the expectation's stops a search from probing a tempting region that has always failed.
# `benchmarks.failures` chose it.
FAILURE_POWER = 4.0
# What a point promises is its excess over the best result, softened over this share of the
# deviation.
_SOFTNESS = 0.02
# Constraints are tried at every corner of the outcomes' intervals.
MAX_CONSTRAINED_OUTCOMES = 12


class _GivenPending(NamedTuple):
    """One outcome's posterior as if the pending points had been observed."""

    process: Process
    noise: Tensor


class MetaUCB(AcquisitionFunction):
    """The optimistic end of a confidence band: mu_t(x) + nu_t s_t(x), or the bound's own form.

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
        self.set_X_failed(X_failed)
        self._bind()
        self.set_X_pending(X_pending)

    def set_X_failed(self, X_failed: Tensor | None) -> None:
        """Replace the `n x d` points that gave no result."""
        failed = X_failed if X_failed is not None and X_failed.numel() else None
        self._log_success = log_success(self._observed, failed)
        # One failure may be an accident, but each further one makes any result worth more.
        beyond_first = 0 if failed is None else len(failed) - 1
        odds = 2 * beyond_first / (self._observed[0].count + 1)
        self._failure_power = FAILURE_POWER * max(odds, 1.0)
        self._best = self._best_so_far() if self._is_weighed else None

    @property
    def _is_weighed(self) -> bool:
        return self._log_success is not None or self.cost_model is not None

    def _penalty(self, X: Tensor) -> Tensor:
        """At `batch x d` points, the log of what divides their excess over the best result."""
        penalty = torch.zeros_like(X[..., 0])
        if self._log_success is not None:
            penalty = penalty - self._failure_power * self._log_success(X)
        if self.cost_model is not None:
            penalty = penalty + self.cost_model(X)[..., 0].log()
        return penalty

    @torch.no_grad()
    def _best_so_far(self) -> Tensor | None:
        """The objective's largest posterior mean at a tried point, feasible if any seems to be."""
        tried = next((observed.points() for observed in self._observed if observed.count), None)
        if tried is None:
            return None
        means = torch.broadcast_tensors(*(marginals(output, tried).mean for output in self.outputs))
        values = self.objective(torch.stack(means, dim=-1))
        if self.constraints:
            feasible = self._violation([(mean, mean) for mean in means]) == 0
            values = values[feasible] if feasible.any() else values
        return values.max()

    def _log_weighted_improvement(self, values: Tensor, penalty: Tensor) -> Tensor:
        """Weigh what optimistic values promise by their chance and cost, on a logarithmic scale.

        Equal penalties keep the values' order, so failures at random and equal costs change no
        pick. Before the first result there is no excess, and a factor of e is worth half a
        deviation.

        Args:
            values: `batch` optimistic values of the objective.
            penalty: `batch`, from `_penalty`.
        """
        if self._best is None:
            return values - self._objective_std * penalty / 2
        excess = (values - self._best) / (_SOFTNESS * self._objective_std)
        return self._objective_std * (log_softplus(excess) - penalty)

    def _penalized(
        self, values: Tensor, penalty: Tensor | None, crowding: Tensor | float
    ) -> Tensor:
        """Optimistic values, weighed by any chance and cost, and lowered near a batch's others.

        Args:
            values: `batch` optimistic values of the objective.
            penalty: `batch`, from `_penalty`.
            crowding: `batch`, from `_crowding`.
        """
        if penalty is not None:
            values = self._log_weighted_improvement(values, penalty)
        return values - _LOCAL_PENALTY * self._objective_std * crowding

    def _bind(self) -> None:
        pairs = zip(self.confidences, self.outputs, strict=True)
        self._intervals = [confidence.bind(output) for confidence, output in pairs]

    def __getstate__(self) -> dict[str, Any]:
        # A bound band may be any closure, so a copy or a pickle binds its own.
        return {**super().__getstate__(), "_intervals": [], "_given_pending": {}}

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
        self._given_pending: dict[int, _GivenPending] = {}

    @property
    def X_baseline(self) -> Tensor:
        """Stand-ins for the training points, where `sample_around_best` would find none."""
        points = self._observed[0].baseline_points()
        if points is None:
            raise AttributeError("MetaUCB has no baseline but its model's training points.")
        return points

    def objective(self, outcomes: Tensor) -> Tensor:
        """Map `batch x m` outcomes to the `batch` values that are maximised."""
        return self.offset + outcomes @ outcomes.new_tensor(self.weights)

    @t_batch_mode_transform()  # type: ignore[arg-type]
    def forward(self, X: Tensor) -> Tensor:
        """Map `batch x q x d` points to `batch` values."""
        bands = [intervals(X) for intervals in self._intervals]
        is_batched = X.shape[-2] > 1 or self.X_pending is not None
        value = X.new_full((), self.offset)
        for index, (weight, (lower, upper)) in enumerate(zip(self.weights, bands, strict=True)):
            best = upper if weight > 0 else lower
            optimism: Tensor | float = self.explore
            if is_batched and weight:
                optimism = optimism * self._shrinkage(index, X).to(best)
            if is_batched or self.explore != 1:
                best = torch.lerp((lower + upper) / 2, best, optimism)
            value = value + weight * best
        penalty = self._penalty(X) if self._is_weighed else None
        value = self._penalized(value, penalty, self._crowding(X) if is_batched else 0.0)
        if self.constraints:
            violation = self._violation(bands)  # squared at first, since a kink stalls L-BFGS-B
            value = value - _VIOLATION * self._objective_std * violation.square() / (1 + violation)
        return value.sum(-1)

    @torch.no_grad()
    def _condition_on_pending(self, observed: Observed, point: Tensor) -> _GivenPending:
        """Condition on the pending points, with the noise that the model has at `point`."""
        latent = marginals(observed.model, point).variance
        noisy = marginals(observed.model, point, observation_noise=True).variance
        noise = (noisy - latent).clamp_min(0).double() + _PENDING_NOISE * observed.outcome_std**2
        process = observed.process()
        if self.X_pending is not None:
            pending = self.X_pending.double()
            zeros = torch.zeros_like(pending[..., 0])
            process = ConditionedProcess(process, pending, zeros, noise + zeros)
        return _GivenPending(process, noise)

    def _shrinkage(self, index: int, X: Tensor) -> Tensor:
        """Each point's standard deviation given the pending and earlier points, over its own."""
        if index not in self._given_pending:
            self._given_pending[index] = self._condition_on_pending(
                self._observed[index], X.flatten(0, -2)[:1]
            )
        process, noise = self._given_pending[index]
        _, state = process.embed(X.double())
        left = process.variance(state)
        unconditioned = left
        if isinstance(process, ConditionedProcess) and self.X_pending is not None:
            unconditioned = process.base.variance(state.base)
        if X.shape[-2] > 1:
            covariance = process.covariance(state, state) + torch.diag_embed(noise.expand_as(left))
            left = left - torch.linalg.cholesky_ex(covariance)[0].tril(-1).square().sum(-1)
        return _std_ratio(left, unconditioned)

    def _crowding(self, X: Tensor) -> Tensor:
        """How deep each point lies in the neighbourhoods of the pending and earlier points."""
        points = others = self._observed[0].coordinates(X)
        if self.X_pending is not None:
            pending = self._observed[0].coordinates(self.X_pending.to(X))
            others = torch.cat([pending.expand(*points.shape[:-2], -1, -1), points], dim=-2)
        return _proximity(points, others).tril(others.shape[-2] - points.shape[-2] - 1).sum(-1)

    def _violation(self, bands: list[tuple[Tensor, Tensor]]) -> Tensor:
        """The least total violation within the intervals, in units of the outcomes' deviation."""
        lower, upper = (
            torch.stack(torch.broadcast_tensors(*e), -1) for e in zip(*bands, strict=True)
        )
        count = len(bands)
        mixes = lower.new_tensor([*product([0.0, 1.0], repeat=count), [0.5] * count])
        outcomes = torch.lerp(lower, upper, mixes.reshape(-1, *[1] * (lower.ndim - 1), count))
        steps = torch.diag(lower.new_tensor([observed.outcome_std for observed in self._observed]))
        total = torch.zeros_like(outcomes[..., 0])
        for constraint in self.constraints or []:
            unit = (constraint(steps[None]) - constraint(-steps[None])).abs().max() / 2
            total = total + constraint(outcomes).clamp_min(0) / (unit if unit > 0 else 1.0)
        return total.amin(0)


def log_success(
    outcomes: Sequence[Observed], failed: Tensor | None
) -> Callable[[Tensor], Tensor] | None:
    """`Observed.log_success` of the first outcome with a prior, since a trial fails as a whole."""
    with_prior = [observed for observed in outcomes if observed.maximize is not None]
    return [*with_prior, *outcomes][0].log_success(failed)


def _std_ratio(conditioned: Tensor, unconditioned: Tensor) -> Tensor:
    """The share of a standard deviation that conditioning leaves.

    Args:
        conditioned: `batch` variances given the pending points.
        unconditioned: `batch` variances without them.
    """
    return (conditioned / (unconditioned + 1e-300)).clamp(1e-12, 1).sqrt()


def _proximity(points: Tensor, others: Tensor) -> Tensor:
    """`batch x n x n'`, how deep each unit point lies in each other one's neighbourhood.

    Args:
        points: `batch x n x d` coordinates.
        others: `batch x n' x d` coordinates.
    """
    distance = ((points[..., None, :] - others[..., None, :, :]).square().sum(-1) + 1e-24).sqrt()
    # A soft rim keeps the optimisers quick, and a sharp peak pushes equal points apart.
    return (1 - distance / _SPACING).clamp_min(0) ** 4


class PoolValues:
    """A `MetaUCB`'s values at `n x d` points, as some of those become pending one after another.

    Each costs one update of rank one. It is for one outcome, without constraints.
    """

    @torch.no_grad()
    def __init__(self, acquisition: MetaUCB, pool: Tensor) -> None:
        (observed,) = acquisition._observed
        (weight,) = acquisition.weights
        lower, upper = acquisition._intervals[0](pool)
        self._centre = acquisition.offset + weight * (lower + upper) / 2
        self._penalized = acquisition._penalized
        self._penalty = acquisition._penalty(pool) if acquisition._is_weighed else None
        self._optimism = acquisition.explore * abs(weight) * (upper - lower) / 2
        self._pool = pool.double()
        self._unit = observed.coordinates(pool)
        self._process, self._noise = acquisition._condition_on_pending(observed, pool[:1])
        self._state = self._process.embed(self._pool)[1]
        self._conditioned = self._unconditioned = self._process.variance(self._state)
        self._crowding = torch.zeros_like(self._centre)
        self._factors = self._pool.new_zeros(len(pool), 0)
        if acquisition.X_pending is not None and isinstance(self._process, ConditionedProcess):
            self._unconditioned = self._process.base.variance(self._state.base)
            self._crowding = _proximity(
                self._unit, observed.coordinates(acquisition.X_pending)
            ).sum(-1)

    def values(self) -> Tensor:
        shrinkage = _std_ratio(self._conditioned, self._unconditioned).to(self._centre)
        values = self._centre + self._optimism * shrinkage
        return self._penalized(values, self._penalty, self._crowding)

    @torch.no_grad()
    def take(self, index: int) -> None:
        """Make the point at this position pending."""
        _, taken = self._process.embed(self._pool[index, None])
        covariance = self._process.covariance(self._state, taken)[:, 0]
        covariance = covariance - self._factors @ self._factors[index]
        factor = covariance / (self._conditioned[index] + self._noise).sqrt()
        self._factors = torch.cat([self._factors, factor[:, None]], dim=-1)
        self._conditioned = (self._conditioned - factor.square()).clamp_min(0)
        self._crowding = self._crowding + _proximity(self._unit, self._unit[index, None])[:, 0]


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
