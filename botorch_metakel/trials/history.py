"""From the trials of several past tasks to the history that is learned from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from botorch_metakel.space import Space
from botorch_metakel.trials.states import DONE
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.trials.trials import Trials


def _by_task(owners: np.ndarray, chosen: np.ndarray) -> dict[int, torch.Tensor]:
    """For each task that has any, the positions of its trials among those of a mask."""
    rows = np.flatnonzero(chosen)
    # Small integers sort in linear time.
    small = owners[rows].astype(np.min_scalar_type(-owners.max(initial=0) - 1))
    rows = rows[np.argsort(small, kind="stable")]
    parts = np.split(rows, np.flatnonzero(np.diff(owners[rows])) + 1)
    return {int(owners[part[0]]): torch.from_numpy(part) for part in parts if len(part)}


def learned_from(trials: Trials, owners: np.ndarray, bad_states: Collection[str]) -> np.ndarray:
    """Which of `n` trials a history keeps: those with a result, and those that mark bad settings.

    One does not if it stopped before it had all its parameters, if its task has no result, or if
    the same point gave a result at another try.
    """
    kept = trials.are(DONE).numpy()
    stopped = _by_task(owners, trials.are(*bad_states).numpy())
    finished = _by_task(owners, kept) if stopped else {}
    for task in stopped.keys() & finished.keys():
        X, results = trials.X[stopped[task]], trials.X[finished[task]]
        is_whole = ~(X.isnan() & ~results.isnan().any(0)).any(-1)
        tried = set(map(tuple, results.nan_to_num().tolist()))
        is_new = [tuple(x) not in tried for x in X.nan_to_num().tolist()]
        kept[stopped[task].numpy()] = is_whole.numpy() & is_new
    return kept


def to_tasks(
    trials: Trials,
    owners: np.ndarray,
    names: Sequence[str],
    kept: np.ndarray,
    column: int,
    space: Space,
    objective: str,
    times: Sequence[float] = (),
    **fields: Any,
) -> Tasks:
    """The tasks that have results for one outcome.

    Args:
        trials: n trials, with NaN in X where an active parameter was not recorded.
        owners: `n`, each trial's position among the tasks.
        names: The tasks' names.
        kept: `n`, from `learned_from`.
        column: The outcome's position in Y.
        space: What the columns of X are.
        objective: The outcome's name.
        times: When each task began, if that is known.
        fields: Further ones of `Tasks`.
    """
    done = trials.are(DONE).numpy()
    lacking = done & trials.Y[:, column].isnan().numpy()
    skipped = Counter(trials.states[~done]) + Counter({f"without {objective}": int(lacking.sum())})
    middle = trials.X.new_tensor([p.middle for p in space])
    tasks = {}
    unknown = []
    for task, rows in _by_task(owners, kept).items():
        own = trials[rows].outcome(column)
        if len(own.finished):
            missing = own.X.isnan()
            tasks[task] = replace(own, X=own.X.where(~missing, middle)) if missing.any() else own
            unknown.append([space.names[j] for j in missing.any(0).nonzero()[:, 0]])
    return Tasks(
        **Tasks.fields_of(list(tasks.values())),
        names=[names[task] for task in tasks],
        space=space,
        objective=objective,
        times=[times[task] for task in tasks] if times else (),
        skipped=dict(skipped),
        unknown=unknown if any(unknown) else (),
        **fields,
    )
