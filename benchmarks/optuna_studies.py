"""Tuning a real model in Optuna, with TPE's own logs as the history.

    python -m benchmarks.optuna_studies [--tasks N] [--seeds 0,1]

A task is to tune scikit-learn's neural network on one public data set, for the least validation
log loss, under the median pruner. Each task is held out in turn, and the history is one TPE study
of each other task. Regret is 0 at the best trial that anything found on the task, and 1 at the
median of random settings, where it is capped.
"""

import argparse
import time
import warnings
from collections import defaultdict
from itertools import islice

import numpy as np
import optuna
from optuna.samplers import GPSampler, RandomSampler, TPESampler
from sklearn.neural_network import MLPClassifier

from benchmarks.common import estimate, show
from benchmarks.data_sets import data_sets, folds
from botorch_metakel import meta_learn
from botorch_metakel.optuna import MetaSampler, read_studies

EPOCHS = 8
PAST_TRIALS = 30
RANDOM_TRIALS = 15
COUNTS = (5, 10, 20)
ENQUEUED = 5


class Objective:
    """It also adds up the time that training takes, so that the rest is the sampler's."""

    def __init__(self, X, y):
        self.split = next(folds(X, y, np.random.default_rng(0)))
        self.training = 0.0

    def __call__(self, trial):
        layers = trial.suggest_int("layers", 1, 3)
        settings = {
            "hidden_layer_sizes": [
                trial.suggest_int(f"units_{i}", 4, 128, log=True) for i in range(layers)
            ],
            "activation": trial.suggest_categorical("activation", ["relu", "tanh", "logistic"]),
            "alpha": trial.suggest_float("alpha", 1e-6, 10, log=True),
            "batch_size": trial.suggest_categorical("batch_size", [32, 64, 128]),
            "learning_rate_init": trial.suggest_float("rate", 1e-4, 1, log=True),
            "solver": trial.suggest_categorical("solver", ["adam", "sgd"]),
        }
        if settings["solver"] == "sgd":
            settings["momentum"] = trial.suggest_float("momentum", 0, 0.99)
        start = time.process_time()
        try:
            return self.train(MLPClassifier(random_state=0, **settings), trial)
        finally:
            self.training += time.process_time() - start

    def train(self, model, trial):
        X, y, held_X, held_y = self.split
        for epoch in range(EPOCHS):
            model.partial_fit(X, y, classes=[0, 1])
            chances = model.predict_proba(held_X)[range(len(held_y)), held_y.astype(int)]
            loss = float(-np.log(chances.clip(1e-15)).mean())
            trial.report(loss, epoch)
            if epoch < EPOCHS - 1 and trial.should_prune():
                raise optuna.TrialPruned
        return loss


def tune(objective, sampler, trials, enqueue=(), pruner=None):
    """The study, and the sampler's CPU seconds a trial."""
    pruner = pruner or optuna.pruners.MedianPruner(n_warmup_steps=2)
    study = optuna.create_study(sampler=sampler, pruner=pruner)
    for params in enqueue:
        study.enqueue_trial(params)
    start = time.process_time() - objective.training
    study.optimize(objective, n_trials=trials, catch=ValueError)  # the weights may diverge
    return study, (time.process_time() - objective.training - start) / trials


def losses(study):
    done = optuna.trial.TrialState.COMPLETE
    return np.array([trial.value if trial.state == done else np.inf for trial in study.trials])


def contenders(history, seed):
    """Each method's sampler, and what it enqueues."""
    prior = meta_learn(read_studies(history), seed=seed, progress=False)
    chosen = np.random.default_rng(seed).permutation(len(history))[:ENQUEUED]
    return {
        "MetaSampler": (MetaSampler(prior, seed), []),
        "TPE": (TPESampler(seed=seed), []),
        "GPSampler": (GPSampler(seed=seed), []),
        "TPE, past bests enqueued": (
            TPESampler(seed=seed),
            [history[s].best_params for s in chosen],
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=24)
    parser.add_argument("--seeds", default="0")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    objectives = [Objective(X, y) for _, X, y in islice(data_sets(), args.tasks)]
    logs = [tune(f, TPESampler(seed=1000 + s), PAST_TRIALS)[0] for s, f in enumerate(objectives)]
    regrets = defaultdict(list)
    seconds = defaultdict(list)
    for s, objective in enumerate(objectives):
        runs = defaultdict(list)
        for seed in map(int, args.seeds.split(",")):
            methods = contenders(logs[:s] + logs[s + 1 :], 100 * seed + s)
            for name, (sampler, enqueue) in methods.items():
                study, spent = tune(objective, sampler, COUNTS[-1], enqueue)
                runs[name].append(np.minimum.accumulate(losses(study)))
                seconds[name].append(spent)
        unpruned = optuna.pruners.NopPruner()
        random = losses(tune(objective, RandomSampler(s), RANDOM_TRIALS, pruner=unpruned)[0])
        best = min(losses(logs[s]).min(), random.min(), np.min(list(runs.values())))
        for name, curves in runs.items():
            regret = ((np.array(curves) - best) / (np.median(random) - best)).clip(max=1)
            regrets[name].append(regret.mean(0)[np.array(COUNTS) - 1])

    rows = {}
    for name, found in regrets.items():
        rows[name] = {
            f"after {t}": estimate(r) for t, r in zip(COUNTS, np.transpose(found), strict=True)
        }
        rows[name]["sampler, s a trial"] = estimate(seconds[name])
    show(f"Regret on {len(objectives)} held-out tasks", rows)


if __name__ == "__main__":
    main()
