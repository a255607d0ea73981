"""Tune LightGBM for real with the shipped history, on data sets that it does not hold.

python -m benchmarks.lightgbm_studies
"""

import time
import warnings
from dataclasses import replace

import numpy as np
import optuna
import pandas as pd
from flaml.default import suggest_hyperparams

from benchmarks.boosting import FIXED, unseen_problems
from benchmarks.common import estimate, show
from botorch_metakel import meta_learn
from botorch_metakel.datasets import load_space, load_tasks
from botorch_metakel.optuna import MetaSampler

TPE_TRIALS = 30
OUR_TRIALS = 10


def ask(trial, parameter):
    low, high = parameter.bounds
    if parameter.type == "int":
        return trial.suggest_int(parameter.name, int(low), int(high), log=parameter.log)
    return trial.suggest_float(parameter.name, low, high, log=parameter.log)


def tune(problem, sampler, goes_on, start=0.0):
    """The best loss after each trial, indexed by the CPU time so far, the sampler's included."""
    study = optuna.create_study(sampler=sampler)
    began = time.process_time() - start
    best = {}
    while not best or goes_on(pd.Series(best)):
        trial = study.ask()
        run = problem.run({p.name: ask(trial, p) for p in load_space("lightgbm")})
        # The cost is CPU time here, since the machine has other work. It includes the sampler's.
        now = time.process_time() - began
        trial.set_user_attr("seconds", now - max(best, default=start))
        study.tell(trial, run.loss)
        best[now] = study.best_value
    return pd.Series(best)


def zero_shot(problem):
    task = "classification" if problem.is_binary else "regression"
    return problem.run({**suggest_hyperparams(task, problem.X, problem.y, "lgbm")[0], **FIXED})


def compare(problem, prior, learning_time, seed):
    """Each method's loss in percent above TPE's last, and its share of TPE's CPU time."""
    tpe = tune(problem, optuna.samplers.TPESampler(seed=seed), lambda best: len(best) < TPE_TRIALS)
    total, goal = tpe.index[-1], tpe.iloc[-1]
    sampler = MetaSampler(replace(prior, costs=None), seed)
    blind = tune(problem, sampler, lambda best: len(best) < OUR_TRIALS, learning_time)

    def is_behind(best):
        return best.iloc[-1] > goal and best.index[-1] < total

    priced = tune(problem, MetaSampler(prior, seed), is_behind, learning_time)
    runs = {
        "LightGBM's defaults": problem.run({}),
        "FLAML's zero-shot defaults": zero_shot(problem),
        "ours, first trial": (blind.iloc[0], blind.index[0]),
        "ours with costs, first trial": (priced.iloc[0], priced.index[0]),
        "ours, 10 trials": (blind.iloc[-1], blind.index[-1]),
        "TPE, 10 trials": (tpe.iloc[9], tpe.index[9]),
        "TPE, 20 trials": (tpe.iloc[19], tpe.index[19]),
        "ours with costs, until it is level with TPE's 30": (priced.iloc[-1], priced.index[-1]),
    }
    return {name: (100 * (loss / goal - 1), spent / total) for name, (loss, spent) in runs.items()}


def main():
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    start = time.process_time()
    prior = meta_learn(load_tasks("lightgbm"), progress=False)
    learning_time = time.process_time() - start
    found = []
    for seed, problem in enumerate(unseen_problems()):
        found.append(compare(problem, prior, learning_time, seed))
        print(problem.name, np.round(list(found[-1].values()), 2).tolist(), flush=True)
    rows = {}
    for name in found[0]:
        losses, shares = np.array([own[name] for own in found]).T
        rows[name] = {
            "loss above TPE's after 30, in %": estimate(losses, 2),
            "median": f"{np.median(losses):.2f}",
            "at or below it": f"{(losses <= 0).sum()} of {len(losses)}",
            "share of its CPU time": estimate(shares, 2),
        }
    show(f"Learning the prior took {learning_time:.1f} s, and counts in each of our rows", rows)
    leads = [own["TPE, 20 trials"][0] - own["ours, 10 trials"][0] for own in found]
    print(f"Our lead after 10 trials over TPE after 20: {estimate(leads, 2)} points")


if __name__ == "__main__":
    main()
