"""Where a campaign stands, as a record and in words."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from botorch_metakel.reporting.explanations import format_table

# Below this chance, another plate is called unlikely to gain.
_UNLIKELY = 0.1
# The best results so far are listed up to this many.
_SHOWN_BEST = 10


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
