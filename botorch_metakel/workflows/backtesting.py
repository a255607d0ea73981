"""What a history would have saved on its own tasks, each held out in turn."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from torch import Tensor

from botorch_metakel.errors import check_count
from botorch_metakel.notes import collected, entry_point
from botorch_metakel.prior import MetaPrior, meta_learn
from botorch_metakel.prior.learning import history_of, space_of
from botorch_metakel.progress import bar
from botorch_metakel.search import table_searches
from botorch_metakel.search.aims import Where
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.space.parameter import label_key
from botorch_metakel.space.region import Region
from botorch_metakel.space.rules.parsing import parse_rules
from botorch_metakel.trials.tasks import TASK, Tasks
from botorch_metakel.trials.trials import Trials
from botorch_metakel.workflows.exchangeability import sign_of_a_log
from botorch_metakel.workflows.verdict import COLD, OURS, RANDOM, Backtest

# The nominal levels at which coverage is measured.
LEVELS = [0.5, 0.7, 0.8, 0.9, 0.95]
# A held-out task is searched on at most this many of its rows, which bounds the time.
_MAX_CANDIDATES = 1000
# With fewer rows than this, a task leaves a search nothing to choose.
_LEAST_ROWS = 4


class _Episode(NamedTuple):
    """One held-out task: each method's regret by trial, and the coverage at each of `LEVELS`."""

    curves: dict[str, np.ndarray]
    coverage: list[float]


def _coverage(prior: MetaPrior, X: Tensor, y: Tensor, tried: list[int]) -> list[float]:
    """The share of the untried rows inside their intervals, at each of `LEVELS`.

    Args:
        prior: The outcome's.
        X: `n x d`, the table's points.
        y: `n` results.
        tried: The positions that the model is given.
    """
    untried = np.setdiff1d(np.arange(len(X)), tried)
    if prior.inference.is_proved or not len(untried):
        return []
    campaign = Campaign(prior, Trials.of(X[tried], y[tried]))
    shares = []
    for level in LEVELS:
        prediction = campaign.responses[0].predict(X[untried], 1 - level)
        inside = (prediction.lower <= y[untried]) & (y[untried] <= prediction.upper)
        shares.append(float(inside.double().mean()))
    return shares


def _for_task(prior: MetaPrior, tasks: Tasks, index: int) -> MetaPrior:
    """The prior given a task's descriptors, if it has any."""
    table = tasks.descriptors.get(TASK, pd.DataFrame())
    described = table[table.index.map(label_key) == label_key(tasks.names[index])]
    return prior.given(described) if len(described) else prior


def _costs_at(tasks: Tasks, index: int, X: Tensor) -> Tensor:
    """The `n` costs of one task's whole runs at `n x d` points, or NaN where there is none."""
    runs = tasks.trials(index).paid.finished
    known = dict(zip(map(tuple, runs.X.tolist()), runs.costs.tolist(), strict=True))
    return runs.costs.new_tensor([known.get(tuple(x), torch.nan) for x in X.tolist()])


def _obeying(tasks: Tasks, index: int, region: Region) -> tuple[Tensor, Tensor]:
    """A task's points and results in float64, as far as the rules allow them.

    In a history with costs, a row without its own cannot be paid for.
    """
    X, Y = tasks[index]
    allowed = region.holds(X.double())
    if tasks.costs:
        allowed &= ~_costs_at(tasks, index, X).isnan()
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
    costs = _costs_at(tasks, held_out, X) if tasks.costs else None
    search = table_searches.TableSearch(values, budget, q, costs)
    with collected():  # learning from all tasks has given them
        others = tasks.select([s for s in range(len(tasks)) if s != held_out])
        if tasks.times:
            # A prior is for the present, so the tasks nearest in time stand for the newest.
            others = replace(others, times=[-abs(t - tasks.times[held_out]) for t in others.times])
        prior = _for_task(meta_learn(others, seed=seed, progress=False, **options), tasks, held_out)
        ours = search.play(table_searches.with_history(prior, X, costs))
        coverage = _coverage(prior, X, y, ours)
    cold = search.play(table_searches.cold_start(prior.space, X, seed + held_out))
    curves = {OURS: search.curve(ours), COLD: search.curve(cold), RANDOM: search.at_random(seed)}
    return _Episode(curves, coverage)


@entry_point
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
    history = history_of(tasks, options.get("maximize"), options.get("limits"))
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
        paid = (_costs_at(history, s, _obeying(history, s, region)[0]) for s in chosen)
        trial_cost = float(np.median([float(costs.mean()) for costs in paid]))
    agreement = _agreement(prior, history)
    return Backtest(curves, coverage, prior, agreement, sign_of_a_log(history, space), trial_cost)


def _agreement(prior: MetaPrior, tasks: Tasks) -> pd.Series:
    """Each task's rank correlation with the shared mean."""
    with collected():  # only the mean is used
        mean = prior.over(tasks.space or prior.space).mean()
    pairs = [pd.DataFrame({"mean": mean(X).cpu(), "y": Y[:, 0].cpu()}) for X, Y in tasks]
    return pd.Series([pair.corr("spearman").iloc[0, 1] for pair in pairs], list(tasks.names))
