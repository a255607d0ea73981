"""Each task's own least-squares fit on a few features, and tests of what it leaves over."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.solver import Design
from botorch_metakel.solver.design import Block
from botorch_metakel.trials.tasks import Tasks

# The chance that noise alone passes a test for a signal.
TEST_ALPHA = 1e-4
# Choices and tests that need no guarantee look at about this many tasks of a long history.
SAMPLED_TASKS = 200
# A singular value below this share of the largest is rounding.
RANK_TOLERANCE = 1e-13
# Neighbours are sought among this many points of a task, since all distances are formed.
_NEIGHBOUR_POINTS = 500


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


def noise_ceiling(dof: Tensor | int, level: float) -> Tensor | float:
    """What the squared norm of unit sub-Gaussian noise exceeds with probability at most `level`.

    This is Hsu, Kakade and Zhang's bound, for a projection onto `dof` dimensions.
    """
    tail = -math.log(level)
    return dof + 2 * (dof * tail) ** 0.5 + 2 * tail


class Projection(NamedTuple):
    """A block of b designs with r tasks each, split along k features and across them."""

    basis: Tensor  # `b x n x k` orthonormal columns, and zeros where the design has no rank
    singular: Tensor  # `b x k`, and zeros likewise
    along: Tensor  # `b x k x r`, the targets in that basis
    leftover: Tensor  # `b x n x r` residuals
    dof: Tensor  # `b`, their degrees of freedom

    @classmethod
    def of(cls, block: Block, columns: Tensor, scales: Tensor | float = 1.0) -> Projection:
        left, singular, _ = torch.linalg.svd(block.features[..., columns] * scales, False)
        seen = singular > RANK_TOLERANCE * singular[..., :1]
        basis = left * seen[..., None, :]
        along = basis.mT @ block.targets
        dof = singular.new_tensor(block.lengths) - seen.sum(-1)
        return cls(basis, singular * seen, along, block.targets - basis @ along, dof)


class LeastSquares:
    """Minimum-norm fits of all m tasks on some columns, optionally scaled.

    Attributes:
        norms: `m` norms of the coefficients.
        errors: `m` values of one over the design's `rank`-th singular value; infinite if that
            is zero, which leaves the task's function undetermined.
        residuals: `m` sums of squared residuals. `residual` is their total.
        freedoms: `m` degrees of freedom of these. `dof` is their total.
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
            rows = [norms, errors, split.leftover.square().sum(-2), split.dof[:, None]]
            table[:, block.tasks] = torch.stack(torch.broadcast_tensors(*rows)).flatten(1)
            self.leftovers |= dict(zip(block.tasks, split.leftover.mT.flatten(0, 1), strict=True))
        self.norms, self.errors, self.residuals, self.freedoms = table
        self.residual = float(self.residuals.sum())
        self.dof = int(self.freedoms.sum())


def neighbour_score(tasks: Tasks, fits: LeastSquares) -> float:
    """A z-score for the products of residuals at nearest neighbours. Noise makes it about zero."""
    total = 0.0
    variance = 0.0
    for s in range(min(len(tasks), SAMPLED_TASKS)):
        X = tasks[s][0][:_NEIGHBOUR_POINTS].double()
        if len(X) > 2:
            residual = fits.leftovers[s][: len(X)]
            X = X / X.std(0).clamp_min(1e-300)
            nearest = torch.cdist(X, X).fill_diagonal_(math.inf).argmin(-1)
            products = residual * residual[nearest]
            total += float(products.sum())
            variance += 2 * float(products.square().sum())  # a pair may be counted twice
    return total / math.sqrt(variance) if variance else 0.0


def serial_score(design: Design, columns: Tensor) -> float:
    """A z-score for the products of residuals in successive rows. Noise makes it about zero."""
    total = 0.0
    variance = 0.0
    for block in sample_of(design).blocks:
        split = Projection.of(block, columns)
        products = split.leftover[:, 1:] * split.leftover[:, :-1]
        # The fit itself ties successive residuals together, by this much for unit noise.
        tie = -(split.basis[:, 1:] * split.basis[:, :-1]).sum((-2, -1))
        noise = split.leftover.square().sum(-2) / split.dof.clamp_min(1)[:, None]
        excess = products.sum(-2) - tie[:, None] * noise
        total += float(excess.sum())
        variance += float((split.dof[:, None] * noise.square()).sum())
    return total / math.sqrt(variance) if variance else 0.0


def rounding_step(tasks: Tasks) -> float:
    """The step between results, if they take few enough values to show one, and otherwise zero."""
    results = torch.cat([Y for _, Y in tasks.pairs[:SAMPLED_TASKS]]).double()
    values = results.unique()
    if not 1 < len(values) < len(results) / 2:
        return 0.0
    return float(values.diff().median())


class PureError(NamedTuple):
    """The scatter between results of one task at one point, which no dictionary can explain."""

    squares: float
    dof: int

    @classmethod
    def of(cls, tasks: Tasks) -> PureError:
        squares = 0.0
        dof = 0
        for X, Y in tasks:
            _, point, counts = X.unique(dim=0, return_inverse=True, return_counts=True)
            if len(counts) < len(X):
                y = Y[:, 0].double()
                means = y.new_zeros(len(counts)).index_add(0, point, y) / counts
                squares += float((y - means[point]).square().sum())
                dof += len(X) - len(counts)
        return cls(squares, dof)
