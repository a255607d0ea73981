"""Convergence on smooth functions, beside a cold start: python -m benchmarks.functions

A task is one of BoTorch's test functions on the unit cube, moved by up to a twentieth of it and
rescaled. Its history is ten such tasks at 50 random points each, or the cold run of one other task.
A figure is a geometric mean of regret over the cold run's, where regret is in standard deviations
of the function, plus a thousandth.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.test_functions import Branin, Hartmann, Levy
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.common import show
from botorch_metakel import MetaGP, MetaUCB, meta_learn

TRIALS = (10, 40)
RANDOM_STARTS = 5
RANDOM_POINTS = 4096
PAST_TASKS = 10
# Each function, and the dimension of its box. Further coordinates do nothing.
FUNCTIONS = [(Branin(), 2), (Hartmann(6), 6), (Levy(3), 12)]


class Task:
    """Its seed fixes the task, its random points and its searches, whatever ran before it."""

    def __init__(self, function, width, seed):
        self.function = function
        self.seed = seed
        self.bounds = torch.tensor([[0.0] * width, [1.0] * width], dtype=torch.float64)
        rng = np.random.default_rng([seed, width])
        self.shift = torch.tensor(rng.uniform(-0.05, 0.05, function.dim))
        self.scale = rng.lognormal()
        self.random_points = torch.tensor(rng.random((RANDOM_POINTS, width)))

    def sample(self, count):
        return self.random_points[:count]

    def loss(self, X):
        moved = (X[:, : self.function.dim] + self.shift).clamp(0, 1)
        return self.function.evaluate_true(torch.lerp(*self.function.bounds, moved))

    def observe(self, X):
        return X, -self.scale * self.loss(X)[:, None]

    def regrets(self, X):
        gaps = torch.stack([self.loss(X[:t]).min() for t in TRIALS]) - self.function.optimal_value
        return (gaps.clamp_min(0) / self.loss(self.random_points).std() + 1e-3).numpy()


def run(task, acquire, X):
    torch.manual_seed(task.seed)
    while len(X) < TRIALS[-1]:
        acquisition = acquire(*task.observe(X))
        point, _ = optimize_acqf(acquisition, task.bounds, 1, 4, 256, options={"maxiter": 50})
        X = torch.cat([X, point])
    return X


def stock(X, Y, **modules):
    model = SingleTaskGP(X, Y, **modules)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return LogExpectedImprovement(model, Y.max())


def with_prior(task, prior, first):
    """The points that each method tries."""

    def drop_in(X, Y):
        return stock(X, Y, **prior.modules())

    yield "MetaGP and MetaUCB", run(task, lambda X, Y: MetaUCB(MetaGP(X, Y, prior)), first[:0])
    yield "stock model and LogEI", run(task, drop_in, first)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=3, help="for each function; two at least")
    count = parser.parse_args().tasks
    warnings.simplefilter("ignore")
    logs = defaultdict(list)
    for function, width in FUNCTIONS:
        tasks = [Task(function, width, 100 * s) for s in range(count)]
        colds = [run(task, stock, task.sample(RANDOM_STARTS)) for task in tasks]
        for s, (task, cold) in enumerate(zip(tasks, colds, strict=True)):
            past = [Task(function, width, task.seed + 1 + k) for k in range(PAST_TASKS)]
            histories = {
                "ten past tasks": [other.observe(other.sample(50)) for other in past],
                "one past run": [tasks[s - 1].observe(colds[s - 1])],
            }
            for name, history in histories.items():
                prior = meta_learn(history, bounds=task.bounds, progress=False)
                for method, X in with_prior(task, prior, cold[:RANDOM_STARTS]):
                    logs[method, name].append(np.log(task.regrets(X) / task.regrets(cold)))
    rows = defaultdict(dict)
    for (method, name), values in logs.items():
        errors = np.std(values, 0, ddof=1) / len(values) ** 0.5
        for t, mean, error in zip(TRIALS, np.mean(values, 0), errors, strict=True):
            rows[method][f"{name}, t = {t}"] = f"{np.exp(mean):.2f} (× {np.exp(error):.1f})"
    show("Regret over a cold start's, and the factor of one standard error", rows)


if __name__ == "__main__":
    main()
