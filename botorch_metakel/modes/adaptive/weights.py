"""Adaptive mode's group lasso, with the penalty and the surviving groups chosen by the evidence."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from botorch_metakel.modes.adaptive.pilot import MIN_NOISE
from botorch_metakel.modes.adaptive.pooling import factor, whiten
from botorch_metakel.modes.learning import summarize_path, survivors
from botorch_metakel.solver import Design, GroupLasso

# The penalty is halved until the evidence falls, at most this many times.
_MAX_PENALTIES = 12
# The weights only set a prior, so the solver may stop at this relative gap.
_TOLERANCE = 1e-3
# A group must add this much log evidence. The lasso keeps about half of all groups that do
# nothing, and chance gives one of those this much about one time in forty.
_LEAST_GAIN = 2.0


@dataclass(frozen=True)
class Choice:
    """The chosen kernel.

    Attributes:
        weights: `p`, each group's variance.
        noise: The variance that the groups leave unexplained.
        penalty: The lasso's.
        path: As in `MetaPrior`.
    """

    weights: Tensor
    noise: float
    penalty: float
    path: dict[str, list[Any]]


class _Trial(NamedTuple):
    evidence: float
    noise: float
    penalty: float
    relative: Tensor  # `p` variances, over the noise


def choose_weights(
    design: Design, sizes: list[int], start: Tensor, noise: float, penalty: float | None
) -> Choice:
    """Weigh p groups on the tasks' departures from the mean.

    Group j is first divided by the root of sum_s trace(C_s^-1 K_sj), under the starting covariance
    C. The lasso's penalty is then the tangent of log det C, so that wide groups gain nothing from
    their width and the ridge c is the noise variance.

    Args:
        design: The features, and the departures as targets.
        sizes: The groups' widths.
        start: `d`, a first guess at each feature's variance.
        noise: A first guess at the noise variance.
        penalty: The user's, if any. Every group that survives it is then kept.
    """
    owner = torch.repeat_interleave(torch.tensor(sizes, device=start.device))
    traces = start.new_zeros(len(sizes))
    for block in design.blocks:
        traces.index_add_(0, owner, whiten(block, start, noise).features.square().sum((0, 1)))
    shrink = (traces > 1e-20 * traces.max()) / traces.clamp_min(1e-300)
    blocks = [replace(b, features=b.features * shrink[owner].sqrt()) for b in design.blocks]
    scaled = replace(design, blocks=blocks)

    problem = GroupLasso(scaled, sizes)
    top = min(4 * noise / design.num_points, 0.7 * problem.max_penalty)
    penalties = [penalty] if penalty else [top / 2**k for k in range(_MAX_PENALTIES)]
    fits = []
    trials: list[_Trial] = []
    eta = None
    for value in penalties:
        fits.append(problem.solve(value, tol=_TOLERANCE, warm_start=eta))
        eta = survivors(fits[-1], problem.max_penalty)
        relative = eta / (value * design.num_points / 2)
        trials.append(_Trial(*_evidence(scaled, relative[owner]), value, relative))
        if len(trials) > 1 and trials[-1].evidence < trials[-2].evidence:
            break
    best = max(trials, key=lambda trial: trial.evidence)
    weights = best.relative * best.noise
    if penalty is None:
        gains = _gains(scaled, weights, owner, best.noise)
        weights = weights * ((gains > _LEAST_GAIN) | (gains == gains.max()))
    return Choice(weights * shrink, max(best.noise, MIN_NOISE), best.penalty, summarize_path(fits))


def _evidence(design: Design, relative: Tensor) -> tuple[float, float]:
    """The log evidence and the best noise variance, if the features' are these multiples of it."""
    quadratic = 0.0
    half_log_det = 0.0
    used = relative > 0
    for block in design.blocks:
        root = factor(block.features[..., used], relative[used], 1.0)
        white = torch.linalg.solve_triangular(root, block.targets, upper=False)
        quadratic += float(white.square().sum())
        half_log_det += float(root.diagonal(dim1=-2, dim2=-1).log().sum())
    freedom = design.num_points - design.num_tasks
    noise = max(quadratic / freedom, 1e-12)
    return -freedom * math.log(noise) / 2 - half_log_det, noise


def _gains(design: Design, weights: Tensor, owner: Tensor, noise: float) -> Tensor:
    """The log evidence that would be lost by dropping each group alone, or -inf if it is absent.

    With F a group's whitened features, A = I - F'F and b = F'y, it is (b'A^-1 b + log det A) / 2.
    """
    gains = torch.zeros_like(weights).masked_fill(weights == 0, -math.inf)
    for block in design.blocks:
        white = whiten(block, weights[owner], max(noise, MIN_NOISE))
        for group in weights.nonzero()[:, 0].tolist():
            features = white.features[..., owner == group] * weights[group].sqrt()
            left = -features.mT @ features
            left.diagonal(dim1=-2, dim2=-1).add_(1 + 1e-9)
            root = torch.linalg.cholesky(left)
            half = torch.linalg.solve_triangular(root, features.mT @ white.targets, upper=False)
            gains[group] += half.square().sum() / 2 + root.diagonal(dim1=-2, dim2=-1).log().sum()
    return gains
