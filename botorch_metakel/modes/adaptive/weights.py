"""Adaptive mode's group lasso, with the penalty chosen by the evidence."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from botorch_metakel.features import Features
from botorch_metakel.modes.adaptive.matern import MIN_NOISE
from botorch_metakel.modes.adaptive.pooling import Folds, factor
from botorch_metakel.modes.learning import Options, summarize_path, survivors
from botorch_metakel.solver import Design, GroupLasso, GroupLassoFit

_MAX_PENALTIES = 12


@dataclass
class Choice:
    weights: Tensor  # each group's variance
    noise: float
    penalty: float
    gain: float  # log evidence over that of pure noise
    path: dict[str, list[Any]]


def choose_weights(
    design: Design, features: Features, folds: Folds, start: Tensor, noise: float, options: Options
) -> Choice:
    """Weigh the dictionary's groups, and the patterns, on the tasks' departures from the mean.

    Group j is first divided by the root of sum_s trace(C_s^-1 K_sj), under the starting covariance
    C. The lasso's penalty is then the tangent of log det C, so that wide groups gain nothing from
    their width and the ridge c is the noise variance.
    """
    rank = folds.patterns.shape[-1]
    sizes = torch.tensor(features.group_sizes + [rank] * bool(rank), device=start.device)
    owner = torch.repeat_interleave(sizes)
    variances = torch.cat([start / 2, start.new_ones(rank)]) if rank else start
    blocks, traces = [], start.new_zeros(len(sizes))
    for block in design.blocks:
        own, fold = block.features, folds.of(block)
        joined = torch.cat([own, own @ folds.others[fold]], dim=-1)
        blocks.append(
            replace(
                block, features=joined, targets=block.targets - own @ folds.means[fold, :, None]
            )
        )
        white = torch.linalg.solve_triangular(factor(joined, variances, noise), joined, upper=False)
        traces.index_add_(0, owner, white.square().sum((0, 1)))
    shrink = (traces > 1e-20 * traces.max()) / traces.clamp_min(1e-300)
    for block in blocks:
        block.features *= shrink[owner].sqrt()
    scaled = replace(design, blocks=blocks)
    problem, freedom = GroupLasso(scaled, sizes.tolist()), design.num_points - design.num_tasks
    top = min(4 * noise / design.num_points, 0.7 * problem.max_penalty)
    penalties = (
        [options.penalty] if options.penalty else [top / 2**k for k in range(_MAX_PENALTIES)]
    )

    fits: list[GroupLassoFit] = []
    best = None
    for penalty in penalties:
        fits.append(problem.solve(penalty, tol=1e-3, warm_start=fits[-1].eta if fits else None))
        relative = survivors(fits[-1], problem.max_penalty) / (penalty * design.num_points / 2)
        level, evidence = _evidence(scaled, relative[owner], freedom)
        if best is not None and evidence < best.gain:
            break
        best = Choice(relative * level * shrink, max(level, MIN_NOISE), penalty, evidence, {})
    assert best is not None
    total = sum(float(block.targets.square().sum()) for block in design.blocks)
    return replace(
        best, gain=best.gain + freedom * math.log(total / freedom) / 2, path=summarize_path(fits)
    )


def _evidence(design: Design, variances: Tensor, freedom: int) -> tuple[float, float]:
    """The best noise variance, if the features' are these multiples of it, and its evidence."""
    quadratic = log_det = 0.0
    for block in design.blocks:
        root = factor(block.features, variances, 1.0)
        quadratic += float(
            torch.linalg.solve_triangular(root, block.targets, upper=False).square().sum()
        )
        log_det += float(root.diagonal(dim1=-2, dim2=-1).log().sum())
    level = max(quadratic / freedom, 1e-12)
    return level, -freedom * math.log(level) / 2 - log_det
