"""Regret on real tables, beside peers and ablations: python -m benchmarks.transfer --help

An episode holds one task out. A method sees 50 random rows of each other task, and then picks rows
of the held-out one. Regret is 0 at its best row and 1 at its median, and is averaged over trials.
"""

import argparse
import time
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks import peers
from benchmarks.common import draw_curves, estimate, figure, save, show
from botorch_metakel import MetaGP, RandomFourierFeatures, meta_learn, read_tasks
from botorch_metakel.datasets import FAMILIES, load_tasks
from botorch_metakel.search import baselines
from botorch_metakel.search.backtesting import with_history
from botorch_metakel.search.campaign import Campaign, Trials


def learned(**options):
    return lambda history, X, seed: with_history(
        meta_learn(history, seed=seed, progress=False, **options), X
    )


def mean_only(history, X, seed):
    mean = meta_learn(history, seed=seed, progress=False).mean()(X)
    return lambda tried, _: peers.untried(mean, tried)


def fourier(history, X, seed):
    unit = history.space.to_unit
    box = [[0.0] * X.shape[1], [1.0] * X.shape[1]]
    prior = meta_learn(
        [(unit(x), y) for x, y in history],
        features=RandomFourierFeatures(box),
        seed=seed,
        progress=False,
    )
    return with_history(prior, unit(X))


METHODS = {
    "ours": learned(),
    "cold": lambda history, X, seed: baselines.cold_start(history.space, X, seed),
    "rgpe": peers.rgpe,
    "multitask": peers.multitask,
    "no-mean": learned(shared_mean=False),
    "mean-only": mean_only,
    "fourier": fourier,
}


def episodes(tasks, count, misleading=None):
    """The history, the candidates and their values, all turned so that more is better."""
    sign = 1 if tasks.maximize else -1
    order = [s for s in np.random.default_rng(0).permutation(len(tasks)) if tasks[s][1].std() > 0]
    for seed in range(count):
        lap, position = divmod(seed, len(order))
        rng, pairs = np.random.default_rng(lap), []
        for s, (X, Y) in enumerate(tasks):
            rows = rng.permutation(len(X))
            if s == order[position]:
                target = X[rows[:1000]], sign * Y[rows[:1000], 0]
            else:
                y = sign * Y[rows[:50]]
                spoiled = {
                    "negated": -y,
                    "shuffled": y[np.random.default_rng([seed, s]).permutation(len(y))],
                }
                pairs.append((X[rows[:50]], spoiled.get(misleading, y)))
        yield replace(tasks, pairs=pairs, names=(), maximize=True), *target, seed


def regret(families, options):
    rows, axes = defaultdict(dict), figure(len(families))
    for ax, (family, tasks) in zip(axes, families.items(), strict=True):
        curves, seconds = defaultdict(list), defaultdict(float)
        for history, X, y, seed in episodes(tasks, options.episodes, options.misleading):
            for name in options.methods.split(","):
                start = time.process_time()
                tried = baselines.play(METHODS[name](history, X, seed), y, options.budget)
                curves[name].append(baselines.regret_curve(y, tried, options.budget))
                seconds[name] += (time.process_time() - start) / options.episodes
            curves["random"].append(baselines.random_search(y, options.budget))
        for name, runs in curves.items():
            rows[name][family] = f"{estimate(np.mean(runs, 1))} ({np.mean(runs, 0)[-1]:.3f})"
            rows[name][f"{family}, CPU s"] = f"{seconds[name]:.1f}"
        draw_curves(ax, curves, title=family, xlabel="trials", ylabel="regret")
    axes[0].legend()
    if options.figure:
        save(axes, options.figure)
    show(
        f"Mean regret over {options.budget} trials (and after the last), "
        f"{options.episodes} episodes",
        rows,
    )


def coverage(families, options):
    rows = {}
    for family, tasks in families.items():
        hits = defaultdict(list)
        for history, X, y, seed in episodes(tasks, options.episodes):
            prior, searched = meta_learn(history, seed=seed, progress=False), []
            for _ in range(min(20, len(y) - 1)):
                searched.append(with_history(prior, X)(searched, y[searched]))
            for t in (5, 10, 20):
                for design, tried in {"searched": searched[:t], "random": list(range(t))}.items():
                    rest = np.setdiff1d(range(len(y)), tried)
                    campaign = Campaign(prior, Trials.finished(X[tried], y[tried]))
                    bands = {
                        "predict": campaign.predict(X[rest])[1:],
                        "MetaGP": prior.confidence().interval(
                            MetaGP(X[tried], y[tried, None], prior), X[rest]
                        ),
                    }
                    for name, (lower, upper) in bands.items():
                        hits[f"{name}, {design}", t].append(
                            ((lower <= y[rest]) & (y[rest] <= upper)).double().mean()
                        )
        rows[family] = {name: [np.mean(hits[name, t]) for t in (5, 10, 20)] for name, _ in hits}
    rows["pooled"] = {
        name: np.mean([row[name] for row in rows.values()], 0) for name in rows[family]
    }
    text = {
        f: {name: " / ".join(f"{v:.2f}" for v in shares) for name, shares in row.items()}
        for f, row in rows.items()
    }
    show("Coverage of nominal 90% intervals after 5 / 10 / 20 results", text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", default=FAMILIES, help="shipped families, or FILE:COLUMN:max|min"
    )
    parser.add_argument(
        "--methods", default="ours,cold,rgpe,multitask", help=f"of {','.join(METHODS)}"
    )
    parser.add_argument("--episodes", type=int, default=36)
    parser.add_argument("--budget", type=int, default=20)
    parser.add_argument("--misleading", choices=["negated", "shuffled"])
    parser.add_argument("--coverage", action="store_true", help="measure the intervals instead")
    parser.add_argument("--figure", help="its name under docs/figures")
    options, families = parser.parse_args(), {}
    for table in options.tables:
        if table in FAMILIES:
            families[table] = load_tasks(table)
        else:
            path, objective, direction = table.rsplit(":", 2)
            families[Path(path).stem] = read_tasks(
                path, objective=objective, maximize=direction == "max"
            )
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    (coverage if options.coverage else regret)(families, options)


if __name__ == "__main__":
    main()
