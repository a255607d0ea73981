"""How often a campaign is told that its results surprise: python -m benchmarks.surprises --help

An episode holds one task out, as in `benchmarks.transfer`, and `suggest` searches it. It counts if
any of its steps gives an `AssumptionWarning`. For a slip, one of its final results is multiplied by
ten, and it counts if that row is named.
"""

import argparse
import warnings

import numpy as np

from benchmarks.common import load, show
from benchmarks.situations import SITUATIONS, episodes
from botorch_metakel import AssumptionWarning, meta_learn, suggest
from botorch_metakel.notes import collected

TRIALS = 20


def surprises_in(prior, results, candidates):
    """The next row, and the texts of the warnings that came with it."""
    with collected() as remarks:
        (row,) = suggest(prior, results, 1, candidates).index
    return row, [remark.text for remark in remarks if remark.category is AssumptionWarning]


def campaign(history, X, y, seed):
    """Whether the search was warned, and whether a slip would have been named."""
    prior = meta_learn(history, seed=seed, progress=False)
    candidates = history.space.decode(X)
    table = candidates.assign(**{history.objective: y.numpy()})
    tried = []
    warned = False
    while len(tried) < TRIALS:
        row, texts = surprises_in(prior, table.loc[tried], candidates.drop(index=tried))
        tried.append(row)
        warned |= bool(texts)
    slipped = np.random.default_rng(seed).choice(tried)
    table.loc[slipped, history.objective] *= 10
    _, texts = surprises_in(prior, table.loc[tried], candidates)
    return warned, any(f"row {slipped} " in text for text in texts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", default=["glmnet", "tree"], help="or FILE:COLUMN:max|min")
    add("--episodes", type=int, default=36)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = {}
    for family, tasks in map(load, options.tables):
        shares = {
            name: np.mean(
                [campaign(*e) for e in episodes(tasks, options.episodes, SITUATIONS[name])], 0
            )
            for name in ("random", "reversed")
        }
        rows[family] = {
            "warned": f"{shares['random'][0]:.2f}",
            "slip named": f"{shares['random'][1]:.2f}",
            "warned, reversed history": f"{shares['reversed'][0]:.2f}",
        }
    show(f"Shares of {options.episodes} campaigns", rows)


if __name__ == "__main__":
    main()
