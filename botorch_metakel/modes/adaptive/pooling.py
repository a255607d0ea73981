"""The mean that tasks share, by generalised least squares, and the patterns in which they differ.

Terms:
    departure: A task's scores less the shared mean.
    pattern: A principal direction of the tasks' departures.
    fold: A subset of the tasks. What a task is later compared with comes from the other folds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.features import Features
from botorch_metakel.modes.learning import design_of
from botorch_metakel.numerics.regression import compress
from botorch_metakel.solver.design import Block, Design
from botorch_metakel.tasks import Tasks

# Each fold costs one factorisation, and leaves out this fraction of the history: one over it.
_FOLDS = 6
# Further patterns hold little variance, and lengthen a saved prior.
_MAX_PATTERNS = 24
# Patterns of fewer tasks than this mislead a search more than they guide it.
_LEAST_TASKS = 3
# How often the mean's prior variances are updated from the evidence.
_MEAN_UPDATES = 3
# In those updates, each group has this many imaginary weights of its first variance.
_IMAGINARY_WEIGHTS = 4


@dataclass(frozen=True)
class Variances:
    """The prior variances of d features' weights in the mean and in a departure, and the noise."""

    shared: Tensor
    own: Tensor
    noise: float


def centred_design(tasks: Tasks, features: Features) -> Design:
    """One design for each task, without its offset and with at most d + 1 rows."""
    design = design_of(tasks, features, share=False)
    # Each block is replaced in turn, so that the data are never held twice.
    for index, block in enumerate(design.blocks):
        rows = torch.cat([block.features, block.targets], dim=-1)
        lengths = rows.new_tensor(block.lengths)[:, None, None]
        real = torch.arange(rows.shape[1], device=rows.device)[:, None] < lengths
        rows = compress((rows - rows.sum(1, keepdim=True) / lengths) * real)
        design.blocks[index] = replace(block, features=rows[..., :-1], targets=rows[..., -1:])
    return design


def mean_squares(design: Design) -> Tensor:
    """Each feature's mean square over all points."""
    sums = torch.stack([block.features.square().sum((0, 1)) for block in design.blocks])
    return sums.sum(0) / design.num_points


def factor(features: Tensor, variances: Tensor, noise: float) -> Tensor:
    """The Cholesky factor of each task's covariance, from `b x n x d` features."""
    covariance = (features * variances) @ features.mT
    covariance.diagonal(dim1=-2, dim2=-1).add_(noise)
    return torch.linalg.cholesky(covariance)


class White(NamedTuple):
    """Features and targets in which each task's departure has become white noise."""

    features: Tensor  # `b x n x d`
    targets: Tensor  # `b x n x 1`


def whiten(block: Block, variances: Tensor, noise: float) -> White:
    root = factor(block.features, variances, noise)
    both = torch.cat([block.features, block.targets], dim=-1)
    both = torch.linalg.solve_triangular(root, both, upper=False)
    return White(both[..., :-1], both[..., -1:])


@dataclass(frozen=True)
class Pool:
    """Sums over tasks of what they say about the mean's d weights. Pools add and subtract."""

    gram: Tensor
    moment: Tensor

    @classmethod
    def of(cls, features: Tensor, targets: Tensor) -> Pool:
        rows = features.flatten(0, 1)
        return cls(rows.T @ rows, rows.T @ targets.flatten())

    def __add__(self, other: Pool) -> Pool:
        return Pool(self.gram + other.gram, self.moment + other.moment)

    def __sub__(self, other: Pool) -> Pool:
        return Pool(self.gram - other.gram, self.moment - other.moment)

    def _precision_root(self, scales: Tensor) -> Tensor:
        precision = scales[:, None] * self.gram * scales
        precision.diagonal().add_(1.0)
        return torch.linalg.cholesky(precision)

    def mean(self, variances: Tensor) -> Tensor:
        """The weights' posterior mean, given their prior variances."""
        scales = variances.sqrt()
        moment = (scales * self.moment)[:, None]
        return scales * torch.cholesky_solve(moment, self._precision_root(scales))[:, 0]

    def root(self, variances: Tensor) -> Tensor:
        """R such that R R' is the weights' posterior covariance."""
        scales = variances.sqrt()
        lower = self._precision_root(scales)
        return torch.linalg.solve_triangular(lower, scales.diag(), upper=False).T

    def likeliest(self, start: Tensor, features: Features) -> Tensor:
        """Prior variances, with each group's scaled to the evidence by MacKay's updates."""
        variances = start
        for _ in range(_MEAN_UPDATES):
            root = self.root(variances)
            mean = root @ (root.T @ self.moment)
            size = features.sum_groups(mean.square() / start.clamp_min(1e-300))
            determined = 1 - root.square().sum(-1) / variances.clamp_min(1e-300)
            count = features.sum_groups(determined)
            ratio = (size + _IMAGINARY_WEIGHTS) / (count + _IMAGINARY_WEIGHTS)
            variances = start * features.spread(ratio)
        return variances


@dataclass(frozen=True)
class Folds:
    """What the other folds say, for each of k folds. Task s is in fold s mod k.

    Attributes:
        means: `k x d` weights of the mean.
        others: `k x d x r` patterns.
        patterns: `d x r`, the patterns of all tasks.
        loadings: `m x r`, how much of each of those patterns each task has.
        sizes: `r`, how large each is at the tasks' points.
        pool: The pool of all tasks.
    """

    means: Tensor
    others: Tensor
    patterns: Tensor
    loadings: Tensor
    sizes: Tensor
    pool: Pool

    def of(self, block: Block) -> list[int]:
        """The fold of each task in a block."""
        return [task % len(self.means) for task in block.tasks]


def held_out_folds(design: Design, variances: Variances, patterns: bool) -> Folds:
    """Fit the mean, and the patterns if they are wanted, without each fold in turn."""
    m = design.num_tasks
    k = min(m, _FOLDS)
    own = variances.own
    whites = [whiten(block, own, variances.noise) for block in design.blocks]
    pools = [Pool(own.new_zeros(len(own), len(own)), torch.zeros_like(own))] * k
    for block, white in zip(design.blocks, whites, strict=True):
        for fold in range(k):
            members = [i for i, task in enumerate(block.tasks) if task % k == fold]
            pools[fold] += Pool.of(white.features[members], white.targets[members])
    total = sum(pools[1:], start=pools[0])
    # The last of these k + 1 leaves no task out.
    rests = [*(total - pool for pool in pools), total]
    means = torch.stack([pool.mean(variances.shared) for pool in rests])

    rank = min(m - 1, _MAX_PATTERNS) if patterns and m >= _LEAST_TASKS else 0
    directions = own.new_zeros(k + 1, len(own), rank)
    loadings = own.new_zeros(m, 0)
    sizes = own.new_zeros(0)
    if rank:
        departures = own.new_zeros(k + 1, m, len(own))
        for block, white in zip(design.blocks, whites, strict=True):
            left = white.targets - white.features @ means.T
            departures[:, block.tasks] = (left.mT @ white.features).transpose(0, 1) * own
        metric = sum(Pool.of(block.features, block.targets).gram for block in design.blocks)
        for fold in range(k + 1):
            rows = departures[fold, [s for s in range(m) if s % k != fold]]
            values, vectors = torch.linalg.eigh(rows @ metric @ rows.T)
            leading = vectors[:, -rank:]
            directions[fold, :, : leading.shape[1]] = rows.T @ leading / len(rows) ** 0.5
        loadings = leading * m**0.5
        sizes = (values[-rank:].clamp_min(0) / (m * design.num_points)).sqrt()
    return Folds(means[:k], directions[:k], directions[k], loadings, sizes, total)
