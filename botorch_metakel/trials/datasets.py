"""Histories as BoTorch users hold them: datasets, or tuples of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from botorch.utils.datasets import MultiTaskDataset, SupervisedDataset
from torch import Tensor

from botorch_metakel.errors import as_float
from botorch_metakel.notes import warn
from botorch_metakel.trials.tasks import Tasks

Dataset = SupervisedDataset | tuple[Tensor, Tensor] | tuple[Tensor, Tensor, Tensor | None]


class _Arrays(NamedTuple):
    """One task, with m outcomes."""

    X: Any
    Y: Tensor  # `n x m`
    Yvar: Tensor  # `n x m`, and NaN where there is none


def listed(tasks: Any) -> list[Any]:
    """The tasks as a list. A dataset by itself is one task."""
    if isinstance(tasks, MultiTaskDataset):
        raise TypeError(
            "A MultiTaskDataset may hold the new task and a column of tasks. Give a list of the "
            "past tasks' own datasets, from its .datasets, without that column."
        )
    return [tasks] if isinstance(tasks, SupervisedDataset) else list(tasks)


def read_datasets(datasets: Sequence[Any]) -> tuple[list[Tasks], list[str] | None]:
    """One history for each column of Y, and the names of X's columns if the datasets have them."""
    named = [dataset for dataset in datasets if isinstance(dataset, SupervisedDataset)]
    if named and len(named) < len(datasets):
        raise TypeError("Some tasks are datasets and some are tuples. Give all in one form.")
    if not (named or (datasets and all(map(_is_tuple, datasets)))):
        return [Tasks(datasets)], None  # It says what is wrong with them.
    tasks = [_arrays(task, s, named[0] if named else None) for s, task in enumerate(datasets)]
    count = tasks[0].Y.shape[-1]
    for s, task in enumerate(tasks):
        if task.Y.shape[-1] != count:
            raise ValueError(f"Y of task {s} has {task.Y.shape[-1]} columns; expected {count}.")

    outcomes = ["y"] if count == 1 else [f"y{j}" for j in range(count)]
    # A dataset of a multi-task model names its one outcome after its task.
    if named and all(set(d.outcome_names) == set(named[0].outcome_names) for d in named):
        outcomes = list(named[0].outcome_names)
    elif named:
        names = sorted({dataset.outcome_names[0] for dataset in named})
        warn(f"The tasks name their outcomes {names}. They are taken to be one quantity, y.")
    histories = [
        Tasks(
            pairs=[(task.X, task.Y[..., j : j + 1]) for task in tasks],
            objective=outcome,
            maximize=True,  # as everywhere in BoTorch, whatever the name
            has_direction=False,
            sems=[task.Yvar[..., j].sqrt() for task in tasks],
        )
        for j, outcome in enumerate(outcomes)
    ]
    return histories, list(named[0].feature_names) if named else None


def _is_tuple(task: Any) -> bool:
    return isinstance(task, tuple | list) and len(task) in (2, 3)


def _arrays(task: Any, s: int, first: SupervisedDataset | None) -> _Arrays:
    """Task number s, with its columns in the order of the first dataset's, if there is one."""
    parts: Any = (*task, None)[:3] if first is None else (task.X, task.Y, task.Yvar)
    X, Y, Yvar = parts
    Y = as_float(Y)
    Yvar = torch.full_like(Y, torch.nan) if Yvar is None else as_float(Yvar)
    if Yvar.shape != Y.shape or (Yvar < 0).any() or Yvar.isinf().any():
        raise ValueError(
            f"Yvar of task {s} must be finite and not negative, with the shape of its Y, "
            f"{tuple(Y.shape)}. Use NaN where a variance is not known."
        )
    if Y.ndim < 2:
        Y, Yvar = Y.reshape(-1, 1), Yvar.reshape(-1, 1)
    if first is not None:
        X = X[..., _order(task.feature_names, first.feature_names, "feature_names", s)]
        if Y.shape[-1] > 1:
            order = _order(task.outcome_names, first.outcome_names, "outcome_names", s)
            Y, Yvar = Y[..., order], Yvar[..., order]
    return _Arrays(X, Y, Yvar)


def _order(names: list[str], wanted: list[str], what: str, s: int) -> list[int]:
    if sorted(names) != sorted(wanted):
        raise ValueError(
            f"Task {s} has the {what} {names}, but task 0 has {wanted}. Give all tasks the same, "
            "or read spaces that changed from tables, with read_tasks."
        )
    positions = {name: position for position, name in enumerate(names)}
    return [positions[name] for name in wanted]
