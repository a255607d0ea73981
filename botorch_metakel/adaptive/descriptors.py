"""What descriptors add to a prior: which labels are alike, and how a new task will depart.

`relevance.py` decides which descriptors count, for both. A task's time is one more descriptor, and
a new task is later than all others.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.adaptive import relevance
from botorch_metakel.adaptive.relevance import Relevance
from botorch_metakel.features.embeddings import PLAIN
from botorch_metakel.space import Space
from botorch_metakel.space.names import match_name
from botorch_metakel.space.parameter import label_key
from botorch_metakel.trials.tasks import TASK, Tasks

# Labels are judged by this many principal components of their effects in the tasks.
_EFFECTS = 4
# Held-out errors must fall by this many standard errors. Labels need more, since a wrong embedding
# blurs what is known of the tried ones, whereas a wrong shift of the mean is soon unlearned.
_LABEL_GAIN = 2.0
_TASK_GAIN = 1.0
# An embedding keeps this many coordinates. The rest of a label's distance is its own.
_COORDINATES = 16
# The summary names this many descriptors.
_NAMED = 4
# Joins a text column's name and one of its levels, in the name of that level's indicator.
_EQUALS = " = "
TIME = "time of the task"


def _rows(table: pd.DataFrame, items: list[Any]) -> tuple[pd.DataFrame, np.ndarray]:
    """The items' descriptors as numbers, and which items have any."""
    numbers = pd.get_dummies(table, prefix_sep=_EQUALS, dtype=float).astype(float)
    rows = numbers.set_axis(map(label_key, table.index)).reindex(map(label_key, items))
    return rows, rows.notna().any(axis=1).to_numpy()


def _account(subject: str, items: str, count: int, names: list[str], relevant: Relevance) -> str:
    if count < relevance.LEAST_ITEMS:
        return f"Descriptors of {subject} are not used: {count} {items} are too few to test them"
    if not relevant.share:
        return f"Descriptors of {subject} are not used: they did not predict held-out {items}"
    used = int(relevant.weights.count_nonzero())
    order = relevant.weights.argsort(descending=True, stable=True)[: min(used, _NAMED)].tolist()
    leading = ", ".join(f"{names[j]} ({float(relevant.weights[j]):.0%})" for j in order)
    if used > _NAMED:
        leading += f" and {used - _NAMED} more"
    return (
        f"Descriptors of {subject} predicted {relevant.explained:.0%} of the variance of held-out "
        f"{items}. Those that count: {leading}"
    )


def _time_account(count: int, relevant: Relevance) -> str:
    if count < relevance.LEAST_ITEMS:
        return f"Old and new tasks count alike, since a test of time needs {relevance.LEAST_ITEMS}"
    if not relevant.share:
        return "Old and new tasks count alike, since time did not predict held-out tasks"
    return (
        f"Newer tasks count more, since time predicted {relevant.explained:.0%} of how held-out "
        "tasks differ"
    )


class LabelEmbeddings(NamedTuple):
    """The embeddings of the labels whose descriptors count, by parameter, and a line for each."""

    embeddings: dict[str, Tensor]
    notes: list[str]


def embed_labels(scores: Tasks, space: Space) -> LabelEmbeddings:
    """Place each described parameter's labels by the descriptors that predict their effects."""
    embedded = LabelEmbeddings({}, [])
    for column, parameter in enumerate(space):
        if parameter.name not in scores.descriptors:
            continue
        rows, described = _rows(scores.descriptors[parameter.name], list(parameter.choices))
        effects = _label_effects(scores, space, column).reindex(np.flatnonzero(described)).dropna()
        values = scores[0][0].new_tensor(rows.to_numpy())
        Z = relevance.standardized(values, values[described.tolist()])
        chosen = relevance.weigh(
            Z[effects.index.tolist()], _leading(Z.new_tensor(effects.values)), _LABEL_GAIN
        )
        embedded.notes.append(_account(parameter.name, "labels", len(effects), list(rows), chosen))
        if chosen.share:
            embedded.embeddings[parameter.name] = _embedding(Z, Z.new_tensor(described) > 0, chosen)
    return embedded


def _label_effects(scores: Tasks, space: Space, column: int) -> pd.DataFrame:
    """Each tried label's mean score in each task, or its overall one where it was not tried."""
    name = space.names[column]
    means = {}
    for s, (X, Y) in enumerate(scores):
        if name not in scores.unknown_in(s):
            active = space.active(X)[:, column]
            labels = X[active, column].long().cpu().numpy()
            means[s] = pd.Series(Y[active, 0].cpu().numpy()).groupby(labels).mean()
    table = pd.DataFrame(means)
    return table.where(table.notna(), table.mean(axis=1), axis=0)


def _leading(effects: Tensor) -> Tensor:
    """The leading principal components of `n x m` effects."""
    centred = effects - effects.mean(0)
    return centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:_EFFECTS].T


def _embedding(Z: Tensor, described: Tensor, chosen: Relevance) -> Tensor:
    """Labels whose square distance is share * D^2 + 1 - share.

    Args:
        Z: `L x k` standardised descriptors.
        described: `L`, which labels have any.
        chosen: Their weights, and their share.
    """
    points = Z * (chosen.share * chosen.weights / 2).sqrt()
    count = min(_COORDINATES, int(chosen.weights.count_nonzero()))
    coordinates = points @ torch.linalg.svd(points, full_matrices=False).Vh[:count].T
    rest = (points.square().sum(-1) - coordinates.square().sum(-1)).clamp_min(0)
    apart = (rest + (1 - chosen.share) * PLAIN).where(described, PLAIN)
    return torch.cat([coordinates, apart[:, None]], dim=-1).round(decimals=4)


@dataclass(frozen=True)
class TaskRegression:
    """Predicts how much of each pattern a task has, from its descriptors.

    Attributes:
        names: The k descriptors that count. There may be none.
        values: `m x k`, those of the past tasks, with None where one is missing.
        weights: `k`, as in `Relevance`.
        duals: `m x r`. The prediction is the sum of these rows, times the tasks' similarities.
        explained: The share of the patterns' variance that it predicted in held-out tasks.
    """

    names: list[str]
    values: list[list[float | None]]
    weights: list[float]
    duals: list[list[float]]
    explained: float = 0.0

    def __deepcopy__(self, memo: dict[int, Any]) -> TaskRegression:
        return self  # it is frozen, and every new model would copy its lists

    @property
    def needs_descriptors(self) -> bool:
        """Whether anything counts that the user must give."""
        return any(name != TIME for name in self.names)

    def loadings(self, given: Mapping[str, Any] | None) -> Tensor:
        """The `r` weights of the patterns, for a new task with these or unknown descriptors."""
        past = torch.from_numpy(np.array(self.values, dtype=float))
        new = past.new_tensor([[_descriptor(given, name) for name in self.names]])
        left, right = (relevance.standardized(rows, past) for rows in (new, past))
        alike = relevance.similarity(left, right, past.new_tensor(self.weights))
        return alike[0] @ past.new_tensor(self.duals)


def _descriptor(given: Mapping[str, Any] | None, name: str) -> float:
    """One descriptor's value, or NaN if it is blank."""
    if name == TIME:
        return np.inf
    if given is None:
        return np.nan
    keys = {str(key): key for key in given}
    column, _, level = name.rpartition(_EQUALS)
    matches = match_name(name, list(keys))
    if not matches and column and (texts := match_name(column, list(keys))):
        return float(label_key(given[keys[texts[0]]]) == label_key(level))
    if len(matches) != 1:
        raise ValueError(f"The new task needs one value for the descriptor {column or name!r}.")
    value = given[keys[matches[0]]]
    try:
        return np.nan if pd.isna(value) else float(value)
    except (TypeError, ValueError):
        raise ValueError(f"The descriptor {name!r} is {value!r}, which is no number.") from None


def regress_tasks(
    sample: Tasks, loadings: Tensor, sizes: Tensor
) -> tuple[TaskRegression, list[str]]:
    """Fit the regression, and say what it found.

    Args:
        sample: m tasks with descriptors, or times, or both.
        loadings: `m x r`, how much of each pattern each task has.
        sizes: `r`, how large each pattern is at the tasks' points.
    """
    rows = pd.DataFrame(index=range(len(sample)))
    if TASK in sample.descriptors:
        rows, _ = _rows(sample.descriptors[TASK], list(sample.names))
    if sample.times:
        rows[TIME] = list(sample.times)
    described = rows.notna().any(axis=1).to_numpy()
    rows = rows[described]
    loadings = loadings[described.tolist()]
    values = loadings.new_tensor(rows.to_numpy())
    Z = relevance.standardized(values, values)
    chosen = relevance.weigh(Z, loadings * sizes, _TASK_GAIN)
    notes = [_time_account(len(rows), chosen)]
    if TASK in sample.descriptors:
        notes = [_account("tasks", "tasks", len(rows), list(rows), chosen)]
    if not chosen.share:
        return TaskRegression([], [], [], []), notes
    inverse = relevance.inverse_correlation(
        relevance.similarity(Z, Z, chosen.weights), chosen.share
    )
    duals = chosen.share * inverse @ (loadings - loadings.mean(0))
    used = rows.loc[:, (chosen.weights > 0).tolist()]
    regression = TaskRegression(
        names=list(map(str, used)),
        values=used.astype(object).where(used.notna(), None).to_numpy().tolist(),
        weights=chosen.weights[chosen.weights > 0].tolist(),
        duals=duals.round(decimals=5).tolist(),
        explained=chosen.explained,
    )
    return regression, notes
