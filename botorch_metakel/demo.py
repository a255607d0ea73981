"""`metakel demo`: the main job, on a shipped family."""

from __future__ import annotations

from dataclasses import replace

from botorch_metakel.datasets import load_tasks
from botorch_metakel.progress import is_watched
from botorch_metakel.workflows.backtesting import backtest

# A verdict needs many held-out tasks, and short tables and searches leave the time for them.
_ROWS = 60
_TRIALS = 5


def run_demo(family: str, held_out: int, plot: str, seed: int) -> None:
    from botorch_metakel import plots  # first, so that a missing extra costs no waiting

    whole = load_tasks(family)
    tasks = replace(whole, pairs=[(X[:_ROWS], Y[:_ROWS]) for X, Y in whole])
    print(f"The {family} family: {tasks}\n", flush=True)
    result = backtest(tasks, budget=_TRIALS, max_tasks=held_out, seed=seed, progress=is_watched())
    print(f"{result.prior}\n\n{result}")

    count = len(result.regret)
    plots.save(
        plot,
        lambda ax: plots.plot_regret(result, ax).set_title(f"{count} held-out {family} tasks"),
        lambda ax: plots.plot_weights(result.prior, ax).set_title("What was learned"),
    )
    print(f"\nSaved the plot as {plot}")
