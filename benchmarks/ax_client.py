"""A new task through Ax's Client in three ways: python -m benchmarks.ax_client

The tasks are the tree family's four numeric parameters, where splitter is "best". The new task is
an extra-trees fit to a held-out task's rows, and the history is 40 rows of each other task. Ax's
transfer learning, BOTL, gets two past tasks, its default: here the two that resemble the new one
most, which a user could not know.
"""

import logging
import time
import warnings
from collections import defaultdict

import numpy as np
from ax.adapter.transfer_learning.adapter import transfer_learning_generator_specs_constructor
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from ax.core.auxiliary import AuxiliaryExperimentPurpose
from ax.core.auxiliary_source import AuxiliarySource
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from sklearn.ensemble import ExtraTreesRegressor

from benchmarks.common import estimate, show
from botorch_metakel import Space, meta_learn, read_tasks
from botorch_metakel.ax import generation_strategy
from botorch_metakel.datasets import load_table

RUNS, TRIALS, ROWS = 5, 8, 40
RANGES = {
    "max_depth": (1, 16, False),
    "min_samples_leaf": (1, 100, True),
    "max_features": (0.05, 1, False),
    "ccp_alpha": (1e-5, 0.1, True),
}
NAMES = list(RANGES)


def new_client(name, seed=0):
    client = Client(random_seed=seed)
    parameters = [
        RangeParameterConfig(n, (a, b), "float", scaling="log" if log else "linear")
        for n, (a, b, log) in RANGES.items()
    ]
    client.configure_experiment(parameters, name=name)
    client.configure_optimization("auc")
    return client


def source(name, rows):
    client = new_client(name)
    for point, auc in zip(rows[NAMES].astype(float).to_dict("records"), rows["auc"], strict=True):
        client.complete_trial(client.attach_trial(point), {"auc": auc})
    return AuxiliarySource(client._experiment)


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    table = load_table("tree").query("splitter == 'best'")
    space = Space.from_dicts(
        [
            {"name": n, "type": "float", "bounds": [a, b], "log": log}
            for n, (a, b, log) in RANGES.items()
        ]
    )
    found = defaultdict(list)
    for seed, task in enumerate(
        np.random.default_rng(0).permutation(sorted(set(table["task"])))[:RUNS]
    ):
        own = table[table["task"] == task]
        past = table[table["task"] != task].groupby("task").head(ROWS)
        truth = ExtraTreesRegressor(50, min_samples_leaf=2, random_state=0).fit(
            np.log(own[NAMES].to_numpy()), own["auc"]
        )
        everywhere = truth.predict(np.log(table[NAMES].to_numpy()))
        likeness = {
            n: np.corrcoef(truth.predict(np.log(r[NAMES].to_numpy())), r["auc"])[0, 1]
            for n, r in past.groupby("task")
        }
        for way in ("this strategy", "Ax's default", "Ax's BOTL"):
            client, values = new_client("new", seed), []
            sources = [
                source(n, past[past["task"] == n])
                for n in sorted(likeness, key=likeness.get)[-2:]
                if "BOTL" in way
            ]
            start = time.perf_counter()
            if way == "this strategy":
                client.set_generation_strategy(
                    generation_strategy(meta_learn(read_tasks(past, objective="auc", space=space)))
                )
            elif sources:
                client._experiment.auxiliary_experiments_by_purpose = {
                    AuxiliaryExperimentPurpose.TRANSFERABLE_EXPERIMENT: sources
                }
            for trial in range(TRIALS):
                if (
                    sources and trial == 2
                ):  # it needs data of the new task, so Ax's default starts it
                    specs, _ = transfer_learning_generator_specs_constructor(
                        use_model_selection=False
                    )
                    client.set_generation_strategy(
                        GenerationStrategy(nodes=[GenerationNode("transfer", specs)])
                    )
                ((index, point),) = client.get_next_trials(1).items()
                values.append(truth.predict(np.log([[point[name] for name in NAMES]]))[0])
                client.complete_trial(index, {"auc": values[-1]})
            regret = np.clip(
                (everywhere.max() - np.maximum.accumulate(values))
                / (everywhere.max() - np.median(everywhere)),
                0,
                1,
            )
            found[way].append((regret.mean(), regret[-1], (time.perf_counter() - start) / TRIALS))
    columns = ["mean regret", f"after {TRIALS} trials", "seconds a trial"]
    show(
        f"{RUNS} new tasks",
        {
            way: dict(zip(columns, (estimate(c, 2) for c in np.array(runs).T), strict=True))
            for way, runs in found.items()
        },
    )


if __name__ == "__main__":
    main()
