"""Each task's own least-squares fit on a few features, and what it leaves over."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.solver import Design
from botorch_metakel.solver.design import Block

# The chance that noise alone passes a test for a signal.
TEST_ALPHA = 1e-4
# Choices and tests that need no guarantee look at about this many tasks of a long history.
SAMPLED_TASKS = 200
# A singular value below this share of the largest is rounding.
RANK_TOLERANCE = 1e-13


def sample_of(design: Design) -> Design:
    """Evenly spaced tasks of a long history, or all of a short one."""
    step = math.ceil(design.num_tasks / SAMPLED_TASKS)
    return design if step == 1 else design.subsample(step)


def subtract(design: Design, mean_weights: Tensor) -> Design:
    """The design with a shared mean taken from its targets."""
    blocks = [
        replace(block, targets=block.targets - block.features @ mean_weights[:, None])
        for block in design.blocks
    ]
    return replace(design, blocks=blocks)


def noise_ceiling(freedom: Tensor | int, level: float) -> Tensor | float:
    """What the squared norm of unit sub-Gaussian noise exceeds with probability at most `level`.

    This is Hsu, Kakade and Zhang's bound, for a projection onto `freedom` dimensions.
    """
    tail = -math.log(level)
    return freedom + 2 * (freedom * tail) ** 0.5 + 2 * tail


class Projection(NamedTuple):
    """A block of b designs with r tasks each, split along k features and across them."""

    basis: Tensor  # `b x n x k` orthonormal columns, and zeros where the design has no rank
    singular: Tensor  # `b x k`, and zeros likewise
    along: Tensor  # `b x k x r`, the targets in that basis
    leftover: Tensor  # `b x n x r` residuals
    freedom: Tensor  # `b`, their degrees of freedom

    @classmethod
    def of(cls, block: Block, columns: Tensor, scales: Tensor | float = 1.0) -> Projection:
        left, singular, _ = torch.linalg.svd(block.features[..., columns] * scales, False)
        seen = singular > RANK_TOLERANCE * singular[..., :1]
        basis = left * seen[..., None, :]
        along = basis.mT @ block.targets
        freedom = singular.new_tensor(block.lengths) - seen.sum(-1)
        return cls(basis, singular * seen, along, block.targets - basis @ along, freedom)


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
            split = Projection.of(block, columns, scales)
            inverse = split.singular.reciprocal()
            norms = (split.along * inverse.nan_to_num(posinf=0)[..., None]).norm(dim=-2)
            errors = torch.nn.functional.pad(inverse, (0, rank), value=math.inf)[:, rank - 1, None]
            rows = [norms, errors, split.leftover.square().sum(-2), split.freedom[:, None]]
            table[:, block.tasks] = torch.stack(torch.broadcast_tensors(*rows)).flatten(1)
            self.leftovers |= dict(zip(block.tasks, split.leftover.mT.flatten(0, 1), strict=True))
        self.norms, self.errors, self.residuals, self.freedoms = table
        self.residual = float(self.residuals.sum())
        self.freedom = int(self.freedoms.sum())
