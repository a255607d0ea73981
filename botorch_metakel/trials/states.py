"""What became of a trial, and which of those without a result mark bad settings."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from botorch_metakel.space.names import name_key

DONE = "complete"
PENDING = "running or without a result"
FAILED = "failed"
PRUNED = "pruned"
# The run was spoilt or called off, for a reason that has nothing to do with its settings.
LOST = "lost"

_WORDS = {
    DONE: "complete, completed, finished, terminated, done, ok, success",
    PENDING: "running, waiting, pending, candidate, staged, queued, paused, scheduled, new, "
    "suspended",
    FAILED: "fail, failed, crashed, killed, error, abandoned, stale, diverged, timeout, "
    "time out, timed out, memout, oom, out of memory",
    PRUNED: "pruned, early stopped",
    LOST: "lost, cancelled, canceled",
}
STATES = {word: state for state, words in _WORDS.items() for word in words.split(", ")}
STOPPED = (PRUNED, FAILED)


def state_named(word: object) -> str | None:
    """The state that a word stands for, if any. It may be written like `TrialState.COMPLETE`."""
    return STATES.get(name_key(str(word).rsplit(".")[-1]))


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
