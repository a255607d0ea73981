"""Maximise an acquisition function over a `Region` of floats, stepped numbers and labels."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import torch
from botorch.generation import gen_candidates_scipy
from torch import Tensor

from botorch_metakel.errors import held_warnings
from botorch_metakel.space import Region, Space
from botorch_metakel.space.conditions import Linear, Points

Acquisition = Callable[[Tensor], Tensor]

# The search starts from this many Sobol points, and improves the best few of them.
_RAW_SAMPLES = 1024
_RESTARTS = 8
# A second round lets the numbers follow a change of label.
_MIXED_ROUNDS = 2
# The optimiser's iterations in a round. More rarely move a suggestion.
_ITERATIONS = 50
# A rough search has only these.
_ROUGH_ITERATIONS = 5
# It stops at gains below this share of the acquisition's range.
_TOLERANCE = 1e-7
# Points are scored this many at a time, which bounds the memory.
_BATCH = 2048


def evaluate(acquisition: Acquisition, X: Tensor) -> Tensor:
    """The `n` values at `n x d` points, in batches of bounded memory."""
    with torch.no_grad():
        return torch.cat([acquisition(part[:, None]) for part in X.split(_BATCH)])


def search(
    acquisition: Acquisition, region: Region, seed: int, like: Tensor, rough: bool = False
) -> Tensor:
    """`n x d` points of the region, among them the local maxima; or all, if they are few.

    BoTorch's constrained gradient steps on the numbers, on their own scales, alternate with sweeps
    over the labels and the neighbouring steps. Its mixed optimisers know neither log scales,
    inactive parameters nor rules with an "or". A `rough` search takes fewer gradient steps.
    """
    space = region.space
    if math.prod(parameter.count for parameter in space) <= _RAW_SAMPLES:
        grid = torch.cartesian_prod(*(parameter.levels() for parameter in space))
        grid = space.snap(grid.reshape(-1, len(space))).unique(dim=0)
        grid = grid[region.holds(grid)]
        if len(grid):  # otherwise sampling says which rules conflict
            return grid.to(like)
    starts = region.sample(_RAW_SAMPLES, seed).to(like).unique(dim=0)
    discrete = [column for column, parameter in enumerate(space) if parameter.is_discrete]
    values = evaluate(acquisition, starts)
    best = starts[values.argsort(descending=True)[:_RESTARTS]]
    centre = values.max()
    size = (values.max() - values.min()).clamp_min(1e-300)

    def relaxed(X: Tensor) -> Tensor:
        # The optimiser's tolerances are absolute, and the outcome's units are arbitrary.
        return (acquisition(space.snap(X, whole=False)) - centre) / size

    iterations = _ROUGH_ITERATIONS if rough else _ITERATIONS
    found = [starts]
    for _ in range(_MIXED_ROUNDS):
        if not all(parameter.is_label for parameter in space):
            best = _settle(region, _climb_all(relaxed, region, best, iterations), best)
            found.append(best)
        climbed = best
        for column in discrete:
            nearby = _neighbours(region, best, column)
            found.append(nearby.flatten(0, 1))
            choice = evaluate(acquisition, found[-1]).reshape(len(best), -1).argmax(-1)
            best = nearby[range(len(best)), choice]
        if torch.equal(best, climbed):
            break
    return torch.cat(found)


def _settle(region: Region, X: Tensor, before: Tensor, held: int | None = None) -> Tensor:
    """Bring `n x d` points into the region. One that will not go stays where it was before."""
    if region.rules:
        # Mending rounds a number in the direction that the rules allow, so none is rounded here.
        X = region.mend(region.space.snap(X, whole=False), held)
        return X.where(region.holds(X)[:, None], before)
    return region.space.snap(X)


def _neighbours(region: Region, X: Tensor, column: int) -> Tensor:
    """`n x k x d`: each point with every label in one column, or with the steps next to it."""
    parameter = region.space.parameters[column]
    if parameter.is_label:
        values = X.new_tensor(range(len(parameter.choices))).expand(len(X), -1)
    else:
        values = torch.stack([parameter.nearest(X[:, column], k) for k in (-1, 0, 1)], dim=-1)
    before = X.repeat_interleave(values.shape[1], dim=0)
    nearby = before.clone()
    nearby[:, column] = values.flatten()
    return _settle(region, nearby, before, held=column).unflatten(0, values.shape)


def _climb_all(relaxed: Acquisition, region: Region, X: Tensor, iterations: int) -> Tensor:
    """Improve `n x d` points, each under the linear rules of its own labels and branches."""
    points = Points(X, region.space.active(X))
    demands = region.demands(X)
    groups: dict[tuple[Linear, ...], list[int]] = defaultdict(list)
    for row, active in enumerate(points.active.tolist()):
        rules = [
            rule.over({column for column in rule.columns if active[column]})
            for rule, rows in demands
            if isinstance(rule, Linear) and rows[row] and rule.applies(points)[row]
        ]
        groups[tuple(rules)].append(row)
    improved = X.clone()
    for shared, members in groups.items():
        improved[members] = _climb(relaxed, region.space, X[members], shared, iterations)
    return improved


def _climb(
    relaxed: Acquisition, space: Space, X: Tensor, rules: tuple[Linear, ...], iterations: int
) -> Tensor:
    """Take gradient steps in a unit cube, where the rules are bounds or linear constraints."""
    coupled = [rule for rule in rules if len(rule.columns) > 1]
    straight = {column for rule in coupled for column in rule.columns}
    cube = Space([replace(p, log=False) if j in straight else p for j, p in enumerate(space)])
    start = cube.to_unit(X).clamp(0, 1)
    low, high = cube.to_unit(_narrowed(space, rules).to(X)).clamp(0, 1)
    options: dict[str, Any] = {"maxiter": iterations, "ftol": _TOLERANCE}
    if not coupled:
        options["factr"] = None  # L-BFGS-B's other name for the tolerance
    # A start that the optimiser fails to improve is still among the points found.
    with held_warnings():
        unit, _ = gen_candidates_scipy(
            start.clamp(low, high)[:, None],
            cast(Any, lambda unit: relaxed(cube.from_unit(unit))),
            low,
            high.maximum(low),
            options=options,
            **_constraints(space, coupled, X),
        )
    return cube.from_unit(unit.detach()[:, 0])


def _narrowed(space: Space, rules: tuple[Linear, ...]) -> Tensor:
    """The `2 x d` bounds under the rules that name one column."""
    bounds = space.bounds
    for rule in rules:
        if len(rule.columns) == 1:
            ends = bounds[:, rule.columns[0]]
            value = ends.new_tensor(rule.bound / rule.weights[0]).clamp(*ends)
            if rule.relation == "==":
                ends[:] = value
            else:
                ends[int(rule.weights[0] > 0)] = value
    return bounds


def _constraints(space: Space, rules: list[Linear], like: Tensor) -> dict[str, Any]:
    """Linear rules in the unit cube, as BoTorch takes them: a sum is at least, or equal to, b."""
    low, high = space.bounds.to(like)
    equalities = []
    inequalities = []
    spanned = like[:0]
    for rule in rules:
        columns = torch.tensor(rule.columns, device=like.device)
        weights = torch.zeros_like(low).index_copy(0, columns, like.new_tensor(rule.weights))
        slopes = weights * (high - low)
        size = slopes.norm()
        entry = (columns, -slopes[columns] / size, float((weights @ low - rule.bound) / size))
        if rule.relation != "==":
            inequalities.append(entry)
        elif torch.linalg.matrix_rank(torch.cat([spanned, slopes[None] / size])) > len(spanned):
            # SLSQP fails on an equality that follows from the others.
            spanned = torch.cat([spanned, slopes[None] / size])
            equalities.append(entry)
    return {"equality_constraints": equalities, "inequality_constraints": inequalities}
