"""Adaptive learning: a shared mean, and a kernel for how tasks depart from it.

    scores -> pilot -> shared mean and patterns -> group lasso -> replay

Whatever must not see a task's own data, namely the mean that it departs from and the patterns of
the other tasks, is computed without that task's fold. `belief.py` and `pooling.py` define the
terms.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from botorch_metakel.errors import MetaKeLWarning, check_results
from botorch_metakel.features import AugmentedFeatures, Features, JoinedFeatures
from botorch_metakel.modes.adaptive.adaptation import Adaptation
from botorch_metakel.modes.adaptive.anchors import Whitened, anchored
from botorch_metakel.modes.adaptive.descriptors import lay_out_labels, regress_tasks
from botorch_metakel.modes.adaptive.dictionary import default_dictionary
from botorch_metakel.modes.adaptive.mode import Adaptive
from botorch_metakel.modes.adaptive.pilot import Pilot, fit_pilot
from botorch_metakel.modes.adaptive.pooling import Pool, mean_squares
from botorch_metakel.modes.adaptive.replay import replay
from botorch_metakel.modes.adaptive.scores import scored
from botorch_metakel.modes.adaptive.sharing import SAMPLED_TASKS, Shared, equal_groups, learn_shared
from botorch_metakel.modes.adaptive.unknown import estimate_unknown, with_estimates
from botorch_metakel.modes.adaptive.weights import Choice, choose_weights
from botorch_metakel.modes.basis import Basis
from botorch_metakel.modes.learning import (
    Learned,
    Options,
    Step,
    check_design_size,
    design_of,
    normalize,
    shares_of,
)
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.geometry import Terrain
from botorch_metakel.tasks import TASK, Tasks
from botorch_metakel.warp import span_of

MAX_FEATURES = 5000
PATTERNS = "patterns of past tasks"
# The learned kernel is finite and fitted to few tasks, so the residual gets this share of the
# variance in which tasks differ.
_RESIDUAL_SHARE = 0.35
# The lasso's weights on the dictionary are multiplied by this, to leave the residual its room.
_KERNEL_SHARE = 0.5
# Past departures are estimates, and so too small. The patterns' weight is at least this for many
# tasks, and half of it for this many, even where the lasso has too few rows to confirm them.
_PATTERN_WEIGHT = 2.0
_PATTERN_TASKS = 10
# The lasso's first guess at the variance of each pattern's weight.
_FIRST_PATTERN_VARIANCE = 0.5
# The summary projects the mean onto the groups with this prior variance. That light ridge shares
# the mean out between groups that the points cannot tell apart.
_PROJECTION_VARIANCE = 10
# Unexplained variance above this is taken for structure that the history was too small to show.
_MOST_NOISE = 0.3
# The probability, before any result, that a history helps; and that one without structure does.
_TRUST = 0.95
_LOW_TRUST = 0.1
# Fewer rows than this may well fail to show structure that is there.
_TELLING_ROWS = 100
# On shuffled results the pilot seldom gains more log likelihood than this, plus so much a row.
_CHANCE_GAIN = 1.5
_CHANCE_GAIN_PER_ROW = 1 / 60
# The best known settings are sought among this many rows of each task.
_BEST_ROWS = 3
# The kernel is normalised at the points of this many tasks.
_NORMALIZING_TASKS = 32
# The mean's level is measured at this many rows of each task.
_LEVEL_ROWS = 64


def learn_adaptive(
    tasks: Tasks, space: Space, features: Features | None, options: Options, step: Step
) -> Learned:
    """Learn a basis, how new tasks will differ from it, and how wide their bands must be."""
    _check(tasks, features, options)
    rng = np.random.default_rng(options.seed)
    raw = tasks.select(rng.permutation(_informative(tasks)).tolist())
    raw = _without_divergence(raw)
    scores = scored(raw)
    sampled = range(min(len(scores), SAMPLED_TASKS))
    layouts, notes = lay_out_labels(scores.select(sampled), space)
    geometry = Geometry(space, tasks[0][0].device, Terrain(layouts))

    step("lengthscales")
    pilot = fit_pilot(scores.select(sampled), geometry, _earlier_lengthscales(options), rng)
    estimates = estimate_unknown(scores, geometry, pilot, rng)
    raw = with_estimates(raw, estimates, geometry)
    scores = with_estimates(scores, estimates, geometry)
    sample = scores.select(sampled)
    if _is_noise(pilot):
        warnings.warn(
            "The past tasks show no more structure than noise would, so a new task starts cold. "
            "Check the objective and the parameters, or gather more points.",
            MetaKeLWarning,
            stacklevel=3,
        )
    if options.shared_mean is False:
        pilot = replace(pilot, shared=0.0, own=pilot.shared + pilot.own)

    step("shared mean")
    dictionary = features
    sections = None
    if dictionary is None:
        dictionary = default_dictionary(space, pilot.lengthscales.cpu(), geometry.terrain)
        dictionary = dictionary.to(geometry.low.device)
        sections = anchored(sample, geometry, pilot.lengthscales, rng)
    check_design_size(sample, dictionary)
    shared = learn_shared(scores, space, dictionary, sections, pilot, step)

    step("group lasso")
    unit = _first_variances(dictionary, shared, natural=features is None)
    choice = _weigh(dictionary, shared, unit, pilot, options.penalty)
    parts = _assemble(dictionary, shared, choice)
    adaptation = _adaptation(raw, pilot, shared, parts.uncertainty)
    regression = None
    if TASK in tasks.descriptors:
        regression, note = regress_tasks(sample, shared.folds.loadings, shared.folds.sizes)
        notes.append(note)

    step("replay")
    calibration, start = replay(raw, dictionary, choice.weights, shared, adaptation, geometry, rng)
    some = sample.select(range(min(len(sample), _NORMALIZING_TASKS)))
    eta = normalize(parts.weights, design_of(some, parts.features), parts.features, space)
    basis = Basis(
        space=space,
        features=parts.features,
        eta=eta,
        mean_weights=parts.mean_weights,
        amplitude=float(parts.weights.max() / eta.max()),
        noise_std=options.noise_std or math.sqrt(pilot.noise) * float(adaptation.scale),
        maximize=tasks.maximize,
    )
    settings = {
        "shared_mean": options.shared_mean is not False,
        "penalty": choice.penalty,
        "best": _best_known(basis, raw),
        "head_start": start,
        "bad_trials": sum(map(len, raw.bad)),
    }
    return Learned(
        basis=basis,
        mode=Adaptive(
            adaptation, calibration, options.noise_std is not None, geometry.terrain, regression
        ),
        settings=settings,
        shares=shares_of(_in_groups(basis, shared, unit), tasks),
        path={**choice.path, "groups": [parts.positions[j] for j in choice.path["groups"]]},
        notes=notes,
    )


def _check(tasks: Tasks, features: Features | None, options: Options) -> None:
    if options.norm_bound is not None:
        raise ValueError("norm_bound needs mode='certified'.")
    if features is not None and tasks.descriptors:
        raise ValueError("Descriptors need the default dictionary. Leave out them or features=.")
    if features is not None and features.num_features > MAX_FEATURES:
        raise ValueError(
            f"Adaptive mode takes up to {MAX_FEATURES:,} features, got {features.num_features:,}. "
            "Use fewer, leave out features=, or use mode='certified'."
        )


def _is_noise(pilot: Pilot) -> bool:
    chance = _CHANCE_GAIN + _CHANCE_GAIN_PER_ROW * pilot.rows
    return pilot.rows >= _TELLING_ROWS and pilot.gain < chance


def _earlier_lengthscales(options: Options) -> Tensor | None:
    if options.warm_start is None:
        return None
    return options.warm_start.mode.lengthscales(options.warm_start.basis)


def _without_divergence(tasks: Tasks) -> Tasks:
    pairs = [(X, Y.clamp(*span_of(Y, tasks.maximize))) for X, Y in tasks]
    for name, (_, Y) in zip(tasks.names, pairs, strict=True):
        check_results(f"Task {name}", Y)
    return replace(tasks, pairs=pairs)


def _informative(tasks: Tasks) -> list[int]:
    """The tasks whose trials differ. The others say nothing about where the good points lie."""
    varies = []
    for s, (X, Y) in enumerate(tasks):
        bad = tasks.bad_points(s)
        moves = (torch.cat([X, bad]) != X[0]).any()
        varies.append(bool(moves and (len(bad) or Y.min() < Y.max())))
    flat = [name for name, kept in zip(tasks.names, varies, strict=True) if not kept]
    if len(flat) == len(tasks):
        raise ValueError(
            "Every task is constant or has one point, so nothing tells good points from bad. "
            "Add a task with two settings whose results differ, or start cold with "
            "MetaPrior.from_space."
        )
    if flat:
        warnings.warn(
            f"Left out {len(flat)} task(s) that are constant or have one point: {flat[:5]}.",
            MetaKeLWarning,
            stacklevel=4,
        )
    return np.flatnonzero(varies).tolist()


def _first_variances(dictionary: Features, shared: Shared, natural: bool) -> Tensor:
    """Variances of the dictionary's features that add up to one within a task.

    The default dictionary's groups come in their `natural` sizes, and a user's start out equal.
    """
    equal = equal_groups(dictionary, shared.fitted)
    if not natural:
        return equal
    return torch.ones_like(equal) / mean_squares(shared.fitted).sum()


def _weigh(
    dictionary: Features, shared: Shared, unit: Tensor, pilot: Pilot, penalty: float | None
) -> Choice:
    """Run the group lasso on the dictionary's groups and, after them, the patterns."""
    rank = shared.folds.patterns.shape[-1]
    sizes = dictionary.group_sizes
    if rank:
        sizes = [*sizes, rank]
    start = pad(unit * pilot.own * pilot.contrast, (0, rank), value=_FIRST_PATTERN_VARIANCE)
    choice = choose_weights(shared.departures, sizes, start, pilot.noise, penalty)
    weights = choice.weights.clone()
    weights[: dictionary.num_groups] *= _KERNEL_SHARE
    tasks = shared.departures.num_tasks
    weights[dictionary.num_groups :].clamp_(min=_PATTERN_WEIGHT * tasks / (tasks + _PATTERN_TASKS))
    return replace(choice, weights=weights)


class _Parts(NamedTuple):
    """The prior's whole dictionary, and what was learned in its terms."""

    features: Features
    weights: Tensor  # `p` variances
    mean_weights: Tensor  # `d`
    uncertainty: Tensor  # `d x r`
    positions: list[int]  # where each of the lasso's groups is among the p


def _assemble(dictionary: Features, shared: Shared, choice: Choice) -> _Parts:
    """Put the mean's sections, and then the patterns, after the dictionary's own groups."""
    p = dictionary.num_groups
    whitened = shared.features
    if not isinstance(whitened, Whitened):
        return _Parts(dictionary, choice.weights, shared.mean, shared.uncertainty, list(range(p)))
    sections: Features = whitened.sections
    rank = shared.folds.patterns.shape[-1]
    if rank:
        patterns = _rounded(whitened.mixing @ shared.folds.patterns)
        sections = AugmentedFeatures(sections, patterns, [rank], [PATTERNS])
    margins = (dictionary.num_features, rank)
    return _Parts(
        features=JoinedFeatures([dictionary, sections]),
        weights=torch.cat([pad(choice.weights[:p], (0, 1)), choice.weights[p:]]),
        mean_weights=pad(whitened.mixing @ shared.mean, margins),
        uncertainty=pad(_rounded(whitened.mixing @ shared.uncertainty), (0, 0, *margins)),
        positions=[*range(p), p + 1],
    )


def _rounded(values: Tensor) -> Tensor:
    """Weights on the sections to five decimals, which makes a saved prior half as long."""
    return values.round(decimals=5)


@torch.no_grad()
def _level(raw: Tasks, shared: Shared) -> Tensor:
    """The shared mean's average at past results. It is fitted without offsets, so this is free."""
    averages = []
    for X, _ in raw.select(range(min(len(raw), SAMPLED_TASKS))):
        points = X[:: math.ceil(len(X) / _LEVEL_ROWS)].double()
        averages.append(shared.features(points).mean(0))
    return torch.stack(averages).mean(0) @ shared.mean


def _adaptation(raw: Tasks, pilot: Pilot, shared: Shared, uncertainty: Tensor) -> Adaptation:
    offsets = torch.stack([Y.double().mean() for _, Y in raw])
    scales = [Y.double().std() for _, Y in raw if Y.min() < Y.max()]
    scale = torch.stack(scales).median() if scales else offsets.abs().max().clamp_min(1.0)
    noise = min(pilot.noise, _MOST_NOISE)
    return Adaptation(
        lengthscales=pilot.lengthscales,
        uncertainty=uncertainty,
        residual=_RESIDUAL_SHARE * pilot.own + shared.leftover + pilot.noise - noise,
        noise=noise,
        trust=_LOW_TRUST if _is_noise(pilot) else _TRUST,
        offset=offsets.mean() - scale * _level(raw, shared),
        offset_std=offsets.std() if len(offsets) > 1 else scale,
        scale=scale,
    )


def _best_known(basis: Basis, tasks: Tasks) -> dict[str, Any] | None:
    """Of the past tasks' best rows, the one that the shared mean favours."""
    complete = [pair for s, pair in enumerate(tasks) if not tasks.unknown_in(s)][:SAMPLED_TASKS]
    if not complete or not basis.mean_weights.any():
        return None
    tops = [
        X[Y[:, 0].topk(min(len(Y), _BEST_ROWS), largest=tasks.maximize).indices]
        for X, Y in complete
    ]
    X = basis.space.snap(torch.cat(tops).double())
    with torch.no_grad():
        mean = basis.features(X) @ basis.mean_weights
    point = X[mean.argmax() if tasks.maximize else mean.argmin()]
    return basis.space.settings_at(point)


def _in_groups(basis: Basis, shared: Shared, unit: Tensor) -> Basis:
    """The basis with its mean projected onto the named groups, for a summary of what matters."""
    if not isinstance(shared.features, Whitened):
        return basis
    pools = [Pool.of(block.features, block.targets) for block in shared.fitted.blocks]
    weights = sum(pools[1:], start=pools[0]).mean(_PROJECTION_VARIANCE * unit)
    return replace(basis, mean_weights=pad(weights, (0, len(basis.mean_weights) - len(weights))))
