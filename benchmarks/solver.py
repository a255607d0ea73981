"""The group lasso beside adelie, skglm and celer, on one thread.

python -m venv .venv-adelie && .venv-adelie/bin/pip install adelie "numpy<2"
OMP_NUM_THREADS=1 python -m benchmarks.solver .venv-adelie/bin/python
"""

import json
import queue
import subprocess
import sys
import threading

import numpy as np
import torch
from celer.homotopy import mtl_path
from sklearn.linear_model import MultiTaskLasso
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import show, timed
from benchmarks.solver_problems import SHAPES, Problem
from botorch_metakel import group_lasso, group_lasso_path

PATIENCE = 60.0


def peer_time(python, peer, name, share):
    """Seconds and gap of the peer's last attempt. A stopped one counts as PATIENCE seconds."""
    command = [python, "-m", "benchmarks.solver_peer", peer, name, str(share)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        lines, last, wait = queue.Queue(), None, None
        threading.Thread(
            target=lambda: [*map(lines.put, process.stdout), lines.put("")], daemon=True
        ).start()
        try:
            while line := lines.get(timeout=wait):
                if line.startswith("{"):
                    message = json.loads(line)
                    last, wait = (last, PATIENCE) if "started" in message else (message, None)
        except queue.Empty:
            process.kill()
            return PATIENCE, f"over {PATIENCE:g}"
    if last is None:
        return np.inf, "failed"
    return last["seconds"], f"{last['seconds']:.3g}" + f" (gap {last['gap']:.0e})" * (
        last["gap"] > 1e-8
    )


def product_rate():
    square = torch.randn(1500, 1500, dtype=torch.float64)
    return 2 * 1500**3 / timed(lambda: square @ square)[0]


def against_peers(adelie):
    rows, ratios, peak = {}, [], product_rate()
    for name in SHAPES:
        problem = Problem(name)
        data = torch.tensor(problem.Phi), torch.tensor(problem.y), [problem.width] * problem.groups
        for share in (0.1, 0.01):
            penalty = share * problem.max_penalty
            seconds, fit = timed(lambda: group_lasso(*data, penalty), 15)
            assert problem.gap(fit.coefficients.numpy(), penalty) <= 1.001e-8
            pythons = {"adelie": adelie, "skglm": sys.executable, "celer": sys.executable}
            if name in ("many", "rff"):  # celer is by far the slowest on the smaller two
                del pythons["celer"]
            peers = {peer: peer_time(python, peer, name, share) for peer, python in pythons.items()}
            ratios.append(min(time for time, _ in peers.values()) / seconds)
            with FlopCounterMode(display=False) as counter:
                group_lasso(*data, penalty)
            rows[f"{name}, {share}"] = {
                "ours": f"{seconds:.3g}",
                **{peer: text for peer, (_, text) in peers.items()},
                "speed-up": f"{ratios[-1]:.3g}",
                "share of product rate": f"{counter.get_total_flops() / seconds / peak:.0%}",
            }
        path = timed(lambda: group_lasso_path(*data))[0]
        rows[f"{name}, 0.01"]["30 λ, in solves"] = f"{path / seconds:.1f}"
    mean = np.exp(np.log(ratios).mean())
    show(
        f"Seconds to a gap of 1e-8. Speed-up {mean:.1f}; products run at {peak / 1e9:.0f} GFLOP/s",
        rows,
    )


def shared_designs():
    rows, rng = {}, np.random.default_rng(0)
    for n, d, m in [(50, 20, 50), (200, 500, 100), (2000, 200, 1000)]:
        X = rng.normal(size=(n, d)) + 0.5 * rng.normal(size=(n, 1))
        Y = X[:, :10] @ rng.normal(size=(10, m)) + 0.1 * rng.normal(size=(n, m))
        Y = np.asfortranarray(Y)
        alpha, X = 0.03 * np.linalg.norm(X.T @ Y, axis=1).max() / n, np.asfortranarray(X)
        Phi, y = torch.tensor(X).expand(m, n, d), torch.tensor(Y.T)
        calls = {"ours": lambda: group_lasso(Phi, y, [1] * d, 2 * alpha / m)}
        # Both stop on their own duality gap, over twice the objective at zero. celer's estimator
        # fails with current scikit-learn, so this is the function that it wraps.
        model = MultiTaskLasso(alpha, fit_intercept=False, tol=5e-9, max_iter=10**4)
        calls["scikit-learn"] = lambda: model.fit(X, Y)
        calls["celer"] = lambda: mtl_path(X, Y, alphas=np.array([alpha]), tol=5e-9)
        rows[f"n = {n}, d = {d}, m = {m}"] = {
            name: f"{timed(call, 15)[0]:.3g}" for name, call in calls.items()
        }
    show("Seconds with one design for all tasks", rows)


def uneven_tasks():
    rows, generator = {}, torch.Generator().manual_seed(0)
    for name, sizes in {
        "1,000 of 20": [20] * 1000,
        "one of 50,000": [50000],
        "both": [50000] + [20] * 1000,
    }.items():
        Phi = [torch.randn(n, 30, generator=generator).double() for n in sizes]
        y = [P[:, :5].sum(1) + 0.1 * torch.randn(len(P), generator=generator) for P in Phi]
        penalty = 0.05 * group_lasso_path(Phi, y, [1] * 30)[0].penalty
        rows[name] = {"seconds": f"{timed(lambda: group_lasso(Phi, y, [1] * 30, penalty))[0]:.3g}"}
    show("Uneven tasks", rows)


if __name__ == "__main__":
    shared_designs()
    uneven_tasks()
    against_peers(sys.argv[1])
