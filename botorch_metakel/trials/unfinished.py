"""Trials without a result: which mark bad settings, and what they cost."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from botorch_metakel.trials.states import FAILED, PRUNED

STOPPED = (PRUNED, FAILED)


def check_states(count_as_bad: Collection[str]) -> list[str]:
    """The states that the user wants to count as bad, as a list."""
    states = [count_as_bad] if isinstance(count_as_bad, str) else count_as_bad
    if not isinstance(states, Collection) or not set(states) <= set(STOPPED):
        raise ValueError(
            f"count_as_bad must list some of {list(STOPPED)}, or be () for none of them; "
            f"got {count_as_bad!r}."
        )
    return list(states)


def without_downtime(seconds: Sequence[float], unwitnessed: Sequence[bool]) -> list[float]:
    """One task's durations, with NaN for any that may include the time after a worker's death.

    Such a trial is marked as failed whenever someone notices. So if nobody saw it end, its duration
    is believed only if some other trial took as long.
    """
    pairs = list(zip(seconds, unwitnessed, strict=True))
    longest = max((time for time, unseen in pairs if time > 0 and not unseen), default=0.0)
    return [math.nan if unseen and time > longest else time for time, unseen in pairs]
