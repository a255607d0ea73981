"""Measure the two task families that ship in `botorch_metakel/datasets`.

A task is one public binary classification data set. Its rows are 200 random settings of a
learner, each with its five-fold cross-validated AUC. Needs the `bench` extra.

    python -m benchmarks.make_tables
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from skglm import GeneralizedLinearEstimator
from skglm.datafits import Logistic
from skglm.penalties import L1_plus_L2
from skglm.solvers import ProxNewton
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier
from tqdm import tqdm

from benchmarks.data_sets import data_sets, folds

SETTINGS = 200
FOLDER = Path(__file__).parents[1] / "botorch_metakel" / "datasets"


def log_uniform(rng, low, high):
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.4g}")


def glmnet(rng):
    row = {"alpha": round(rng.uniform(), 4), "lambda": log_uniform(rng, 2**-12, 2**2)}
    penalty = L1_plus_L2(row["lambda"], row["alpha"])
    model = GeneralizedLinearEstimator(Logistic(), penalty, ProxNewton(tol=1e-6))
    return row, lambda X, y, new: new @ model.fit(X, y).coef_.ravel()


def tree(rng):
    row = {
        "criterion": str(rng.choice(["gini", "entropy"])),
        "splitter": str(rng.choice(["best", "random"])),
        "max_depth": int(rng.integers(1, 17)),
        "min_samples_leaf": round(log_uniform(rng, 1, 100)),
        "max_features": round(rng.uniform(0.05, 1), 4),
        "ccp_alpha": log_uniform(rng, 1e-5, 0.1),
    }
    model = DecisionTreeClassifier(random_state=0, **row)
    return row, lambda X, y, new: model.fit(X, y).predict_proba(new)[:, 1]


def main():
    warnings.simplefilter("ignore", FutureWarning)
    for learner in (glmnet, tree):
        rows = []
        for seed, (name, X, y) in enumerate(tqdm(list(data_sets()), desc=learner.__name__)):
            rng = np.random.default_rng(seed)
            splits = list(folds(X, y, rng))
            for _ in range(SETTINGS):
                row, scores = learner(rng)
                auc = np.mean([roc_auc_score(y1, scores(X0, y0, X1)) for X0, y0, X1, y1 in splits])
                rows.append({"task": name, **row, "auc": round(auc, 5)})
        pd.DataFrame(rows).to_csv(FOLDER / f"{learner.__name__}.csv", index=False)


if __name__ == "__main__":
    main()
