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
from botorch_metakel.tuning import TUNED
from botorch_metakel.warp import Warp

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
    depths = (warp.knee - rewards) / warp.unit
    beyond = (depths - TUNED.log_below).clamp_min(0)
    return -(depths.clamp_max(TUNED.log_below) + beyond.log1p()).clamp_max(TUNED.deepest)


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
    ranked = (TUNED.rank_tilt * torch.special.ndtri(places.to(rewards) / (2 * len(plain)))).exp()
    short, long = TUNED.ranked_lengths
    share = TUNED.rank_share * min(max((len(plain) - short) / (long - short), 0.0), 1.0)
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
