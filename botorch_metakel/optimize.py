"""Maximise an acquisition function over a `Space` of floats, integers and labels."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, cast

import torch
from botorch.exceptions import OptimizationWarning
from botorch.generation import gen_candidates_scipy
from torch import Tensor

from botorch_metakel.space import Space

_RAW_SAMPLES, _RESTARTS, _ROUNDS, _BATCH = 1024, 8, 2, 2048


def evaluate(acquisition: Callable[[Tensor], Tensor], X: Tensor) -> Tensor:
    """The `n` values at `n x d` points, in batches of bounded memory."""
    with torch.no_grad():
        return torch.cat([acquisition(part[:, None]) for part in X.split(_BATCH)])


def search(
    acquisition: Callable[[Tensor], Tensor], space: Space, seed: int, like: Tensor
) -> Tensor:
    """`n x d` valid points, among them the local maxima.

    Gradient steps on the numbers, on their own scales, alternate with sweeps over the labels and
    the neighbouring integers. BoTorch's mixed optimisers know neither log scales nor inactive
    parameters.
    """
    found = [space.sample(_RAW_SAMPLES, seed).to(like).unique(dim=0)]
    values = evaluate(acquisition, found[0])
    best = found[0][values.argsort(descending=True)[:_RESTARTS]]
    centre, size = values.max(), (values.max() - values.min()).clamp_min(1e-300)

    def relaxed(unit: Tensor) -> Tensor:
        # L-BFGS-B's tolerances are absolute, and the outcome's units are arbitrary.
        return (acquisition(space.snap(space.from_unit(unit), whole=False)) - centre) / size

    for _ in range(_ROUNDS if any(p.type != "float" for p in space) else 1):
        if not all(p.is_label for p in space):
            with warnings.catch_warnings():
                # A start that the optimiser fails to improve is still among the points found.
                warnings.simplefilter("ignore", OptimizationWarning)
                start = space.to_unit(best).clamp(0, 1)[:, None]
                unit, _ = gen_candidates_scipy(
                    start, cast(Any, relaxed), 0.0, 1.0, options={"maxiter": 50}
                )
            best = space.snap(space.from_unit(unit.detach()[:, 0]))
            found.append(best)
        for column, parameter in enumerate(space):
            if parameter.type != "float":
                moves = best.new_tensor(
                    range(len(parameter.choices)) if parameter.is_label else [-1, 0, 1]
                )
                nearby = best[:, None].repeat(1, len(moves), 1)
                nearby[..., column] = moves if parameter.is_label else nearby[..., column] + moves
                nearby = space.snap(nearby)
                found.append(nearby.flatten(0, 1))
                choice = evaluate(acquisition, found[-1]).reshape(len(best), -1).argmax(-1)
                best = nearby[range(len(best)), choice]
    return torch.cat(found)
