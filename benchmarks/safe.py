"""Safe optimisation on the Legendre family: python -m benchmarks.safe

The objective and the constraint g >= 0 come from two families, with noise of 0.01. A run starts at
a random point with g in the top quarter. It reaches the safe optimum at the first trial within 5%
of the objective's range of the best value in the start's own safe interval.
"""

import warnings
from collections import defaultdict

import numpy as np
import torch

from benchmarks.common import estimate, show
from benchmarks.legendre import Family
from botorch_metakel import CallableFeatures, MetaPrior, ScaledConfidence
from botorch_metakel.outcomes import Outcomes
from botorch_metakel.safe import SafeOptimizer, SafetyError

BUDGET, RUNS = 20, 500


def usual_practice(family, start, lengthscale=0.2, multiplier=2.0):
    """The same search on an RBF kernel, of the tasks' true variance, with a constant multiplier."""
    knots, variance = (
        torch.linspace(-1.5, 1.5, 31).double(),
        family.features(family.grid).square().mean(0) @ family.eta * 100 / 7,
    )

    def bumps(X):  # their products sum to the RBF kernel
        return (-(((X - knots) / lengthscale) ** 2)).exp() * (
            0.1 / lengthscale * (2 / np.pi) ** 0.5
        ) ** 0.5

    prior = MetaPrior.from_weights(
        CallableFeatures(bumps, [31], bounds=family.features.bounds),
        [1.0],
        0.01,
        float(31 * variance) ** 0.5,
    )
    optimizer = SafeOptimizer(prior, [(prior, 0.0)], start)
    optimizer.outcomes = Outcomes([prior] * 2, [ScaledConfidence(multiplier)] * 2, start)
    return optimizer


def main():
    warnings.simplefilter("ignore")
    found = defaultdict(list)
    for seed in range(RUNS):
        families = Family(seed), Family(RUNS + seed)
        (f, g), grid = (family.new_task() for family in families), families[0].grid
        start = int(families[0].rng.choice((g >= g.quantile(0.75)).nonzero()[:, 0]))
        region = (g < 0).cumsum(0)
        goal = f[(region == region[start]) & (g >= 0)].max() - 0.05 * (f.max() - f.min())
        optimizers = {
            "learned": SafeOptimizer(
                families[0].learned(), [(families[1].learned(), 0.0)], grid[start, None]
            ),
            "full dictionary": SafeOptimizer(
                families[0].full(), [(families[1].full(), 0.0)], grid[start, None]
            ),
            "RBF, multiplier 2": usual_practice(families[1], grid[start, None]),
        }
        noise = families[0].noise(BUDGET, 2)
        for name, optimizer in optimizers.items():
            tried = []
            try:
                for error in noise:
                    tried.append(int((grid - optimizer.suggest(grid)).abs().argmin()))
                    optimizer.observe(grid[tried[-1]], torch.stack([f, g])[:, tried[-1]] + error)
            except SafetyError:
                pass
            reached = ((f[tried] >= goal) & (g[tried] >= 0)).nonzero()
            found[name].append(
                (
                    (g[tried] < 0).any(),
                    len(reached) > 0,
                    int(reached[0]) + 1 if len(reached) else BUDGET,
                    len(tried) < BUDGET,
                )
            )
    columns = [
        "runs with a violation",
        "reached the optimum",
        f"trials to reach it (at most {BUDGET})",
        "stopped",
    ]
    rows = {
        name: dict(zip(columns, map(estimate, np.array(runs, float).T), strict=True))
        for name, runs in found.items()
    }
    show(f"{RUNS} runs of {BUDGET} trials", rows)


if __name__ == "__main__":
    main()
