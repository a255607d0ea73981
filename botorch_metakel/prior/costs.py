"""What a trial costs: a second Meta-KeL model, of the cost's logarithm."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from botorch_metakel.adaptive.learner import learn_adaptive
from botorch_metakel.modes.base import GPPrior
from botorch_metakel.modes.learning import Options
from botorch_metakel.modes.task import TaskModel
from botorch_metakel.notes import collected
from botorch_metakel.prior import storage
from botorch_metakel.space import Space
from botorch_metakel.trials.states import DONE
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.trials.trials import Trials

# Runs cost the same if their log costs have a smaller deviation than this.
_SAME_COST = 0.05
# No cost is known more closely than this, on the log scale.
_LEAST_STD = 0.01
# The history is learned from again only if stopped runs add more than this share to its costs.
_FEW_BOUNDS = 0.03


class LogCost(NamedTuple):
    """A normal distribution of the log of a whole run's cost, at each of `n` points."""

    mean: Tensor
    std: Tensor

    def log_chance_within(self, budget: float) -> Tensor:
        return torch.special.log_ndtr((math.log(max(budget, 1e-300)) - self.mean) / self.std)

    def mean_above(self, bounds: Tensor) -> Tensor:
        """The means given that the logs are at least these `n` bounds."""
        z = (bounds - self.mean) / self.std
        hazard = math.sqrt(2 / math.pi) / torch.special.erfcx(z / math.sqrt(2))
        return self.mean + self.std * hazard


CostForecast = Callable[[Tensor], LogCost]


@dataclass(frozen=True)
class PastCosts:
    """What a history teaches of costs.

    Attributes:
        name: The cost's name.
        level: The past tasks' average log cost.
        level_std: How much that differs between them.
        within_std: The deviation of the log costs within a task.
        model: The prior of the log cost; or None if the settings make no difference to it.
    """

    name: str
    level: float
    level_std: float
    within_std: float
    model: GPPrior | None = None

    def __post_init__(self) -> None:
        numbers = math.exp(self.level) > 0 and self.level_std >= 0 and self.within_std > 0
        if not (numbers and isinstance(self.name, str)):
            raise ValueError("its cost has no name, or a negative deviation")

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "level": self.level,
            "level_std": self.level_std,
            "scatter": self.within_std,
            "prior": self.model and storage.to_dict(self.model),
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any], space: Space) -> PastCosts:
        model = (
            None
            if entry["prior"] is None
            else storage.from_dict(entry["prior"], storage.Supplied())
        )
        if model is not None and model.space != space:
            raise ValueError("its cost is on another space")
        return cls(entry["name"], entry["level"], entry["level_std"], entry["scatter"], model)

    def changed(self, change: Callable[[GPPrior], GPPrior]) -> PastCosts:
        """These costs with their model changed, such as by carrying it to another space."""
        return self if self.model is None else replace(self, model=change(self.model))

    def forecast(self, trials: Trials) -> CostForecast:
        """A map from `n x d` points to their costs, for a task with these trials."""
        return self._given(*self.whole_runs(trials))

    @torch.no_grad()
    def whole_runs(self, trials: Trials) -> tuple[Tensor, Tensor]:
        """`n x d` points, and the `n` log costs of whole runs there.

        What a stopped run spent is a lower bound. It tells little unless it is more than a whole
        run was expected to cost, as after a time-out, and the run then gets its mean above it.
        """
        paid = trials.paid
        points, logs, stopped = paid.X, paid.costs.log(), ~paid.are(DONE)
        if not stopped.any():
            return points, logs
        expected = self._given(points[~stopped], logs[~stopped])(points)
        kept = ~stopped | (logs > expected.mean)
        return points[kept], expected.mean_above(logs).where(stopped, logs)[kept]

    def _given(self, points: Tensor, logs: Tensor) -> CostForecast:
        """The forecast for a task with these whole runs.

        Args:
            points: `n x d`.
            logs: `n` log costs.
        """
        if self.model is None:
            level = float(logs.mean()) if len(logs) else self.level
            std = self.within_std if len(logs) else math.hypot(self.within_std, self.level_std)
            return partial(_constant_cost, level, std)
        device = self.model.eta.device
        task = self.model.condition(points.to(device), logs.to(device))
        return partial(_modelled_cost, task)


def _constant_cost(level: float, std: float, X: Tensor) -> LogCost:
    # The product keeps the mean in X's graph, so that a search can take its gradient.
    return LogCost(level + 0 * X[..., 0], torch.full_like(X[..., 0], std))


def _modelled_cost(task: TaskModel, X: Tensor) -> LogCost:
    mean, state = task.process.embed(X.to(task.X.device, torch.float64))
    std = (task.process.variance(state) + (task.noise() + _LEAST_STD**2)).sqrt()
    return LogCost(mean.to(X.device), std.to(X.device))


def learn_costs(tasks: Tasks, space: Space, seed: int) -> PastCosts | None:
    """Learn from the finished runs, and again if stopped ones have shown that to be too low."""
    if not tasks.costs:
        return None
    paid = {s: t.paid for s, t in enumerate(tasks.all_trials()) if len(t.paid.finished)}
    if not paid:
        return None
    tasks = tasks.select(list(paid))
    runs = [(trials.finished.X, trials.finished.costs.log()) for trials in paid.values()]
    costs = _fit(tasks, runs, space, seed)
    more = [costs.whole_runs(trials) for trials in paid.values()]
    added = sum(len(logs) for _, logs in more) / sum(len(logs) for _, logs in runs) - 1
    return _fit(tasks, more, space, seed) if added > _FEW_BOUNDS else costs


def _fit(
    tasks: Tasks,
    runs: list[tuple[Tensor, Tensor]],
    space: Space,
    seed: int,
) -> PastCosts:
    levels = torch.stack([logs.mean() for _, logs in runs])
    within_std = float(torch.cat([logs - logs.mean() for _, logs in runs]).square().mean().sqrt())
    flat = PastCosts(
        name=tasks.cost,
        level=float(levels.mean()),
        level_std=float(levels.std(correction=0)),
        within_std=max(within_std, _LEAST_STD),
    )
    if within_std < _SAME_COST:
        return flat
    history = Tasks(
        runs,
        tasks.names,
        space,
        objective=f"log of {tasks.cost}",
        maximize=False,
        unknown=tasks.unknown,
        descriptors=tasks.descriptors,
    )
    # The logarithm is the costs' transform, and cheap runs matter as much as dear ones.
    options = Options(seed=seed, linear=True)
    with collected():  # The outcome's prior has given those that concern the user.
        model = learn_adaptive(history, space, None, options, lambda stage: None)
    return flat if model.provenance.cold else replace(flat, model=model)
