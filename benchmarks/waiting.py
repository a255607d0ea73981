"""What users wait for, as ratios of CPU time in one run: python -m benchmarks.waiting --help"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import load, show
from botorch_metakel import meta_learn, read_tasks, suggest


def cpu(function, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def show_ratios(pairs):
    """Print each job's seconds, and their ratio to those of the job that it is paired with."""
    rows = {
        work: {"seconds": f"{ours:.3g}", "ratio": f"{ours / other:.1f}"}
        for work, (ours, other) in pairs.items()
    }
    show("CPU time", rows)


def log(rows, tasks, rng):
    """Seven columns: the task, a label, an integer, three floats and the result."""
    columns = {
        "task": rng.choice([f"set {s}" for s in range(tasks)], rows),
        "solver": rng.choice(["adam", "sgd", "lbfgs"], rows),
        "depth": rng.integers(1, 20, rows),
        **{name: rng.random(rows).round(6) for name in ("rate", "decay", "dropout", "y")},
    }
    return pd.DataFrame(columns)


def plate(tasks):
    """The times of 96 suggestions and of one, after 10 results on the first task."""
    past = tasks.select(range(1, len(tasks)))
    prior = meta_learn(replace(past, pairs=[(X[:50], Y[:50]) for X, Y in past]))
    X, Y = tasks[0]
    results = tasks.space.decode(X[:10]).assign(**{tasks.objective: Y[:10, 0].numpy()})
    return cpu(lambda: suggest(prior, results, q=96)), cpu(lambda: suggest(prior, results))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", default=["tree"], help="for plates: families, or FILE:COLUMN:max|min")
    add("--scale", type=int, default=1, help="multiplies the sizes of the files")
    options = parser.parse_args()
    scale = options.scale
    rng = np.random.default_rng(0)
    pairs = {}
    with tempfile.TemporaryDirectory() as name:
        large = Path(name, "large.csv")
        log(500_000 * scale, 100, rng).to_csv(large, index=False)
        pairs[f"one CSV of {500_000 * scale:,} rows, over pandas"] = (
            cpu(lambda: read_tasks(large)),
            cpu(lambda: pd.read_csv(large)),
        )
        folder = Path(name, "small")
        folder.mkdir()
        for task in range(200 * scale):
            log(30, 1, rng).drop(columns="task").to_csv(folder / f"{task}.csv", index=False)
        pairs[f"{200 * scale:,} CSV files of 30 rows, over pandas"] = (
            cpu(lambda: read_tasks(folder)),
            cpu(lambda: [pd.read_csv(file) for file in folder.iterdir()]),
        )
    for name, tasks in map(load, options.tables):
        pairs[f"a plate of 96 on {name}, over one suggestion"] = plate(tasks)
    show_ratios(pairs)


if __name__ == "__main__":
    main()
