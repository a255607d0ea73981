"""Small synthetic families of tasks, whose truth is known."""

import subprocess
import sys

import numpy as np
import pandas as pd
import torch
from numpy.polynomial.legendre import legvander

from botorch_metakel import Space, read_tasks

BOX = torch.tensor([[2.0], [6.0]], dtype=torch.float64)
SUPPORT = [0, 2, 5]
BOWL = [[0.0, 10.0], [2.0, 30.0]]
MIXED = Space.from_dicts(
    [
        {"name": "kernel", "type": "categorical", "choices": ["linear", "poly", "rbf"]},
        {"name": "C", "type": "float", "bounds": [0.01, 100], "log": True},
        {"name": "degree", "type": "int", "bounds": [2, 6], "active_when": {"kernel": ["poly"]}},
        {"name": "depth", "type": "int", "bounds": [1, 9]},
    ]
)

LAB = Space.from_dicts(
    [
        {"name": "resin (%)", "type": "float", "bounds": [0, 100], "step": 5},
        {"name": "filler (%)", "type": "float", "bounds": [0, 100], "step": 0.1},
        {"name": "oil (%)", "type": "float", "bounds": [0, 100]},
        {"name": "Temp (°C)", "type": "int", "bounds": [30, 110], "step": 5},
        {"name": "solvent", "type": "categorical", "choices": ["THF", "water", "1,4-dioxane"]},
    ]
)
TRADE = Space.from_dicts([{"name": name, "type": "float", "bounds": [0, 1]} for name in "xz"])


def uniform(bounds, *shape, generator=None):
    bounds = torch.as_tensor(bounds, dtype=torch.float64)
    unit = torch.rand(*shape, bounds.shape[1], dtype=torch.float64, generator=generator)
    return torch.lerp(*bounds, unit)


def legendre_function(rng):
    """A random combination of P1, P3 and P6 on BOX, computed by NumPy."""
    weights = rng.normal(size=3)
    return lambda X: torch.tensor(
        legvander((X[..., 0].numpy() - 4) / 2, 8)[..., 1:][..., SUPPORT] @ weights
    )


def legendre_tasks(count, points=30, noise=0.05, seed=0):
    rng, tasks = np.random.default_rng(seed), []
    for _ in range(count):
        X = torch.tensor(rng.uniform(2, 6, (points, 1)))
        y = legendre_function(rng)(X) + noise * torch.tensor(rng.normal(size=points))
        tasks.append((X, y[:, None]))
    return tasks


def bowl(X, centre=(1.4, 16.0)):
    return -(((X[..., :1] - centre[0]) / 2) ** 2) - ((X[..., 1:] - centre[1]) / 20) ** 2


def bowl_tasks(count, points=30, seed=0):
    """Bowls on [0, 2] x [10, 30] with nearby tops, each with its own offset and scale."""
    rng, tasks = np.random.default_rng(seed), []
    for _ in range(count):
        X = torch.tensor(rng.uniform([0, 10], [2, 30], (points, 2)))
        y = bowl(X, rng.normal([1.4, 16], [0.15, 1.5])) + 0.01 * torch.tensor(
            rng.normal(size=(points, 1))
        )
        tasks.append((X, rng.normal() + np.exp(rng.normal()) * y))
    return tasks


def score(rows, shift=0.0):
    """Best at kernel = rbf, C = 3 and depth = 7."""
    kernel = rows["kernel"].map({"linear": -1.0, "poly": -0.5, "rbf": 0.0}).to_numpy(float)
    degree = np.nan_to_num(rows["degree"].to_numpy(float, na_value=np.nan))
    C, depth = rows["C"].to_numpy(float), rows["depth"].to_numpy(float)
    return kernel - 0.05 * degree - (np.log10(C / 3) - shift) ** 2 / 4 - (depth - 7) ** 2 / 40


def mixed_rows(count, seed=0):
    return MIXED.decode(
        MIXED.from_unit(torch.tensor(np.random.default_rng(seed).random((count, 4))))
    )


def mixed_table(count, points=40):
    parts = []
    for task in range(count):
        rows = mixed_rows(points, seed=100 + task)
        parts.append(rows.assign(y=task + score(rows, 0.2 * np.sin(task)), task=f"t{task}"))
    return pd.concat(parts, ignore_index=True)


def lab_table():
    """Strength is greatest at 60% of resin, in THF at 80 degrees."""
    rows = LAB.decode(LAB.sample(200))
    resin, filler, _, heat, solvent = (rows[name] for name in LAB.names)
    loss = ((resin - 60) / 40) ** 2 + ((filler - 30) / 90) ** 2 + ((heat - 80) / 40) ** 2
    return rows.assign(task=rows.index % 3, strength=(solvent == "THF") - loss)


def trade_off(rows, best_z=0.3):
    """Gain and cost both rise with x, and the front lies at one z."""
    gain = 100 * rows.x**0.5 - 100 * (rows.z - best_z) ** 2
    return rows.assign(gain=gain, cost=1 + 10 * rows.x**2 + 3 * (rows.z - best_z) ** 2)


def trade_table():
    parts = [trade_off(TRADE.decode(TRADE.sample(25, s)), 0.25 + s / 40) for s in range(5)]
    return pd.concat([part.assign(task=s) for s, part in enumerate(parts)], ignore_index=True)


def read(table, **options):
    return read_tasks(table, task="task", objective="y", **options)


def sample(prior, n, seed=1):
    """n observations of a new task from the prior's family."""
    X = uniform(prior.bounds, n, generator=torch.Generator().manual_seed(seed))
    rng = np.random.default_rng(seed)
    noise = torch.tensor(rng.normal(size=(n, 1)))
    if prior.mode == "certified":
        return X, 0.7 * legendre_function(rng)(X)[:, None] + 0.05 * noise
    if len(prior.space) == 3:  # that of tests/kernels.py
        return X, 2 * torch.sin(21 * X[:, :1]) + torch.cos(5 * X[:, 1:2]) + 0.05 * noise
    return X, 5 + 3 * bowl(X) + 0.03 * noise


def python(*arguments, **options):
    """Run a fresh interpreter, and return its output."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def sparse_tasks(count, points=40, seed=0):
    """Tasks on six parameters that share no optimum, but all depend on x1 and x4 alone."""
    rng, tasks = np.random.default_rng(seed), []
    for _ in range(count):
        X = rng.random((points, 6))
        waves = np.cos(np.pi * X[:, [1, 4], None] * np.arange(1, 4)) / np.arange(1, 4)
        y = (waves * rng.normal(size=(2, 3))).sum((1, 2)) + 0.1 * rng.normal(size=points)
        tasks.append((torch.tensor(X), torch.tensor(rng.normal() + np.exp(rng.normal()) * y)))
    return tasks


def unit_box(d):
    return [[0.0] * d, [1.0] * d]
