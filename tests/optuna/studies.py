"""Small studies for the tests to learn from."""

import optuna

from botorch_metakel import meta_learn
from botorch_metakel.optuna import MetaSampler, read_studies

optuna.logging.set_verbosity(optuna.logging.ERROR)


def study_of(objective, name=None, trials=15, seed=0, **options):
    sampler = optuna.samplers.RandomSampler(seed)
    study = optuna.create_study(study_name=name, sampler=sampler, **options)
    study.optimize(objective, n_trials=trials)
    return study


def studies_of(objective, count=3, prefix="gb", **options):
    return [study_of(objective, f"{prefix}-{s}", seed=s, **options) for s in range(count)]


def sampler_after(objective):
    return MetaSampler(meta_learn(read_studies(studies_of(objective, 4, trials=25))), seed=0)


def run(sampler, objective, trials, **options):
    study = optuna.create_study(sampler=sampler, **options)
    study.optimize(objective, n_trials=trials)
    return study


def bowl(trial):
    x = trial.suggest_float("x", 0, 1)
    z = trial.suggest_float("z", 0, 1)
    return (x - 0.7) ** 2 + (z - 0.2) ** 2
