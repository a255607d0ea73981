"""The chance that a new result meets the limits on outcomes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from botorch_metakel.notes import warn
from botorch_metakel.search.aims import OutcomeConstraint
from botorch_metakel.search.response import Response

# A best bet meets the limits with this probability, and any suggestion with the second, if any can.
SURE = 0.9
LIKELY = 0.5
# Points are judged this many at a time, which bounds the memory.
_CHUNK = 4096


def _margin(limit: OutcomeConstraint, responses: Sequence[Response], X: Tensor) -> Tensor:
    """By how many standard deviations `n x d` points meet a limit; negative if they miss it.

    Each outcome alone would reach the limit after z_j deviations, with the others at their medians.
    The plane through those points lies at (sum_j z_j^-2)^-1/2, which is exact for one outcome.
    """
    linear = limit.linear
    named = [responses[j] for j in linear.columns]
    normals = [response.normal(X) for response in named]
    pairs = zip(named, normals, strict=True)
    medians = [response.scale.inverse(mean) for response, (mean, _) in pairs]
    room = linear.bound - sum(w * y for w, y in zip(linear.weights, medians, strict=True))
    distances = []
    for weight, response, median, normal in zip(
        linear.weights, named, medians, normals, strict=True
    ):
        reached = median + room / weight
        if len(named) == 1:  # the same without rounding, which matters at an end of the outcome
            reached = torch.full_like(median, linear.bound / weight)
        distances.append(response.margin(reached, 1 if weight > 0 else -1, *normal))
    if len(distances) == 1:
        return distances[0]
    size = (torch.stack(distances).square() + 1e-12).reciprocal().sum(0).rsqrt()
    return size * torch.as_tensor(room).sign()


def chance_within(
    limits: Sequence[OutcomeConstraint], responses: Sequence[Response], X: Tensor
) -> Tensor:
    """The `n` chances of meeting all limits at `n x d` points, differentiably.

    Outcomes are independent. Limits on the same ones, such as the ends of a window, are not.
    """
    misses: dict[tuple[int, ...], Tensor | float] = defaultdict(float)
    for limit in limits:
        misses[limit.linear.columns] += torch.special.ndtr(-_margin(limit, responses, X))
    chance = torch.ones_like(X[:, 0])
    for miss in misses.values():
        chance = chance * torch.as_tensor(1 - miss).clamp_min(0)
    return chance


@torch.no_grad()
def chances(
    limits: Sequence[OutcomeConstraint], responses: Sequence[Response], X: Tensor
) -> Tensor:
    """`chance_within` for any number of points."""
    return torch.cat([chance_within(limits, responses, part) for part in X.split(_CHUNK)])


def warn_of_unlikely(
    limits: Sequence[OutcomeConstraint], responses: Sequence[Response], X: Tensor
) -> None:
    """Name the limits that none of `n x d` points is likely to meet, alone or else together."""
    known = [
        limit
        for limit in limits
        if limit.text and all(responses[j].can_predict for j in limit.linear.columns)
    ]
    texts = list(dict.fromkeys(limit.text for limit in known))
    groups = {f'"{text}"': [limit for limit in known if limit.text == text] for text in texts}
    best = {name: float(chances(group, responses, X).max()) for name, group in groups.items()}
    if len(groups) > 1 and min(best.values()) >= LIKELY:
        best = {" together with ".join(groups): float(chances(known, responses, X).max())}
    for name, chance in best.items():
        if chance < LIKELY:
            warn(
                f"No setting is likely to meet {name}: the best chance is {chance:.0%}. The "
                "suggestions may well break it. Check the limit, or loosen it."
            )
