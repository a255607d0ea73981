"""Tasks that share a sparse structure and no optimum: python -m benchmarks.structure

A task is drawn from a Gaussian process whose kernel is a sum of RBF kernels, each on one or two of
the box's parameters. It has its own offset and scale. The oracle knows that kernel, the noise, the
offset and the scale. Errors follow 30 random results, and regret is that of 20 searched ones.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
import torch

from benchmarks.ablations import PRIORS
from benchmarks.common import estimate, show
from botorch_metakel import MetaPrior, Space, Tasks
from botorch_metakel.search import table_searches
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.table_searches import with_history
from botorch_metakel.trials.trials import Trials

NOISE = 0.1
LENGTHSCALE = 0.3
PAST_ROWS = 50
CANDIDATES = 500
RESULTS = 30
TRIALS = 20
# The box's dimension, and the parameters of each term.
SHAPES = [(8, [[1], [4], [6]]), (16, [[0], [5], [7], [12]]), (10, [[2], [8], [3, 6]])]
METHODS = {**PRIORS, "no-history": lambda history, seed: MetaPrior.from_space(history.space)}


def kernel(X, terms):
    parts = [torch.cdist(X[:, term], X[:, term]) / LENGTHSCALE for term in terms]
    return torch.stack(parts).square().div(-2).exp().mean(0)


def draw(count, width, terms):
    """A task's points, its values, and their noisy results."""
    X = torch.rand(count, width, dtype=torch.float64)
    root = torch.linalg.cholesky(kernel(X, terms) + 1e-8 * torch.eye(count))
    f = root @ torch.randn(count, dtype=torch.float64)
    return X, f, f + NOISE * torch.randn_like(f)


def oracle(K, y):
    """Its predictions from the first results, and the rows of its search."""

    def posterior(rows):
        gain = torch.linalg.solve(K[rows][:, rows] + NOISE**2 * torch.eye(len(rows)), K[rows])
        return y[rows] @ gain, (K.diagonal() - (gain * K[rows]).sum(0)).sqrt()

    tried = [0]
    while len(tried) < TRIALS:
        mean, std = posterior(tried)
        tried.append(int((mean + 2 * std).index_fill(0, torch.tensor(tried), -np.inf).argmax()))
    return posterior(list(range(RESULTS)))[0], tried


def with_prior(prior, X, y):
    """The same under a prior, which meets the task in other units."""
    offset, scale = 5.0, 0.2
    y = offset + scale * y
    (response,) = Campaign(prior, Trials.of(X[:RESULTS], y[:RESULTS])).responses
    return (response.median(X) - offset) / scale, table_searches.play(
        with_history(prior, X), y, TRIALS
    )


def episode(count, seed, methods):
    """Each method's error and regret."""
    torch.manual_seed(seed)
    width, terms = SHAPES[seed % len(SHAPES)]
    X, f, y = draw(CANDIDATES, width, terms)
    past = [draw(PAST_ROWS, width, terms) for _ in range(count)]
    history = Tasks(
        [(points, torch.randn(()) + torch.randn(()).exp() * values) for points, _, values in past],
        space=Space.from_bounds([[0] * width, [1] * width]),
    )
    found = {name: with_prior(METHODS[name](history, seed), X, y) for name in methods}
    for name, (mean, tried) in {"oracle": oracle(kernel(X, terms), y), **found}.items():
        error = (mean - f)[RESULTS:].square().mean().sqrt()
        yield name, float(error), np.mean(table_searches.regret_curve(f, tried, TRIALS, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", default="5,20,100", help="the sizes of the histories")
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--episodes", type=int, default=24)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cells = defaultdict(lambda: defaultdict(list))
    for count in map(int, options.tasks.split(",")):
        for seed in range(options.episodes):
            for name, error, regret in episode(count, seed, options.methods.split(",")):
                cells[name][f"error, {count} tasks"].append(error)
                cells[name][f"regret, {count} tasks"].append(regret)
    rows = {name: {k: estimate(v) for k, v in own.items()} for name, own in cells.items()}
    show("Root mean square error, and mean regret", rows)


if __name__ == "__main__":
    main()
