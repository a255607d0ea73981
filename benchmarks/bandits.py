"""Bandits on the Legendre family, with 41 arms: python -m benchmarks.bandits"""

from collections import defaultdict

import numpy as np

from benchmarks.common import draw_curves, estimate, figure, save, show
from benchmarks.legendre import Family
from botorch_metakel.bandits import Bandit

ROUNDS, NOISES, TOLERANCE = 10_000, (0.01, 0.3), 0.1


def pulls(prior, arms, f, noise, policy):
    bandit = Bandit(prior, arms)
    for error in noise:
        arm = bandit.suggest(policy=policy)
        bandit.observe(arm, f[arm] + error)
        yield arm


def independent(f, noise, sigma):
    """UCB1 for a known noise level, with each arm on its own."""
    totals, counts = np.zeros(len(f)), np.full(len(f), 1e-12)
    for t, error in enumerate(noise, 2):
        arm = (totals / counts + sigma * np.sqrt(2 * np.log(t) / counts)).argmax()
        totals[arm] += f[arm] + error
        counts[arm] += 1
        yield arm


def problem(seed, sigma):
    family = Family(seed, noise_std=sigma)
    return family, family.learned(100, 200), family.grid[::5], family.new_task()[::5].numpy()


def regret(sigma, runs=10):
    curves = defaultdict(list)
    for seed in range(runs):
        family, learned, arms, f = problem(seed, sigma)
        noise = family.noise(ROUNDS).numpy()
        players = {
            "learned, UCB": pulls(learned, arms, f, noise, "ucb"),
            "learned, Thompson": pulls(learned, arms, f, noise, "thompson"),
            "true kernel, UCB": pulls(family.true(), arms, f, noise, "ucb"),
            "full dictionary, UCB": pulls(family.full(), arms, f, noise, "ucb"),
            "independent arms, UCB": independent(f, noise, sigma),
        }
        for name, player in players.items():
            curves[name].append(np.cumsum(f.max() - f[list(player)]))
    rows = {
        n: {f"t = {t:,}": estimate(np.array(c)[:, t - 1], 1) for t in (100, 1000, ROUNDS)}
        for n, c in curves.items()
    }
    show(f"Cumulative regret over {runs} runs, with noise of {sigma}", rows)
    return curves


def stopping(runs=200, limit=2000):
    counts, wrong = [], []
    for seed in range(runs):
        family, learned, arms, f = problem(seed, NOISES[-1])
        bandit = Bandit(learned, arms)
        while (best := bandit.best_arm(TOLERANCE)) is None and bandit.pulls < limit:
            arm = bandit.suggest(policy="identify")
            bandit.observe(arm, f[arm] + float(family.noise(1)))
        counts.append(bandit.pulls)
        wrong += [] if best is None else [f.max() - f[best] > TOLERANCE]
    row = {
        f"stopped within {limit:,}": str(len(wrong)),
        "wrong": str(sum(wrong)),
        "median pulls": f"{np.median(counts):g}",
    }
    show(f"The stopping rule at a tolerance of {TOLERANCE}", {f"{runs} runs": row})


if __name__ == "__main__":
    stopping()
    results, axes = [regret(sigma) for sigma in NOISES], figure(width=5.5)
    draw_curves(axes[0], results[-1], xlabel="rounds", ylabel="cumulative regret")
    axes[0].legend(fontsize="small")
    save(axes, "bandits")
