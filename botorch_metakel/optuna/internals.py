"""What is read from trials and saved in them. All uses of Optuna's private names are here."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from typing import Any

from optuna.storages import BaseStorage
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from botorch_metakel.space.names import is_duration
from botorch_metakel.space.parameter import is_number
from botorch_metakel.trials.states import DONE, FAILED, PENDING, PRUNED, without_downtime

PRIOR = "botorch_metakel:prior"
FIT = "botorch_metakel:fit"
# A trial's latest plan, and the one that it made before it knew any of its ranges but the first.
PLAN = "botorch_metakel:plan"
FIRST_PLAN = "botorch_metakel:first plan"
# The planned values in whose place a trial got others, before it planned again.
OVERRULED = "botorch_metakel:overruled"
# The seconds of a trial that the sampler took.
SAMPLING = "botorch_metakel:sampling seconds"
# Whether the process that began a failed trial saw it end.
WITNESSED = "botorch_metakel:witnessed"
_STATES = {TrialState.PRUNED: PRUNED, TrialState.FAIL: FAILED}
# Some databases cut an attribute after 2,048 characters, and JSON's escapes may double a text.
_PIECE = 1000


def all_trials(study: Study) -> list[FrozenTrial]:
    """The trials as the storage has them now. Hyperband's view of a study shows only a bracket."""
    return study._storage.get_all_trials(study._study_id, deepcopy=False)


def storage_of(study: Study) -> BaseStorage:
    return study._storage


def url_of(storage: object) -> str | None:
    """The text that a storage was given as, or the URL of a database's, if there is one."""
    if isinstance(storage, str | os.PathLike):
        return os.fspath(storage)
    # A study wraps its database in a cache, and a journal has a backend that may be a server.
    backend = getattr(storage, "_backend", storage)
    return getattr(backend, "url", None) or getattr(backend, "_url", None)


def metric_names(study: Study) -> list[str]:
    """The objectives' names, if the user set them. Hyperband's view of a study hides them."""
    return study._storage.get_study_system_attrs(study._study_id).get("study:metric_names", [])


def state_of(trial: FrozenTrial) -> str:
    """A trial's state in the package's words. One with an infinite value has failed."""
    if trial.state == TrialState.COMPLETE:
        return DONE if all(map(math.isfinite, trial.values)) else FAILED
    return _STATES.get(trial.state, PENDING)


def constraints_of(trial: FrozenTrial) -> dict[str, float]:
    """A trial's constraints by name. Optuna 4 has only the list that a sampler saved."""
    if hasattr(trial, "constraints"):
        return trial.constraints
    return {str(j): value for j, value in enumerate(trial.system_attrs.get("constraints") or [])}


def _is_cost(value: Any) -> bool:
    return is_number(value) and value >= 0


def has_bad_cost(trial: FrozenTrial, name: str) -> bool:
    """Whether a trial's user attribute of this name is set to something that is no cost."""
    return trial.user_attrs.get(name) is not None and not _is_cost(trial.user_attrs[name])


def cost_of(trial: FrozenTrial, name: str) -> float:
    """What a trial spent: its user attribute of this name, or else its own seconds, or else NaN."""
    if name in trial.user_attrs:
        return float(trial.user_attrs[name]) if _is_cost(trial.user_attrs[name]) else math.nan
    # A trial that was added afterwards took no time, and clocks can be set back.
    seconds = trial.duration.total_seconds() if trial.duration and is_duration(name) else 0.0
    if seconds <= 0:
        return math.nan
    return max(seconds - trial.system_attrs.get(SAMPLING, 0.0), 0.0)


def trial_costs(trials: Sequence[FrozenTrial], name: str) -> list[float]:
    """`cost_of` one study's trials, without the time for which a dead worker's lay unnoticed."""
    unwitnessed = [
        trial.state == TrialState.FAIL
        and name not in trial.user_attrs
        and not trial.system_attrs.get(WITNESSED)
        for trial in trials
    ]
    return without_downtime([cost_of(trial, name) for trial in trials], unwitnessed)


def save_attribute(study: Study, trial: FrozenTrial, key: str, value: Any) -> None:
    study._storage.set_trial_system_attr(trial._trial_id, key, value)


def save_record(study: Study, key: str, record: list[dict[str, Any]]) -> None:
    """Set a user attribute of a study. Hyperband's view of a study takes none."""
    if study._storage.get_study_user_attrs(study._study_id).get(key) != record:
        study._storage.set_study_user_attr(study._study_id, key, record)


def enqueued(trial: FrozenTrial) -> dict[str, Any]:
    """The values that `enqueue_trial` fixed, suggested yet or not."""
    return dict(trial.system_attrs.get("fixed_params", {}))


def save_plan(study: Study, trial: FrozenTrial, plan: dict[str, Any], key: str = PLAN) -> None:
    """Show other processes the values that a trial has yet to ask for."""
    text = json.dumps(plan)
    for index in range(len(text) // _PIECE + 1):
        piece = text[index * _PIECE : (index + 1) * _PIECE]
        save_attribute(study, trial, f"{key}:{index}", piece)


def plan_of(trial: FrozenTrial, key: str = PLAN) -> dict[str, Any]:
    """What `save_plan` saved, or nothing if it is still being written."""
    attributes = trial.system_attrs
    count = sum(name.startswith(key) for name in attributes)
    text = "".join(attributes.get(f"{key}:{index}", "") for index in range(count))
    try:
        # The tail of a longer, earlier plan may follow.
        return json.JSONDecoder().raw_decode(text)[0]
    except ValueError:
        return {}
