"""One optimisation step beside BoTorch's default: python -m benchmarks.step

A step builds the model, fits it if it needs that, and runs optimize_acqf with 10 restarts and 512
raw samples in 6 dimensions. Each figure is a median over 15 seeds, or 3 for the stock model at
t = 1,000.
"""

import time
import warnings
from collections import defaultdict
from itertools import product

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.common import show
from botorch_metakel import LegendreFeatures, MetaGP, MetaUCB, meta_learn

BOX = torch.tensor([[0.0] * 6, [1.0] * 6], dtype=torch.float64)
STOCK = "SingleTaskGP and LogEI"
FEATURES = LegendreFeatures(BOX, 3)


def task(n):
    X = torch.rand(n, 6, dtype=torch.float64)
    return X, FEATURES(X)[:, ::4] @ torch.randn(21, 1).double() + 0.05 * torch.randn(n, 1)


def stock(X, Y):
    model = SingleTaskGP(X, Y)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return LogExpectedImprovement(model, Y.max())


def seconds(acquire, t, seed):
    torch.manual_seed(seed)
    data, start = task(t), time.perf_counter()
    optimize_acqf(acquire(*data), BOX, 1, num_restarts=10, raw_samples=512)
    return time.perf_counter() - start


def main():
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    history = [task(100) for _ in range(40)]
    priors = {
        "certified, 83 Legendre features": meta_learn(
            history, features=FEATURES, mode="certified", noise_std=0.05
        ),
        "adaptive, the same features": meta_learn(history, features=FEATURES),
        "adaptive, default dictionary": meta_learn(history, bounds=BOX),
    }
    times = defaultdict(list)
    for seed in range(15):  # in turns, so that a change in the machine's load hits all alike
        for t in (50, 1000) if seed < 3 else (50,):
            times[STOCK, t].append(seconds(stock, t, seed))
        for (name, prior), t in product(priors.items(), (50, 1000, 10000)):
            times[name, t].append(seconds(lambda X, Y: MetaUCB(MetaGP(X, Y, prior)), t, seed))
    median = {key: np.median(values) for key, values in times.items()}
    rows = {STOCK: {f"t = {t:,}": f"{median[STOCK, t]:.3g} s" for t in (50, 1000)}}
    for name in priors:
        ours = {t: median[name, t] for t in (50, 1000, 10000)}
        rows[name] = {
            f"t = {t:,}": f"{ours[t]:.3g} s, {median[STOCK, t] / ours[t]:.3g}× faster"
            for t in (50, 1000)
        }
        rows[name]["t = 10,000"] = f"{ours[10000]:.3g} s, {ours[10000] / ours[50]:.2g}× its t = 50"
    show("One step", rows)


if __name__ == "__main__":
    main()
