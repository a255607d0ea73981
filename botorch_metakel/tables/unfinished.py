"""Past trials that gave no result: where they lay."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from torch import Tensor

from botorch_metakel.tables import cells
from botorch_metakel.tables.points import Gaps, Part

STOPPED = (cells.PRUNED, cells.FAILED)


def check_states(count_as_bad: Collection[str]) -> list[str]:
    """The states that the user wants to count as bad, as a list."""
    states = [count_as_bad] if isinstance(count_as_bad, str) else count_as_bad
    if not isinstance(states, Collection) or not set(states) <= set(STOPPED):
        raise ValueError(
            f"count_as_bad must list some of {list(STOPPED)}, or be () for none of them; "
            f"got {count_as_bad!r}."
        )
    return list(states)


class Stopped:
    """The points of pruned and failed trials. One whose cells are no point is passed over."""

    def __init__(self, parts: Sequence[Part], gaps: Gaps) -> None:
        space = gaps.space
        frames = [gaps.filled(part) for part in parts] or [pd.DataFrame(columns=space.names)]
        frame = pd.concat(frames, ignore_index=True)
        usable = space.encodable(frame)
        self.X = space.encode(frame[usable])
        self.tasks = np.concatenate([np.zeros(0, dtype=object), *(p.tasks for p in parts)])[usable]

    def points(self, task: str, finished: Tensor) -> Tensor:
        """One task's `n x d` points, but for those that also have a result among `finished`."""
        X = self.X[self.tasks == task]
        known = set(map(tuple, finished.tolist())) if len(X) else set()
        return X[[tuple(point) not in known for point in X.tolist()]]
