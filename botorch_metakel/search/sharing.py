"""One value of some parameters for a whole batch, such as a plate's temperature.

For each of the likeliest values a rough batch is put together, and the best batch decides. The
value of the best single point would often leave the other rows little to choose from.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.errors import NothingLeftError
from botorch_metakel.search.aims import Request, fixing
from botorch_metakel.search.batches import SHORTLIST, Picker
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.optimize import evaluate, search
from botorch_metakel.space.region import Region

# This many values are compared.
_CONTENDERS = 24
# Values of a float count as one if they lie in the same one of this many parts of its range.
_PARTS = 16
# A rough batch is picked from this many of the best points, and as many others.
_POINTS = 256


def propose(campaign: Campaign, request: Request, same: Sequence[int], seed: int) -> Tensor:
    """`Campaign.propose`, for a batch in which the columns `same` have one value each."""
    if not same:
        return campaign.propose(request, seed)
    held = copy(campaign)
    held.region = _best_region(campaign, request, list(same), seed)
    try:
        return held.propose(request, seed)
    except NothingLeftError as error:
        raise _too_few(campaign, request, same, error.left or 0) from None


def choose(campaign: Campaign, pool: Tensor, request: Request, same: Sequence[int]) -> list[int]:
    """`Campaign.choose`, for a batch in which the columns `same` have one value each."""
    if not same:
        return campaign.choose(pool, request)
    eligible = campaign.eligible(pool, request.q)
    group = eligible[_best_group(campaign, pool[eligible], request, list(same))]
    return group[campaign.choose(pool[group], request)].tolist()


def _best_region(campaign: Campaign, request: Request, columns: list[int], seed: int) -> Region:
    """The campaign's region, with some columns held at the values that give the best batch."""
    space = campaign.space
    ranked = _ranked(campaign, None, request, seed)
    if campaign.is_blank:  # With nothing known, optimism would pick an end of the range.
        ranked = ranked[(space.to_unit(ranked)[:, columns] - 0.5).norm(dim=-1).argsort(stable=True)]
    discrete = ranked.new_tensor([space.parameters[j].count <= _CONTENDERS for j in columns]).bool()
    cells = ranked[:, columns].where(discrete, (space.to_unit(ranked)[:, columns] * _PARTS).round())
    firsts = pd.DataFrame(cells.cpu().numpy()).drop_duplicates().index[:_CONTENDERS]
    thinned = ranked[:: max(1, len(ranked) // _POINTS)]
    sampled = campaign.region.sample(2 * request.q).to(ranked)
    points = torch.cat([ranked[:_POINTS], thinned, sampled])
    regions = []
    pools = []
    for leader in ranked[firsts]:
        values = {space.names[j]: space.parameters[j].value_at(float(leader[j])) for j in columns}
        regions.append(Region(space, [*campaign.region.rules, *fixing(space, values)]))
        moved = points.clone()
        moved[:, columns] = leader[columns]
        pools.append(regions[-1].repair_or_keep(moved, leader).unique(dim=0))
    return regions[_best_pool(campaign, pools, request)]


def _best_group(campaign: Campaign, pool: Tensor, request: Request, columns: list[int]) -> Tensor:
    """Which of `n x d` candidates have the values in some columns that give the best batch."""
    ranked = pd.DataFrame(_ranked(campaign, pool, request)[:, columns].cpu().numpy())
    sizes = ranked.groupby(list(ranked), sort=False).size()
    if sizes.max() < request.q:
        raise _too_few(campaign, request, columns, sizes.max())
    contenders = sizes.index[sizes >= request.q][:_CONTENDERS]
    masks = [(pool[:, columns] == pool.new_tensor(values)).all(-1) for values in contenders]
    return masks[_best_pool(campaign, [pool[mask] for mask in masks], request)]


def _too_few(
    campaign: Campaign, request: Request, same: Sequence[int], most: int
) -> NothingLeftError:
    names = ", ".join(campaign.space.names[j] for j in same)
    return NothingLeftError(
        f"Asked for {request.q}, but at most {most} new rows have the same {names}. Ask for fewer."
    )


def _ranked(campaign: Campaign, pool: Tensor | None, request: Request, seed: int = 0) -> Tensor:
    """A pool, or else the points that a search of the region finds, with the best first."""
    acquisition = campaign.acquisition(request, pool)
    acquisition.set_X_pending(campaign.picker(request).pending(campaign.trials.X[:0]))
    if pool is None:
        pool, values = search(acquisition, campaign.region, seed, campaign.trials.X)
    else:
        values = evaluate(acquisition, pool)
    return pool[values.argsort(descending=True, stable=True)]


def _best_pool(campaign: Campaign, pools: list[Tensor], request: Request) -> int:
    """The pool that fills the batch, and gains most. If nothing is known, the first that fills."""
    acquisition = campaign.acquisition(request, torch.cat(pools))
    picker = Picker(campaign.geometry, campaign.trials, replace(request, progress=False))
    batches = []
    for whole in pools:
        pool = whole[:: 1 + len(whole) // SHORTLIST]
        gains = []
        with suppress(NothingLeftError):
            for pick in picker.picks(acquisition, pool, pool[:0], request.q):
                gains.append(pick.value)
        batches.append((len(gains), 0.0 if campaign.is_blank else sum(gains)))
    return batches.index(max(batches))
