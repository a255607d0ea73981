"""Maximise an acquisition function over a `Region` of floats, stepped numbers and labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.search.ascent import Constraint, ascend
from botorch_metakel.space import Space
from botorch_metakel.space.region import Region, unique_rows
from botorch_metakel.space.rules.conditions import Comparison, Count, Linear, Nonlinear, Points

Acquisition = Callable[[Tensor], Tensor]

# The search starts from this many Sobol points, and improves the best few of them.
_RAW_SAMPLES = 1024
_RESTARTS = 8
# A second round lets the numbers follow a change of label.
_MIXED_ROUNDS = 2
# Each round may exchange one ingredient for another.
_SUBSET_ROUNDS = 3
# In the gradient steps, a curved rule costs this many acquisition ranges times its squared miss.
_CURVED_PENALTY = 1e3
# The optimiser's iterations in a round. More rarely move a suggestion.
_ITERATIONS = 50
# A rough search has only these.
_ROUGH_ITERATIONS = 5
# Points are scored this many at a time, which bounds the memory.
_BATCH = 2048


class Evaluated(NamedTuple):
    """`n x d` points, and an acquisition function's `n` values there."""

    points: Tensor
    values: Tensor


def evaluate(acquisition: Acquisition, X: Tensor) -> Tensor:
    """The `n` values at `n x d` points, in batches of bounded memory."""
    with torch.no_grad():
        return torch.cat([acquisition(part[:, None]) for part in X.split(_BATCH)])


def search_points(region: Region, seed: int, like: Tensor) -> tuple[Tensor, bool]:
    """`n x d` points from which a search of the region starts, and whether they are all of it."""
    grid = region.all_points(_RAW_SAMPLES)
    if grid is not None and len(grid):  # otherwise sampling says which rules conflict
        return grid.to(like), True
    return unique_rows(region.sample(_RAW_SAMPLES, seed)).to(like), False


def search(
    acquisition: Acquisition, region: Region, seed: int, like: Tensor, rough: bool = False
) -> Evaluated:
    """Points of the region, among them the local maxima; or all, if they are few.

    Constrained gradient steps on the numbers, on their own scales, alternate with changes
    of the labels, the neighbouring steps and the ingredients. BoTorch's mixed optimisers know
    neither log scales, inactive parameters nor rules with an "or". A `rough` search is shorter.
    """
    space = region.space
    starts, are_all = search_points(region, seed, like)
    values = evaluate(acquisition, starts)
    if are_all:
        return Evaluated(starts, values)
    discrete = [column for column, parameter in enumerate(space) if parameter.is_discrete]
    best = starts[values.argsort(descending=True)[:_RESTARTS]]
    centre = values.max()
    size = (values.max() - values.min()).clamp_min(1e-300)

    def relaxed(X: Tensor) -> Tensor:
        # The optimiser's tolerances are absolute, and the outcome's units are arbitrary.
        return (acquisition(space.snap(X, whole=False)) - centre) / size

    iterations = _ROUGH_ITERATIONS if rough else _ITERATIONS
    evaluated = [Evaluated(starts, values)]

    def record(X: Tensor) -> Tensor:
        evaluated.append(Evaluated(X, evaluate(acquisition, X)))
        return evaluated[-1].values

    moves = [partial(_changes, region, discrete, record)] if discrete else []
    moves += [partial(_swaps, region, count) for count in region.counts]
    for _ in range(_SUBSET_ROUNDS if region.counts else _MIXED_ROUNDS):
        if not all(parameter.is_label for parameter in space):
            best = region.repair_or_keep(_ascend_all(relaxed, region, best, iterations), best)
            record(best)
        ascended = best
        for move in moves:
            nearby = move(best)
            choice = record(nearby.flatten(0, 1)).reshape(len(best), -1).argmax(-1)
            best = nearby[range(len(best)), choice]
        if torch.equal(best, ascended):
            break
        if region.counts:  # Each subset has its own gradient steps, so only the best few go on.
            best = best.unique(dim=0)
            best = best[evaluate(acquisition, best).argsort(descending=True)[: _RESTARTS // 2]]
    return Evaluated(*map(torch.cat, zip(*evaluated, strict=True)))


def _changes(
    region: Region, columns: list[int], values_at: Callable[[Tensor], Tensor], X: Tensor
) -> Tensor:
    """`n x k x d`: each point with its best change in one column, with its best two, and so on.

    Trying every column at once takes one evaluation, where a sweep would take one for each.
    """
    nearby = [region.neighbours(X, column) for column in columns]
    values = values_at(torch.cat(nearby, dim=1).flatten(0, 1)).reshape(len(X), -1)
    bests = [part.max(-1) for part in values.split([points.shape[1] for points in nearby], dim=-1)]
    rows = range(len(X))
    changed = torch.stack(
        [points[rows, best.indices] for points, best in zip(nearby, bests, strict=True)]
    )
    order = torch.stack([best.values for best in bests]).argsort(
        dim=0, descending=True, stable=True
    )
    combined = [X]
    for points in changed[order, rows]:
        combined.append(points.where(points != X, combined[-1]))
    before = X.repeat_interleave(len(combined), dim=0)
    joint = torch.stack(combined, dim=1).flatten(0, 1)
    return region.repair_or_keep(joint, before).unflatten(0, (len(X), -1))


def _swaps(region: Region, count: Count, X: Tensor) -> Tensor:
    """`n x k x d`: each point as it is, and with one of its ingredients exchanged for another."""
    columns = torch.tensor(count.columns, device=X.device)
    present = (
        (X[:, columns] != 0).int().argsort(descending=True, stable=True)[:, : max(count.most, 1)]
    )
    shape = (len(X), present.shape[1] * len(columns))
    old = columns[present].repeat_interleave(len(columns), dim=1).reshape(-1, 1)
    new = columns.repeat(present.numel())[:, None]
    before = X.repeat_interleave(shape[1], dim=0)
    swapped = before.scatter(1, old, before.gather(1, new)).scatter(1, new, before.gather(1, old))
    return region.repair_or_keep(swapped, before).unflatten(0, shape)


def _ascend_all(relaxed: Acquisition, region: Region, X: Tensor, iterations: int) -> Tensor:
    """Improve `n x d` points, each under the smooth rules of its own labels and branches."""
    points = Points(X, region.space.active(X))
    constraints = [(_smooth(rule, region.space), rows) for rule, rows in region.constraints(X)]
    groups: dict[tuple[Linear | Nonlinear, ...], list[int]] = defaultdict(list)
    for row, active in enumerate(points.active.tolist()):
        rules = [
            rule.over({j for j in rule.columns if active[j]}) if isinstance(rule, Linear) else rule
            for rule, rows in constraints
            if rule is not None and rows[row] and rule.applies(points)[row]
        ]
        groups[tuple(rules)].append(row)
    improved = X.clone()
    for shared, members in groups.items():
        linear = tuple(rule for rule in shared if isinstance(rule, Linear))
        curved = [rule for rule in shared if isinstance(rule, Nonlinear)]
        penalized = partial(_penalized, relaxed, curved)
        improved[members] = _ascend(penalized, region.space, X[members], linear, iterations)
    return improved


def _smooth(constraint: Comparison, space: Space) -> Linear | Nonlinear | None:
    """A constraint in a form that gradient steps can keep to, if it has one."""
    if isinstance(constraint, Nonlinear):
        return constraint if constraint.expression.is_smooth else None
    if isinstance(constraint, Linear):
        return constraint
    is_one_number = len(constraint.rows) == len(constraint.columns) == 1
    if constraint.inside and is_one_number and not space.parameters[constraint.columns[0]].is_label:
        return Linear(constraint.columns, (1.0,), "==", constraint.rows[0][0])
    return None


def _penalized(relaxed: Acquisition, rules: list[Nonlinear], X: Tensor) -> Tensor:
    return relaxed(X) - _CURVED_PENALTY * sum(rule.miss(X[:, 0]).square() for rule in rules)


def _ascend(
    relaxed: Acquisition, space: Space, X: Tensor, rules: tuple[Linear, ...], iterations: int
) -> Tensor:
    """Take gradient steps in a unit cube, where the rules are bounds or linear constraints."""
    coupled = [rule for rule in rules if len(rule.columns) > 1]
    straight = {column for rule in coupled for column in rule.columns}
    cube = Space([replace(p, log=False) if j in straight else p for j, p in enumerate(space)])
    start = cube.to_unit(X).clamp(0, 1)
    low, high = cube.to_unit(_narrowed(space, rules).to(X)).clamp(0, 1)
    box = torch.stack([low, high.maximum(low)])
    unit = ascend(
        lambda unit: relaxed(cube.from_unit(unit[:, None])),
        start.clamp(*box),
        box,
        _linear_constraints(space, coupled, X),
        iterations,
    )
    return cube.from_unit(unit)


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


def _linear_constraints(space: Space, rules: list[Linear], like: Tensor) -> list[Constraint]:
    """Linear rules in the unit cube."""
    low, high = space.bounds.to(like)
    constraints = []
    spanned = like[:0]
    for rule in rules:
        columns = torch.tensor(rule.columns, device=like.device)
        weights = torch.zeros_like(low).index_copy(0, columns, like.new_tensor(rule.weights))
        slopes = weights * (high - low)
        size = slopes.norm()
        bound = float((rule.bound - weights @ low) / size)
        if rule.relation != "==":
            constraints.append(Constraint(slopes / size, bound, is_equality=False))
        elif torch.linalg.matrix_rank(torch.cat([spanned, slopes[None] / size])) > len(spanned):
            # SLSQP fails on an equality that follows from the others.
            spanned = torch.cat([spanned, slopes[None] / size])
            constraints.append(Constraint(slopes / size, bound, is_equality=True))
    return constraints
