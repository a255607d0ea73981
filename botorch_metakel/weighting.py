"""What a point is worth besides its value: its chance, its cost, and its place in a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.confidence.observed import Observed, marginals
from botorch_metakel.gp.process import ConditionedProcess, Process
from botorch_metakel.tuning import TUNED

# Points of a batch repel each other up to this distance, as a fraction of the box.
_SPACING = 0.1
# Pending points get this share of the outcome's variance as noise, so that more of them can be
# pending than the kernel has features.
_PENDING_NOISE = 1e-8


@dataclass(frozen=True)
class Weighting:
    """The factor on what a point promises: a power of its chance of a result, over its cost.

    Attributes:
        log_success: Maps `batch x d` points to their log chance, unless nothing has ever failed.
        cost_model: Maps `batch x q x d` points to their `batch x q x 1` costs, if those count.
        failures: How many of the task's trials have failed.
        results: How many have not.
    """

    log_success: Callable[[Tensor], Tensor] | None = None
    cost_model: Callable[[Tensor], Tensor] | None = None
    failures: int = 0
    results: int = 0

    @classmethod
    def of(
        cls,
        outcomes: Sequence[Observed],
        failed: Tensor | None,
        cost_model: Callable[[Tensor], Tensor] | None = None,
    ) -> Weighting:
        """The weighting for some models, of a task that failed at `n x d` points."""
        failed = failed if failed is not None and failed.numel() else None
        # A trial fails as a whole, so the first outcome with a prior speaks for all.
        first = next((o for o in outcomes if o.maximize is not None), outcomes[0])
        failures = 0 if failed is None else len(failed)
        return cls(first.log_success(failed), cost_model, failures, outcomes[0].count)

    @property
    def is_even(self) -> bool:
        """Whether all points weigh the same."""
        return self.log_success is None and self.cost_model is None

    def log_weight(self, X: Tensor) -> Tensor:
        """power * log chance(x) - log cost(x), at `batch x d` points."""
        log_weight = torch.zeros_like(X[..., 0])
        if self.log_success is not None:
            # One failure may be an accident, but each further one makes any result worth more.
            odds = 2 * (self.failures - 1) / (self.results + 1)
            log_weight = log_weight + TUNED.failure_power * max(odds, 1.0) * self.log_success(X)
        if self.cost_model is not None:
            log_weight = log_weight - self.cost_model(X)[..., 0].log()
        return log_weight


def proximity(points: Tensor, others: Tensor) -> Tensor:
    """`batch x n x n'`, how deep each unit point lies in each other one's neighbourhood.

    Args:
        points: `batch x n x d` coordinates.
        others: `batch x n' x d` coordinates.
    """
    distance = ((points[..., None, :] - others[..., None, :, :]).square().sum(-1) + 1e-24).sqrt()
    # A soft rim keeps the optimisers quick, and a sharp peak pushes equal points apart.
    return (1 - distance / _SPACING).clamp_min(0) ** 4


def std_ratio(conditioned: Tensor, unconditioned: Tensor) -> Tensor:
    """The share of a standard deviation that conditioning leaves, from `batch` variances."""
    return (conditioned / (unconditioned + 1e-300)).clamp(1e-12, 1).sqrt()


class GivenPending:
    """One outcome's posterior, as if `n x d` pending points had been observed.

    Args:
        observed: The outcome's model.
        pending: Those points, if there are any.
        point: `1 x d`, where the model's noise is read.
    """

    @torch.no_grad()
    def __init__(self, observed: Observed, pending: Tensor | None, point: Tensor) -> None:
        latent = marginals(observed.model, point).variance
        noisy = marginals(observed.model, point, observation_noise=True).variance
        self.noise = (noisy - latent).clamp_min(
            0
        ).double() + _PENDING_NOISE * observed.outcome_std**2
        self.unconditioned = observed.process()
        self.process: Process = self.unconditioned
        if pending is not None:
            zeros = torch.zeros_like(pending[..., 0].double())
            self.process = ConditionedProcess(
                self.process, pending.double(), zeros, self.noise + zeros
            )

    def variances(self, state: Any) -> tuple[Tensor, Tensor]:
        """The variances at the points of a state of `process`, given the pending ones and not."""
        left = self.process.variance(state)
        if self.process is self.unconditioned:
            return left, left
        return left, self.unconditioned.variance(state.base)

    def shrinkage(self, X: Tensor) -> Tensor:
        """At `batch x q x d` points, each one's `std_ratio` given the pending and earlier ones."""
        _, state = self.process.embed(X.double())
        left, whole = self.variances(state)
        if X.shape[-2] > 1:
            noise = torch.diag_embed(self.noise.expand_as(left))
            root, _ = torch.linalg.cholesky_ex(self.process.covariance(state, state) + noise)
            left = left - root.tril(-1).square().sum(-1)
        return std_ratio(left, whole)
