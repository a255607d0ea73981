"""What a history teaches: each parameter's effect, and the settings that do well on most tasks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from botorch.sampling import IIDNormalSampler
from scipy.stats import norm
from scipy.stats import t as student
from torch import Tensor

from botorch_metakel.notes import collected, entry_point
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.importance import importance
from botorch_metakel.prior.learning import history_of
from botorch_metakel.prior.summary import FEW_PARAMETERS, best_settings
from botorch_metakel.search.aims import Aims
from botorch_metakel.search.response import Response
from botorch_metakel.space import Geometry
from botorch_metakel.space.parameter import Parameter, listing
from botorch_metakel.space.region import Region
from botorch_metakel.trials.states import DONE
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.trials.trials import Trials
from botorch_metakel.workflows.explanations import format_table, legible

_GENERAL_SETTINGS = 5
# A hard task is the one that this share of the tasks do worse than, at the same settings.
_HARD = 0.2
# General settings are sought among this many past points, on this many tasks with so many rows.
_MOST_POINTS = 512
_MOST_TASKS = 64
_MOST_ROWS = 256
# Two of them differ in a label, or by this share of some number's range.
_APART = 0.1
# A number's effect is shown at this many values.
_LEVELS = 9
# An effect is averaged over this many tasks and draws, at about this many points in all.
_EFFECT_TASKS = 16
_DRAWS = 64
_EFFECT_POINTS = 512
# A smooth curve has about this many degrees of freedom.
_CURVE_DOF = 3
# Its intervals are meant to hold 90%, so their upper end is this quantile.
_UPPER = 0.95


class PastTasks:
    """Some tasks of a history, each with its own model.

    Attributes:
        prior: The outcome's, on the history's space.
        tasks: A random choice of them, if they are many.
    """

    def __init__(self, prior: MetaPrior, tasks: Tasks) -> None:
        self.prior = prior.over(tasks.space or prior.space)
        self.tasks = tasks.select(_some(len(tasks), _MOST_TASKS))

    @cached_property
    def responses(self) -> list[Response]:
        responses = []
        for X, Y in self.tasks:
            rows = _some(len(X), _MOST_ROWS)
            results = Trials.of(X[rows].double(), Y[rows].double())
            responses.append(Response(self.prior, results))
        return responses

    def measured(self, points: Tensor) -> Tensor:
        """`tasks x n` mean results at `n x d` points, or NaN where a task has none."""
        return torch.stack([_measured_at(points, X, Y[:, 0]) for X, Y in self.tasks])

    def outcomes(self, points: Tensor) -> Tensor:
        """`measured`, with predictions where that is NaN."""
        predicted = torch.stack([response.median(points) for response in self.responses])
        measured = self.measured(points)
        return predicted.where(measured.isnan(), measured)


def _some(count: int, most: int) -> list[int]:
    return np.random.default_rng(0).permutation(count)[:most].tolist()


@dataclass(frozen=True, repr=False)
class Lessons:
    """The result of `lessons`. Print it, or give it to `report.write_report`.

    Attributes:
        prior: The outcome's prior.
        effects: For each parameter that matters, the past tasks' mean predicted outcome at its
            values, averaged over the other settings. Labels come from the best to the worst.
        margins: For each effect, the half-widths of 90% intervals for how far each of its values
            lies from their mean. They allow for few tasks, and for few results of each.
        general: The best general settings, with the outcome on a `typical task`, which is the
            median one, and on a `hard task`, than which a fifth do worse. `measured` is the share
            of the tasks that ran these settings. For the others the outcome is predicted. The
            first row has the best known settings of the prior's summary, if that names any.
        past: The tasks that all this is from.
    """

    prior: MetaPrior
    effects: dict[str, pd.Series]
    margins: dict[str, pd.Series]
    general: pd.DataFrame
    past: PastTasks

    @property
    def too_small(self) -> list[str]:
        """The parameters whose effect is too small to matter, or to tell from the noise."""
        return [name for name in self.past.prior.space.names if name not in self.effects]

    @property
    def passed_over(self) -> list[str]:
        """Those of them whose settings are not shown, since the space is too wide to read."""
        return self.too_small if len(self.past.prior.space) > FEW_PARAMETERS else []

    def typical(self, settings: pd.DataFrame) -> list[float]:
        """The outcome on the median task, at some rows of settings."""
        points = self.past.prior.space.encode(settings).to(self.prior.eta.device)
        with collected():
            return self.past.outcomes(points).quantile(0.5, 0).tolist()

    def __repr__(self) -> str:
        general = legible(self.general.drop(columns=self.passed_over), 5)
        parts = [format_table("The best general settings:", general)]
        for name, effect in self.effects.items():
            table = legible(effect.to_frame().assign(**{"±": self.margins[name]}), 4)
            parts.append(format_table(f"The effect of {name}:", table.reset_index()))
        if self.too_small:
            parts.append(f"Too small to matter: {listing(self.too_small)}")
        return "\n".join(parts)


@entry_point
@torch.no_grad()
def lessons(prior: MetaPrior, tasks: Tasks) -> Lessons:
    """What a prior has learned from its history, in the outcome's own units."""
    with collected():  # Learning has given those that concern the history.
        past = PastTasks(prior, history_of(tasks, prior.maximize, prior.limits))
        effects = {}
        margins = {}
        for name in importance(prior).shares:
            if name in past.prior.space.names:
                effects[name], margins[name] = _effect(past, name)
        return Lessons(prior, effects, margins, _general(prior, past), past)


def _levels(parameter: Parameter) -> Tensor:
    if parameter.is_label or parameter.count <= _LEVELS:
        return parameter.levels()
    spacing = np.geomspace if parameter.log else np.linspace
    rounded = [float(f"{x:.3g}") for x in spacing(*parameter.bounds, _LEVELS)]
    return parameter.nearest(torch.tensor(rounded, dtype=torch.float64)).unique()


def _settings_by_level(prior: MetaPrior, name: str) -> dict[float, Tensor]:
    """For each value of a parameter, `n x d` allowed points that are otherwise alike."""
    space = prior.space
    column = space.names.index(name)
    levels = _levels(space[name]).tolist()
    region = Region(space, Aims.of([prior]).rules)
    background = region.sample(_EFFECT_POINTS).to(prior.eta.device)
    background = background[space.active(background)[:, column]]
    settings = {}
    for level in levels:
        X = background[: max(_EFFECT_POINTS // len(levels), 1)].clone()
        X[:, column] = level
        X = region.repair(space.snap(X), held=column)
        if len(X := X[region.holds(X) & (X[:, column] == level)]):
            settings[level] = X
    return settings


def _effect(past: PastTasks, name: str) -> tuple[pd.Series, pd.Series]:
    """A parameter's entries in `Lessons.effects` and `Lessons.margins`."""
    prior = past.prior
    settings = _settings_by_level(prior, name)
    X = torch.cat(list(settings.values()))
    sizes = list(map(len, settings.values()))
    responses = past.responses[:_EFFECT_TASKS]

    def by_level(values: Tensor) -> Tensor:
        return torch.stack([part.mean(-1) for part in values.split(sizes, dim=-1)], dim=-1)

    curves = torch.stack([by_level(response.median(X)) for response in responses])
    results = torch.stack([_draws(response, X) for response in responses])
    draws = by_level(results)
    within = (draws - draws.mean(-1, keepdim=True)).var(1).mean(0)
    # The tasks' models take the shared mean as known, but it rests on the same noisy rows.
    rows = sum(len(response.y) for response in responses) / len(responses)
    dof = len(sizes) - 1 if prior.space[name].is_label else min(len(sizes) - 1, _CURVE_DOF)
    within = within + results.var(1).mean() * dof / rows
    squares = norm.ppf(_UPPER) ** 2 * within
    if len(responses) > 1:
        between = (curves - curves.mean(-1, keepdim=True)).var(0)
        squares = squares + student.ppf(_UPPER, len(responses) - 1) ** 2 * between
    labels = pd.Index(list(map(prior.space[name].value_at, settings)), dtype=object, name=name)
    effect = pd.Series(curves.mean(0).tolist(), labels, name=prior.objective)
    margin = pd.Series((squares / len(responses)).sqrt().tolist(), labels)
    if prior.space[name].is_label:
        order = effect.to_numpy().argsort()[:: -1 if prior.maximize else 1]
        return effect.iloc[order], margin.iloc[order]
    return effect, margin


def _draws(response: Response, X: Tensor) -> Tensor:
    """`draws x n` results that a task may give at `n x d` points."""
    posterior = response.predictive_model.posterior(X, observation_noise=True)
    warped = IIDNormalSampler(torch.Size([_DRAWS]), seed=0)(posterior)[..., 0]
    return response.scale.inverse(warped).clamp(*response.ends)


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


def _general(prior: MetaPrior, past: PastTasks) -> pd.DataFrame:
    """Rank past points by their mean outcome, each task's on a scale from its worst to its best."""
    space = past.prior.space
    sign = 1 if prior.maximize else -1
    points = _allowed_points(prior, past.prior, past.tasks)
    picks = []
    if best_settings(prior, importance(prior)):
        named = pd.DataFrame([prior.provenance.best], columns=space.names)
        points = torch.cat([space.encode(named).to(points), points])
        picks = [0]
    geometry = Geometry(space, points.device)
    gains = sign * past.outcomes(points)
    # The worst are capped, so that a run that diverged does not decide.
    best, poor = gains.amax(-1, keepdim=True), gains.quantile(_HARD, -1, keepdim=True)
    scores = ((gains - poor) / (best - poor + 1e-300)).clamp_min(0).mean(0)
    for index in scores.argsort(descending=True, stable=True).tolist():
        if (
            len(picks) < _GENERAL_SETTINGS
            and geometry.distance(points[[index]], points[picks]) >= _APART
        ):
            picks.append(index)
    columns = {
        "typical task": sign * gains[:, picks].quantile(0.5, 0),
        "hard task": sign * gains[:, picks].quantile(_HARD, 0),
        "measured": (~past.measured(points[picks]).isnan()).double().mean(0),
    }
    return space.decode(points[picks]).assign(**{k: v.tolist() for k, v in columns.items()})


def _allowed_points(prior: MetaPrior, past: MetaPrior, tasks: Tasks) -> Tensor:
    """The past points that today's space allows, and that the shared mean favours most."""
    X = torch.cat([t.X[t.are(DONE) & t.feasible] for t in tasks.all_trials()]).double()
    X = past.space.snap(X).unique(dim=0)
    today, invalid = prior.space.read(past.space.decode(X))
    inside = ~invalid.any(-1) & torch.isclose(prior.space.snap(today, whole=False), today).all(-1)
    X = X[(inside & Region.of(prior.space).holds(today)).to(X.device)]
    if not len(X):
        X = Region.of(prior.space).sample(_MOST_POINTS).to(X)
    sign = 1 if prior.maximize else -1
    return X[(sign * past.mean()(X)).argsort(descending=True, stable=True)[:_MOST_POINTS]]
