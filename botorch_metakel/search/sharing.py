"""One value of some parameters for a whole batch, such as a plate's temperature.

For each of the likeliest values a rough batch is put together, and the best batch decides. The
value of the best single point would often leave the other rows little to choose from.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.errors import NothingLeftError
from botorch_metakel.search.aims import fixing
from botorch_metakel.search.requests import Request
from botorch_metakel.space import Region

if TYPE_CHECKING:
    from botorch_metakel.search.campaign import Campaign

# This many values are compared.
_CONTENDERS = 24
# Values of a float count as one if they lie in the same one of this many parts of its range.
_PARTS = 16
# A rough batch is picked from this many of the best points, and as many others.
_POINTS = 256


def best_shared(campaign: Campaign, request: Request, seed: int) -> dict[str, Any]:
    """By name, the values of the request's shared parameters for a batch from the region."""
    space = campaign.space
    columns = list(request.same)
    ranked = campaign.promising(None, request, seed)
    if campaign.is_blank:  # With nothing known, optimism would pick an end of the range.
        ranked = ranked[(space.to_unit(ranked)[:, columns] - 0.5).norm(dim=-1).argsort(stable=True)]
    discrete = ranked.new_tensor([space.parameters[j].count <= _CONTENDERS for j in columns]).bool()
    cells = ranked[:, columns].where(discrete, (space.to_unit(ranked)[:, columns] * _PARTS).round())
    firsts = pd.DataFrame(cells.cpu().numpy()).drop_duplicates().index[:_CONTENDERS]
    spread = ranked[:: max(1, len(ranked) // _POINTS)]
    points = torch.cat([ranked[:_POINTS], spread, campaign.region.sample(2 * request.q).to(ranked)])
    contenders = []
    pools = []
    for leader in ranked[firsts]:
        values = {space.names[j]: space.parameters[j].value_at(float(leader[j])) for j in columns}
        region = Region(space, [*campaign.region.rules, *fixing(space, values)])
        moved = points.clone()
        moved[:, columns] = leader[columns]
        contenders.append(values)
        pools.append(region.settle(moved, leader).unique(dim=0))
    return contenders[_best(campaign, pools, request)]


def best_group(campaign: Campaign, pool: Tensor, request: Request) -> Tensor:
    """Which of `n x d` candidates have the shared values that give the best batch."""
    columns = list(request.same)
    ranked = pd.DataFrame(campaign.promising(pool, request)[:, columns].cpu().numpy())
    sizes = ranked.groupby(list(ranked), sort=False).size()
    if sizes.max() < request.q:
        raise too_few(campaign, request, sizes.max())
    contenders = sizes.index[sizes >= request.q][:_CONTENDERS]
    masks = [(pool[:, columns] == pool.new_tensor(values)).all(-1) for values in contenders]
    return masks[_best(campaign, [pool[mask] for mask in masks], request)]


def too_few(campaign: Campaign, request: Request, most: int) -> NothingLeftError:
    names = ", ".join(campaign.space.names[j] for j in request.same)
    return NothingLeftError(
        f"Asked for {request.q}, but at most {most} new rows have the same {names}. Ask for fewer."
    )


def _best(campaign: Campaign, pools: list[Tensor], request: Request) -> int:
    """The pool that fills the batch, and gains most. If nothing is known, the first that fills."""
    worth = campaign.worth(pools, request)
    if campaign.is_blank:
        worth = [(count, 0.0) for count, _ in worth]
    return worth.index(max(worth))
