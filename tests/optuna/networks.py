"""Studies that tune a pretended network, with a conditional space."""

import math
from itertools import combinations

import optuna

from botorch_metakel.optuna import MetaSampler


def loss(trial, shift=0.0):
    """Least, at zero, with two layers of which the second is wide, no norm, and lr near 0.01."""
    total = (math.log10(trial.suggest_float("lr", 1e-5, 1, log=True)) + 2 - shift) ** 2 / 4
    total += 0.5 * (trial.suggest_categorical("norm", ["batch", None]) is not None)
    layers = trial.suggest_int("layers", 1, 3)
    units = [trial.suggest_int(f"units_{i}", 8, 64, step=8) for i in range(layers)]
    return total + 0.3 * abs(layers - 2) + (0.3 if layers < 2 else 0.3 * (64 - units[1]) / 56)


def past(objective=loss, count=4, trials=30, **options):
    studies = []
    for s in range(count):
        sampler = optuna.samplers.RandomSampler(s)
        studies.append(optuna.create_study(study_name=f"s{s}", sampler=sampler, **options))
        studies[-1].optimize(lambda trial, s=s: objective(trial, s / 10 - 0.15), n_trials=trials)
    return studies


def tune(prior, objective, trials, seed=0, **options):
    study = optuna.create_study(sampler=MetaSampler(prior, seed), **options)
    study.optimize(objective, n_trials=trials)
    return study


def apart(trials):
    def same(a, b):
        close = abs(math.log(a["lr"] / b["lr"])) < 0.1
        return close and {**a, "lr": 0} == {**b, "lr": 0}

    return not any(same(a.params, b.params) for a, b in combinations(trials, 2))
