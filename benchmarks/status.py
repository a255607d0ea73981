"""Check the chance that `status` gives, by replay: python -m benchmarks.status --help

An episode holds one task out, as in `benchmarks.transfer`, and searches its rows by plates. After
each plate `status` is asked about the next one, which is then run.
"""

import argparse
import warnings
from itertools import islice

import numpy as np
import pandas as pd

from benchmarks.common import load, show
from benchmarks.situations import SITUATIONS, episodes
from botorch_metakel import meta_learn, status, suggest

PLATE = 4
PLATES = 6
BINS = [0, 0.1, 0.3, 0.6, 1.001]


def replay(prior, rows, gains):
    """For each plate after the first and each gain, the chance given, and whether it came true."""
    candidates = rows.drop(columns=prior.objective)
    tried = suggest(prior, None, PLATE, candidates).index
    for _ in range(min(PLATES, len(rows) // PLATE - 1)):
        left = candidates.drop(index=tried)
        plate = suggest(prior, rows.loc[tried], PLATE, left).index
        old, new = (rows.loc[own, prior.objective].max() for own in (tried, plate))
        for gain in gains:
            yield status(prior, rows.loc[tried], gain, PLATE, left).chance, new > old + gain
        tried = tried.append(plate)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tables", nargs="+", help="shipped families, or FILE:COLUMN:max|min")
    add("--gains", default="2,5,10", help="in the outcome's units")
    add("--episodes", type=int, default=12)
    add("--first", type=int, default=12, help="the first episode; those before 12 are for tuning")
    options = parser.parse_args()
    gains = list(map(float, options.gains.split(",")))
    warnings.simplefilter("ignore")
    found = {}
    for family, tasks in map(load, options.tables):
        found[family] = []
        every = episodes(tasks, options.first + options.episodes, SITUATIONS["random"])
        for history, X, y, seed in islice(every, options.first, None):
            prior = meta_learn(history, seed=seed, progress=False)
            rows = prior.space.decode(X).assign(**{prior.objective: y.numpy()})
            found[family] += replay(prior, rows.drop_duplicates(prior.space.names), gains)
    found["pooled"] = [pair for own in found.values() for pair in own]
    table = {}
    for family, own in found.items():
        chances, gained = np.array(own).T
        groups = pd.Series(gained).groupby(pd.cut(chances, BINS, right=False), observed=True)
        table[family] = {
            f"{span.left:.0%} to {span.right:.0%}": f"{part.mean():.0%} of {len(part)}"
            for span, part in groups
        }
    show("How often the next plate gained, by the chance that was given", table)


if __name__ == "__main__":
    main()
