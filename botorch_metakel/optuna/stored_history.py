"""Priors that a sampler learns by itself, from the other studies in a storage."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import selection, storages
from botorch_metakel.optuna.storages import PastStudy, Storage
from botorch_metakel.optuna.studies import histories_of
from botorch_metakel.prior import MetaPrior, meta_learn
from botorch_metakel.trials.unfinished import STOPPED


class StoredHistory:
    """The studies of a storage, which is read once, at the first trial.

    Args:
        storage: As for `read_studies`. It need not exist yet.
        patterns: The names of the studies that may be used, or None for all.
        cost: As for `read_studies`.
    """

    def __init__(self, storage: Storage, patterns: Sequence[str] | None, cost: str | None) -> None:
        self.cost = cost
        self.storage = storage
        self.patterns = patterns
        self._past: list[PastStudy] | None = None
        self._learned: dict[tuple[str, ...], list[MetaPrior]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_past": None, "_learned": {}}

    def priors(self, study: Study, first: FrozenTrial, names: Collection[str]) -> list[MetaPrior]:
        """The priors for a study with this first trial and these parameters; or none."""
        if self._past is None:
            self._past = self._load(study, first)
        family = selection.family_like(self._past, names)
        key = tuple(own.name for own in family)
        if key not in self._learned:
            self._learned[key] = _learn(family, self.cost)
        return self._learned[key]

    def _load(self, study: Study, first: FrozenTrial) -> list[PastStudy]:
        try:
            everything = storages.load(self.storage, self.patterns, needed=False)
        except FileNotFoundError:
            return []
        own = (study.study_name, first.datetime_start)
        return [
            past
            for past in filter(selection.has_result, everything)
            if (past.name, past.trials[0].datetime_start) != own
            and len(past.maximize) == len(study.directions)
            and past.parameter_names
        ]


def _learn(family: Sequence[PastStudy], cost: str | None) -> list[MetaPrior]:
    if not family:
        return []
    try:
        return meta_learn(histories_of(family, None, STOPPED, cost), progress=False)
    except ValueError as error:
        message = f"The stored studies cannot be learned from, so the search is cold. {error}"
        warnings.warn(message, MetaKeLWarning, stacklevel=2)
        return []
