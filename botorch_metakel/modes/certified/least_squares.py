"""Each task's own least-squares fit on a few features."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from botorch_metakel.solver import Design
from botorch_metakel.tasks import Tasks

# The chance that noise alone passes a test for a signal.
TEST_LEVEL = 1e-4
# Choices and tests that need no guarantee look at about this many tasks of a long history.
_SAMPLED_TASKS = 200
# Neighbours are sought among this many points of a task, since all distances are formed.
_NEIGHBOUR_POINTS = 500


def sample_of(design: Design) -> Design:
    """Evenly spaced tasks of a long history, or all of a short one."""
    step = math.ceil(design.num_tasks / _SAMPLED_TASKS)
    return design if step == 1 else design.subsample(step)


def subtract(design: Design, mean_weights: Tensor) -> Design:
    """The design with a shared mean taken from its targets."""
    blocks = [
        replace(block, targets=block.targets - block.features @ mean_weights[:, None])
        for block in design.blocks
    ]
    return replace(design, blocks=blocks)


class LeastSquares:
    """Minimum-norm fits of all m tasks on some columns, optionally scaled.

    Attributes:
        norms: `m` norms of the coefficients.
        errors: `m` values of one over the design's `rank`-th singular value; infinite if that
            is zero, which leaves the task's function undetermined.
        residuals: `m` sums of squared residuals. `residual` is their total.
        freedoms: `m` degrees of freedom of these. `freedom` is their total.
        leftovers: Each task's residuals, perhaps padded.
    """

    def __init__(
        self, design: Design, columns: Tensor, scales: Tensor | float = 1.0, rank: int | None = None
    ) -> None:
        rank = rank or len(columns)
        table = torch.zeros(4, design.num_tasks, dtype=torch.float64, device=design.device)
        self.leftovers: dict[int, Tensor] = {}
        for block in design.blocks:
            left, singular, _ = torch.linalg.svd(block.features[..., columns] * scales, False)
            seen = singular > 1e-13 * singular[..., :1]
            rotated = seen[..., None] * (left.mT @ block.targets)
            leftover = block.targets - left @ rotated
            inverse = singular.reciprocal().where(seen, math.inf)
            error = torch.nn.functional.pad(inverse, (0, rank), value=math.inf)[..., rank - 1, None]
            rows = [
                (rotated * inverse.nan_to_num(posinf=0)[..., None]).norm(dim=-2),
                error,
                leftover.square().sum(-2),
                (singular.new_tensor(block.lengths) - seen.sum(-1))[..., None],
            ]
            table[:, block.tasks] = torch.stack(torch.broadcast_tensors(*rows)).flatten(1)
            self.leftovers |= dict(zip(block.tasks, leftover.mT.flatten(0, 1), strict=True))
        self.norms, self.errors, self.residuals, self.freedoms = table
        self.residual = float(self.residuals.sum())
        self.freedom = int(self.freedoms.sum())


def neighbour_correlation(tasks: Tasks, fits: LeastSquares) -> float:
    """A z-score for the products of residuals at nearest neighbours. Noise makes it about zero."""
    total = 0.0
    variance = 0.0
    for s in range(min(len(tasks), _SAMPLED_TASKS)):
        X = tasks[s][0][:_NEIGHBOUR_POINTS].double()
        if len(X) > 2:
            residual = fits.leftovers[s][: len(X)]
            X = X / X.std(0).clamp_min(1e-300)
            nearest = torch.cdist(X, X).fill_diagonal_(math.inf).argmin(-1)
            products = residual * residual[nearest]
            total += float(products.sum())
            variance += 2 * float(products.square().sum())  # a pair may be counted twice
    return total / math.sqrt(variance) if variance else 0.0
