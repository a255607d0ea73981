"""What to tell a person about some suggestions, and about the results so far."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.chances import LIKELY, SURE
from botorch_metakel.search.response import Response
from botorch_metakel.workflows.surprises import drift, surprises

BEST_BET = "best bet"
PROBE = "probe"
# A best bet is predicted to be within this share of the deviation of the best that can be had.
_NEAR_BEST = 0.25
# That best is sought among this many points.
_COMPARED_POINTS = 1024
# With fewer results than this, it is too early to say whether they follow the history.
_TELLING_RESULTS = 4


def predictions(campaign: Campaign, X: Tensor, delta: float, named: bool) -> dict[str, np.ndarray]:
    """Three columns for each outcome, whose names start with the outcome's if `named`.

    Then come the predicted cost, and the chance of meeting the limits, where there are such.
    """
    columns: dict[str, np.ndarray] = {}
    for response in campaign.responses:
        name = response.prior.objective
        if not response.can_predict:
            raise ValueError(
                f"The prior for {name} has no history, so it cannot predict until two results "
                "differ. Run the first suggestions, and pass their results."
            )
        parts = zip(("prediction", "lower", "upper"), response.predict(X, delta), strict=True)
        prefix = f"{name} " if named else ""
        columns |= {prefix + part: values.cpu().numpy() for part, values in parts}
    if (spending := campaign.spending) is not None:
        columns[f"predicted {spending.name}"] = spending.predicted(X).cpu().numpy()
    if campaign.aims.limits:
        columns["chance"] = campaign.chances(X).cpu().numpy()
    return columns


def explain(
    campaign: Campaign, X: Tensor, pool: Tensor | None, explore: float = 1.0
) -> pd.DataFrame:
    """For some suggestions, their predictions with 90% intervals, and their `role`.

    A best bet is sure to meet the limits, and about as good as any choice that is; with several
    outcomes, none is clearly better in all. A probe is there for what it would teach. The choices
    are the `pool` of candidates, or else the whole region. Without exploration each row was the
    best that the earlier ones left, so only the limits can make it a probe.

    Args:
        campaign: The one that made them.
        X: `n x d` suggestions.
        pool: `n' x d` candidates, if it chose among any.
        explore: As for `suggest`.
    """
    responses = campaign.responses
    if not all(response.can_predict for response in responses):
        return pd.DataFrame({"role": [PROBE] * len(X)})
    pool = (
        campaign.region.sample(_COMPARED_POINTS).to(X)
        if pool is None
        else pool[campaign.region.holds(pool)]
    )
    points = torch.cat([X, pool[:: max(1, len(pool) // _COMPARED_POINTS)]])
    Y = torch.stack([response.median(points) for response in responses], dim=-1)
    outcome_stds = X.new_tensor([response.outcome_std for response in responses])
    objectives = campaign.aims.objectives(
        Y, [response.sign for response in responses], outcome_stds
    )
    sure = campaign.chances(points) >= SURE
    choices = sure
    if campaign.success is not None:
        choices = sure & (campaign.success.smooth(points).exp() >= LIKELY)
    beaten = (objectives[choices] > objectives[: len(X), None] + _NEAR_BEST).all(-1).any(-1)
    best = sure[: len(X)] & ~beaten if explore else sure[: len(X)]
    roles = np.where(best.cpu().numpy(), BEST_BET, PROBE)
    return pd.DataFrame({**predictions(campaign, X, 0.1, len(responses) > 1), "role": roles})


def legible(estimates: pd.DataFrame, digits: int) -> pd.DataFrame:
    """Round estimates to some digits, or to as many more as the narrowest interval needs."""
    lower, upper = (estimates.filter(regex=f"{end}$").to_numpy(float) for end in ("lower", "upper"))
    sizes = abs(upper[upper > lower]) / (upper - lower)[upper > lower]
    digits = max(digits, 2 + math.ceil(math.log10(sizes[np.isfinite(sizes)].max(initial=1))))
    return estimates.map(lambda c: float(f"{c:.{digits}g}") if isinstance(c, float) else c)


def format_table(title: str, rows: pd.DataFrame) -> str:
    """A table as text under a title, with every digit of its numbers."""
    text = rows.astype(object).map(lambda c: f"{c:.15g}" if isinstance(c, float) else str(c))
    return f"{title}\n{text.where(rows.notna(), '').to_string(index=False)}\n"


def describe_fit(response: Response) -> str:
    """Whether an outcome's results so far follow the history, as a sentence."""
    name = response.prior.objective
    if drift(response):
        return f"A repeated setting shows that {name} shifts or drifts, so trust no comparison."
    if not response.prior.has_history:
        return f"There is no history of {name}, so the search rests on these results alone."
    if response.prior.is_cold:
        return f"The history of {name} looks like noise, so the search started without it."
    task = response.model.task
    if task.conflict or response.refutes_certificate:
        return f"The history does not fit these results for {name}."
    if len(response.y) < _TELLING_RESULTS:
        return f"It is too early to say whether the history fits these results for {name}."
    if surprises(response):
        return f"A result for {name} is far from its prediction, so check it."
    if not task.follows_history:
        return f"The history fits these results for {name} poorly, so it is set aside for now."
    return f"The history still fits these results for {name}."
