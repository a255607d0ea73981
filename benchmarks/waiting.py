"""What users wait for, as ratios of CPU time in one run: python -m benchmarks.waiting [SCALE]

SCALE multiplies the sizes of the files.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import show
from botorch_metakel import meta_learn, read_tasks, suggest
from botorch_metakel.datasets import load_table


def cpu(function, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def log(rows, tasks, rng):
    """Seven columns: the task, a label, an integer, three floats and the result."""
    columns = {
        "task": rng.choice([f"set {s}" for s in range(tasks)], rows),
        "solver": rng.choice(["adam", "sgd", "lbfgs"], rows),
        "depth": rng.integers(1, 20, rows),
        **{name: rng.random(rows).round(6) for name in ("rate", "decay", "dropout", "y")},
    }
    return pd.DataFrame(columns)


def main(scale):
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
    table = load_table("tree")
    new = table.task == table.task.iloc[0]
    prior = meta_learn(read_tasks(table[~new].groupby("task").head(50), objective="auc"))
    results = table[new].head(10)
    pairs["a plate of 96, over one suggestion"] = (
        cpu(lambda: suggest(prior, results, q=96)),
        cpu(lambda: suggest(prior, results)),
    )
    rows = {
        work: {"seconds": f"{ours:.3g}", "ratio": f"{ours / other:.1f}"}
        for work, (ours, other) in pairs.items()
    }
    show("CPU time", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
