"""Priors that a sampler learns by itself, from the other studies in a storage."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial

from botorch_metakel.notes import warn
from botorch_metakel.optuna import selection, storages
from botorch_metakel.optuna.storages import PastStudy, Storage
from botorch_metakel.optuna.studies import histories_of
from botorch_metakel.prior import MetaPrior, meta_learn
from botorch_metakel.trials.unfinished import STOPPED

_LOGGER = logging.getLogger(__name__)
# A study's name, and the start of its first trial, tell it from a namesake in another storage.
StudyKey = tuple[str, datetime | None]


class StoredHistory:
    """The studies of a storage, which is read at the first trial of each new study.

    Args:
        storage: As for `read_studies`. It need not exist yet.
        patterns: The names of the studies that may be used, or None for all.
        cost: As for `read_studies`.
    """

    def __init__(self, storage: Storage, patterns: Sequence[str] | None, cost: str | None) -> None:
        self.cost = cost
        self.storage = storage
        self.patterns = patterns
        self._study: StudyKey | None = None
        self._families: list[list[PastStudy]] = []
        self._learned: dict[tuple[str, ...], list[MetaPrior]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_study": None, "_families": [], "_learned": {}}

    def priors(self, study: Study, first: FrozenTrial, names: Collection[str]) -> list[MetaPrior]:
        """The priors for a study with this first trial and these parameters; or none."""
        current = (study.study_name, first.datetime_start)
        if self._study != current:
            self._families = selection.families(self._load(current, len(study.directions)))
            self._learned = {}
            self._study = current
        family = selection.family_like(self._families, names)
        key = tuple(past.name for past in family)
        if key not in self._learned:
            if not family:
                _LOGGER.warning("The storage has no past study like this one, so it starts cold.")
            self._learned[key] = _learn(family, self.cost)
        return self._learned[key]

    def _load(self, current: StudyKey, objectives: int) -> list[PastStudy]:
        """The other studies that have a result, a parameter, and this many objectives."""
        try:
            everything = storages.load(self.storage, self.patterns, needed=False)
        except FileNotFoundError:
            return []
        return [
            past
            for past in filter(selection.has_result, everything)
            if (past.name, past.trials[0].datetime_start) != current
            and len(past.maximize) == objectives
            and past.parameter_names
        ]


def _learn(family: Sequence[PastStudy], cost: str | None) -> list[MetaPrior]:
    if not family:
        return []
    try:
        return meta_learn(histories_of(family, None, STOPPED, cost), progress=False)
    except ValueError as error:
        message = f"The stored studies cannot be learned from, so the search is cold. {error}"
        warn(message)
        return []
