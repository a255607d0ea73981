"""How the work grows with its size, as ratios of CPU time: python -m benchmarks.cliffs"""

import logging
import time
import warnings

import optuna

from benchmarks.waiting import cpu, show_ratios
from botorch_metakel import Space, meta_learn, read_tasks, suggest
from botorch_metakel.optuna import MetaSampler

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


def objective(trial):
    for name in FLOATS:
        trial.suggest_float(name, 0, 1)
    trial.suggest_int("n", 1, 20)
    trial.suggest_categorical("kind", ["x", "y", "z"])
    return loss(trial.params)


def trial_time(sampler):
    """The mean of trials 31 to 40."""
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=29)
    study.sampler = sampler
    study.optimize(objective, n_trials=1)
    start = time.process_time()
    study.optimize(objective, n_trials=10)
    return (time.process_time() - start) / 10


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
    pairs = {
        "A `MetaSampler` trial, over `GPSampler`'s": (
            trial_time(MetaSampler(priors[0], seed=0)),
            trial_time(optuna.samplers.GPSampler(seed=0)),
        ),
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
