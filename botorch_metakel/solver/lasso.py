"""The group lasso's entry points, and the outer loop that grows the working set."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.errors import ConvergenceWarning, check_count, check_positive
from botorch_metakel.notes import warn
from botorch_metakel.solver.design import Design
from botorch_metakel.solver.newton import Iterate, WorkingSet

# The first working set has this many groups, since small matrices are factorised fastest,
_FIRST_GROUPS = 16
# unless no more than this many want to enter. The few extra are not worth another round.
_FEW_GROUPS = 24
# A guess at the gap from which a solve starts, over the objective at zero.
_FIRST_GAP = 0.1
# A round aims at this share of the gap that the groups outside the working set account for.
_ROUND_GOAL = 0.3
# A penalty below this share of the one that drops every group is lost in rounding.
_LEAST_PENALTY = 1e-13
# The most solutions of a path from which the next is extrapolated.
_NODES = 6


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
        self.design = design
        self.sizes = np.asarray(group_sizes)
        self.reduce = reduce
        self.starts = np.cumsum(self.sizes) - self.sizes
        sums = torch.zeros(2 + self.sizes.sum(), dtype=torch.float64, device=design.device)
        sums[0] = design.num_points
        for block in design.blocks:
            sums[1] += block.energies.sum()
            sums[2:] += block.moment.square().sum((0, 1))
        totals = self._total(sums)
        # Checking the sums is cheaper than a pass of its own over the data.
        if not np.isfinite(totals).all():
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

    def _restrict(self, groups: np.ndarray) -> WorkingSet:
        if self._working is None or not np.array_equal(groups, self._working.groups):
            # The old factors are freed before the new ones are made.
            self._working = None
            with torch.inference_mode():
                self._working = WorkingSet(
                    self.design, self.sizes, groups, self._total, self.energy
                )
        return self._working

    @torch.inference_mode()
    def _scores(self, working: WorkingSet, points: list[Iterate], ridges: np.ndarray) -> np.ndarray:
        """Every group's u at k iterates, `k x p`, in one pass over the data."""
        inside = np.stack([point.scores for point in points])
        if len(working.groups) == len(self.sizes):
            return inside
        k = len(points)
        weights = [working.spread(point.eta) for point in points]
        sums = weights[0].new_zeros(k, self.sizes.sum())
        for i, (block, part) in enumerate(zip(self.design.blocks, working.parts, strict=True)):
            beta = torch.cat([w * p.gradients[i] for w, p in zip(weights, points, strict=True)], 1)
            residual = part.predict(beta).unflatten(1, (k, -1)).sub_(block.targets.mT[:, None])
            correlation = residual.flatten(1, 2) @ block.features
            sums += correlation.square_().unflatten(1, (k, -1)).sum((0, 2))
        scores = np.sqrt(np.add.reduceat(self._total(sums), self.starts, axis=1)) / ridges[:, None]
        scores[:, working.groups] = inside
        return scores

    def _gap(self, point: Iterate, ridge: float, scores: np.ndarray) -> float:
        """The whole problem's duality gap, over the objective at zero."""
        return float(max(point.gap(ridge, scores.max()), 0.0) / (self.energy or 1.0))

    def _fit(
        self, working: WorkingSet, point: Iterate, ridge: float, gap: float, tol: float
    ) -> GroupLassoFit:
        weights = working.spread(point.eta)
        coefficients = weights.new_zeros(self.design.num_tasks, self.sizes.sum())
        for rows, g in zip(self._rows, point.gradients, strict=True):
            coefficients[rows, working.columns] = (weights * g).flatten(0, 1)
        eta = np.zeros(len(self.sizes))
        eta[working.groups] = point.eta * point.scores
        return GroupLassoFit(
            coefficients=coefficients.to(self.design.dtype),
            eta=torch.as_tensor(eta, dtype=self.design.dtype, device=self.design.device),
            penalty=float(2 * ridge / self.num_points),
            gap=gap,
            converged=gap <= tol,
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
        budget = check_count("max_iter", max_iter)
        eta = np.zeros(len(self.sizes))
        if warm_start is not None:
            eta = _to_host(warm_start)
            if eta.shape != self.sizes.shape or not (np.isfinite(eta) & (eta >= 0)).all():
                raise ValueError(f"warm_start must hold {len(self.sizes)} non-negative weights.")
        if penalty >= self.max_penalty:
            eta[:] = 0.0
            budget = 0
        elif penalty < _LEAST_PENALTY * self.max_penalty:
            raise ValueError(
                f"penalty={penalty:.3g} is lost in rounding beside these data. "
                f"Use at least {_LEAST_PENALTY * self.max_penalty:.3g}."
            )
        return self._descend(eta, self.correlations / ridge, _FIRST_GAP, ridge, tol, budget)

    def _descend(
        self, eta: np.ndarray, scores: np.ndarray, gap: float, ridge: float, tol: float, budget: int
    ) -> GroupLassoFit:
        """Solve from `eta`, given a guess at the groups' scores and the gap there."""
        working = self._restrict(_choose(eta, scores))
        start: np.ndarray | Iterate = eta[working.groups]
        while True:
            # Precision is wasted on a working set that is about to change.
            outside = np.delete(scores, working.groups).max(initial=1.0)
            enough = max(tol, _ROUND_GOAL * gap * (1 - 1 / outside) ** 2)
            point, steps = working.minimize(start, ridge, tol, enough, budget)
            eta[working.groups] = point.eta
            budget -= max(steps, 1)
            scores = self._scores(working, [point], np.array([ridge]))[0]
            gap = self._gap(point, ridge, scores)
            if gap <= tol or budget <= 0:
                break
            if np.delete(scores, working.groups).max(initial=1.0) > 1:
                working = self._restrict(_choose(eta, scores))
                start = eta[working.groups]
            else:
                start = point.eta if point.hessian is None else point
        fit = self._fit(working, point, ridge, gap, tol)
        if not fit.converged:
            warn(
                f"The group lasso stopped at a relative duality gap of {fit.gap:.2e}, above "
                f"tol={tol:.2e}, at penalty {fit.penalty:.3g}. Raise max_iter, tol or the penalty.",
                ConvergenceWarning,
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
        if not others:
            return [fits[first]] * len(values)
        eta = _to_host(fits[first].eta)
        working = self._restrict(_choose(eta, np.zeros_like(eta)))
        ridges = self.num_points * np.array([first, *others]) / 2
        trail = [eta[working.groups]]
        points = []
        for k in range(1, len(ridges)):
            guess = _extrapolate(ridges[:k], trail, ridges[k])
            point, _ = working.minimize(guess, ridges[k], tol, tol, max_iter)
            points.append(point)
            trail.append(point.eta)
        all_scores = self._scores(working, points, ridges[1:])
        for penalty, ridge, point, scores in zip(
            others, ridges[1:], points, all_scores, strict=True
        ):
            fit = self._fit(working, point, ridge, self._gap(point, ridge, scores), tol)
            if not fit.converged:
                fit = self._descend(_to_host(fit.eta), scores, fit.gap, ridge, tol, max_iter)
            fits[penalty] = fit
        return [fits[penalty] for penalty in values]


def _to_host(eta: Tensor) -> np.ndarray:
    """A copy that the solver may overwrite."""
    return eta.detach().double().cpu().numpy().copy()


def _choose(eta: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The groups in use, and as many again of those that most want to enter."""
    active = np.count_nonzero(eta)
    wanted = np.count_nonzero((eta > 0) | (scores > 1))
    if len(eta) <= _FEW_GROUPS and 2 * wanted > len(eta):
        # Taking every group spares a copy of the features and a pass over them.
        return np.arange(len(eta))
    if wanted > _FEW_GROUPS:
        wanted = min(wanted, max(2 * active, active + _FIRST_GROUPS))
    ranked = np.argsort(-np.where(eta > 0, np.inf, scores), kind="stable")
    return np.sort(ranked[: max(1, wanted)])


def _extrapolate(ridges: np.ndarray, etas: list[np.ndarray], ridge: float) -> np.ndarray:
    """Continue the polynomial through the last solutions; dropped groups stay dropped."""
    support = etas[-1] > 0
    # More than three solutions are used only as far back as the path is smooth.
    count = min(3, len(etas))
    while count < min(_NODES, len(etas)) and np.array_equal(etas[-count - 1] > 0, support):
        count += 1
    nodes = ridges[-count:].tolist()
    weights = [math.prod((ridge - b) / (a - b) for b in nodes if b != a) for a in nodes]
    return np.maximum(np.dot(weights, etas[-count:]), 0.0) * support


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
