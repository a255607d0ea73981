"""When a parameter exists, as far as some trials show it."""

from __future__ import annotations

from typing import Any

import numpy as np

from botorch_metakel.space.parameter import MAX_LABELS, Parameter


def activating(parent: Parameter, x: np.ndarray, present: np.ndarray) -> list[Any]:
    """The values of a label or an integer under which a child is present, if they decide it.

    Args:
        parent: The parameter that may decide.
        x: Its `n` values as in tensors, or NaN where it has none.
        present: Which of those rows have the child.
    """
    allowed = np.unique(x[present])
    if np.isfinite(x).sum() <= present.sum() or not np.array_equal(np.isin(x, allowed), present):
        return []
    if parent.is_label:
        return [parent.choices[int(position)] for position in allowed]
    # A count such as the number of layers switches a child on for every larger value too.
    from_there_up = (x[~present & np.isfinite(x)] < allowed[0]).all()
    if from_there_up and parent.bounds[1] - allowed[0] < MAX_LABELS:
        allowed = np.arange(allowed[0], parent.bounds[1] + 1)
    return [int(value) for value in allowed]
