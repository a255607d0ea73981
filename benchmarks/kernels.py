"""GPyTorch kernels as base kernels: python -m benchmarks.kernels

Each column has a smooth, a rough, a periodic and a linear base kernel, and tasks are drawn from the
sum of three of them. A stock model is fitted to 30 results of a new task, and its error at 500
other points is divided by that of the true kernel. Figures are geometric means over 8 seeds.

The second table has the coverage of certified bands during searches, and the third the memory.
"""

import resource
import time
import warnings
from collections import defaultdict
from multiprocessing import get_context

import numpy as np
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch import kernels
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.common import show
from botorch_metakel import DualMixtureConfidence, MetaGP, MetaLearnedAdditiveKernel, meta_learn

NOISE = 0.1
RESULTS = 30
SEEDS = 8
# Columns, past tasks and their rows.
SIZES = [(8, 20, 40), (4, 6, 25), (16, 40, 60)]


def base_kernels(d):
    return [
        kernel
        for j in range(d)
        for kernel in (
            kernels.RBFKernel(active_dims=[j]).initialize(lengthscale=0.3),
            kernels.MaternKernel(1.5, active_dims=[j]).initialize(lengthscale=0.15),
            kernels.PeriodicKernel(active_dims=[j]).initialize(period_length=0.13, lengthscale=2.0),
            kernels.LinearKernel(active_dims=[j]).initialize(variance=3.0),
        )
    ]


def true_kernel(d):
    eta = torch.zeros(d, 4).double()
    eta[torch.randperm(d)[:3], torch.randperm(4)[:3]] = 1 / 3
    return MetaLearnedAdditiveKernel(base_kernels(d), eta.flatten())


def draw(kernel, n, d):
    X = torch.rand(n, d).double()
    root = torch.linalg.cholesky(kernel(X).to_dense() + 1e-8 * torch.eye(n))
    f = root @ torch.randn(n, 1).double()
    return X, f, f + NOISE * torch.randn_like(f)


def error(task, **modules):
    X, f, Y = task
    model = SingleTaskGP(X[:RESULTS], Y[:RESULTS], **modules)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return (model.posterior(X[RESULTS:]).mean - f[RESULTS:]).square().mean().sqrt().item()


def errors(d, count, rows):
    logs = defaultdict(list)
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        true = true_kernel(d)
        new = draw(true, RESULTS + 500, d)
        tasks = [draw(true, rows, d)[::2] for _ in range(count)]
        box = [[0.0] * d, [1.0] * d]
        start = time.process_time()
        prior = meta_learn(tasks, features=base_kernels(d), progress=False)
        middle = time.process_time()
        default = meta_learn(tasks, bounds=box, progress=False)
        times = (middle - start) / (time.process_time() - middle)
        equal = MetaLearnedAdditiveKernel(base_kernels(d), [1 / (4 * d)] * (4 * d))
        methods = {
            "BoTorch's default": {},
            "equal weights": {"covar_module": kernels.ScaleKernel(equal)},
            "default dictionary": default.modules(),
            "learned weights": prior.modules(),
        }
        best = error(new, covar_module=kernels.ScaleKernel(true))
        for name, modules in methods.items():
            logs[name].append(np.log(error(new, **modules) / best))
        logs["learning time over the default's"].append(np.log(times))
    return {name: f"{np.exp(np.mean(values)):.2f}" for name, values in logs.items()}


def coverage(delta, runs=200, steps=30, norm=2.0):
    """Searches of a grid. Each function is one section of the learned kernel, of exactly norm B."""
    torch.manual_seed(0)
    true = true_kernel(3)
    tasks = [draw(true, 40, 3)[::2] for _ in range(20)]
    stated = {"mode": "certified", "noise_std": NOISE, "norm_bound": 10.0}
    prior = meta_learn(tasks, features=base_kernels(3), **stated)
    grid = torch.rand(runs, 3).double()
    K = prior.kernel()(grid).to_dense()
    functions = norm * K / K.diagonal().sqrt()[:, None]
    X, Y = grid[:0].expand(runs, -1, -1), grid.new_zeros(runs, 0, 1)
    worst = grid.new_zeros(runs)
    for _ in range(steps):
        lower, upper = DualMixtureConfidence(norm, NOISE, delta).interval(MetaGP(X, Y, prior), grid)
        if Y.numel():  # Before any result these functions touch the band.
            worst = worst.maximum(
                ((2 * functions - lower - upper) / (upper - lower)).abs().amax(-1)
            )
        picks = upper.argmax(-1)
        results = functions[range(runs), picks] + NOISE * torch.randn(runs)
        X, Y = torch.cat([X, grid[picks, None]], 1), torch.cat([Y, results[:, None, None]], 1)
    return {
        "searches with a miss": f"{int((worst > 1 + 1e-9).sum())} of {runs}",
        "median of the largest error over the half width": f"{worst.median():.2f}",
    }


def largest(mode):
    """100 kernels and 100 tasks of 100 rows, in a process of its own."""
    torch.manual_seed(0)
    true = true_kernel(25)
    tasks = [draw(true, 100, 25)[::2] for _ in range(100)]
    stated = {"noise_std": NOISE, "norm_bound": 10.0} if mode == "certified" else {}
    start = time.process_time()
    meta_learn(tasks, features=base_kernels(25), mode=mode, progress=False, **stated)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"peak memory": f"{peak:.2f} GB", "time": f"{time.process_time() - start:.0f} s"}


def main():
    warnings.simplefilter("ignore")
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        memory = {mode: pool.apply(largest, [mode]) for mode in ("adaptive", "certified")}
    rows = {f"{d} columns, {m} tasks of {n}": errors(d, m, n) for d, m, n in SIZES}
    show("Error over the true kernel's", rows)
    show("Certified bands", {f"delta = {delta}": coverage(delta) for delta in (0.1, 0.5)})
    show("100 kernels, and 100 tasks of 100 rows", memory)


if __name__ == "__main__":
    main()
