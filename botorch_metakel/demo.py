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

    plots.save(
        plot,
        lambda ax: plots.plot_regret(result, ax).set_title(f"{held_out} held-out {family} tasks"),
        lambda ax: plots.plot_weights(result.prior, ax).set_title("What was learned"),
    )
    print(f"\nSaved the plot as {plot}")
