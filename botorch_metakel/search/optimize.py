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

# The search starts from this many Sobol points, and improves the best few of them.
_RAW_SAMPLES = 1024
_RESTARTS = 8
# A second round lets the numbers follow a change of label.
_MIXED_ROUNDS = 2
# L-BFGS-B's iterations in a round. More rarely move a suggestion.
_ITERATIONS = 50
# Points are scored this many at a time, which bounds the memory.
_BATCH = 2048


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
    starts = space.sample(_RAW_SAMPLES, seed).to(like).unique(dim=0)
    values = evaluate(acquisition, starts)
    best = starts[values.argsort(descending=True)[:_RESTARTS]]
    centre = values.max()
    size = (values.max() - values.min()).clamp_min(1e-300)

    def relaxed(unit: Tensor) -> Tensor:
        # L-BFGS-B's tolerances are absolute, and the outcome's units are arbitrary.
        return (acquisition(space.snap(space.from_unit(unit), whole=False)) - centre) / size

    found = [starts]
    discrete = [column for column, parameter in enumerate(space) if parameter.type != "float"]
    for _ in range(_MIXED_ROUNDS if discrete else 1):
        if not all(parameter.is_label for parameter in space):
            best = _climb(relaxed, space, best)
            found.append(best)
        for column in discrete:
            nearby = _neighbours(space, best, column)
            found.append(nearby.flatten(0, 1))
            choice = evaluate(acquisition, found[-1]).reshape(len(best), -1).argmax(-1)
            best = nearby[range(len(best)), choice]
    return torch.cat(found)


def _climb(relaxed: Callable[[Tensor], Tensor], space: Space, X: Tensor) -> Tensor:
    """Improve `n x d` points by gradient steps on a function of the unit cube."""
    start = space.to_unit(X).clamp(0, 1)[:, None]
    with warnings.catch_warnings():
        # A start that the optimiser fails to improve is still among the points found.
        warnings.simplefilter("ignore", OptimizationWarning)
        options = {"maxiter": _ITERATIONS}
        unit, _ = gen_candidates_scipy(start, cast(Any, relaxed), 0.0, 1.0, options=options)
    return space.snap(space.from_unit(unit.detach()[:, 0]))


def _neighbours(space: Space, X: Tensor, column: int) -> Tensor:
    """`n x k x d`: each point with every label in one column, or with the integers next to it."""
    parameter = space.parameters[column]
    if parameter.is_label:
        values = X.new_tensor(range(len(parameter.choices))).expand(len(X), -1)
    else:
        values = X[:, column, None] + X.new_tensor([-1, 0, 1])
    nearby = X[:, None].repeat(1, values.shape[1], 1)
    nearby[..., column] = values
    return space.snap(nearby)
