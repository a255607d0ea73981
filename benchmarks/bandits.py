"""Bandits on the Legendre family, with 41 arms and noise of 0.3: python -m benchmarks.bandits"""

from collections import defaultdict

import numpy as np

from benchmarks.common import draw_curves, estimate, figure, save, show
from benchmarks.legendre import Family
from botorch_metakel.bandits import Bandit

ROUNDS, NOISE, TOLERANCE = 10_000, 0.3, 0.1


def pulls(prior, arms, f, noise, policy):
    bandit = Bandit(prior, arms)
    for error in noise:
        arm = bandit.choose(policy=policy)
        bandit.update(arm, f[arm] + error)
        yield arm


def independent(f, noise):
    """UCB1 for a known noise level, with each arm on its own."""
    totals, counts = np.zeros(len(f)), np.full(len(f), 1e-12)
    for t, error in enumerate(noise, 2):
        arm = (totals / counts + NOISE * np.sqrt(2 * np.log(t) / counts)).argmax()
        totals[arm] += f[arm] + error
        counts[arm] += 1
        yield arm


def problem(seed):
    family = Family(seed, noise_std=NOISE)
    return family, family.learned(100, 200), family.grid[::5], family.new_task()[::5].numpy()


def regret(runs=4):
    curves = defaultdict(list)
    for seed in range(runs):
        family, learned, arms, f = problem(seed)
        noise = family.noise(ROUNDS).numpy()
        players = {
            "learned, UCB": pulls(learned, arms, f, noise, "ucb"),
            "learned, Thompson": pulls(learned, arms, f, noise, "thompson"),
            "true kernel, UCB": pulls(family.true(), arms, f, noise, "ucb"),
            "full dictionary, UCB": pulls(family.full(), arms, f, noise, "ucb"),
            "independent arms, UCB": independent(f, noise),
        }
        for name, player in players.items():
            curves[name].append(np.cumsum(f.max() - f[list(player)]))
    axes = figure(width=5.5)
    draw_curves(axes[0], curves, xlabel="rounds", ylabel="cumulative regret")
    axes[0].legend(fontsize="small")
    save(axes, "bandits")
    rows = {
        n: {f"t = {t:,}": estimate(np.array(c)[:, t - 1], 1) for t in (100, 1000, ROUNDS)}
        for n, c in curves.items()
    }
    show(f"Cumulative regret over {runs} runs", rows)


def stopping(runs=50, limit=2000):
    counts, wrong = [], []
    for seed in range(runs):
        family, learned, arms, f = problem(seed)
        bandit = Bandit(learned, arms)
        while (best := bandit.best_arm(TOLERANCE)) is None and bandit.pulls < limit:
            arm = bandit.choose(policy="identify")
            bandit.update(arm, f[arm] + float(family.noise(1)))
        counts.append(bandit.pulls)
        wrong += [] if best is None else [f.max() - f[best] > TOLERANCE]
    row = {
        f"stopped within {limit:,}": len(wrong),
        "wrong": sum(wrong),
        "median pulls": np.median(counts),
    }
    show(f"The stopping rule at a tolerance of {TOLERANCE}", {f"{runs} runs": row})


if __name__ == "__main__":
    stopping()
    regret()
