"""Which past trials without a result mark bad settings."""

from __future__ import annotations

from collections.abc import Collection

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
