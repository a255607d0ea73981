"""The group lasso's entry points, and the outer loop that grows the working set."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.errors import ConvergenceWarning, check_count, check_positive
from botorch_metakel.solver.design import Design
from botorch_metakel.solver.newton import Iterate, WorkingSet

# Small matrices are factorised fastest up to 16 columns. A few more groups are not worth a round.
_FIRST_GROUPS, _FEW_GROUPS = 16, 24
_LEAST_PENALTY, _NODES = 1e-13, 6


@dataclass(frozen=True)
class GroupLassoFit:
    """A solution of the group lasso.

    Attributes:
        coefficients: `m x d`, exactly zero in dropped groups.
        eta: `p`, the norm of each group's coefficients over all tasks.
        penalty: The lambda solved for.
        gap: The duality gap over the objective at zero.
        converged: Whether `gap` is within the tolerance.
    """

    coefficients: Tensor
    eta: Tensor
    penalty: float
    gap: float
    converged: bool


class GroupLasso:
    """One design, to be solved at any number of penalties. See `group_lasso`.

    Attributes:
        max_penalty: The smallest lambda that drops every group.
    """

    def __init__(
        self,
        design: Design,
        group_sizes: Sequence[int],
        reduce: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.design, self.sizes, self.reduce = design, np.asarray(group_sizes), reduce
        self.starts = np.cumsum(self.sizes) - self.sizes
        sums = torch.zeros(2 + self.sizes.sum(), dtype=torch.float64, device=design.device)
        sums[0] = design.num_points
        for block in design.blocks:
            sums[1] += block.targets.square().sum()
            sums[2:] += (block.targets.mT @ block.features).square().sum((0, 1))
        totals = self._total(sums)
        if not np.isfinite(totals).all():  # cheaper than a pass of its own over the data
            design.check_finite()
            raise ValueError("Phi or y overflows, or another shard holds a NaN. Rescale the data.")
        self.num_points, self.energy = totals[:2]
        if self.num_points == 0:
            raise ValueError("There are no tasks. Give at least one.")
        self.correlations = np.sqrt(np.add.reduceat(totals[2:], self.starts))
        self.max_penalty = float(2 * self.correlations.max() / self.num_points)
        self._rows = [torch.tensor(b.tasks, device=design.device)[:, None] for b in design.blocks]
        self._working: WorkingSet | None = None

    def _total(self, sums: Tensor) -> np.ndarray:
        return (sums if self.reduce is None else self.reduce(sums)).cpu().numpy()

    @torch.inference_mode()
    def _restrict(self, groups: np.ndarray) -> WorkingSet:
        if self._working is None or not np.array_equal(groups, self._working.groups):
            self._working = None  # free the old factors first
            self._working = WorkingSet(self.design, self.sizes, groups, self._total)
        return self._working

    @torch.inference_mode()
    def _minimize(
        self,
        working: WorkingSet,
        start: np.ndarray | Iterate,
        ridge: float,
        tol: float,
        max_steps: int,
    ) -> tuple[Iterate, int]:
        noise = 1e-14 * self.energy / ridge
        return working.minimize(start, ridge, tol * self.energy, noise, max_steps)

    @torch.inference_mode()
    def _scores(self, working: WorkingSet, points: list[Iterate], ridges: np.ndarray) -> np.ndarray:
        """Every group's u at k iterates, `k x p`, in one pass over the data."""
        if len(working.groups) == len(self.sizes):
            return np.stack([point.scores for point in points])
        k, weights = len(points), [working.spread(point.eta) for point in points]
        sums = weights[0].new_zeros(k, self.sizes.sum())
        for i, (block, part) in enumerate(zip(self.design.blocks, working.parts, strict=True)):
            beta = torch.cat([w * p.gradients[i] for w, p in zip(weights, points, strict=True)], 1)
            residual = part.predict(beta).unflatten(1, (k, -1)) - block.targets.mT[:, None]
            correlation = residual.flatten(1, 2) @ block.features
            sums += correlation.square().unflatten(1, (k, -1)).sum((0, 2))
        return np.sqrt(np.add.reduceat(self._total(sums), self.starts, axis=1)) / ridges[:, None]

    def _fit(
        self, working: WorkingSet, point: Iterate, ridge: float, scores: np.ndarray, tol: float
    ) -> GroupLassoFit:
        weights = working.spread(point.eta)
        coefficients = weights.new_zeros(self.design.num_tasks, self.sizes.sum())
        for rows, g in zip(self._rows, point.gradients, strict=True):
            coefficients[rows, working.columns] = (weights * g).flatten(0, 1)
        eta = np.zeros(len(self.sizes))
        eta[working.groups] = point.eta * point.scores
        gap = float(max(point.gap(ridge, scores.max()), 0.0) / (self.energy or 1.0))
        return GroupLassoFit(
            coefficients.to(self.design.dtype),
            torch.as_tensor(eta, dtype=self.design.dtype, device=self.design.device),
            float(2 * ridge / self.num_points),
            gap,
            gap <= tol,
        )

    def solve(
        self,
        penalty: float,
        *,
        tol: float = 1e-8,
        max_iter: int = 200,
        warm_start: Tensor | None = None,
    ) -> GroupLassoFit:
        """Solve at one penalty."""
        ridge = self.num_points * check_positive("penalty", penalty) / 2
        check_positive("tol", tol)
        budget, eta = check_count("max_iter", max_iter), np.zeros(len(self.sizes))
        if warm_start is not None:
            eta = warm_start.detach().double().cpu().numpy().copy()
            if eta.shape != self.sizes.shape or not (np.isfinite(eta) & (eta >= 0)).all():
                raise ValueError(f"warm_start must hold {len(self.sizes)} non-negative weights.")
        if penalty >= self.max_penalty:
            eta[:], budget = 0.0, 0
        elif penalty < _LEAST_PENALTY * self.max_penalty:
            raise ValueError(
                f"penalty={penalty:.3g} is lost in rounding beside these data. "
                f"Use at least {_LEAST_PENALTY * self.max_penalty:.3g}."
            )
        return self._descend(eta, self.correlations / ridge, 0.1, ridge, tol, budget)

    def _descend(
        self, eta: np.ndarray, scores: np.ndarray, gap: float, ridge: float, tol: float, budget: int
    ) -> GroupLassoFit:
        """Solve from `eta`, given a guess at the groups' scores and the gap there."""
        working = self._restrict(_choose(eta, scores))
        start: np.ndarray | Iterate = eta[working.groups]
        while True:
            # Precision is wasted on a working set that is about to change.
            outside = np.delete(scores, working.groups).max(initial=0.0)
            goal = max(tol, 0.05 * gap * (1 - 1 / outside) ** 2) if outside > 1 else tol
            point, steps = self._minimize(working, start, ridge, goal, budget)
            eta[working.groups], budget = point.eta, budget - max(steps, 1)
            scores = self._scores(working, [point], np.array([ridge]))[0]
            scores[working.groups] = point.scores
            gap = point.gap(ridge, scores.max()) / (self.energy or 1.0)
            if gap <= tol or budget <= 0:
                break
            if np.delete(scores, working.groups).max(initial=0.0) > 1:
                working = self._restrict(_choose(eta, scores))
                start = eta[working.groups]
            else:
                start = point.eta if point.hessian is None else point
        fit = self._fit(working, point, ridge, scores, tol)
        if not fit.converged:
            warnings.warn(
                f"The group lasso stopped at a relative duality gap of {fit.gap:.2e}, above "
                f"tol={tol:.2e}, at penalty {fit.penalty:.3g}. Raise max_iter, tol or the penalty.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return fit

    def path(
        self, penalties: Sequence[float], *, tol: float = 1e-8, max_iter: int = 200
    ) -> list[GroupLassoFit]:
        """Solve at each penalty, in the order given.

        Supports are nearly nested, so the smallest penalty's support serves the whole path,
        and one pass over the data certifies all of it. A point that fails is solved in full.
        """
        values = [check_positive("penalty", float(penalty)) for penalty in penalties]
        if not values:
            raise ValueError("penalties is empty. Give at least one.")
        first, *others = sorted(set(values))
        fits = {first: self.solve(first, tol=tol, max_iter=max_iter)}
        eta = fits[first].eta.double().cpu().numpy()
        working = self._restrict(_choose(eta, np.zeros_like(eta)))
        ridges = self.num_points * np.array([first, *others]) / 2
        trail, points = [eta[working.groups]], []
        for k in range(1, len(ridges)):
            guess = _extrapolate(ridges[:k], trail, ridges[k])
            points.append(self._minimize(working, guess, ridges[k], tol, max_iter)[0])
            trail.append(points[-1].eta)
        all_scores = self._scores(working, points, ridges[1:]) if points else np.zeros((0, 0))
        for penalty, ridge, point, scores in zip(
            others, ridges[1:], points, all_scores, strict=True
        ):
            scores[working.groups] = point.scores
            fit = self._fit(working, point, ridge, scores, tol)
            if not fit.converged:
                eta = fit.eta.double().cpu().numpy().copy()
                fit = self._descend(eta, scores, fit.gap, ridge, tol, max_iter)
            fits[penalty] = fit
        return [fits[penalty] for penalty in values]


def _choose(eta: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The groups in use, and as many again of those that most want to enter."""
    active = np.count_nonzero(eta)
    ranked = np.argsort(-np.where(eta > 0, np.inf, scores), kind="stable")
    wanted = np.count_nonzero((eta > 0) | (scores > 1))
    if len(eta) <= _FEW_GROUPS and 2 * wanted > len(eta):
        return np.arange(len(eta))  # which spares a copy of the features and a pass over them
    room = wanted if wanted <= _FEW_GROUPS else max(2 * active, active + _FIRST_GROUPS)
    return np.sort(ranked[: max(1, min(wanted, room))])


def _extrapolate(ridges: np.ndarray, etas: list[np.ndarray], ridge: float) -> np.ndarray:
    """Continue the polynomial through the last solutions; dropped groups stay dropped."""
    count = min(3, len(etas))  # more are used only as far back as the path is smooth
    while count < min(_NODES, len(etas)) and np.array_equal(etas[-count - 1] > 0, etas[-1] > 0):
        count += 1
    ridges, etas = ridges[-count:], etas[-count:]
    nodes = ridges.tolist()
    weights = [math.prod((ridge - b) / (a - b) for b in nodes if b != a) for a in nodes]
    return np.maximum(np.dot(weights, etas), 0.0) * (etas[-1] > 0)


def _problem(
    Phi: Tensor | Sequence[Tensor],
    y: Tensor | Sequence[Tensor],
    group_sizes: Sequence[int],
    reduce: Callable[[Tensor], Tensor] | None,
) -> GroupLasso:
    sizes = np.asarray(group_sizes.cpu() if isinstance(group_sizes, Tensor) else group_sizes)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or len(sizes) == 0 or sizes.min() < 1:
        raise ValueError(f"group_sizes must list positive whole numbers, got {group_sizes}.")
    return GroupLasso(Design.parse(Phi, y, int(sizes.sum())), sizes.tolist(), reduce)


def group_lasso(
    Phi: Tensor | Sequence[Tensor],
    y: Tensor | Sequence[Tensor],
    group_sizes: Sequence[int],
    penalty: float,
    tol: float = 1e-8,
    *,
    max_iter: int = 200,
    warm_start: Tensor | None = None,
    reduce: Callable[[Tensor], Tensor] | None = None,
) -> GroupLassoFit:
    """Solve the group lasso whose groups span tasks.

        minimise  (1 / N) sum_s |y_s - Phi_s beta_s|^2 + penalty * sum_j |beta^(j)|

    Each task has its own coefficients, and `beta^(j)` holds group j's for all tasks. The work
    is done in float64 on the data's device; results have the dtype of `Phi`.

    Args:
        Phi: `m x n x d`, or m tensors of shape `n_s x d`. Tasks with equal features share
            one factorisation.
        y: `m x n`, or m tensors of shape `n_s`.
        group_sizes: The widths of the p groups of adjacent columns, which sum to d.
        penalty: lambda, positive.
        tol: The duality gap to stop at, over the objective at zero.
        max_iter: The most Newton steps. Running out gives a `ConvergenceWarning`.
        warm_start: The `eta` of a similar problem.
        reduce: Sums a tensor over shards of tasks, each of which makes this same call;
            see `botorch_metakel.solver.distributed`.

    Example:
        >>> fit = group_lasso(torch.randn(5, 30, 4), torch.randn(5, 30), [2, 2], 0.1)
        >>> fit.eta.shape, fit.converged
        (torch.Size([2]), True)
    """
    problem = _problem(Phi, y, group_sizes, reduce)
    return problem.solve(penalty, tol=tol, max_iter=max_iter, warm_start=warm_start)


def group_lasso_path(
    Phi: Tensor | Sequence[Tensor],
    y: Tensor | Sequence[Tensor],
    group_sizes: Sequence[int],
    penalties: Sequence[float] | None = None,
    tol: float = 1e-8,
    *,
    max_iter: int = 200,
    reduce: Callable[[Tensor], Tensor] | None = None,
) -> list[GroupLassoFit]:
    """Solve `group_lasso` at each of `penalties`, warm-started, and return the fits in order.

    The default is 30 values, from the smallest that drops every group to a hundredth of it.
    """
    problem = _problem(Phi, y, group_sizes, reduce)
    if penalties is None:
        penalties = ((problem.max_penalty or 1.0) * np.geomspace(1, 0.01, 30)).tolist()
    return problem.path(penalties, tol=tol, max_iter=max_iter)
