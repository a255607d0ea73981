"""Regret on real tables, beside peers and ablations: python -m benchmarks.transfer --help

An episode holds one task out. A method sees a history made from the others, and then picks rows of
the held-out one. Regret is 0 at its best row and 1 at its median, and is averaged over trials.
"""

import argparse
import time
import warnings
from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks import peers
from benchmarks.ablations import PRIORS, learned
from benchmarks.common import draw_curves, estimate, figure, legend_below, load, save, show
from benchmarks.situations import SITUATIONS, episodes
from botorch_metakel import MetaGP, MetaPrior, meta_learn
from botorch_metakel.search import table_searches
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.table_searches import with_history
from botorch_metakel.trials.trials import Trials

# Coverage is measured after these numbers of results.
COUNTS = (5, 10, 20)


def ours(history, X, seed, learn=learned):
    return with_history(learn(history, seed), X)


def mean_only(history, X, seed):
    mean = meta_learn(history, seed=seed, progress=False).mean()(X)
    return lambda tried, _, q: peers.untried(mean, tried, q)


METHODS = {
    **{name: partial(ours, learn=learn) for name, learn in PRIORS.items()},
    "cold": lambda history, X, seed: table_searches.cold_start(history.space, X, seed),
    "past-bests": peers.past_bests,
    "portfolio": peers.portfolio,
    "rgpe": peers.rgpe,
    "multitask": peers.multitask,
    "no-history": lambda history, X, seed: with_history(MetaPrior.from_space(history.space), X),
    "no-pruned": lambda history, X, seed: ours(replace(history, bad=()), X, seed),
    "no-dates": lambda history, X, seed: ours(replace(history, times=()), X, seed),
    "mean-only": mean_only,
}


def over_ours(theirs, ours):
    """The geometric mean over families of the ratio of mean regrets, and its standard error.

    Each argument has, for each family, the mean regrets of the same episodes.
    """
    theirs, ours = np.array(theirs), np.array(ours)
    ratio = np.exp(np.log(theirs.mean(1) / ours.mean(1)).mean())
    # By the delta method, each episode moves its family's log ratio by this much.
    influence = theirs / theirs.mean(1, keepdims=True) - ours / ours.mean(1, keepdims=True)
    error = np.sqrt(influence.var(1, ddof=1).mean() / influence.size)
    return f"{ratio:.2f} ± {ratio * error:.2f}"


def regret(families, name, options):
    situation = SITUATIONS[name]
    budget = options.budget
    q = situation.q
    rows = defaultdict(dict)
    means = defaultdict(list)
    axes = figure(len(families))
    for ax, (family, tasks) in zip(axes, families.items(), strict=True):
        curves = defaultdict(list)
        seconds = defaultdict(float)
        for history, X, y, seed in episodes(tasks, options.episodes, situation):
            for method in options.methods.split(","):
                start = time.process_time()
                tried = table_searches.play(METHODS[method](history, X, seed), y, budget, q)
                seconds[method] += (time.process_time() - start) / options.episodes
                curves[method].append(table_searches.regret_curve(y, tried, budget, q))
            curves["random"].append(table_searches.random_search(y, budget, q))
        for method, runs in curves.items():
            rows[method][family] = f"{estimate(np.mean(runs, 1))} ({np.mean(runs, 0)[-1]:.3f})"
            rows[method][f"{family}, CPU s"] = f"{seconds[method]:.1f}"
            means[method].append(np.mean(runs, 1))
        draw_curves(ax, curves, title=family, xlabel="trials", ylabel="regret")
    for method in rows if "ours" in rows else []:
        rows[method]["over ours"] = over_ours(means[method], means["ours"])
    legend_below(axes)
    if options.figure:
        save(axes, options.figure)
    show(f"{name}: mean regret over {budget} trials (and after the last)", rows)


def shares_inside(prior, X, y):
    """For each model, design and count, the share of untried rows in nominal 90% intervals."""
    searched = table_searches.play(with_history(prior, X), y, min(COUNTS[-1], len(y) - 1))
    for design, order in {"searched": searched, "random": list(range(len(y) - 1))}.items():
        for t in COUNTS:
            tried = order[:t]
            rest = np.setdiff1d(range(len(y)), tried)
            found = Campaign(prior, Trials.of(X[tried], y[tried])).responses[0].predict(X[rest])
            raw = prior.confidence().interval(MetaGP(X[tried], y[tried, None], prior), X[rest])
            bands = {"predict": (found.lower, found.upper), "MetaGP": raw}
            for model, (lower, upper) in bands.items():
                inside = (lower <= y[rest]) & (y[rest] <= upper)
                yield f"{model}, {design}", t, float(inside.double().mean())


def coverage(families, name, options):
    shares = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for family, tasks in families.items():
        for history, X, y, seed in episodes(tasks, options.episodes, SITUATIONS[name]):
            prior = meta_learn(history, seed=seed, progress=False)
            for column, t, share in shares_inside(prior, X, y):
                shares[family][column][t].append(share)
                shares["pooled"][column][t].append(share)
    rows = {
        family: {
            column: " / ".join(f"{np.mean(by_count[t]):.2f}" for t in COUNTS)
            for column, by_count in shares[family].items()
        }
        for family in [*families, "pooled"]
    }
    show(f"{name}: coverage of nominal 90% intervals after 5 / 10 / 20 results", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "tables",
        nargs="*",
        default=["glmnet", "tree"],
        help="shipped families, or FILE:COLUMN:max|min",
    )
    add("--methods", default="ours,cold,past-bests", help=f"of {','.join(METHODS)}")
    add("--situations", default="random", help=f"of {','.join(SITUATIONS)}")
    add("--episodes", type=int, default=36)
    add("--budget", type=int, default=20)
    add("--coverage", action="store_true", help="measure the intervals instead")
    add("--figure", help="its name under docs/figures")
    options = parser.parse_args()
    families = dict(map(load, options.tables))
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    measure = coverage if options.coverage else regret
    for name in options.situations.split(","):
        measure(families, name, options)


if __name__ == "__main__":
    main()
