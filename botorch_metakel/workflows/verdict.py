"""A backtest's result, and what it says of the history."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import t as student

from botorch_metakel.prior import MetaPrior
from botorch_metakel.space.names import is_duration, name_key

# What the methods are called in a backtest's tables.
OURS = "with history"
COLD = "cold GP"
RANDOM = "random search"
# The verdict takes a side if a one-sided t-test at this level does.
_VERDICT_LEVEL = 0.95
# Units of time, in seconds.
_TIMES = {"hours": 3600, "minutes": 60, "seconds": 1}


class Verdict(NamedTuple):
    """One sentence on whether a history helps, and the sentences that support it."""

    headline: str
    detail: str


class Unit(NamedTuple):
    """How much one step of a search spends, and of what."""

    size: float
    name: str

    @classmethod
    def of(cls, cost: str, size: float, steps: int) -> Unit:
        """A cost's unit. Many seconds are told in minutes or hours."""
        if not is_duration(cost):
            return cls(size, f"in {cost}" if name_key(cost) not in _TIMES else cost)
        name = next((n for n, s in _TIMES.items() if size * steps >= 2 * s), "seconds")
        return cls(size / _TIMES[name], name)

    def share(self, steps: int, total: int) -> str:
        """Such as "3 of 5 hours"."""
        part, whole = (f"{float(f'{count * self.size:.3g}'):g}" for count in (steps, total))
        return f"{part} of {whole} {self.name}"


@dataclass(frozen=True, repr=False)
class Backtest:
    """The result of `backtest`. Print it for the verdict.

    Attributes:
        curves: For each method, the regret after each trial: a row for each held-out task.
            Regret is the distance from a task's best row over its median row's, capped at 1.
        coverage: For each nominal level, the share of untried rows inside their intervals at
            the end of the searches. Empty for a certified prior, whose bands are for f.
        prior: The prior learned from all tasks.
        agreement: For each past task, the rank correlation of its results with the shared mean.
        sign_of_a_log: What shows that an optimiser chose the tasks' rows, if anything does.
        trial_cost: With costs, that of an average trial on the median held-out task. The curves
            are then over the spending, in units of each task's average trial.
    """

    curves: dict[str, pd.DataFrame]
    coverage: pd.Series
    prior: MetaPrior
    agreement: pd.Series
    sign_of_a_log: str | None = None
    trial_cost: float | None = None

    @property
    def unit(self) -> Unit:
        """What one step of the curves is."""
        if self.trial_cost is None or self.prior.costs is None:
            return Unit(1, "trials")
        return Unit.of(self.prior.costs.name, self.trial_cost, self.curves[OURS].shape[1])

    @property
    def regret(self) -> pd.DataFrame:
        """The mean regret over trials, for each held-out task and method."""
        return pd.DataFrame({method: curve.mean(axis=1) for method, curve in self.curves.items()})

    @property
    def trials_saved(self) -> int:
        """How many trials sooner the history reaches the cold GP's final mean regret.

        If it is the one behind, minus the trials by which the cold GP reaches its own sooner.
        """
        ours, cold = (self.curves[method].mean().to_numpy() for method in (OURS, COLD))
        level = max(ours[-1], cold[-1]) + 1e-12
        return int((cold <= level).argmax() - (ours <= level).argmax())

    @property
    def verdict(self) -> str:
        """Whether the history helps, by a t-test over the held-out tasks, and if so by how much."""
        return " ".join(self.verdict_parts)

    @property
    def verdict_parts(self) -> Verdict:
        """`verdict` as a headline and its detail."""
        regret = self.regret
        gains = regret[COLD] - regret[OURS]
        saved = self.trials_saved
        count, budget = self.curves[OURS].shape
        share = self.unit.share(abs(saved), budget)
        margin = student.ppf(_VERDICT_LEVEL, count - 1) * gains.sem() if count > 1 else np.inf
        wins = f"did better on {(gains > 0).sum()} of {count} held-out tasks"
        if self.sign_of_a_log:
            return self._verdict_on_logs(wins, is_ahead=gains.mean() > margin)
        if not abs(gains.mean()) > margin:
            # A number of trials would claim more than the tasks show.
            return Verdict(
                "It is unclear whether this history helps.",
                f"It {wins}, but on so few tasks its difference from a cold start may be chance.",
            )
        if gains.mean() < 0:
            cost = f"costs about {share} against" if saved < 0 else "lags behind"
            return Verdict("This history does not help.", f"It {cost} a cold start, and {wins}.")
        gain = f"saves about {share} against" if saved > 0 else "stays ahead of"
        return Verdict("This history helps.", f"It {gain} a cold start, and {wins}.")

    def _verdict_on_logs(self, wins: str, is_ahead: bool) -> Verdict:
        """The rows are mostly good, so a cold start gets for free what a history would give it."""
        cause = (
            f"The tasks look like an optimiser's logs, since {self.sign_of_a_log}. A search among "
            "rows that are already good flatters a cold start and random search"
        )
        if is_ahead:
            return Verdict(
                "This history helps.",
                f"It {wins}, but the trials that it saves cannot be counted. {cause}.",
            )
        return Verdict(
            "A backtest cannot tell whether this history helps.",
            f"{cause}, so the regrets say little. Try both on a new task, or backtest on tasks "
            "with random rows.",
        )

    def __repr__(self) -> str:
        regret = self.regret
        lines = [f"  {m:<14} {regret[m].mean():.3f} ± {regret[m].sem():.3f}" for m in regret]
        over = "trials" if self.trial_cost is None else "spending"
        return "\n".join(
            [self.verdict, f"Mean regret over the {over}, lower being better:", *lines]
        )
