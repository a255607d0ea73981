"""Priors that a sampler learns by itself, from the other studies in a storage."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial
from sqlalchemy.engine import make_url
from sqlalchemy.exc import ArgumentError

from botorch_metakel.notes import warn
from botorch_metakel.optuna import internals, selection, storages
from botorch_metakel.optuna.storages import PastStudy, Storage
from botorch_metakel.optuna.studies import histories_of
from botorch_metakel.passwords import may_hold_password
from botorch_metakel.prior import MetaPrior, meta_learn
from botorch_metakel.space.matching import new_names
from botorch_metakel.trials.states import STOPPED

# A study's name, and the start of its first trial, tell it from a namesake in another storage.
StudyKey = tuple[str, datetime | None]


class StoredHistory:
    """The studies of a storage, which is read at the first trial of each new study.

    Args:
        storage: As for `read_studies`.
        patterns: The names of the studies that may be used, or None for all.
        cost: As for `read_studies`.
        rename: Likewise.
    """

    def __init__(
        self,
        storage: Storage,
        patterns: Sequence[str] | None,
        cost: str | None,
        rename: Mapping[str, str] | None,
    ) -> None:
        self.cost = cost
        self.new_names = new_names(rename, None)
        self.storage: Storage | None = storage
        self._address: str | None = None
        self.patterns = patterns
        self._study: StudyKey | None = None
        self._families: list[list[PastStudy]] = []
        self._learned: dict[tuple[str, ...], list[MetaPrior]] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> StoredHistory:
        copied = object.__new__(StoredHistory)
        vars(copied).update(vars(self), _learned=dict(self._learned))
        return copied

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no URL of a server. It keeps the studies that were read from there."""
        url = internals.url_of(self.storage)
        if self.storage is None or (url is not None and may_hold_password(url)):
            return {**vars(self), "storage": None, "_address": self._address or _address(url)}
        return {**vars(self), "_study": None, "_families": [], "_learned": {}}

    def priors(self, study: Study, first: FrozenTrial, names: Collection[str]) -> list[MetaPrior]:
        """The priors for a study with this first trial and these parameters; or none."""
        current = (study.study_name, first.datetime_start)
        if self._study != current:
            self._families = selection.families(self._load(study, current))
            self._learned = {}
            self._study = current
        family = selection.family_like(self._families, names)
        key = tuple(past.name for past in family)
        if key not in self._learned:
            self._learned[key] = _learn(family, self.cost)
        return self._learned[key]

    def _load(self, study: Study, current: StudyKey) -> list[PastStudy]:
        """The other studies that have a result, a parameter, and as many objectives as this one."""
        storage = self.storage or internals.storage_of(study)
        if self.storage is None and _address(internals.url_of(storage)) != self._address:
            raise ValueError(
                "This sampler was pickled without its storage's URL, which may hold a password, "
                "and this study is kept elsewhere. Make a new MetaSampler."
            )
        everything = storages.load(storage, self.patterns, study.study_name)
        return [
            past.renamed(self.new_names)
            for past in filter(selection.has_result, everything)
            if (past.name, past.trials[0].datetime_start) != current
            and len(past.maximize) == len(study.directions)
            and past.parameter_names
        ]


def _address(url: str | None) -> str:
    """A digest of where a database is, whoever logs in to it."""
    try:
        parts = make_url(url or "")
    except (ArgumentError, ValueError):
        return ""
    return hashlib.sha256(repr((parts.host, parts.port, parts.database)).encode()).hexdigest()


def _learn(family: Sequence[PastStudy], cost: str | None) -> list[MetaPrior]:
    if not family:
        return []
    try:
        return meta_learn(histories_of(family, None, STOPPED, cost), progress=False)
    except ValueError as error:
        message = f"The stored studies cannot be learned from, so the search is cold. {error}"
        warn(message)
        return []
