"""What a history would have saved on its own tasks, each held out in turn."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import t as student
from torch import Tensor

from botorch_metakel.errors import MetaKeLWarning, check_count
from botorch_metakel.prior import MetaPrior, meta_learn
from botorch_metakel.prior.costs import is_duration
from botorch_metakel.prior.learning import space_of
from botorch_metakel.progress import bar
from botorch_metakel.search import baselines
from botorch_metakel.search.aims import Where
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.pools import sign_of_a_log
from botorch_metakel.search.requests import Request, Trials
from botorch_metakel.space import Geometry, Region, label_key
from botorch_metakel.space.names import name_key
from botorch_metakel.space.parsing import parse_rules
from botorch_metakel.tasks import TASK, Spent, Tasks

# What the methods are called in a backtest's tables.
OURS = "with history"
COLD = "cold GP"
RANDOM = "random search"
# The nominal levels at which coverage is measured.
LEVELS = [0.5, 0.7, 0.8, 0.9, 0.95]
# A held-out task is searched on at most this many of its rows, which bounds the time.
_MAX_CANDIDATES = 1000
# With fewer rows than this, a task leaves a search nothing to choose.
_LEAST_ROWS = 4
# The verdict takes a side if a one-sided t-test at this level does.
_VERDICT_LEVEL = 0.95
# Units of time, in seconds.
_TIMES = {"hours": 3600, "minutes": 60, "seconds": 1}


class Unit(NamedTuple):
    """How much one step of a search spends, and of what."""

    size: float
    name: str

    @classmethod
    def of(cls, cost: str, size: float, steps: int) -> Unit:
        """A cost's unit. Many seconds are told in minutes or hours."""
        if not is_duration(cost):
            return cls(size, f"in {cost}" if name_key(cost) not in _TIMES else cost)
        name = next((n for n, s in _TIMES.items() if size * steps >= 2 * s), "seconds")
        return cls(size / _TIMES[name], name)

    def share(self, steps: int, total: int) -> str:
        """Such as "3 of 5 hours"."""
        part, whole = (f"{float(f'{count * self.size:.3g}'):g}" for count in (steps, total))
        return f"{part} of {whole} {self.name}"


@dataclass(frozen=True, repr=False)
class Backtest:
    """The result of `backtest`. Print it for the verdict.

    Attributes:
        curves: For each method, the regret after each trial: a row for each held-out task.
            Regret is the distance from a task's best row over its median row's, capped at 1.
        coverage: For each nominal level, the share of untried rows inside their intervals at
            the end of the searches. Empty for a certified prior, whose bands are for f.
        prior: The prior learned from all tasks.
        agreement: For each past task, the rank correlation of its results with the shared mean.
        sign_of_a_log: What shows that an optimiser chose the tasks' rows, if anything does.
        trial_cost: With costs, that of an average trial on the median held-out task. The curves
            are then over the spending, in units of each task's average trial.
    """

    curves: dict[str, pd.DataFrame]
    coverage: pd.Series
    prior: MetaPrior
    agreement: pd.Series
    sign_of_a_log: str | None = None
    trial_cost: float | None = None

    @property
    def unit(self) -> Unit:
        """What one step of the curves is."""
        if self.trial_cost is None or self.prior.costs is None:
            return Unit(1, "trials")
        return Unit.of(self.prior.costs.name, self.trial_cost, self.curves[OURS].shape[1])

    @property
    def regret(self) -> pd.DataFrame:
        """The mean regret over trials, for each held-out task and method."""
        return pd.DataFrame({method: curve.mean(axis=1) for method, curve in self.curves.items()})

    @property
    def trials_saved(self) -> int:
        """How many trials sooner the history reaches the cold GP's final mean regret.

        If it is the one behind, minus the trials by which the cold GP reaches its own sooner.
        """
        ours, cold = (self.curves[method].mean().to_numpy() for method in (OURS, COLD))
        level = max(ours[-1], cold[-1]) + 1e-12
        return int((cold <= level).argmax() - (ours <= level).argmax())

    @property
    def verdict(self) -> str:
        """Whether the history helps, by a t-test over the held-out tasks, and if so by how much."""
        regret = self.regret
        gains = regret[COLD] - regret[OURS]
        saved = self.trials_saved
        count, budget = self.curves[OURS].shape
        share = self.unit.share(abs(saved), budget)
        margin = student.ppf(_VERDICT_LEVEL, count - 1) * gains.sem() if count > 1 else np.inf
        wins = f"did better on {(gains > 0).sum()} of {count} held-out tasks"
        if self.sign_of_a_log:
            return self._verdict_on_logs(wins, is_ahead=gains.mean() > margin)
        if not abs(gains.mean()) > margin:
            # A number of trials would claim more than the tasks show.
            return (
                f"It is unclear whether this history helps. It {wins}, but on so few tasks its "
                "difference from a cold start may be chance."
            )
        if gains.mean() < 0:
            cost = f"costs about {share} against" if saved < 0 else "lags behind"
            return f"This history does not help. It {cost} a cold start, and {wins}."
        gain = f"saves about {share} against" if saved > 0 else "stays ahead of"
        return f"This history helps. It {gain} a cold start, and {wins}."

    def _verdict_on_logs(self, wins: str, is_ahead: bool) -> str:
        """The rows are mostly good, so a cold start gets for free what a history would give it."""
        cause = (
            f"The tasks look like an optimiser's logs, since {self.sign_of_a_log}. A search among "
            "rows that are already good flatters a cold start and random search"
        )
        if is_ahead:
            return (
                f"This history helps. It {wins}, but the trials that it saves cannot be counted. "
                f"{cause}."
            )
        return (
            f"A backtest cannot tell whether this history helps. {cause}, so the regrets say "
            "little. Try both on a new task, or backtest on tasks with random rows."
        )

    def __repr__(self) -> str:
        regret = self.regret
        lines = [f"  {m:<14} {regret[m].mean():.3f} ± {regret[m].sem():.3f}" for m in regret]
        over = "trials" if self.trial_cost is None else "spending"
        return "\n".join(
            [self.verdict, f"Mean regret over the {over}, lower being better:", *lines]
        )


class _Episode(NamedTuple):
    """One held-out task: each method's regret by trial, and the coverage at each of `LEVELS`."""

    curves: dict[str, np.ndarray]
    coverage: list[float]


def with_history(prior: MetaPrior, X: Tensor, costs: Tensor | None = None) -> baselines.Chooser:
    """`suggest`'s rule, on tensors. Like any `Chooser`, it is told values where more is better."""
    sign = 1 if prior.maximize else -1
    geometry = Geometry(prior.space, X.device)

    def choose(tried: list[int], values: Tensor, q: int) -> list[int]:
        untried = np.setdiff1d(np.arange(len(X)), tried)
        spent = None if costs is None else Spent.of(X[tried], costs[tried], stopped=False)
        campaign = Campaign(prior, replace(Trials.finished(X[tried], sign * values), spent=spent))
        distinct = len(geometry.distinct(X[untried]))
        picks = untried[campaign.choose(X[untried], Request(min(q, distinct)))]
        # A table with replicates can run out of different rows before the batch is full.
        return [*picks.tolist(), *np.setdiff1d(untried, picks).tolist()][:q]

    return choose


def _coverage(prior: MetaPrior, X: Tensor, y: Tensor, tried: list[int]) -> list[float]:
    """The share of the untried rows inside their intervals, at each of `LEVELS`."""
    untried = np.setdiff1d(np.arange(len(X)), tried)
    if prior.calibration is None or not len(untried):
        return []
    campaign = Campaign(prior, Trials.finished(X[tried], y[tried]))
    shares = []
    for level in LEVELS:
        found = campaign.responses[0].predict(X[untried], 1 - level)
        inside = (found.lower <= y[untried]) & (y[untried] <= found.upper)
        shares.append(float(inside.double().mean()))
    return shares


def _for_task(prior: MetaPrior, tasks: Tasks, index: int) -> MetaPrior:
    """The prior given a task's descriptors, if it has any."""
    table = tasks.descriptors.get(TASK, pd.DataFrame())
    own = table[table.index.map(label_key) == label_key(tasks.names[index])]
    return prior.given(own) if len(own) else prior


def _obeying(tasks: Tasks, index: int, region: Region) -> tuple[Tensor, Tensor]:
    """A task's points and results in float64, as far as the rules allow them.

    In a history with costs, a row without its own cannot be paid for.
    """
    X, Y = tasks[index]
    allowed = region.holds(X.double())
    if tasks.costs:
        allowed &= ~tasks.spent(index).at(X.double()).isnan()
    return X[allowed].double(), Y[allowed, 0].double()


def _episode(
    tasks: Tasks,
    held_out: int,
    region: Region,
    budget: int,
    q: int,
    seed: int,
    options: dict[str, Any],
) -> _Episode:
    X, y = _obeying(tasks, held_out, region)
    rows = np.random.default_rng([seed, held_out]).permutation(len(X))[:_MAX_CANDIDATES]
    X = X[rows]
    y = y[rows]
    values = y if tasks.maximize else -y
    costs = tasks.spent(held_out).at(X) if tasks.costs else None
    course = baselines.Course(values, budget, q, costs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MetaKeLWarning)  # learning from all tasks has given them
        others = tasks.select([s for s in range(len(tasks)) if s != held_out])
        prior = _for_task(meta_learn(others, seed=seed, progress=False, **options), tasks, held_out)
        ours = course.play(with_history(prior, X, costs))
        coverage = _coverage(prior, X, y, ours)
    cold = course.play(baselines.cold_start(prior.space, X, seed + held_out))
    curves = {OURS: course.curve(ours), COLD: course.curve(cold), RANDOM: course.at_random(seed)}
    return _Episode(curves, coverage)


def backtest(
    tasks: Tasks | list[tuple[Tensor, Tensor]],
    *,
    budget: int = 20,
    q: int = 1,
    where: Where = None,
    max_tasks: int = 12,
    n_jobs: int = 1,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Backtest:
    """Hold out past tasks in turn, and search each one's rows with and without the others.

    Only rows that were really run can be chosen. Where an optimiser gathered them, most are
    good, which flatters every method and random search the most. The verdict then says what
    it cannot tell.

    Args:
        tasks: As for `meta_learn`; two at least.
        budget: Trials in each search. It is cut to half of the median task's rows. With
            costs, a search spends what so many average trials cost.
        q: How many trials are chosen at a time. Their results all arrive with the last of them.
        where: Rules on the parameters, as for `suggest`. A held-out task is searched among its
            rows that obey them and the space's own.
        max_tasks: How many tasks to hold out, chosen at random.
        n_jobs: How many processes to use; -1 for one on each core.
        seed: For all random choices.
        progress: Whether to show progress on standard error. The default is only in long runs.
        options: Passed to `meta_learn`.

    Returns:
        The regrets and the coverage. Print it for the verdict.
    """
    history = tasks if isinstance(tasks, Tasks) else Tasks(tasks)
    budget = check_count("budget", budget)
    max_tasks = check_count("max_tasks", max_tasks)
    space = space_of(history, options.get("bounds"), options.get("features"))
    region = Region(space, [*Region.of(space).rules, *parse_rules(where, space.parameters)])
    results = [_obeying(history, s, region)[1] for s in range(len(history))]
    usable = [s for s, y in enumerate(results) if len(y) >= _LEAST_ROWS and y.min() < y.max()]
    if len(usable) < 2:
        message = (
            f"A backtest needs two tasks with {_LEAST_ROWS} rows or more and differing results; "
            f"this history has {len(usable)}. If one table holds several tasks, name its "
            "task column."
        )
        if region.rules:
            message += " Only rows that obey the rules count."
        raise ValueError(message)
    prior = meta_learn(history, seed=seed, **options)
    options.pop("bounds", None)
    # One space for all episodes, so that a held-out task lies inside it.
    history = replace(history, space=space, maximize=prior.maximize, wanted=None)
    chosen = sorted(np.random.default_rng(seed).permutation(usable)[:max_tasks].tolist())
    budget = min(budget, int(np.median([len(results[s]) for s in chosen])) // 2)
    if check_count("q", q) > budget:
        raise ValueError(
            f"A batch of {q} is more than the {budget} trials of each search, which is the budget "
            "or half of the median task's rows. Use smaller batches."
        )
    budget -= budget % q
    jobs = (delayed(_episode)(history, s, region, budget, q, seed, options) for s in chosen)
    runs = Parallel(n_jobs, return_as="generator")(jobs)
    episodes = list(bar(runs, "held-out tasks", progress, total=len(chosen)))

    names = [history.names[s] for s in chosen]
    trials = range(1, budget + 1)
    curves = {
        method: pd.DataFrame([episode.curves[method] for episode in episodes], names, trials)
        for method in (OURS, COLD, RANDOM)
    }
    shares = [episode.coverage for episode in episodes if episode.coverage]
    coverage = pd.DataFrame(shares, columns=LEVELS).mean().dropna()
    trial_cost = None
    if history.costs:
        paid = (history.spent(s).at(_obeying(history, s, region)[0]) for s in chosen)
        trial_cost = float(np.median([float(costs.mean()) for costs in paid]))
    agreement = _agreement(prior, history)
    return Backtest(curves, coverage, prior, agreement, sign_of_a_log(history, space), trial_cost)


def _agreement(prior: MetaPrior, tasks: Tasks) -> pd.Series:
    """Each task's rank correlation with the shared mean."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MetaKeLWarning)  # only the mean is used
        mean = prior.over(tasks.space or prior.space).mean()
    pairs = [pd.DataFrame({"mean": mean(X).cpu(), "y": Y[:, 0].cpu()}) for X, Y in tasks]
    return pd.Series([pair.corr("spearman").iloc[0, 1] for pair in pairs], list(tasks.names))
