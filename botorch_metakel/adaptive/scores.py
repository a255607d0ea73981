"""Past results on one scale, whatever each task's units.

There are two transforms. The *linear* one only standardises, so an additive function stays
additive. The *robust* one draws diverged runs in with a logarithm, and mixes in ranks.
"""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from botorch_metakel.trials.states import PRUNED
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.warp import Warp

# The next three were tuned by `benchmarks.transfer`. Ranks count as exp(tilt * normal score).
_TILT = 0.45
# Results count in proportion down to the first depth below the median, and then logarithmically,
# down to the second. The unit is the better half's distance from the median.
_DEPTHS = (1.5, 3.5)
# Ranks make up this share of a long task's scores.
_RANK_SHARE = 0.5
# Among few rows, ranks are coarse enough to hide a small effect beside a large one. Their share
# grows from nothing at the first of these lengths to the full share at the second.
_RANKED_LENGTHS = (12, 30)
# A pruned trial lies this far below the result that places it, in standard deviations.
_STEP = 1e-3
# Scores are rounded to this many decimals, so that a change of units changes nothing at all.
_DECIMALS = 6


def _standardize(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std(correction=0).clamp_min(1e-300)


def _winsorized(rewards: Tensor) -> Tensor:
    """The rewards, with diverged runs drawn in and ordinary results left in proportion."""
    warp = Warp.fit(rewards, maximize=True)
    if not warp.reach:
        return rewards - rewards[0]
    proportional, deepest = _DEPTHS
    depths = (warp.knee - rewards) / warp.unit
    beyond = (depths - proportional).clamp_min(0)
    return -(depths.clamp_max(proportional) + beyond.log1p()).clamp_max(deepest)


def _with_pruned(values: Tensor, quantiles: Tensor) -> Tensor:
    """Standardise the values of results, and append those of the pruned trials.

    Args:
        values: `n`.
        quantiles: `n'`, where among those each pruned trial lies.
    """
    values = _standardize(values)
    return torch.cat([values, values.quantile(quantiles) - _STEP]) if len(quantiles) else values


def scores(rewards: Tensor, quantiles: Tensor, robust: bool) -> Tensor:
    """Standardised scores of one task.

    Args:
        rewards: `n` results, of which more is better.
        quantiles: For `n'` pruned trials, where among the results each lies.
        robust: Which transform to apply.

    Returns:
        `n + n'` scores.
    """
    plain = _standardize(_with_pruned(rewards - rewards[0], quantiles))
    if not robust:
        return plain.round(decimals=_DECIMALS)

    ordered = plain.sort().values
    places = torch.searchsorted(ordered, plain) + torch.searchsorted(ordered, plain, right=True)
    ranked = (_TILT * torch.special.ndtri(places.to(rewards) / (2 * len(plain)))).exp()
    short, long = _RANKED_LENGTHS
    share = _RANK_SHARE * min(max((len(plain) - short) / (long - short), 0.0), 1.0)
    winsorized = _with_pruned(_winsorized(rewards), quantiles)
    mixed = _standardize(winsorized).lerp(_standardize(ranked), share)
    return _standardize(mixed).round(decimals=_DECIMALS)


def scored(tasks: Tasks, robust: bool) -> Tasks:
    """The tasks in float64, with scores that rise with Y, and with their pruned trials as rows."""
    sign = 1 if tasks.maximize else -1
    pairs = []
    for trials in tasks.all_trials():
        results, pruned = trials.finished, trials.are(PRUNED)
        values = sign * scores(sign * results.y.double(), trials.quantiles[pruned], robust)
        pairs.append((torch.cat([results.X, trials.X[pruned]]).double(), values))
    return replace(tasks, pairs=pairs, bad=(), feasible=(), costs=())


def log_jacobian(linear: Tasks, robust: Tasks) -> float:
    """The average over rows of log(d robust / d linear), which makes their evidence comparable.

    Ranks have no derivative, so slopes are taken across sqrt(n) neighbours on either side.
    """
    slopes = []
    for (_, before), (_, after) in zip(linear, robust, strict=True):
        both = torch.cat([before, after], dim=-1).sort(0).values
        positions = torch.arange(len(both), device=both.device)
        window = math.isqrt(len(both))
        upper = (positions + window).clamp_max(len(both) - 1)
        lower = (positions - window).clamp_min(0)
        run, rise = (both[upper] - both[lower]).T
        slopes.append((rise / run)[(rise > 0) & (run > 0)])
    return float(torch.cat(slopes).log().mean())
