"""How a prior came about: the options, the history, and what learning found on the way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


class HeadStart(NamedTuple):
    """How the rows that the other tasks favoured did on a past task.

    Attributes:
        picks: How many such rows were taken.
        worth: How many random rows would have found as good a one.
        doubtful: Whether that may be luck.
    """

    picks: int
    worth: float
    doubtful: bool = True


@dataclass(frozen=True)
class Provenance:
    """What a prior records beside its model.

    Attributes:
        noise_std: As given to `meta_learn`, like `norm_bound` and `seed`.
        shared_mean: Whether a mean was learned.
        penalty: The group lasso's lambda, given or chosen.
        tasks: How many past tasks there were.
        points: How many results they had.
        trials: How many trials, with a result or not.
        bad_trials: How many of those were pruned or failed.
        inferred: Whether the space is only the range of the history.
        task: The history's column of tasks. A new task's table may have it too.
        sem: The same for its column of standard errors.
        units: By column, the unit that the history's cells were written with.
        has_direction: As for `Tasks`, like `answers`.
        span: The least and the greatest past result.
        cold: Whether a search starts cold.
        evidence: Adaptive only: the history's log Bayes factor against noise.
        transform: Adaptive only: how past results became scores.
        best: Adaptive only: the past settings that did best over all tasks.
        head_start: Adaptive only: what the shared mean gained on held-out tasks.
        held_out: Certified only: how many tasks were kept back for the certificate.
        raw_eta: Certified only: the lasso's own weights, for a warm start.
    """

    noise_std: float | None = None
    norm_bound: float | None = None
    seed: int = 0
    shared_mean: bool = False
    penalty: float | None = None

    tasks: int = 0
    points: int = 0
    trials: int | None = None
    bad_trials: int = 0
    inferred: bool = False
    task: str | None = None
    sem: str | None = None
    units: dict[str, str] | None = None
    has_direction: bool = True
    answers: dict[str, Any] | None = None
    span: list[float] | None = None

    cold: bool = False
    evidence: float | None = None
    transform: Literal["linear", "robust"] | None = None
    best: dict[str, Any] | None = None
    head_start: HeadStart | None = None
    held_out: int = 0
    raw_eta: list[float] | None = None

    def __post_init__(self) -> None:
        for name, kind in [("task", str), ("sem", str), ("units", dict), ("answers", dict)]:
            if not isinstance(getattr(self, name), kind | None):
                raise ValueError(f"its setting {name} has the wrong type")
        if self.span is not None and not (len(self.span) == 2 and self.span[0] <= self.span[1]):
            raise ValueError("its setting span is no range")

    @property
    def has_history(self) -> bool:
        """Whether the prior was made from more than a space."""
        return not self.cold or bool(self.tasks)

    def to_dict(self) -> dict[str, Any]:
        """A saved prior's settings. The fields' names are part of the file format."""
        return {**vars(self), "head_start": self.head_start and self.head_start._asdict()}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Provenance:
        start = entry.get("head_start")
        return cls(**{**entry, "head_start": start and HeadStart(**start)})
