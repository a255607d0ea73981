"""Whether a campaign is done: its best so far, what surprises, and what another plate may gain."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd
from torch import Tensor

from botorch_metakel.errors import (
    AssumptionWarning,
    NothingLeftError,
    check_count,
    check_positive,
)
from botorch_metakel.notes import collected, entry_point, warn
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.aims import Aims, Request, Where, by_outcome
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.response import Response
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.sources import Source
from botorch_metakel.tables.writing import with_integers
from botorch_metakel.trials.states import DONE
from botorch_metakel.workflows.explanations import describe_fit, format_table
from botorch_metakel.workflows.front import best_rows
from botorch_metakel.workflows.reader import TaskReader
from botorch_metakel.workflows.suggesting import campaign_of, check_batch, results_to_check

# Below this chance, another plate is called unlikely to gain.
_UNLIKELY = 0.1
# The best results so far are listed up to this many.
_SHOWN_BEST = 10
# A gain that is not stated is this share of the outcome's deviation, rounded to one digit.
_USUAL_GAIN = 0.2


class Outlook(NamedTuple):
    """The chance that the next plate beats an outcome's best result by more than a gain."""

    gain: float
    chance: float


@dataclass(frozen=True, repr=False)
class Status:
    """The result of `status`. Print it.

    Attributes:
        counts: How many trials there are in each state.
        best: The best results so far, as `front` gives them.
        surprises: A sentence for each result that a person should check.
        fits: For each outcome, a sentence on whether the history still fits.
        q: The size of the next plate. It is smaller than asked if fewer settings are left.
        outlooks: By the name of each outcome that can be predicted and has a result.
        results: The settings and the outcomes of the finished trials.
        maximize: For each outcome, whether more is better.
    """

    counts: dict[str, int]
    best: pd.DataFrame
    surprises: list[str]
    fits: list[str]
    q: int
    outlooks: dict[str, Outlook]
    results: pd.DataFrame
    maximize: dict[str, bool]

    @property
    def chance(self) -> float:
        """The largest of the outcomes' chances, or NaN while it is too early to say."""
        return max((outlook.chance for outlook in self.outlooks.values()), default=math.nan)

    @property
    def tally(self) -> str:
        counts = ", ".join(f"{count} {state}" for state, count in self.counts.items())
        return f"Results: {counts or 'none'}"

    def __repr__(self) -> str:
        lines = [self.tally, *best_so_far(self.best, len(self.fits))]
        return "\n".join([*lines, *self.surprises, *self.fits, "", *self.verdict()])

    def verdict(self) -> list[str]:
        """Whether to go on, in some sentences."""
        if not self.q:
            return ["You are done: every setting has been tried, or is running."]
        if not self.outlooks:
            return ["Go on: it is too early to say what another plate would gain."]
        lines = [
            f"The chance that another {self.q} trial(s) beat the best {name} by more than "
            f"{gain:.4g}: {_percent(chance)}."
            for name, (gain, chance) in self.outlooks.items()
        ]
        advice = (
            "Another plate is unlikely to gain that much." if self.chance < _UNLIKELY else "Go on."
        )
        caveat = (
            "That chance is the model's, for the next plate alone. It was measured against\n"
            "replays of real campaigns, and is not proved."
        )
        return [*lines, advice, caveat]


def _percent(chance: float) -> str:
    return "under 1%" if chance < 0.01 else f"{min(chance, 0.99):.0%}"


def best_so_far(best: pd.DataFrame, outcomes: int) -> list[str]:
    """Some of the best rows under a title, unless there are none."""
    if not len(best):
        return []
    title = "Best trade-offs so far:" if outcomes > 1 else "Best so far:"
    rows = best.head(_SHOWN_BEST).rename_axis("row").reset_index(allow_duplicates=True)
    return [format_table(title, rows)]


def best_under(campaign: Campaign, reader: TaskReader, results: Rows) -> pd.DataFrame:
    """The best results. Today's rules on the parameters say what to run, and take none away."""
    rules = Aims.of(reader.priors, space=reader.space).rules
    return best_rows(reader, results, replace(campaign.aims, rules=rules, weights=None))


@entry_point
def status(
    prior: MetaPrior | Sequence[MetaPrior],
    results: Source | Rows,
    gain: float | Mapping[str, float] | None = None,
    q: int = 4,
    candidates: Source | Rows | None = None,
    *,
    where: Where = None,
    optimize: str | Sequence[str] = (),
    seed: int = 0,
) -> Status:
    """Answer "am I done?" for any campaign. Unlike a `StoppingRule`, this proves nothing.

    The chance is that some row of the plate that `suggest` would give now gives a result, meets
    the limits, and beats the best result so far by more than the gain.

    Args:
        prior: One prior, or one for each outcome.
        results: The new task so far, as for `suggest`.
        gain: What would be worth another plate, in the outcome's units; or by outcome. The default
            is about a fifth of the outcome's deviation.
        q: The next plate's size.
        candidates: As for `suggest`.
        where: As for `suggest`.
        optimize: As for `suggest`.
        seed: As for `suggest`.
    """
    check_batch(q)
    seed = check_count("seed", seed, 0)
    reader = TaskReader(prior)
    stated = gain if gain is None or isinstance(gain, Mapping) else [gain] * len(reader.outcomes)
    gains = by_outcome("gain", stated, reader.outcomes)
    rows = reader.results(results)
    listed = None if candidates is None else reader.rows(candidates, "the candidates")
    with collected() as remarks:
        campaign, pool = campaign_of(reader, rows, listed, where=where, optimize=optimize)
        plate = _next_plate(campaign, pool, q if pool is None else min(q, len(pool)), seed)
        best = best_under(campaign, reader, rows)
        surprises = results_to_check(campaign, rows)
        outlooks = {}
        for j, response in enumerate(campaign.responses):
            name = response.prior.objective
            if len(best) and response.can_predict and j not in campaign.aims.only_limited:
                wanted = gains.get(j, float(f"{_USUAL_GAIN * response.outcome_std:.1g}"))
                check_positive("gain", wanted, or_zero=True)
                bar = response.sign * ((response.sign * best[name]).max() + wanted)
                outlooks[name] = Outlook(wanted, _chance(campaign, response, plate, bar))
        fits = list(map(describe_fit, campaign.responses))
    for remark in remarks:
        if remark.category is not AssumptionWarning:  # The status says those itself.
            warn(*remark)
    outcomes = dict(zip(reader.outcomes, rows.outcomes.T, strict=True))
    return Status(
        counts=dict(Counter(rows.states)),
        best=best,
        surprises=surprises,
        fits=fits,
        q=len(plate),
        outlooks=outlooks,
        results=with_integers(rows.parameters, reader.space).assign(**outcomes)[
            rows.states == DONE
        ],
        maximize={prior.objective: prior.maximize for prior in reader.priors},
    )


def _next_plate(campaign: Campaign, pool: Tensor | None, q: int, seed: int) -> Tensor:
    """The `n x d` untried points that `suggest` gives, or as many as are left."""
    tried = campaign.trials.finished.X
    if not q:
        return tried[:0]
    try:
        with collected():  # They are about suggestions, which the user does not get.
            if pool is None:
                plate = campaign.propose(Request(q), seed)
            else:
                plate = pool[campaign.choose(pool, Request(q))]
    except NothingLeftError as error:
        if error.left is None:
            raise
        return _next_plate(campaign, pool, error.left, seed)
    return campaign.geometry.without(plate, tried)


def _chance(campaign: Campaign, response: Response, X: Tensor, bar: float) -> float:
    """The chance that some of `n x d` trials beats a bar.

    A plate's results rise and fall together, so its n rows count as the square root of n that are
    independent. With all n the chances were several times too high in `benchmarks.status`.
    """
    if not len(X):
        return 0.0
    each = response.chances_beyond(X, bar) * campaign.chances(X)
    if campaign.success is not None:
        each = each * campaign.success.smooth(X).exp()
    return float(1 - (1 - each).prod() ** len(X) ** -0.5)
