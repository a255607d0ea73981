"""`metakel demo`: the main job, on a shipped family."""

from __future__ import annotations

from botorch_metakel.datasets import load_tasks
from botorch_metakel.search.backtesting import backtest


def run_demo(family: str, held_out: int, plot: str, seed: int) -> None:
    from botorch_metakel import plots  # first, so that a missing extra costs no waiting

    tasks = load_tasks(family)
    print(f"The {family} family: {tasks}\n", flush=True)
    result = backtest(tasks, budget=10, max_tasks=held_out, seed=seed, progress=True)
    print(f"{result.prior}\n\n{result}")

    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    plots.plot_regret(result, left).set_title(f"{len(result.regret)} held-out {family} tasks")
    plots.plot_weights(result.prior, right).set_title("What was learned")
    figure.savefig(plot, dpi=110)
    print(f"\nSaved the plot as {plot}")
