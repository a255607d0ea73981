"""Every use of Optuna's private names."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial

_PLAN = "botorch_metakel:plan"
# Some databases cut an attribute after 2,048 characters, and JSON's escapes may double a text.
_PIECE = 1000


def all_trials(study: Study) -> list[FrozenTrial]:
    """The trials as the storage has them now. Hyperband's view of a study shows only a bracket."""
    return study._storage.get_all_trials(study._study_id, deepcopy=False)


def metric_names(study: Study) -> list[str]:
    """The objectives' names, if the user set them. Hyperband's view of a study hides them."""
    return study._storage.get_study_system_attrs(study._study_id).get("study:metric_names", [])


def enqueued(trial: FrozenTrial) -> dict[str, Any]:
    """The values that `enqueue_trial` fixed, suggested yet or not."""
    return dict(trial.system_attrs.get("fixed_params", {}))


def save_constraints(study: Study, trial: FrozenTrial, values: Sequence[float]) -> None:
    study._storage.set_trial_system_attr(trial._trial_id, "constraints", list(values))


def save_plan(study: Study, trial: FrozenTrial, plan: dict[str, Any]) -> None:
    """Show other processes the values that a trial has yet to ask for."""
    text = json.dumps(plan)
    for index in range(len(text) // _PIECE + 1):
        piece = text[index * _PIECE : (index + 1) * _PIECE]
        study._storage.set_trial_system_attr(trial._trial_id, f"{_PLAN}:{index}", piece)


def plan_of(trial: FrozenTrial) -> dict[str, Any]:
    """What `save_plan` saved, or nothing if it is still being written."""
    attributes = trial.system_attrs
    count = sum(key.startswith(_PLAN) for key in attributes)
    text = "".join(attributes.get(f"{_PLAN}:{index}", "") for index in range(count))
    try:
        # The tail of a longer, earlier plan may follow.
        return json.JSONDecoder().raw_decode(text)[0]
    except ValueError:
        return {}
