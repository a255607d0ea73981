"""How the work grows with its size, as ratios of CPU time: python -m benchmarks.cliffs"""

import logging
import time
import warnings
from functools import partial

import numpy as np
import optuna

from benchmarks.waiting import cpu, show_ratios
from botorch_metakel import Space, meta_learn, read_tasks, suggest
from botorch_metakel.optuna import MetaSampler, read_studies

FLOATS = "abcd"
SPACE = Space.from_dicts(
    [
        *({"name": name, "type": "float", "bounds": [0, 1]} for name in FLOATS),
        {"name": "n", "type": "int", "bounds": [1, 20]},
        {"name": "kind", "type": "categorical", "choices": ["x", "y", "z"]},
    ]
)


def loss(row, shift=0.0):
    bowl = sum((row[name] - 0.2 * k - shift) ** 2 for k, name in enumerate(FLOATS))
    return bowl + (row["n"] - 7) ** 2 / 200 + 0.2 * (row["kind"] != "y")


def measured(count, seed, outcomes):
    rows = SPACE.decode(SPACE.sample(count, seed))
    return rows.assign(**{f"y{j}": loss(rows, 0.01 * seed + j / 10) for j in range(outcomes)})


def objective(trial, shift=0.0):
    row = {name: trial.suggest_float(name, 0, 1) for name in "ab"}
    row |= {name: -np.log10(trial.suggest_float(name, 1e-4, 1, log=True)) / 4 for name in "cd"}
    row["n"] = trial.suggest_int("n", 1, 20)
    row["kind"] = trial.suggest_categorical("kind", ["x", "y", "z"])
    return loss(row, shift)


def random_study(seed):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    study.optimize(partial(objective, shift=0.01 * seed), n_trials=30)
    return study


def trial_time(sampler):
    """The mean of ten trials, after 30 random ones and one to warm up."""
    study = random_study(0)
    study.sampler = sampler
    study.optimize(objective, n_trials=1)
    start = time.process_time()
    study.optimize(objective, n_trials=10)
    return (time.process_time() - start) / 10


def four_suggestions(width, choices=3, rules=0):
    """Their time where five parameters matter. Half are floats, and the rest integers or labels."""
    kinds = [
        {"type": "float", "bounds": [0, 1]},
        {"type": "float", "bounds": [0, 1]},
        {"type": "int", "bounds": [1, 20]},
        {"type": "categorical", "choices": ["x", "y", "z"]},
    ]
    entries = [{"name": f"x{j}", **kinds[j % 4]} for j in range(width)]
    entries[3]["choices"] = [f"label {i}" for i in range(choices)]
    space = Space.from_dicts(entries)

    def table(count, seed):
        X = space.sample(count, seed)
        gaps = space.to_unit(X)[:, :5] - 0.3 - 0.02 * seed
        noise = 0.02 * np.random.default_rng(seed).normal(size=count)
        return space.decode(X).assign(y=noise - gaps.square().sum(-1).numpy())

    tasks = read_tasks([table(50, seed) for seed in range(6)], objective="y", space=space)
    prior = meta_learn(tasks, progress=False)
    floats = [p.name for p in space if p.type == "float"]
    rng = np.random.default_rng(0)
    where = [" + ".join(rng.choice(floats, 3, replace=False)) + " <= 2.4" for _ in range(rules)]
    return cpu(lambda: suggest(prior, table(10, 9), 4, where=where), repeats=1)


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    names = [f"y{j}" for j in range(12)]
    tables = [measured(40, seed, len(names)) for seed in range(8)]
    priors = meta_learn(read_tasks(tables, objective=names, maximize=[False] * 12, space=SPACE))
    results = measured(10, 9, len(names))
    rows = SPACE.decode(SPACE.sample(1_000_000, 10))

    def among(count, q):
        return cpu(lambda: suggest(priors[0], results, q, rows[:count]), repeats=1)

    def outcomes(count):
        return cpu(lambda: suggest(priors[:count], results, 4), repeats=1)

    one_outcome = outcomes(1)
    studies = [random_study(seed) for seed in range(1, 9)]
    # An export has no ranges, so this prior must be carried to the study's.
    exported = read_tasks([study.trials_dataframe() for study in studies], maximize=False)
    peer = trial_time(optuna.samplers.GPSampler(seed=0))
    narrow = four_suggestions(20)
    pairs = {
        "A `MetaSampler` trial, over `GPSampler`'s": (
            trial_time(MetaSampler(meta_learn(read_studies(studies)), seed=0)),
            peer,
        ),
        "The same, where the history had other ranges": (
            trial_time(MetaSampler(meta_learn(exported), seed=0)),
            peer,
        ),
        "Four suggestions for 200 parameters, over 20": (four_suggestions(200), narrow),
        "With a label of 1,000 choices, over three": (four_suggestions(20, choices=1000), narrow),
        "Under 100 linear rules, over none": (four_suggestions(20, rules=100), narrow),
        "A plate of 48 among 40,000 candidates, over 20,000": (
            among(40_000, 48),
            among(20_000, 48),
        ),
        "Four of a million candidates, over one": (among(len(rows), 4), among(len(rows), 1)),
        "Four suggestions for six outcomes, over one outcome": (outcomes(6), one_outcome),
        "The same for twelve": (outcomes(12), one_outcome),
    }
    show_ratios(pairs)


if __name__ == "__main__":
    main()
