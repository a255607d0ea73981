"""Two outcomes on a real table: the share of its hypervolume that a few trials find.

python -m benchmarks.fronts FILE OUTCOME:min OUTCOME:max [--episodes N] [--first SEED]

The table has a column `task`, the two outcomes, and parameters in all its other columns.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import torch
from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf_discrete
from botorch.utils.multi_objective.box_decompositions import DominatedPartitioning
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.common import estimate, show
from botorch_metakel import meta_learn, read_tasks, suggest
from botorch_metakel.search.table_searches import one_hot

PAST_ROWS = 50
TRIALS = 8
BATCH = 2


def ours(histories, target, merits, seed):
    priors = meta_learn(histories, seed=seed, progress=False)
    tried = []
    while len(tried) < TRIALS:
        untried = target.drop(index=tried)[histories[0].space.names]
        tried += suggest(priors, target.loc[tried], BATCH, untried).index.tolist()
    return tried


def cold(histories, target, merits, seed):
    """BoTorch's defaults after one random batch. It is told the true reference point."""
    space = histories[0].space
    X = one_hot(space, space.encode(target))
    tried = random(histories, target, merits, seed)[:BATCH]
    torch.manual_seed(seed)
    while len(tried) < TRIALS:
        model = SingleTaskGP(X[tried], merits[tried])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        acquisition = qLogNoisyExpectedHypervolumeImprovement(
            model, merits.quantile(0.5, dim=0), X[tried], prune_baseline=True
        )
        untried = np.setdiff1d(range(len(X)), tried)
        points, _ = optimize_acqf_discrete(acquisition, BATCH, X[untried])
        tried += untried[torch.cdist(points, X[untried]).argmin(-1).numpy()].tolist()
    return tried


def random(histories, target, merits, seed):
    return np.random.default_rng(seed).permutation(len(target))[:TRIALS].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("outcomes", nargs=2)
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--methods", default="ours,cold,random")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    names, directions = zip(*(outcome.split(":") for outcome in args.outcomes), strict=True)
    goals = {"objective": list(names), "maximize": [d == "max" for d in directions]}
    signs = np.where(goals["maximize"], 1.0, -1.0)
    table = pd.read_csv(args.table, keep_default_na=False, na_values=[""])
    parameters = [column for column in table if column not in ("task", *names)]
    space = read_tasks(table, parameters=parameters, **goals)[0].space
    tasks = np.random.default_rng(0).permutation(table.task.unique())

    methods = {"ours": ours, "cold": cold, "random": random}
    shares = {name: [] for name in args.methods.split(",")}
    for seed in range(args.first, args.first + args.episodes):
        held_out = table.task == tasks[seed % len(tasks)]
        past = table[~held_out].sample(frac=1, random_state=seed).groupby("task").head(PAST_ROWS)
        histories = read_tasks(past, space=space, **goals)
        target = table[held_out].reset_index(drop=True)
        merits = torch.tensor(target[list(names)].to_numpy() * signs)
        medians = merits.quantile(0.5, dim=0)
        whole = DominatedPartitioning(medians, merits).compute_hypervolume()
        for name, found in shares.items():
            tried = methods[name](histories, target, merits, seed)
            if whole > 0:
                found.append(
                    DominatedPartitioning(medians, merits[tried]).compute_hypervolume() / whole
                )
    show(args.table, {name: {"share": estimate(found)} for name, found in shares.items()})


if __name__ == "__main__":
    main()
