"""Gradient steps from several starts, within a box and constraints.

BoTorch's `gen_candidates_scipy` takes the same steps. But it overrules the process's warning
filters to report each start that stalls, and here such a start is simply one more point found.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from botorch.generation import gen
from scipy.optimize import minimize
from torch import Tensor
from torch.autograd.functional import jacobian

# The steps stop at gains below this share of the acquisition's range. A hundredth of it moves the
# best point by less than a thousandth of the box, on the problem of `benchmarks.cliffs`.
_TOLERANCE = 1e-5


class Constraint(NamedTuple):
    """weights @ x <= bound, or the equality, for `d` weights."""

    weights: Tensor
    bound: float
    is_equality: bool

    def for_slsqp(self, count: int) -> dict[str, Any]:
        """The constraint on each of `count` points that lie in one vector."""
        matrix = np.kron(np.eye(count), self.weights.double().cpu().numpy())
        return {
            "type": "eq" if self.is_equality else "ineq",
            "fun": lambda points: self.bound - matrix @ points,
            "jac": lambda _: -matrix,
        }


class Slack(NamedTuple):
    """function(x) >= 0, for a differentiable map from one `d` point to a number."""

    function: Callable[[Tensor], Tensor]
    like: Tensor

    def for_slsqp(self, count: int) -> dict[str, Any]:
        """The constraint on each of `count` points that lie in one vector."""

        def slacks(points: Tensor) -> Tensor:
            return torch.stack([self.function(x) for x in points.reshape(count, -1)])

        def on_arrays(function: Callable[[Tensor], Tensor]) -> Callable[[np.ndarray], np.ndarray]:
            return lambda x: function(self.like.new_tensor(x)).detach().double().cpu().numpy()

        return {
            "type": "ineq",
            "fun": on_arrays(slacks),
            "jac": on_arrays(partial(jacobian, slacks)),
        }


def ascend(
    function: Callable[[Tensor], Tensor],
    starts: Tensor,
    box: Tensor,
    constraints: Sequence[Constraint | Slack],
    iterations: int,
) -> Tensor:
    """The `n x d` local maxima, by L-BFGS-B or, under constraints, by SLSQP.

    Args:
        function: Maps `n x d` points to `n` values, whose range is about one.
        starts: `n x d` points in the box.
        box: `2 x d` bounds.
        constraints: What every point must meet.
        iterations: The most steps.
    """
    count, width = starts.shape
    bounds = box.T.tolist()
    first = starts.double().cpu().numpy()

    def losses(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X = starts.new_tensor(points).reshape(-1, width).requires_grad_()
        with torch.enable_grad():
            values = -function(X)
            (slopes,) = torch.autograd.grad(values.sum(), X)
        return values.detach().double().cpu().numpy(), slopes.double().cpu().numpy()

    # BoTorch has its batched L-BFGS-B only beside the releases of SciPy that it was tested with.
    batched = getattr(gen, "fmin_l_bfgs_b_batched", None)
    if batched and not constraints:
        found, *_ = batched(losses, first, bounds, factr=None, ftol=_TOLERANCE, maxiter=iterations)
        return starts.new_tensor(found).clamp(*box)

    def total(points: np.ndarray) -> tuple[float, np.ndarray]:
        values, slopes = losses(points)
        return values.sum(), slopes.ravel()

    result = minimize(
        total,
        first.ravel(),
        method="SLSQP" if constraints else "L-BFGS-B",
        jac=True,
        bounds=bounds * count,
        constraints=[constraint.for_slsqp(count) for constraint in constraints],
        options={"maxiter": iterations, "ftol": _TOLERANCE},
    )
    return starts.new_tensor(result.x).reshape(count, width).clamp(*box)
