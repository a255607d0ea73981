"""Trials that the shared mean chooses by itself: the first, and one that tests the history.

Both keep to what the history supports. A mean that rises towards an edge goes on rising where no
past row lies, so its maximum is a corner that nobody has tried. Hence there are no gradient steps
here, and only points between good ones.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.modes.base import GPPrior, TermsOf
from botorch_metakel.search.optimize import Acquisition, Evaluated, evaluate, search_points
from botorch_metakel.space.region import Region

# Each round mixes this many of the best points so far, in this many ways.
_MIXED = 8
_MIXTURES = 256
_ROUNDS = 2
# The shares of a mixture are Dirichlet's with this concentration, so most have a few large ones.
_CONCENTRATION = 0.3


def has_bet(prior: GPPrior) -> bool:
    """Whether a search may rely on the shared mean before it has a result."""
    is_trusted = not (prior.provenance.cold or prior.inference.is_proved)
    return is_trusted and bool(prior.mean_weights.any())


@torch.no_grad()
def are_all_favoured(prior: GPPrior, X: Tensor, typical: Tensor) -> bool:
    """Whether the mean ranks all `t x d` points above the median of `n x d` typical ones."""
    mean = TermsOf(prior)(torch.cat([X, typical])).mean * (1 if prior.maximize else -1)
    return bool(mean[: len(X)].min() > mean[len(X) :].median())


def best_known(prior: GPPrior, like: Tensor) -> Tensor:
    """The history's best settings as `1 x d` points, or as none."""
    if prior.provenance.best is None:
        return like[:0]
    row = pd.DataFrame([prior.provenance.best], columns=prior.space.names, dtype=object)
    return prior.space.encode(row).to(like)


def interpolate(acquisition: Acquisition, region: Region, seed: int, known: Tensor) -> Evaluated:
    """Points across the region, some `k x d` known ones, and mixtures of the best of them."""
    space = region.space
    points, are_all = search_points(region, seed, known)
    if not are_all:
        points = torch.cat([points, known[region.holds(known)]])
    values = evaluate(acquisition, points)
    rng = np.random.default_rng(seed)
    are_labels = torch.tensor([parameter.is_label for parameter in space], device=known.device)
    for _ in range(0 if are_all else _ROUNDS):
        best = points[values.argsort(descending=True, stable=True)[:_MIXED]]
        shares = known.new_tensor(rng.dirichlet([_CONCENTRATION] * len(best), _MIXTURES))
        # Labels cannot be mixed, so they are those of the largest share.
        leaders = best[shares.argmax(-1)]
        mixtures = leaders.where(are_labels, space.from_unit(shares @ space.to_unit(best)))
        mixtures = region.repair_or_keep(mixtures, leaders)
        points = torch.cat([points, mixtures])
        values = torch.cat([values, evaluate(acquisition, mixtures)])
    return Evaluated(points, values)
