"""What Optuna's pruners add to a search with a history, on the shipped LightGBM table.

A held-out task is searched among its rows, until it has spent ten of its average runs. A row is
run again for its curve. A pruned run costs the share of its rounds that it had.

    python -m benchmarks.pruners
"""

import warnings
from functools import cache

import numpy as np
import optuna
import pandas as pd
from optuna.pruners import MedianPruner, NopPruner, SuccessiveHalvingPruner

from benchmarks.boosting import past_problems
from benchmarks.common import estimate, show
from botorch_metakel import meta_learn, suggest
from botorch_metakel.datasets import load_table, load_tasks
from botorch_metakel.search.table_searches import regrets

BUDGET = 10
FOLDS = 6
# A run reports its loss after this many rounds at a time.
STRIDE = 10
PRUNERS = {"none": NopPruner, "median": MedianPruner, "halving": SuccessiveHalvingPruner}


def rounds_run(trial, curve):
    """How many rounds a run has before its pruner stops it."""
    for rounds in range(STRIDE, len(curve), STRIDE):
        trial.report(curve[rounds - 1], rounds // STRIDE)
        if trial.should_prune():
            return rounds
    return len(curve)


def search(prior, rows, curve_of, pruner):
    """The regret at the budget's end, and whether each would-be best was stopped."""
    study = optuna.create_study(pruner=pruner, sampler=optuna.samplers.RandomSampler())
    candidates = rows[prior.space.names]
    regret = regrets(-rows["loss"].to_numpy())
    results = rows[:0]
    left = BUDGET * rows["seconds"].mean()
    best = 1.0
    stopped = []
    while len(results) < len(rows):
        (row,) = suggest(prior, results, 1, candidates.drop(index=results.index)).index
        curve = curve_of(row)
        trial = study.ask()
        share = rounds_run(trial, curve) / len(curve)
        result = rows.loc[[row]].assign(seconds=share * rows["seconds"][row])
        results = pd.concat([results, result if share == 1 else result.assign(loss="pruned")])
        if (left := left - result["seconds"][row]) < 0:
            break
        if regret[row] < best:
            stopped.append(share < 1)
        if share < 1:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            best = min(best, regret[row])
            study.tell(trial, curve[-1])
    return best, stopped


def main():
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tasks = load_tasks("lightgbm", costs=False)
    table = load_table("lightgbm")
    problems = {problem.name: problem for problem in past_problems()}
    found = {name: [] for name in PRUNERS}
    for fold in range(FOLDS):
        prior = meta_learn(tasks.select([s for s in range(len(tasks)) if s % FOLDS != fold]))
        for task in tasks.names[fold::FOLDS]:
            rows = table[table["task"] == task].reset_index()
            rows = rows[[*prior.space.names, "loss", "seconds"]]
            settings = rows[prior.space.names].to_dict("records")
            curve_of = cache(lambda row: problems[task].curve(settings[row]))
            for name, pruner in PRUNERS.items():
                found[name].append(search(prior, rows, curve_of, pruner()))
    plain = np.array([best for best, _ in found["none"]])
    rows = {
        name: {
            "regret": estimate([best for best, _ in runs]),
            "above that without a pruner": estimate([best for best, _ in runs] - plain),
            "would-be bests stopped": f"{np.mean([s for _, own in runs for s in own]):.0%}",
        }
        for name, runs in found.items()
    }
    show(f"{len(plain)} held-out tasks", rows)


if __name__ == "__main__":
    main()
