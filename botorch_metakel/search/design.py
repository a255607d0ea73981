"""The first trials of a search that starts cold, where they must come from a list of candidates."""

from __future__ import annotations

import torch
from torch import Tensor

from botorch_metakel.space.geometry import Geometry


def design_values(
    geometry: Geometry, pool: Tensor, tried: Tensor, count: int, bonus: Tensor
) -> Tensor:
    """`n` values, by which the candidates nearest to a Sobol sequence's next points rank first.

    The sequence is always the same, so that a stopping rule's replays and a live search pick alike.

    Args:
        geometry: The space's distances.
        pool: `n x d` candidates.
        tried: `t x d` points, which stand for the sequence's first t.
        count: How many candidates to rank. The others get zero.
        bonus: `n` small numbers that break ties.
    """
    sequence = geometry.space.sample(len(tried) + count)[len(tried) :].to(pool)
    coordinates = geometry.coordinates(pool)
    is_taken = geometry.is_among(pool, tried)
    values = torch.zeros_like(bonus)
    for turn, point in enumerate(geometry.coordinates(sequence)):
        if is_taken.all():
            break
        distances = geometry.squared_distances(coordinates, point[None]).sum((-2, -1))
        nearest = (distances - bonus).masked_fill(is_taken, torch.inf).argmin()
        values[nearest] = count - turn
        is_taken[nearest] = True
    return values
