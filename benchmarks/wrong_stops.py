"""How often a certified stop is too early: python -m benchmarks.wrong_stops --help

Each split holds a few tasks out at random, and certifies a rule on the others. The held-out ones
are searched as a user would, until the rule says stop or no stop can be wrong any more. Searches
that share a rule are not independent, so the standard error is that of the splits' means.
"""

import argparse
import warnings

import numpy as np

from benchmarks.common import estimate, load
from botorch_metakel import certify_stopping, suggest


def stops_too_early(rule, table, good):
    """Whether the rule stops a search of a table before it has tried one of its `good` rows."""
    candidates = table.drop(columns=rule.prior.objective)
    tried = []
    while not good[tried].any():
        if rule.should_stop(table.loc[tried], candidates):
            return True
        tried += list(suggest(rule.prior, table.loc[tried], 1, candidates.drop(index=tried)).index)
    return False


def one_split(tasks, tolerance, held_out, seed):
    """The share of wrong stops among the held-out tasks."""
    order = np.random.default_rng(seed).permutation(len(tasks)).tolist()
    rule = certify_stopping(tasks.select(order[held_out:]), tolerance, seed=seed, progress=False)
    wrong = []
    for X, Y in tasks.select(order[:held_out]):
        table = tasks.space.decode(X).assign(**{tasks.objective: Y[:, 0].numpy()})
        gains = (Y if tasks.maximize else -Y)[:, 0].numpy()
        wrong.append(stops_too_early(rule, table, gains.max() - gains <= tolerance))
    return np.mean(wrong)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("table", nargs="?", default="glmnet", help="a shipped family, or FILE:COLUMN:max|min")
    add("--tolerance", type=float, default=0.01)
    add("--splits", type=int, default=200)
    add("--held-out", type=int, default=6)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    _, tasks = load(options.table)
    shares = []
    for seed in range(options.splits):
        shares.append(one_split(tasks, options.tolerance, options.held_out, seed))
        if len(shares) % 10 == 0:
            print(f"{len(shares)} splits: {estimate(shares)} at delta = 0.1", flush=True)


if __name__ == "__main__":
    main()
