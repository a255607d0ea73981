"""The mean that tasks share, by generalised least squares, with and without each fold."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from botorch_metakel.features import Features
from botorch_metakel.modes.learning import design_of
from botorch_metakel.numerics.regression import compress
from botorch_metakel.solver.design import Block, Design
from botorch_metakel.tasks import Tasks

_FOLDS, _MAX_PATTERNS, _MEAN_UPDATES = 6, 24, 4
# Patterns of fewer tasks than this mislead a search more than they guide it.
_LEAST_TASKS = 5


def centred_design(tasks: Tasks, features: Features) -> Design:
    """One design for each task, without its offset and with at most d + 1 rows."""
    design = design_of(tasks, features, share=False)
    for block in design.blocks:
        rows = torch.cat([block.features, block.targets], dim=-1)
        lengths = rows.new_tensor(block.lengths)[:, None, None]
        real = torch.arange(rows.shape[1], device=rows.device)[:, None] < lengths
        rows = compress((rows - rows.sum(1, keepdim=True) / lengths) * real)
        block.features, block.targets = rows[..., :-1], rows[..., -1:]
    return design


def mean_squares(design: Design) -> Tensor:
    """Each feature's mean square over all points."""
    sums = torch.stack([block.features.square().sum((0, 1)) for block in design.blocks])
    return sums.sum(0) / design.num_points


def factor(features: Tensor, variances: Tensor, noise: float) -> Tensor:
    """The Cholesky factor of each task's covariance."""
    covariance = (features * variances) @ features.mT
    covariance.diagonal(dim1=-2, dim2=-1).add_(noise)
    return torch.linalg.cholesky(covariance)


def whiten(
    block: Block, variances: Tensor, noise: float, patterns: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Features and targets in which each task's own departure from the mean is white noise."""
    own = block.features
    root = factor(
        own if patterns is None else torch.cat([own, own @ patterns], -1), variances, noise
    )
    both = torch.linalg.solve_triangular(root, torch.cat([own, block.targets], -1), upper=False)
    return both[..., :-1], both[..., -1:]


class Pool:
    """Sums over tasks of what they say about the mean's weights."""

    def __init__(self, width: int, like: Tensor) -> None:
        self.gram, self.moment = like.new_zeros(width, width), like.new_zeros(width, 1)

    def add(self, features: Tensor, targets: Tensor) -> None:
        rows = features.flatten(0, 1)
        self.gram += rows.T @ rows
        self.moment += rows.T @ targets.flatten(0, 1)

    def root(self, variances: Tensor) -> Tensor:
        """R such that R R' is the weights' posterior covariance, given their prior variances."""
        scales = variances.sqrt()
        precision = scales[:, None] * self.gram * scales + torch.eye(len(scales)).to(scales)
        return torch.linalg.solve_triangular(
            torch.linalg.cholesky(precision), scales.diag(), upper=False
        ).T

    def posterior(self, start: Tensor, features: Features) -> tuple[Tensor, Tensor]:
        """The weights' mean and covariance, with each group's prior variance set by the evidence.

        These are MacKay's updates, as if each group had two more weights of variance `start`.
        """
        variances, unit = start, start.clamp_min(1e-300)
        for _ in range(_MEAN_UPDATES):
            root = self.root(variances)
            mean = (root @ (root.T @ self.moment))[:, 0]
            determined = 1 - root.square().sum(-1) / variances.clamp_min(1e-300)
            size, count = features.sum_groups(torch.stack([mean.square() / unit, determined]))
            variances = start * features.spread((size + 2) / (count + 2))
        return mean, root @ root.T


@dataclass
class Folds:
    """What the other folds say, for each of k folds. Task s is in fold s mod k.

    Attributes:
        means: `k x d` weights of the mean.
        roots: k roots of their covariance.
        others: `k x d x r` principal directions of the tasks' departures from the mean.
        patterns: `d x r`, the same from all tasks.
    """

    means: Tensor
    roots: list[Tensor]
    others: Tensor
    patterns: Tensor

    def of(self, block: Block) -> list[int]:
        return [task % len(self.means) for task in block.tasks]


def held_out_folds(
    design: Design, variances: Tensor, mean_variances: Tensor, noise: float, patterns: bool
) -> Folds:
    m, d = design.num_tasks, len(variances)
    k = min(m, _FOLDS)
    white = [whiten(block, variances, noise) for block in design.blocks]
    pools, total = [Pool(d, variances) for _ in range(k)], Pool(d, variances)
    for block, (features, targets) in zip(design.blocks, white, strict=True):
        total.add(features, targets)
        for fold, pool in enumerate(pools):
            own = [i for i, task in enumerate(block.tasks) if task % k == fold]
            pool.add(features[own], targets[own])
    for pool in pools:
        pool.gram, pool.moment = total.gram - pool.gram, total.moment - pool.moment
    roots = [pool.root(mean_variances) for pool in [*pools, total]]
    means = torch.cat(
        [r @ (r.T @ p.moment) for r, p in zip(roots, [*pools, total], strict=True)], -1
    )

    departures = variances.new_zeros(k + 1, m, d)
    for block, (features, targets) in zip(design.blocks, white, strict=True):
        departures[:, block.tasks] = ((targets - features @ means).mT @ features).transpose(0, 1)
    rank = min(m - 1, _MAX_PATTERNS) if patterns and m >= _LEAST_TASKS else 0
    directions = variances.new_zeros(k + 1, d, rank)
    size = mean_squares(design).sqrt().clamp_min(1e-12)
    for fold in range(k + 1 if rank else 0):
        rows = departures[fold, [s for s in range(m) if s % k != fold]] * variances
        leading = torch.linalg.eigh((rows * size.square()) @ rows.T)[1][:, -rank:]
        directions[fold, :, : leading.shape[1]] = rows.T @ leading / len(rows) ** 0.5
    return Folds(means.T[:k], roots[:k], directions[:k], directions[k])
