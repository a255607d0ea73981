"""What a history teaches: each parameter's effect, and the settings that do well on most tasks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from botorch_metakel.notes import collected, entry_point
from botorch_metakel.parameters.parameter import Parameter
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.importance import importance
from botorch_metakel.prior.learning import history_of
from botorch_metakel.region import Region
from botorch_metakel.reporting.explanations import format_table
from botorch_metakel.search.aims import Aims
from botorch_metakel.search.response import Response, Results
from botorch_metakel.space import Geometry
from botorch_metakel.tasks import Tasks

_GENERAL_SETTINGS = 5
# A hard task is the one that this share of the tasks do worse than, at the same settings.
_HARD = 0.2
# General settings are sought among this many past points, on this many tasks with so many rows.
_MOST_POINTS = 512
_MOST_TASKS = 64
_MOST_ROWS = 256
# Two of them differ in a label, or by this share of some number's range.
_APART = 0.1
# A number's effect is shown at this many values, and averaged over this many settings.
_LEVELS = 9
_BACKGROUND = 128


@dataclass(frozen=True, repr=False)
class Lessons:
    """The result of `lessons`. Print it, or give it to `report.write_report`.

    Attributes:
        prior: The outcome's prior.
        effects: For each parameter that matters, a typical task's predicted outcome at its values,
            averaged over the other settings. Labels come in the order from the best to the worst.
        general: The best general settings, with the outcome on a `typical task`, which is the
            median one, and on a `hard task`, than which a fifth do worse. `measured` is the share
            of the tasks that ran these settings. For the others the outcome is predicted.
    """

    prior: MetaPrior
    effects: dict[str, pd.Series]
    general: pd.DataFrame

    def __repr__(self) -> str:
        parts = [format_table("The best general settings:", self.general)]
        for name, effect in self.effects.items():
            parts.append(format_table(f"The effect of {name}:", effect.reset_index()))
        return "\n".join(parts)


@entry_point
@torch.no_grad()
def lessons(prior: MetaPrior, tasks: Tasks) -> Lessons:
    """What a prior has learned from its history, in the outcome's own units."""
    space = tasks.space or prior.space
    with collected():  # Learning has given those that concern the history.
        tasks = history_of(tasks, prior.maximize, prior.limits)
        past = prior.over(space)
        shares = importance(prior.learned).shares
        effects = {name: _effect(prior, name) for name in shares}
        return Lessons(prior, effects, _general(prior, past, tasks))


def _response(prior: MetaPrior, X: Tensor, y: Tensor) -> Response:
    """The model of one past task.

    Args:
        prior: The outcome's.
        X: `t x d` points.
        y: `t` results.
    """
    return Response(prior, Results(X.double(), y.double(), None, X[:0].double()))


def _levels(parameter: Parameter) -> Tensor:
    if parameter.is_label or parameter.count <= _LEVELS:
        return parameter.levels()
    spacing = np.geomspace if parameter.log else np.linspace
    rounded = [float(f"{x:.3g}") for x in spacing(*parameter.bounds, _LEVELS)]
    return parameter.nearest(torch.tensor(rounded, dtype=torch.float64)).unique()


def _effect(prior: MetaPrior, name: str) -> pd.Series:
    space = prior.space
    column = space.names.index(name)
    parameter = space[name]
    region = Region(space, Aims.of([prior]).rules)
    background = region.sample(4 * _BACKGROUND).to(prior.eta.device)
    background = background[space.active(background)[:, column]][:_BACKGROUND]
    response = _response(prior, background[:0], background[:0, 0])
    effects = {}
    for level in _levels(parameter).tolist():
        X = background.clone()
        X[:, column] = level
        X = region.repair(space.snap(X), held=column)
        if len(X := X[region.holds(X) & (X[:, column] == level)]):
            effects[parameter.value_at(level)] = float(response.median(X).mean())
    labels = pd.Index(list(effects), dtype=object, name=name)
    effect = pd.Series(list(effects.values()), labels, float, name=prior.objective)
    return effect.sort_values(ascending=not prior.maximize) if parameter.is_label else effect


def _measured_at(points: Tensor, X: Tensor, y: Tensor) -> Tensor:
    """The mean of a task's results at each of some points, or NaN where it has none.

    Args:
        points: `n x d`.
        X: `t x d`, the task's own points.
        y: `t` results.
    """
    results = defaultdict(list)
    for x, value in zip(X.double().tolist(), y.tolist(), strict=True):
        results[tuple(x)].append(value)
    return points.new_tensor([np.mean(results.get(tuple(x), np.nan)) for x in points.tolist()])


def _general(prior: MetaPrior, past: MetaPrior, tasks: Tasks) -> pd.DataFrame:
    """Rank past points by their mean outcome, each task's on a scale from its worst to its best."""
    rng = np.random.default_rng(0)
    sign = 1 if prior.maximize else -1
    chosen = tasks.select(sorted(rng.permutation(len(tasks))[:_MOST_TASKS].tolist()))
    points = _allowed_points(prior, past, chosen)
    geometry = Geometry(past.space, points.device)
    outcomes = []
    measured = []
    for X, Y in chosen:
        seen = _measured_at(points, X, Y[:, 0])
        rows = rng.permutation(len(X))[:_MOST_ROWS]
        predicted = _response(past, X[rows], Y[rows, 0]).median(points)
        measured.append(~seen.isnan())
        outcomes.append(predicted.where(seen.isnan(), seen))
    gains = sign * torch.stack(outcomes)
    # The worst are capped, so that a run that diverged does not decide.
    best, poor = gains.amax(-1, keepdim=True), gains.quantile(_HARD, -1, keepdim=True)
    scores = ((gains - poor) / (best - poor + 1e-300)).clamp_min(0).mean(0)
    picks: list[int] = []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if (
            len(picks) < _GENERAL_SETTINGS
            and geometry.distance(points[[index]], points[picks]) >= _APART
        ):
            picks.append(index)
    columns = {
        "typical task": sign * gains[:, picks].quantile(0.5, 0),
        "hard task": sign * gains[:, picks].quantile(_HARD, 0),
        "measured": torch.stack(measured)[:, picks].double().mean(0),
    }
    return past.space.decode(points[picks]).assign(**{k: v.tolist() for k, v in columns.items()})


def _allowed_points(prior: MetaPrior, past: MetaPrior, tasks: Tasks) -> Tensor:
    """The past points that today's space allows, and that the shared mean favours most."""
    X = torch.cat([X[tasks.feasible_rows(s)] for s, (X, _) in enumerate(tasks)]).double()
    X = past.space.snap(X).unique(dim=0)
    today, invalid = prior.space.read(past.space.decode(X))
    inside = ~invalid.any(-1) & torch.isclose(prior.space.snap(today, whole=False), today).all(-1)
    X = X[(inside & Region.of(prior.space).holds(today)).to(X.device)]
    if not len(X):
        X = Region.of(prior.space).sample(_MOST_POINTS).to(X)
    sign = 1 if prior.maximize else -1
    return X[(sign * past.mean()(X)).argsort(descending=True, stable=True)[:_MOST_POINTS]]
