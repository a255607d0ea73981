"""One Matern kernel for all past tasks, from which the default dictionary is built."""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from botorch_metakel.modes.adaptive.matern import MIN_NOISE
from botorch_metakel.space import Geometry
from botorch_metakel.tasks import Tasks

_TASKS, _ROWS = 24, 64


def fit_pilot(
    tasks: Tasks, geometry: Geometry, start: Tensor | None, rng: np.random.Generator
) -> tuple[Tensor, float, float]:
    """`fit_matern` on a sample of fixed cost: some rows of the longest tasks."""
    longest = sorted(range(len(tasks)), key=lambda s: -min(len(tasks[s][0]), _ROWS))
    pairs = [tasks[s] for s in longest[:_TASKS]]
    size = int(_ROWS * (_TASKS / len(pairs)) ** (1 / 3))
    rows = [rng.permutation(len(X))[:size] for X, _ in pairs]
    unit = [geometry.to_unit(X[kept]) for (X, _), kept in zip(pairs, rows, strict=True)]
    y = [Y[kept, 0] for (_, Y), kept in zip(pairs, rows, strict=True)]
    padded = [
        pad_sequence(part, batch_first=True) for part in (unit, y, [*map(torch.ones_like, y)])
    ]
    if start is not None and start.shape != geometry.lengthscales.shape:
        raise ValueError("warm_start was learned on other parameters. Leave it out.")
    return fit_matern(geometry, padded[0], padded[1], padded[2], start)


def fit_matern(
    geometry: Geometry, unit: Tensor, y: Tensor, mask: Tensor, start: Tensor | None = None
) -> tuple[Tensor, float, float]:
    """The lengthscales, variance and noise that b standardised tasks share, at their joint mode.

    Args:
        geometry: The space's distances.
        unit: `b x n x d` points.
        y: `b x n` values, zero where padded.
        mask: `b x n`, one for real rows and zero for padding.
        start: Lengthscales to start from.
    """
    gaps, d = geometry.square_gaps(unit, unit), unit.shape[-1]
    real, count = mask[..., None] * mask[..., None, :], mask.sum()
    centre = torch.cat([geometry.lengthscales.log(), y.new_tensor([0.0, -2.0])])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        logs = y.new_tensor(values)
        precisions, noise = (-2 * logs[:d]).exp(), logs[-1].exp()
        r = (5 * (gaps @ precisions)).sqrt()
        decay = (logs[d] - r).exp() * real
        kernel = (1 + r + r * r / 3) * decay
        diagonal = torch.diag_embed((noise + MIN_NOISE) * mask + (1 - mask))
        root = torch.linalg.cholesky(kernel + real + diagonal)  # `real` is each task's own offset
        inverse = torch.cholesky_inverse(root)
        alpha = inverse @ y[..., None]
        value = (alpha[..., 0] * y).sum() / 2 + root.diagonal(dim1=1, dim2=2).log().sum()
        # The gradient in closed form takes a third of autograd's time and memory.
        weight = (inverse - alpha * alpha.mT) / 2
        slopes = (weight * decay * (1 + r)).flatten() @ gaps.flatten(0, 2) * precisions * (5 / 3)
        noise_slope = (weight.diagonal(dim1=1, dim2=2) * mask).sum() * noise
        gradient = torch.cat([slopes, torch.stack([(weight * kernel).sum(), noise_slope])])
        off = logs - centre  # a standard normal prior on each logarithm
        return float((value + off @ off / 2) / count), ((gradient + off) / count).cpu().numpy()

    first = centre if start is None else torch.cat([start.to(y).log(), centre[d:]])
    found = minimize(
        loss,
        first.cpu().numpy(),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-4.0, 5.0)] * (d + 1) + [(-12.0, 1.0)],
        options={"maxiter": 20, "ftol": 1e-4},
    ).x
    return y.new_tensor(found[:d]).exp(), math.exp(found[d]), math.exp(found[-1]) + MIN_NOISE
