"""Can a certified band be wrong in silence? python -m benchmarks.audit [RUNS]

Each case breaks, or strains, one assumption. A run learns a prior from a fresh history, and then
searches a new task with its 90% band. It is a miss if the band leaves f before any warning or
refusal.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.common import show
from botorch_metakel import LegendreFeatures, MetaGP, meta_learn
from botorch_metakel.errors import MetaKeLWarning

FEATURES = LegendreFeatures([[-1.0], [1.0]], 8)
GRID = torch.linspace(-1, 1, 41, dtype=torch.float64)[:, None]
NOISE = 0.05
TASKS = 40
STEPS = 12
HELD, WARNED, MISSED = "held", "warned or refused", "missed"


def polynomial(*sizes):
    """Tasks whose Legendre coefficients, from degree 1 on, have these standard deviations."""
    features = LegendreFeatures([[-1.0], [1.0]], len(sizes))

    def draw(rng):
        weights = torch.tensor(rng.normal(size=len(sizes)) * sizes)
        return lambda X: features(X) @ weights

    return draw


SPARSE = polynomial(1, 0, 1, 0, 0, 1)
FAINT_TAIL = polynomial(1, 1, 0, 0, 0, 0, 0.05, 0.05)
QUARTIC = polynomial(1, 1, 1, 1)


def plus(draw, extra):
    """Tasks with a further term, a random multiple of `extra`."""

    def wider(rng):
        f, size = draw(rng), rng.normal()
        return lambda X: f(X) + size * extra(X[:, 0])

    return wider


def rippled(rng):
    """A misfit of one size in every task, and too fine for neighbours to show."""
    f, phase = SPARSE(rng), rng.uniform(0, 2 * np.pi)
    return lambda X: f(X) + (900 * X[:, 0] + phase).sin() / 2


def scaled_by_a_heavy_tail(rng):
    f, size = SPARSE(rng), abs(rng.standard_cauchy())
    return lambda X: size * f(X)


def between(low, high, count=30):
    return lambda f, rng: torch.tensor(rng.uniform(low, high, (count, 1)))


def climbed(f, rng):
    """A hill climber's log, from a start near the middle."""
    best = torch.tensor([[rng.normal(0, 0.05)]], dtype=torch.float64)
    top = f(best)
    points = [best]
    for _ in range(29):
        points.append((best + 0.02 * rng.normal()).clamp(-1, 1))
        if (value := f(points[-1])) > top:
            best, top = points[-1], value
    return torch.cat(points)


def near_the_ends(f, rng):
    return between(0.7, 1)(f, rng) * torch.tensor(rng.choice([-1, 1], (30, 1)))


def twice(f, rng):
    return between(-1, 1, 15)(f, rng).repeat(2, 1)


def gaussian(rng, count):
    return NOISE * rng.normal(size=count)


def drifting(rng, count):
    """Noise of the right size, each term of which is mostly the one before."""
    terms = [rng.normal()]
    while len(terms) < count:
        terms.append(0.9 * terms[-1] + 0.19**0.5 * rng.normal())
    return NOISE * np.array(terms)


def frozen_stock(X, Y, prior):
    model = SingleTaskGP(X, Y, covar_module=prior.kernel(), outcome_transform=None)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model.requires_grad_(False)


@dataclass(frozen=True)
class Case:
    task: Callable = SPARSE
    design: Callable = field(default=between(-1, 1))
    noise: Callable = gaussian
    options: dict = field(default_factory=lambda: {"noise_std": NOISE})
    model: Callable = MetaGP
    rounded_to: float = 1e-12

    def read(self, values):
        return (values / self.rounded_to).round() * self.rounded_to


# These meet the assumptions, and should be certified without a warning.
ORDINARY = {
    "uniform points": Case(),
    "ten points a task": Case(design=between(-1, 1, 10)),
    "replicates, noise not given": Case(design=twice, options={}),
    "a norm bound that holds": Case(options={"noise_std": NOISE, "norm_bound": 12}),
    "offsets, with a constant": Case(
        plus(SPARSE, torch.ones_like), options={"noise_std": NOISE, "constant": True}
    ),
    "heavy-tailed norms": Case(scaled_by_a_heavy_tail),
}
STRAINED = {
    "a hill climber's logs": Case(QUARTIC, climbed),
    "points in [0, 0.6]": Case(QUARTIC, between(0, 0.6)),
    "points in [-1, 0.5]": Case(FAINT_TAIL, between(-1, 0.5)),
    "points in [-1, 0.8]": Case(FAINT_TAIL, between(-1, 0.8)),
    "points only near the ends": Case(FAINT_TAIL, near_the_ends),
    "a kink where no point is": Case(plus(SPARSE, lambda x: (x - 0.4).relu()), between(-1, 0.35)),
    "a ripple, noise not given": Case(rippled, options={}),
    "a ripple, with replicates": Case(rippled, twice, options={}),
    "a norm bound on the coefficients": Case(options={"noise_std": NOISE, "norm_bound": 1}),
    "three points a task": Case(
        plus(SPARSE, torch.sign), between(-1, 1, 3), options={"noise_std": NOISE, "norm_bound": 50}
    ),
    "offsets of 0.3 sigma": Case(plus(SPARSE, lambda x: 0.3 * NOISE + 0 * x)),
    "a group of 0.7 sigma": Case(polynomial(1, 0.7 * NOISE, 1, 0, 0, 1)),
    "heavy-tailed noise": Case(noise=lambda rng, n: NOISE * rng.standard_t(3, n) / 3**0.5),
    "drifting noise": Case(noise=drifting),
    "rounding in place of noise": Case(
        noise=lambda rng, n: np.zeros(n), rounded_to=12**0.5 * NOISE
    ),
    "a fitted model, then frozen": Case(model=frozen_stock),
}


def searched(case, rng):
    """Whether the band holds f at every step."""

    def observe(f):
        X = case.design(f, rng)
        return X, case.read(f(X) + torch.tensor(case.noise(rng, len(X))))

    history = [observe(case.task(rng)) for _ in range(TASKS)]
    prior = meta_learn(history, features=FEATURES, mode="certified", progress=False, **case.options)
    band = prior.confidence(0.1)
    f = case.task(rng)(GRID)
    noise = torch.tensor(case.noise(rng, STEPS))
    picks = [int(rng.integers(len(GRID)))]
    for t in range(1, STEPS + 1):
        model = case.model(GRID[picks], case.read(f[picks] + noise[:t])[:, None], prior)
        lower, upper = band.interval(model, GRID)
        if ((f < lower - 1e-9) | (f > upper + 1e-9)).any():
            return False
        picks.append(int(upper.argmax()))
    return True


def outcome(case, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", MetaKeLWarning)
        try:
            return HELD if searched(case, np.random.default_rng(seed)) else MISSED
        except (MetaKeLWarning, ValueError):
            return WARNED


def audit(case, runs):
    return Counter(outcome(case, seed) for seed in range(runs))


def main(runs=100):
    for title, cases in {"Ordinary histories": ORDINARY, "Strained ones": STRAINED}.items():
        found = {name: audit(case, runs) for name, case in cases.items()}
        rows = {
            name: {kind: counts[kind] for kind in (HELD, WARNED, MISSED)}
            for name, counts in found.items()
        }
        show(f"{title}, of {runs} runs", rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
