"""Past results on one scale, whatever each task's units and however badly some runs diverged."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from botorch_metakel.tasks import Tasks
from botorch_metakel.warp import Warp

# Ranks among a task's best results matter more than ranks among its worst.
_TILT = 0.45
# Ranks resist odd distributions, and make up this share of a long task's scores.
_RANK_SHARE = 0.5
# Among few rows, ranks are coarse enough to hide a small effect beside a large one. Their share
# grows from nothing at the first of these lengths to the full share at the second.
_SHORT_TASK = 12
_LONG_TASK = 30
# Results count in proportion down to this far below the median, and then logarithmically, down to
# the deepest. The unit is the better half's distance from the median.
_PROPORTIONAL = 1.5
_DEEPEST = 3.5
# Scores are rounded to this many decimals, so that a change of units changes nothing at all.
_DECIMALS = 6


def _standardize(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std(correction=0).clamp_min(1e-300)


def _tamed(gains: Tensor) -> Tensor:
    """The gains, with diverged runs drawn in and ordinary results left in proportion."""
    warp = Warp.fit(gains, maximize=True)
    if not warp.reach:
        return gains - gains[0]
    depths = (warp.knee - gains) / warp.unit
    beyond = (depths - _PROPORTIONAL).clamp_min(0)
    return -(depths.clamp_max(_PROPORTIONAL) + beyond.log1p()).clamp_max(_DEEPEST)


def scores(y: Tensor, bad: int, maximize: bool) -> Tensor:
    """Standardised scores of one task, which rise with y in either direction.

    Args:
        y: `n` results.
        bad: How many further trials were pruned or failed. They tie below every result.
        maximize: Whether larger results are better.

    Returns:
        `n + bad` scores.
    """
    sign = 1 if maximize else -1
    gains = sign * y
    warped = _standardize(_tamed(gains))
    # The small step keeps them below results that are all equal.
    warped = torch.cat([warped, (warped.min() - 1e-3).expand(bad)])

    gains = torch.cat([gains, gains.new_full((bad,), -torch.inf)])
    ordered = gains.sort().values
    places = torch.searchsorted(ordered, gains) + torch.searchsorted(ordered, gains, right=True)
    ranked = (_TILT * torch.special.ndtri(places.to(y) / (2 * len(gains)))).exp()

    length = (len(gains) - _SHORT_TASK) / (_LONG_TASK - _SHORT_TASK)
    share = _RANK_SHARE * min(max(length, 0.0), 1.0)
    mixed = _standardize(warped).lerp(_standardize(ranked), share)
    return sign * _standardize(mixed).round(decimals=_DECIMALS)


def scored(tasks: Tasks) -> Tasks:
    """The tasks in float64, with scores for results, and with their bad trials as rows."""
    pairs = []
    for s, (X, Y) in enumerate(tasks):
        bad = tasks.bad_points(s)
        values = scores(Y[:, 0].double(), len(bad), tasks.maximize)
        pairs.append((torch.cat([X, bad]).double(), values))
    return replace(tasks, pairs=pairs, bad=())
