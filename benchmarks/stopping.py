"""Certified stops on held-out tasks: python -m benchmarks.stopping --help

The tasks are dealt into folds. Each fold is searched until a rule that was certified on the other
folds says stop.
"""

import argparse
import warnings

import numpy as np

from benchmarks.common import estimate, load, show
from botorch_metakel import certify_stopping, suggest


def search(rule, table, q):
    """The rows that were tried by the time of the stop."""
    candidates = table.drop(columns=rule.prior.objective)
    results = table[:0]
    while not rule.should_stop(results, candidates):
        left = candidates.drop(index=results.index)
        picks = suggest(rule.prior, results, min(q, len(left)), left).index
        results = table.loc[[*results.index, *picks]]
    return results


def measure(tasks, options):
    trials, wrong, budgets = [], [], []
    sign = 1 if tasks.maximize else -1
    rng = np.random.default_rng(0)
    for _ in range(options.repeats):
        order = rng.permutation(len(tasks))
        for fold in np.array_split(order, options.folds):
            past = tasks.select(np.setdiff1d(order, fold).tolist())
            seed = int(rng.integers(2**31))
            rule = certify_stopping(past, options.tolerance, seed=seed, q=options.q, progress=False)
            budgets.append(rule.fixed_budget or np.inf)
            for X, Y in tasks.select(fold.tolist()):
                table = tasks.space.decode(X).assign(**{tasks.objective: Y[:, 0].numpy()})
                found = search(rule, table, options.q)[tasks.objective]
                trials.append(len(found))
                wrong.append((sign * Y).max() - (sign * found).max() > options.tolerance)
    return {
        "rows": len(tasks[0][0]),
        "searches": len(trials),
        "wrong stops": estimate(wrong),
        "median stop": np.median(trials),
        "mean stop": estimate(trials, 1),
        "median fixed budget": np.median(budgets),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "tables",
        nargs="*",
        default=["glmnet", "tree"],
        help="shipped families, or FILE:COLUMN:max|min",
    )
    add("--tolerance", type=float, default=0.01)
    add("-q", type=int, default=1)
    add("--folds", type=int, default=6)
    add("--repeats", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = {name: measure(tasks, options) for name, tasks in map(load, options.tables)}
    show(f"Stops within {options.tolerance} of the best row, at delta = 0.1", rows)


if __name__ == "__main__":
    main()
