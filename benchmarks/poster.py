"""The poster's experiments.

python -m benchmarks.poster [bounds] [bands] [calibration] [regret] [rate] [glmnet]
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
import torch

from benchmarks.common import draw_curves, estimate, figure, legend_below, save, show
from benchmarks.legendre import NORM, Family
from botorch_metakel import (
    AnalyticMixtureConfidence,
    DualMixtureConfidence,
    MetaGP,
    MetaKeLConfidence,
    MetaPrior,
    RandomFourierFeatures,
    meta_learn,
)
from botorch_metakel.datasets import load_tasks
from botorch_metakel.features import ConstantFeatures, JoinedFeatures
from botorch_metakel.gp.regression import Regression
from botorch_metakel.search.table_searches import random_search, regrets

STEPS = 100
BOUNDS = {
    "poster's, α = 1 + 2/T": MetaKeLConfidence,
    "poster's, general form": MetaKeLConfidence,
    "analytic mixture": AnalyticMixtureConfidence,
    "dual mixture": DualMixtureConfidence,
}


def search(features, confidence, f, noise):
    """UCB on a grid: each step's regret, whether the band always held, and its mean width."""
    state, picks, held, width = Regression(features[:0], f[:0]), [], True, 0.0
    for error in noise:
        lower, upper = confidence.band(state)(features)
        held &= bool(((lower <= f + 1e-12) & (f - 1e-12 <= upper)).all())
        width += float((upper - lower).mean()) / len(noise)
        picks.append(upper.argmax()[None])
        state = state.update(features[picks[-1]], f[picks[-1]] + error)
    return (f.max() - f[torch.cat(picks)]).numpy(), held, width


def run(prior, family, f, noise, **options):
    return search(prior.kernel().root(family.grid), prior.confidence(**options), f, noise)


def squared_exponential(grid, lengthscale):
    """Features that give the kernel exactly on the grid."""
    values, vectors = torch.linalg.eigh(
        (-torch.cdist(grid, grid).square() / (2 * lengthscale**2)).exp()
    )
    return (vectors * values.clamp_min(0).sqrt())[:, values > 1e-10]


def bounds(runs=500):
    found, exact = defaultdict(list), []
    for seed in range(runs):
        for bounded in (False, True):
            family = Family(seed, bounded=bounded)
            priors = {
                "learned, bounded noise" if bounded else "learned": (learned := family.learned())
            }
            if not bounded:
                priors |= {"true": family.true(), "all 20": family.full()}
                exact.append(np.array_equal(learned.eta.nonzero()[:, 0], family.support))
            f, noise = family.new_task(), family.noise(STEPS)
            for kernel, prior in priors.items():
                features = prior.kernel().root(family.grid)
                for name, bound in BOUNDS.items():
                    confidence = prior.confidence(bound=bound)
                    confidence.ridge = 1 + 2 / STEPS if "2/T" in name else confidence.ridge
                    regret, held, _ = search(features, confidence, f, noise)
                    found[name, kernel].append((regret.sum(), held))
    rows = defaultdict(dict)
    for (name, kernel), results in found.items():
        regret, held = np.array(results).T
        rows[name][kernel] = f"{estimate(regret, 1)} ({held.mean():.3f})"
    show(
        f"Cumulative regret (coverage) over {runs} runs. Exact support: {np.mean(exact):.3f}", rows
    )


def bands(runs=100, points=7):
    axes, rows = figure(4, 2.9, sharey=True), defaultdict(list)
    for seed in range(runs):
        family = Family(seed)
        lowest = MetaPrior.from_weights(
            family.features, [0.2] * 5 + [0] * 15, family.noise_std, NORM
        )
        priors = {
            "wrong (degrees 1 to 5)": lowest,
            "all 20": family.full(),
            "learned": family.learned(),
            "true": family.true(),
        }
        f, seen = family.new_task(), family.rng.choice(len(family.grid), points, replace=False)
        X, Y = family.grid[seen], (f[seen] + family.noise(points))[:, None]
        for ax, (name, prior) in zip(axes, priors.items(), strict=True):
            lower, upper = prior.confidence().interval(MetaGP(X, Y, prior), family.grid)
            rows[name].append((((lower <= f) & (f <= upper)).all(), (upper - lower).mean()))
            if seed == 0:
                ax.fill_between(
                    family.grid[:, 0],
                    lower,
                    upper,
                    alpha=0.4,
                    edgecolor="C0",
                    linewidth=1.5,
                    label="90% band",
                )
                ax.plot(family.grid, f, "k", linewidth=0.8, label="the new task")
                ax.plot(X, Y, "C3o", markersize=4, label="its results")
                ax.set(title=name, xlabel="x", ylim=(-2.2 * f.abs().max(), 2.2 * f.abs().max()))
    axes[0].set_ylabel("f(x)")
    legend_below(axes)
    save(axes, "bands")
    table = {
        n: {"holds f": estimate([r[0] for r in v], 2), "mean width": estimate([r[1] for r in v])}
        for n, v in rows.items()
    }
    show(f"The dual bound after {points} random points, {runs} runs", table)


def calibration(runs=100, deltas=(0.1, 0.2, 0.4, 0.6, 0.8)):
    found = defaultdict(lambda: defaultdict(list))
    for seed in range(runs):
        family = Family(seed)
        priors = {"learned": family.learned(), "true": family.true(), "all 20": family.full()}
        f, noise = family.new_task(), family.noise(30)
        for name, prior in priors.items():
            for delta in deltas:
                found[name][delta].append(run(prior, family, f, noise, delta=delta)[1:])
    axes, rows = figure(2), defaultdict(dict)
    for name, results in found.items():
        values = np.array(list(results.values()), float)
        for ax, part in zip(axes, values.transpose(2, 0, 1), strict=True):
            # The true kernel's marks are large and hollow, since others lie on them.
            style = {"markersize": 11, "fillstyle": "none"} if name == "true" else {}
            error = part.std(1) / runs**0.5
            ax.errorbar(1 - np.array(deltas), part.mean(1), error, marker="o", label=name, **style)
        for delta, part in zip(deltas, values, strict=True):
            rows[f"δ = {delta}"][name] = f"{estimate(part[:, 0], 2)}, {estimate(part[:, 1], 2)}"
    axes[0].plot([0.2, 1], [0.2, 1], "k:", label="promised")
    axes[0].set(xlabel="1 − δ", ylabel="coverage at all x and t")
    axes[1].set(xlabel="1 − δ", ylabel="mean width", ylim=(0, None))
    axes[0].legend()
    save(axes, "calibration")
    show(f"Coverage and mean width over 30 steps, {runs} runs", rows)


def regret(runs=40):
    axes, rows = figure(4, 3.2), defaultdict(dict)
    for dim in (1, 2):
        curves = defaultdict(list)
        smooth = squared_exponential(Family(0, dim).grid, 0.1 if dim == 1 else 0.3)
        for seed in range(runs):
            family = Family(seed, dim)
            priors = {"learned": family.learned(), "true": family.true(), "full": family.full()}
            f, noise = family.new_task(), family.noise(STEPS)
            for name, prior in priors.items():
                curves[name].append(run(prior, family, f, noise)[0])
            confidence = DualMixtureConfidence(NORM, family.noise_std)
            curves["squared exponential"].append(search(smooth, confidence, f, noise)[0])
        total = {name: np.cumsum(steps, 1) for name, steps in curves.items()}
        simple = {name: np.minimum.accumulate(steps, 1) for name, steps in curves.items()}
        draw_curves(axes[2 * dim - 2], total, title=f"{dim}-D, cumulative regret", xlabel="trials")
        draw_curves(
            axes[2 * dim - 1],
            simple,
            title=f"{dim}-D, simple regret",
            xlabel="trials",
            xscale="log",
        )
        for name in curves:
            rows[name][f"{dim}-D cumulative"] = estimate(total[name][:, -1], 1)
            rows[name][f"{dim}-D simple, t = 10"] = estimate(simple[name][:, 9])
    legend_below(axes)
    save(axes, "regret")
    show(f"Regret under the dual bound, {runs} runs", rows)


def rate(runs=30):
    sweeps = {"m": [(m, 50) for m in (4, 16, 64, 256)], "n": [(16, n) for n in (12, 50, 200, 800)]}
    axes, rows, slopes = figure(3, 3.8), {}, defaultdict(dict)
    for grown, sizes in sweeps.items():
        results = np.zeros((len(sizes), runs, 4))
        for (i, (m, n)), seed in (
            (pair, seed) for pair in enumerate(sizes) for seed in range(runs)
        ):
            family = Family(seed, noise_std=0.1)
            eta = (prior := family.learned(m, n, norm_bound=NORM)).eta
            truths = [family.past.norm(dim=0), family.eta.sqrt()]
            f, noise = family.new_task(), family.noise(30)
            kept = eta > 0  # B under the learned weights, as an oracle would give it
            bound = NORM * float((family.eta[kept] / eta[kept]).max()) ** 0.5
            ours = run(prior, family, f, noise, norm_bound=bound)
            best = run(family.true(), family, f, noise)
            errors = [(eta - truth / truth.sum()).norm() for truth in truths]
            results[i, seed] = [*errors, kept.sum(), ours[0].sum() - best[0].sum()]
        names = ["gap to the past tasks' weights", "gap to √η*", "d̂", "extra regret"]
        total = np.prod(sizes, 1)
        for (m, n), part in zip(sizes, results, strict=True):
            rows[f"m = {m}, n = {n}"] = {
                name: estimate(part[:, k], 4 - 2 * (k > 1)) for k, name in enumerate(names)
            }
        for k, ax in enumerate(axes):
            mean = results[..., k].mean(1)
            ax.errorbar(
                total, mean, results[..., k].std(1) / runs**0.5, marker="o", label=f"{grown} grows"
            )
            ax.set(xscale="log", yscale="log" if k < 2 else "linear", xlabel="m n", title=names[k])
            if k < 2:
                slopes[f"{grown} grows"][names[k]] = (
                    f"{np.polyfit(np.log(total), np.log(mean), 1)[0]:.2f}"
                )
                ax.plot(
                    total,
                    mean[1] * (total[1] / total) ** 0.5,
                    "k:",
                    label="1/√(mn)" if grown == "n" else None,
                )
    axes[0].legend()
    save(axes, "rate")
    show(f"Normalised weights at σ = 0.1, {runs} runs", rows)
    show("Slopes against log(m n), where the poster claims −0.5", slopes)


def glmnet(budget=20):
    tasks, curves = load_tasks("glmnet"), defaultdict(list)
    pairs = [(tasks.space.to_unit(X), (Y - Y.mean()) / Y.std()) for X, Y in tasks]
    fourier = RandomFourierFeatures([[0, 0], [1, 1]], 16, (0.1, 0.3, 1.0), group_by="frequency")
    features = JoinedFeatures([fourier, ConstantFeatures()])
    for held_out, (X, Y) in enumerate(pairs):
        past = [(x[:100], y[:100]) for s, (x, y) in enumerate(pairs) if s != held_out]
        learned = meta_learn(
            past, features=features, mode="certified", noise_std=0.1, norm_bound=5.0
        )
        full = MetaPrior.from_weights(
            features, [1 / features.num_groups] * features.num_groups, 0.1, 5.0
        )
        roots = {
            "learned": learned.kernel().root(X),
            "all frequencies": full.kernel().root(X),
            "squared exponential": squared_exponential(X, 0.3),
        }
        for name, root in roots.items():
            state, tried = Regression(root[:0], Y[:0, 0]), []
            # Real tasks are in no such space, so the multiplier is a plain 2.
            for _ in range(budget):
                mean, variance = state.predictor(Y.new_tensor([0.01])).moments(root)
                upper = (mean + 2 * variance.sqrt())[:, 0]
                upper[tried] = -torch.inf
                tried.append(int(upper.argmax()))
                state = state.update(root[tried[-1:]], Y[tried[-1]])
            curves[name].append(np.minimum.accumulate(regrets(Y[:, 0].numpy())[tried]))
        curves["random search"].append(random_search(Y[:, 0], budget))
    axes = figure(width=5)
    draw_curves(axes[0], curves, xlabel="trials", ylabel="simple regret")
    axes[0].legend()
    save(axes, "glmnet")
    rows = {
        n: {
            "mean over 20 trials": estimate(np.mean(c, 1)),
            "after 20": estimate(np.array(c)[:, -1]),
        }
        for n, c in curves.items()
    }
    show("GLMNET with random Fourier features and a zero mean, each of 36 tasks held out", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # wrong kernels are part of these experiments
    for name in sys.argv[1:] or ["bounds", "bands", "calibration", "regret", "rate", "glmnet"]:
        globals()[name]()
