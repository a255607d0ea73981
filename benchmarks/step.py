"""One optimisation step beside BoTorch's default: python -m benchmarks.step

A step builds the model, fits it if it needs that, and runs optimize_acqf with 10 restarts and 512
raw samples in 6 dimensions. Each figure is a median over 7 seeds, but for the stock model's
slow one at t = 1,000.
"""

import time
import warnings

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
FEATURES = LegendreFeatures(BOX, 3)


def task(n):
    X = torch.rand(n, 6, dtype=torch.float64)
    return X, FEATURES(X)[:, ::4] @ torch.randn(21, 1).double() + 0.05 * torch.randn(n, 1)


def stock(X, Y):
    model = SingleTaskGP(X, Y)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return LogExpectedImprovement(model, Y.max())


def seconds(acquire, t, seeds):
    times = []
    for seed in range(seeds):
        torch.manual_seed(seed)
        data, start = task(t), time.perf_counter()
        optimize_acqf(acquire(*data), BOX, 1, num_restarts=10, raw_samples=512)
        times.append(time.perf_counter() - start)
    return np.median(times)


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
    peer = {50: seconds(stock, 50, 7), 1000: seconds(stock, 1000, 1)}
    rows = {"SingleTaskGP and LogEI": {f"t = {t:,}": f"{s:.3g} s" for t, s in peer.items()}}
    for name, prior in priors.items():
        ours = {
            t: seconds(lambda X, Y: MetaUCB(MetaGP(X, Y, prior)), t, 7) for t in (50, 1000, 10000)
        }
        rows[name] = {
            f"t = {t:,}": f"{ours[t]:.3g} s, {peer[t] / ours[t]:.3g}× faster" for t in peer
        }
        rows[name]["t = 10,000"] = f"{ours[10000]:.3g} s, {ours[10000] / ours[50]:.2g}× its t = 50"
    show("One step", rows)


if __name__ == "__main__":
    main()
