"""The search that a stop is certified for, and its replay on a past table.

Terms:
    statistic, h_t: The number of untried candidates that the model expects to beat the best
        result by more than the tolerance, over a power of t. Any function of the first t
        results would be valid; a poor one costs trials.
    score: A task's least h_t over the steps at which stopping would have been wrong.
    level: The floor(delta (n + 1))-th smallest score of n replayed tasks. A search stops once h_t
        is below it.

A wrong stop puts the new task's score below the level. Among n + 1 exchangeable scores, that has
probability at most delta. docs/guarantees.md has the conditions.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from botorch_metakel.notes import collected
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.threshold import Goal
from botorch_metakel.search.aims import Request
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.trials.trials import Trials

# A level holds only for the search that was replayed. Raise this whenever a release changes what
# a saved prior suggests among candidates, or the statistic.
POLICY = 2
# With fewer results than this, the model's scale is too uncertain for a stop.
_FIRST_STOP = 5
# The power of t. Without one, a task that the model never feels sure of is searched to its end.
_DECAY_POWER = 1.5
# No stop is certified after this many batches, which bounds the time of a replay.
MAX_BATCHES = 150


class Step(NamedTuple):
    """What the rule makes of a search so far."""

    statistic: float  # h_t, or infinity where no stop is allowed
    picks: list[int]  # the next batch


@dataclass(frozen=True)
class Policy:
    """The search that is replayed, and that a new task must follow."""

    prior: MetaPrior
    goal: Goal
    q: int

    def step(self, pool: Tensor, tried: list[int], y: Tensor, known: Tensor | None = None) -> Step:
        """Judge a search so far.

        Args:
            pool: `n x d` candidates.
            tried: The positions of t of them.
            y: `t` results.
            known: `n`, which candidates win a tie.
        """
        untried = np.setdiff1d(np.arange(len(pool)), tried)
        count = len(tried)
        statistic = math.inf
        favoured = None if known is None else known[untried]
        with collected():  # The proof allows for a poor model.
            campaign = Campaign(self.prior, Trials.of(pool[tried], y))
            if _FIRST_STOP <= count <= MAX_BATCHES * self.q:
                margin = self.goal.tolerance or 0.0
                better = campaign.responses[0].expected_better(pool[untried], margin)
                statistic = better / count**_DECAY_POWER
            picks = campaign.choose(pool[untried], Request(min(self.q, len(untried))), favoured)
        return Step(statistic, untried[picks].tolist())


class Replay(NamedTuple):
    score: float
    trials: float  # until the goal was met, or infinity


def replay_table(policy: Policy, pool: Tensor, y: Tensor) -> Replay:
    """Search a past table until stopping would be right, after which no stop can be wrong.

    Args:
        policy: The search.
        pool: `n x d`, the table's points.
        y: `n` results.
    """
    met = policy.goal.met(y if policy.prior.maximize else -y)
    tried: list[int] = []
    score = math.inf
    for _ in range(MAX_BATCHES + 1):
        if met[tried].any():
            return Replay(score, len(tried))
        step = policy.step(pool, tried, y[tried])
        score = min(score, step.statistic)
        tried += step.picks
    return Replay(score, math.inf)
