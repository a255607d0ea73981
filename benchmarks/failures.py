"""A search that meets failures, in each host: python -m benchmarks.failures --help

Past tasks are bowls in a unit box, and none of their trials failed. On the new task, either the
half of the box that holds their optimum always fails, or each trial fails at random. The regret is
the best feasible value less the best that was found, over its distance from the median.
"""

import argparse
import logging
import warnings

import numpy as np
import optuna
import pandas as pd
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

from benchmarks.common import estimate, show
from botorch_metakel import MetaPrior, Space, meta_learn, suggest
from botorch_metakel.ax import generation_strategy
from botorch_metakel.optuna import MetaSampler

TRIALS = 20
RANDOM_RATE = 0.3


class Problem:
    """A new task near the past ones, whose failing half is cut off along a parameter or aslant."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.seed = seed
        self.dim = 2 + seed % 3
        self.names = [f"x{j}" for j in range(self.dim)]
        self.normal = np.ones(self.dim) if seed % 4 == 3 else np.eye(self.dim)[0]
        self.accidents = rng.random(TRIALS) < RANDOM_RATE
        centre = rng.uniform(0.3, 0.7, self.dim)
        centre[self.normal > 0] = rng.uniform(0.65, 0.85)
        *past, self.optimum = centre + 0.04 * rng.normal(size=(9, self.dim))
        points = rng.random((len(past), 30, self.dim))
        pairs = [
            (torch.tensor(X), torch.tensor(-((X - own) ** 2).sum(-1)))
            for X, own in zip(points, past, strict=True)
        ]
        self.prior = meta_learn(pairs, bounds=[[0] * self.dim, [1] * self.dim], seed=seed)
        self.probes = rng.random((20_000, self.dim))

    def value(self, x):
        return -((x - self.optimum) ** 2).sum(-1)

    def in_half(self, x):
        return (x - 0.5) @ self.normal > 0

    def regret(self, values, halved):
        excess = max((self.optimum - 0.5) @ self.normal, 0) if halved else 0
        best = -(excess**2) / (self.normal @ self.normal)
        found = max([value for value in values if value is not None], default=-np.inf)
        return min((best - found) / (best - np.median(self.value(self.probes))), 1)


def in_tables(problem, prior, measure, word="failed"):
    rows = []
    for trial in range(TRIALS):
        results = pd.DataFrame(rows, columns=[*problem.names, "y"])
        point = suggest(prior, results, seed=trial).iloc[0]
        value = measure(point.to_numpy(float), trial)
        rows.append([*point, word if value is None else value])
        yield value


def in_optuna(problem, prior, measure):
    study = optuna.create_study(direction="maximize", sampler=MetaSampler(prior, problem.seed))
    for number in range(TRIALS):
        trial = study.ask()
        x = np.array([trial.suggest_float(name, 0, 1) for name in problem.names])
        value = measure(x, number)
        study.tell(trial, value, optuna.trial.TrialState.FAIL if value is None else None)
        yield value


def in_ax(problem, prior, measure):
    client = Client(random_seed=problem.seed)
    client.configure_experiment([RangeParameterConfig(n, (0, 1), "float") for n in problem.names])
    client.configure_optimization("y")
    client.set_generation_strategy(generation_strategy(prior))
    for _ in range(TRIALS):
        ((index, point),) = client.get_next_trials(1).items()
        value = measure(np.array([point[name] for name in problem.names]), index)
        if value is None:
            client.mark_trial_failed(index)
        else:
            client.complete_trial(index, {"y": value})
        yield value


HOSTS = {"suggest": in_tables, "Optuna": in_optuna, "Ax": in_ax}


def runs(problem, hosts):
    """By the name of a case, its values trial by trial, and whether half of the box fails."""

    def halved(x, trial):
        return None if problem.in_half(x) else float(problem.value(x))

    def at_random(x, trial):
        return None if problem.accidents[trial] else float(problem.value(x))

    cold = MetaPrior.from_space(Space.from_bounds(problem.prior.bounds))
    for host in hosts:
        yield f"half fails, {host}", list(HOSTS[host](problem, problem.prior, halved)), True
    yield "half fails, no history", list(in_tables(problem, cold, halved)), True
    for word in ("failed", "lost"):
        yield f"at random, {word}", list(in_tables(problem, problem.prior, at_random, word)), False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--first", type=int, default=0, help="the first run's seed")
    parser.add_argument("--hosts", default=",".join(HOSTS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    records = []
    for seed in range(options.first, options.first + options.runs):
        problem = Problem(seed)
        for case, values, halved in runs(problem, options.hosts.split(",")):
            curve = [problem.regret(values[: t + 1], halved) for t in range(TRIALS)]
            records.append((case, values.count(None), np.mean(curve), curve[-1]))
    table = pd.DataFrame(records, columns=["case", "failed", "mean", "last"])
    rows = {
        case: {
            "failed trials": estimate(own["failed"], 1),
            "at most": own["failed"].max(),
            "mean regret": estimate(own["mean"]),
            "last regret": estimate(own["last"], 4),
        }
        for case, own in table.groupby("case", sort=False)
    }
    show(f"{TRIALS} trials", rows)


if __name__ == "__main__":
    main()
