"""A stock model with `prior.modules()` beside BoTorch's default: python -m benchmarks.drop_in

A fit builds the model and runs fit_gpytorch_mll. A step then runs optimize_acqf on LogEI, with 10
restarts and 512 raw samples. Tasks are shifted Hartmann functions of 6 parameters. Each figure is
a ratio of CPU times, summed over 8 seeds.
"""

import time
import warnings
from collections import defaultdict

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.test_functions import Hartmann
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.common import show
from benchmarks.functions import Task
from botorch_metakel import meta_learn

SEEDS = 8
RESULTS = (10, 30, 100)


def seconds(task, t, modules):
    """The times of a fit and of a step."""
    torch.manual_seed(task.seed)
    X, Y = task.observe(task.sample(t))
    start = time.process_time()
    model = SingleTaskGP(X, Y, **modules())
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    fitted = time.process_time()
    optimize_acqf(LogExpectedImprovement(model, Y.max()), task.bounds, 1, 10, 512)
    return np.array([fitted - start, time.process_time() - fitted])


def main():
    warnings.simplefilter("ignore")
    past = [Task(Hartmann(6), 6, 1000 + s) for s in range(10)]
    prior = meta_learn([task.observe(task.sample(50)) for task in past], bounds=past[0].bounds)
    rows = defaultdict(dict)
    for t in RESULTS:
        tasks = [Task(Hartmann(6), 6, seed) for seed in range(SEEDS)]
        pairs = [(seconds(task, t, prior.modules), seconds(task, t, dict)) for task in tasks]
        ours, default = np.sum(pairs, axis=0)
        rows[f"t = {t}"] = {
            "fit": f"{ours[0] / default[0]:.2f}",
            "step": f"{ours[1] / default[1]:.2f}",
            "both": f"{ours.sum() / default.sum():.2f}",
            "BoTorch's default, both": f"{default.sum() / SEEDS:.2f} s",
        }
    show("Time over that of BoTorch's default model", rows)


if __name__ == "__main__":
    main()
