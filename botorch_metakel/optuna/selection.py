"""Which of a storage's studies belong together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from botorch_metakel.optuna.internals import state_of
from botorch_metakel.optuna.storages import PastStudy
from botorch_metakel.space.parameter import listing
from botorch_metakel.trials.states import DONE

# Two studies are related if more than this share of the smaller one's parameters is common to both.
_RELATED = 0.5


def has_result(study: PastStudy) -> bool:
    return DONE in map(state_of, study.trials)


def usable(studies: Sequence[PastStudy]) -> tuple[list[PastStudy], list[str]]:
    """The studies that can be read as one history, and what to say of the others."""
    seen: dict[Hashable, PastStudy] = {}
    for study in studies:
        seen.setdefault((study.name, tuple(t.datetime_start for t in study.trials)), study)
    kept = list(seen.values())
    remarks = []
    identities = set(map(id, kept))
    if twice := [study.name for study in studies if id(study) not in identities]:
        remarks.append(f"given twice, and read once: {listing(twice)}")

    def keep(test: Callable[[PastStudy], bool], reason: str) -> None:
        if others := [study.name for study in kept if not test(study)]:
            remarks.append(f"left out, {reason}: {listing(others)}")
        kept[:] = filter(test, kept)

    keep(lambda study: bool(study.parameter_names), "for want of a parameter")
    count = _commonest([len(study.maximize) for study in kept])
    keep(lambda study: len(study.maximize) == count, "for another number of objectives")
    if count != 1:
        names = _commonest([tuple(study.metrics) for study in kept if study.metrics])
        keep(lambda study: tuple(study.metrics) in ((), names), "for other objectives")
    return kept, remarks


def _commonest(values: Sequence[Hashable]) -> Hashable:
    return Counter(values).most_common(1)[0][0] if values else None


def families(studies: Sequence[PastStudy]) -> list[list[PastStudy]]:
    """The studies in groups that share most of their parameters, the largest group first."""
    # Many studies have the same parameters, so only the different sets are compared.
    asked = list(dict.fromkeys(study.parameter_names for study in studies))
    related = [[len(a & b) > _RELATED * min(len(a), len(b)) for b in asked] for a in asked]
    count, labels = connected_components(np.reshape(related, (len(asked), len(asked))))
    label_of = dict(zip(asked, labels, strict=True))
    groups: list[list[PastStudy]] = [[] for _ in range(count)]
    for study in studies:
        groups[label_of[study.parameter_names]].append(study)
    return sorted(groups, key=len, reverse=True)


def family_like(groups: Sequence[list[PastStudy]], names: Collection[str]) -> list[PastStudy]:
    """Of some `families`, the largest that is related to a study with these parameters; or none."""

    def likeness(family: list[PastStudy]) -> float:
        sets = [study.parameter_names for study in family]
        return max(len(asked.intersection(names)) / min(len(asked), len(names)) for asked in sets)

    best = max(groups, key=likeness, default=[])
    return best if best and likeness(best) > _RELATED else []
