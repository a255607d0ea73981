"""What a prior keeps of a stopping rule. `workflows/stopping.py` makes and applies it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from botorch_metakel.errors import check_count, check_positive, check_probability


@dataclass(frozen=True)
class Goal:
    """When a search is good enough. Exactly one of the two fields is set.

    Attributes:
        tolerance: How far from the best candidate it may be, in the outcome's units.
        top: Or else, the share of the candidates among whose best it must be.
    """

    tolerance: float | None
    top: float | None

    def __post_init__(self) -> None:
        if (self.tolerance is None) == (self.top is None):
            raise ValueError(
                "Give either tolerance=, in the outcome's units, or top=, a share of the "
                "candidates such as 0.05."
            )
        if self.tolerance is not None:
            check_positive("tolerance", self.tolerance, or_zero=True)
        if self.top is not None:
            check_probability("top", self.top)

    def met(self, gains: Tensor) -> Tensor:
        """Which of a table's `n` gains, more being better, meet the goal."""
        if self.top is not None:
            count = max(math.floor(self.top * len(gains) + 1e-9), 1)
            return gains >= gains.topk(count).values[-1]
        assert self.tolerance is not None
        # A gap of just the tolerance can round either way, and counts only if both ways agree.
        best = gains.max()
        return (best - gains <= self.tolerance) & (gains >= best - self.tolerance)

    def __str__(self) -> str:
        if self.top is None:
            return f"within {self.tolerance:.6g} of the best candidate"
        return f"among the best {100 * self.top:.6g}% of the candidates"


@dataclass(frozen=True)
class PoolProfile:
    """What the replayed tables were like, so that another kind of pool can be refused.

    Attributes:
        least: The fewest rows of a table.
        usual: The median number.
        means: For each parameter, its mean on the unit cube.
        stds: For each parameter, its standard deviation there.
    """

    least: int
    usual: int
    means: list[float]
    stds: list[float]


@dataclass(frozen=True)
class StoppingThreshold:
    """The result of replaying searches on past tasks.

    Attributes:
        goal: What a stop promises.
        delta: The most that the chance of a wrong stop can be.
        q: The batch size of the replays.
        level: A search stops once its reason to go on is below this. None is infinity.
        tasks: How many tasks were replayed.
        fixed_budget: The fixed number of trials that has the same guarantee, if one was found.
        profile: What their tables were like.
        policy: The version of the search that was replayed.
    """

    goal: Goal
    delta: float
    q: int
    level: float | None
    tasks: int
    fixed_budget: int | None
    profile: PoolProfile
    policy: int

    def to_dict(self) -> dict[str, Any]:
        return {
            "tolerance": self.goal.tolerance,
            "top": self.goal.top,
            "delta": self.delta,
            "q": self.q,
            "level": self.level,
            "tasks": self.tasks,
            "fixed_budget": self.fixed_budget,
            "least_rows": self.profile.least,
            "usual_rows": self.profile.usual,
            "means": self.profile.means,
            "stds": self.profile.stds,
            "policy": self.policy,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> StoppingThreshold:
        level = entry["level"]
        return cls(
            goal=Goal(entry["tolerance"], entry["top"]),
            delta=check_probability("delta", entry["delta"]),
            q=check_count("q", entry["q"]),
            level=None if level is None else check_positive("level", level, or_zero=True),
            tasks=entry["tasks"],
            fixed_budget=entry["fixed_budget"],
            profile=PoolProfile(
                entry["least_rows"], entry["usual_rows"], entry["means"], entry["stds"]
            ),
            policy=entry["policy"],
        )

    def __str__(self) -> str:
        pace = "one at a time" if self.q == 1 else f"{self.q} at a time"
        text = (
            f"With probability at least {1 - self.delta:.4g}, the rule does not stop a search "
            f"before its best result is {self.goal}. This holds if the new task and its candidates "
            f"are exchangeable with the {self.tasks} past tasks that were replayed, whose tables "
            f"had about {self.profile.usual} rows, and if every trial is the one that this prior "
            f"suggests among those candidates, {pace} and with the default options. The "
            "probability is over the past tasks and the new one together, so it is no statement "
            "about one given stop."
        )
        if self.fixed_budget is None:
            return text
        return f"{text} A fixed budget with the same guarantee is {self.fixed_budget} trials."
