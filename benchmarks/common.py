"""What the benchmarks share. Each prints Markdown tables, and saves figures under docs/figures."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from botorch_metakel import read_tasks
from botorch_metakel.datasets import FAMILIES, load_tasks

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
torch.set_num_threads(1)


def load(table):
    """The name and the tasks of a shipped family, or of FILE:COLUMN:max|min.

    The file has a column `task`, and all its others are parameters.
    """
    if table in FAMILIES:
        return table, load_tasks(table)
    path, objective, direction = table.rsplit(":", 2)
    parameters = list(pd.read_csv(path, nrows=0).columns.drop(["task", objective]))
    tasks = read_tasks(
        path, objective=objective, parameters=parameters, maximize=direction == "max"
    )
    return Path(path).stem, tasks


def estimate(values, digits=3):
    """The mean and its standard error."""
    values = np.asarray(values, float)
    return f"{values.mean():.{digits}f} ± {values.std(ddof=1) / np.sqrt(len(values)):.{digits}f}"


def show(title, rows):
    """Print a table from a dict of rows, each a dict of cells."""
    table = pd.DataFrame.from_dict(rows, orient="index").fillna("")
    print(f"\n{title}\n\n{table.to_markdown(disable_numparse=True)}", flush=True)


def timed(function, repeats=5, patience=5.0):
    """The least wall time of a few calls, and the last result. Slow calls are repeated less."""
    times = []
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def figure(columns=1, width=4.2, **options):
    axes = Figure(figsize=(width * columns, 3.2), layout="constrained").subplots(
        1, columns, **options
    )
    return np.atleast_1d(axes)


def save(axes, name):
    axes[0].figure.savefig(FIGURES / f"{name}.png", dpi=90)


def legend_below(axes):
    """The first panel's legend, where it covers no curve."""
    handles, labels = axes[0].get_legend_handles_labels()
    axes[0].figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))


def draw_curves(ax, curves, **labels):
    """Each method's mean over its runs, with one standard error."""
    for name, runs in curves.items():
        runs = np.asarray(runs)
        steps = np.arange(1, runs.shape[1] + 1)
        mean = runs.mean(0)
        error = runs.std(0) / len(runs) ** 0.5
        ax.plot(steps, mean, "--" if "true" in name else "-", label=name)
        ax.fill_between(steps, mean - error, mean + error, alpha=0.15)
    ax.locator_params(axis="x", integer=True)
    ax.set(**labels)
