"""What became of a trial."""

from __future__ import annotations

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


def state_named(word: object) -> str | None:
    """The state that a word stands for, if any. It may be written like `TrialState.COMPLETE`."""
    return STATES.get(name_key(str(word).rsplit(".")[-1]))
