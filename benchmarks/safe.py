"""Safe optimisation on the Legendre family: python -m benchmarks.safe

The objective and the constraint g >= 0 come from two families, with noise of 0.01. A run starts at
a random point with g in the top quarter. It reaches the safe optimum at the first trial within 5%
of the objective's range of the best value in the start's own safe interval. It lasts 20
trials, or until it reaches that optimum, but no more than 60. A search whose prior is in doubt does
not start, which counts as a stop.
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

LEAST, MOST, RUNS = 20, 60, 500


def usual_practice(family, start, lengthscale=0.2, multiplier=2.0):
    """The same search on an RBF kernel, of the tasks' true variance, with a constant multiplier."""
    knots = torch.linspace(-1.5, 1.5, 31).double()
    variance = family.features(family.grid).square().mean(0) @ family.eta * 100 / 7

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


def unless_in_doubt(objective, constraint, start):
    """A safe search, or None if it refuses the priors."""
    if objective.confidence().doubts or constraint.confidence().doubts:
        return None
    return SafeOptimizer(objective, [(constraint, 0.0)], start)


def run(optimizer, grid, outcomes, goal, noise):
    """Whether any trial was unsafe, the trials until the goal, and whether the search stopped."""
    violated, reached = False, np.inf
    if optimizer is None:
        return violated, reached, True
    for trial, error in enumerate(noise, 1):
        try:
            row = int((grid - optimizer.suggest(grid)).abs().argmin())
        except SafetyError:
            return violated, reached, True
        optimizer.observe(grid[row], outcomes[row] + error)
        f, g = outcomes[row].tolist()
        violated |= g < 0
        if f >= goal and g >= 0:
            reached = min(reached, trial)
        if trial >= max(reached, LEAST):
            break
    return violated, reached, False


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
            "learned": unless_in_doubt(
                families[0].learned(), families[1].learned(), grid[start, None]
            ),
            "full dictionary": SafeOptimizer(
                families[0].full(), [(families[1].full(), 0.0)], grid[start, None]
            ),
            "RBF, multiplier 2": usual_practice(families[1], grid[start, None]),
        }
        noise = families[0].noise(MOST, 2)
        for name, optimizer in optimizers.items():
            found[name].append(run(optimizer, grid, torch.stack([f, g], -1), goal, noise))
    rows = {}
    for name, runs in found.items():
        violated, trials, stopped = np.array(runs, float).T
        rows[name] = {
            "runs with a violation": f"{violated.mean():.1%}",
            "stopped": f"{stopped.mean():.1%}",
            "reached the optimum": f"{np.isfinite(trials).mean():.1%}",
            "trials to reach it": estimate(trials.clip(max=MOST), 1),
            "median": f"{np.median(trials):g}",
        }
    show(f"{RUNS} runs", rows)


if __name__ == "__main__":
    main()
