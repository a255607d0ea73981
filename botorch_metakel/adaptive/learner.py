"""Meta-KeL for real logs. `learn_adaptive` has the poster's steps, with ours around them.

    scores -> base kernels -> shared mean -> group lasso -> kernel -> replay
              (the poster's)                 (the poster's)

Whatever must not see a task's own data, namely the mean that it departs from and the patterns of
the other tasks, is computed without that task's fold. docs/model.md has the equations.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from botorch_metakel.adaptive.assembly import Fitted, with_departure
from botorch_metakel.adaptive.cold import start_cold
from botorch_metakel.adaptive.descriptors import TIME, embed_labels, regress_tasks
from botorch_metakel.adaptive.dictionary import default_dictionary
from botorch_metakel.adaptive.groups import Parts, arrange_groups
from botorch_metakel.adaptive.held_out import HeldOut
from botorch_metakel.adaptive.mean import SAMPLED_TASKS, fit_mean, nystrom_features
from botorch_metakel.adaptive.mode import Adaptive
from botorch_metakel.adaptive.pilot import Pilot, fit_pilot, refit_pilot
from botorch_metakel.adaptive.precision import equalized
from botorch_metakel.adaptive.replay import (
    Replays,
    arrange,
    calibrate,
    head_start,
    learn_scale,
)
from botorch_metakel.adaptive.scores import log_jacobian, scored
from botorch_metakel.adaptive.task import COLD_BELOW
from botorch_metakel.adaptive.weights import learn_weights
from botorch_metakel.errors import check_results
from botorch_metakel.features import ConstantFeatures, Features, JoinedFeatures
from botorch_metakel.link import IDENTITY, Link
from botorch_metakel.modes.base import GPPrior
from botorch_metakel.modes.learning import (
    Options,
    Step,
    check_design_size,
    normalize,
)
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.notes import warn
from botorch_metakel.scale import OutcomeScale
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.geometry import LearnedGeometry
from botorch_metakel.space.region import Region
from botorch_metakel.trials.states import PRUNED
from botorch_metakel.trials.tasks import TASK, Tasks
from botorch_metakel.tuning import TUNED
from botorch_metakel.warp import span_of

MAX_ADAPTIVE_FEATURES = 5000
# The robust transform fits a median and a unit to each task, and pays for them in log evidence.
_ROBUST_PARAMETERS = 2
# The best known settings are sought among this many rows of each task.
_BEST_ROWS = 3
# The kernel is normalised, and the mean described, at about this many past points.
_PROBES = 1024


class _Scored(NamedTuple):
    """A history on one scale, in the order that its folds refer to.

    Attributes:
        raw: The tasks in their own units.
        scores: The same as standardised scores.
        robust: Which transform gave those.
        pilot: A first model of them.
        geometry: The space's distances, with any labels that descriptors have placed.
        notes: What was found on the way, for the summary.
    """

    raw: Tasks
    scores: Tasks
    robust: bool
    pilot: Pilot
    geometry: Geometry
    notes: list[str]


class _Basis(NamedTuple):
    """What the mean and the kernel are learned in.

    Attributes:
        dictionary: The p base kernels that the lasso weighs.
        proportions: `p`, a first guess at the ratios of their weights, if there is one.
        mean_features: The features of the shared mean.
        pilot: The variances of the mean, the departures and the noise under those.
    """

    dictionary: Features
    proportions: Tensor | None
    mean_features: Features
    pilot: Pilot


def learn_adaptive(
    tasks: Tasks, space: Space, features: Features | None, options: Options, step: Step
) -> GPPrior:
    """Learn a kernel and a mean, how new tasks will differ, and how wide their bands must be."""
    _check(tasks, features, options)
    if features is None:
        space.check_narrow()
    rng = np.random.default_rng(options.seed)
    tasks, notes = equalized(tasks, space)
    informative = _informative(tasks)
    if not informative:
        return start_cold(space, tasks.maximize, tasks)

    step("scores")
    history = _score(tasks, informative, space, options, rng)
    sample = _sample(history.scores)

    step("base kernels")
    dictionary, proportions, mean_features, pilot = _base_kernels(history, features, options, rng)

    step("shared mean")
    mean = fit_mean(history.scores, space, mean_features, pilot, step)
    regression = None
    # Time acts through the patterns, and a mean in the user's own features has none.
    if TASK in tasks.descriptors or (sample.times and mean_features is not dictionary):
        regression, found = regress_tasks(sample, mean.patterns.loadings, mean.patterns.sizes)
        notes += found

    step("group lasso")
    groups = arrange_groups(sample, dictionary, proportions, mean, pilot, history.geometry, rng)
    if regression is not None and regression.names:
        # Descriptors predict how a task departs from the whole mean, so that must not shrink.
        groups = groups._replace(coefficient_std=0.0)
    if dictionary.exact_kernels():
        # The first lasso has chosen them. The mean's error has their shape, and must not oust them.
        groups = groups._replace(guesses=groups.start)
    weights = learn_weights(groups, options.penalty)

    step("kernel")
    probes = _probes(sample, options.seed)
    fitted = Fitted.of(dictionary, groups, weights, mean, probes)
    kernel = fitted.assemble()
    with torch.no_grad():
        at_points = kernel.features.variances(torch.cat([X for X, _ in probes])) @ kernel.variances
    eta = normalize(kernel.variances, [at_points], kernel.features, space)

    step("replay")
    evidence = weights.log_ratio - history.pilot.complexity
    replays = arrange(history.raw, fitted, history.geometry, rng)
    mode = Adaptive(
        lengthscales=history.pilot.lengthscales,
        uncertainty=kernel.uncertainty,
        residual=fitted.residual,
        noise=fitted.parts.noise,
        trust=_trust(evidence),
        raw=OutcomeScale(),
        warp_margin=0.0 if history.robust else TUNED.warp_margin,
        noise_given=options.noise_std is not None,
        learned_geometry=history.geometry.learned_geometry,
        regression=regression if TASK in tasks.descriptors else None,
        held_out=HeldOut.of(_sample(history.raw), space, fitted.held_out_mean_weights(probes)),
    )
    mode = _replayed(mode, history, replays)
    prior = GPPrior(
        space=space,
        features=kernel.features,
        eta=eta,
        mean_weights=kernel.mean_weights,
        amplitude=float(kernel.variances.max() / eta.max()),
        noise_std=options.noise_std or math.sqrt(fitted.parts.noise) * mode.raw.scale,
        inference=mode,
        maximize=tasks.maximize,
        path=_path_among(weights.path, kernel.positions),
        notes=[*history.notes, *notes],
    )
    if regression is not None and TIME in regression.names:
        # Any other descriptors take their share of the variance when they are given.
        explained = 0.0 if regression.needs_descriptors else regression.explained
        prior = with_departure(prior, regression.loadings(None), explained)
    provenance = Provenance(
        shared_mean=options.shared_mean is not False,
        penalty=weights.penalty,
        bad_trials=sum(map(len, tasks.bad)),
        cold=bool(mode.trust < COLD_BELOW),
        evidence=evidence,
        transform="robust" if history.robust else "linear",
        best=_best_known(prior, history.raw),
        head_start=head_start(replays, tasks.maximize) if len(sample) > 1 else None,
    )
    return replace(prior, provenance=provenance, shares=fitted.shares(prior, probes, tasks))


def _sample(tasks: Tasks) -> Tasks:
    """As many tasks as it takes to fix the lengthscales and the weights."""
    return tasks if len(tasks) <= SAMPLED_TASKS else tasks.select(range(SAMPLED_TASKS))


def _score(
    tasks: Tasks, informative: list[int], space: Space, options: Options, rng: np.random.Generator
) -> _Scored:
    """Shuffle the tasks that can teach something, and choose the transform of their results."""
    raw = _without_divergence(tasks.select(rng.permutation(informative).tolist()))
    candidates = {robust: scored(_sample(raw), robust) for robust in (False, True)}
    embeddings, notes = embed_labels(candidates[True], space)
    if flat := np.delete(tasks.names, informative).tolist():
        notes.append(
            f"Left out {len(flat)} task(s) that are constant or have one point: {flat[:5]}"
        )
    geometry = Geometry(space, tasks[0][0].device, LearnedGeometry(embeddings))
    robust, pilot = _choose_transform(candidates, geometry, options)
    if options.shared_mean is False:
        pilot = pilot.without_mean()
    scores = candidates[robust] if len(raw) <= SAMPLED_TASKS else scored(raw, robust)
    return _Scored(raw, scores, robust, pilot, geometry, notes)


def _base_kernels(
    history: _Scored, features: Features | None, options: Options, rng: np.random.Generator
) -> _Basis:
    """The default dictionary, or else the user's, which serves the shared mean too."""
    geometry = history.geometry
    pilot = history.pilot
    lengthscales = pilot.lengthscales
    sample = _sample(history.scores)
    if features is not None and features.exact_kernels():
        return _with_kernels(history, features, options, rng)
    if features is not None:
        return _Basis(features, None, features, pilot)
    dictionary = default_dictionary(geometry.space, lengthscales.cpu(), geometry.learned_geometry)
    check_design_size(sample, dictionary)
    # Its groups come in their natural sizes.
    proportions = lengthscales.new_ones(dictionary.num_groups)
    mean_features = nystrom_features(sample, geometry, lengthscales, rng)
    return _Basis(dictionary.to(lengthscales.device), proportions, mean_features, pilot)


@torch.no_grad()
def _with_kernels(
    history: _Scored, features: Features, options: Options, rng: np.random.Generator
) -> _Basis:
    """A basis for base kernels that have no features in which to write the shared mean.

    A first lasso, of whole tasks, finds the kernels that matter. Sections of their sum then hold
    the mean, and the second lasso weighs them for the departures from it.
    """
    geometry = history.geometry
    sample = _sample(history.scores)
    pilot = history.pilot
    # The constant is for the mean's level, as in the default dictionary.
    dictionary = JoinedFeatures([features, ConstantFeatures()]).to(pilot.lengthscales.device)
    alone = pilot.without_mean()
    groups = arrange_groups(sample, dictionary, None, None, alone, geometry, rng)
    variances = learn_weights(groups, options.penalty).variances
    eta, others = variances.split([dictionary.num_groups, len(Parts._fields)])
    residual = Parts(*others.tolist()).residual

    points = torch.cat([X for X, _ in _probes(sample, options.seed)])
    total = float((dictionary.variances(points) @ eta).mean()) + residual
    matern = nystrom_features(sample, geometry, pilot.lengthscales, rng)
    mean_features = matern.plus(dictionary, eta / total, residual / total)
    pilot = refit_pilot(pilot, sample, geometry, mean_features.gram, rng)
    if options.shared_mean is False:
        pilot = pilot.without_mean()
    return _Basis(dictionary, eta, mean_features, pilot)


def _replayed(mode: Adaptive, history: _Scored, replays: Replays) -> Adaptive:
    """The mode with the scales that past tasks had, and the widths that their errors call for."""
    # A link would bend results that add up as they are, and a noise that is given in their units.
    link = IDENTITY
    if history.robust and not mode.noise_given:
        link = Link.fit([Y[:, 0].double() for _, Y in _sample(history.raw)])
    mode = mode.replaced(
        raw=learn_scale(replays, IDENTITY, mode), linked=learn_scale(replays, link, mode)
    )
    return mode.replaced(calibration=calibrate(replays, mode, history.raw.maximize))


def _choose_transform(
    candidates: dict[bool, Tasks], geometry: Geometry, options: Options
) -> tuple[bool, Pilot]:
    """Whether the results have more evidence under the robust transform, and the winner's pilot."""
    start = _earlier_lengthscales(options, geometry.space)

    def fit(robust: bool) -> Pilot:
        # Equal seeds give both pilots the same rows.
        return fit_pilot(candidates[robust], geometry, start, np.random.default_rng(options.seed))

    linear = fit(False)
    if options.linear:
        return False, linear
    robust = fit(True)
    rows = np.mean([len(X) for X, _ in candidates[True]])
    per_row = log_jacobian(candidates[False], candidates[True]) - _ROBUST_PARAMETERS / rows
    if robust.log_ratio + robust.rows * per_row > linear.log_ratio:
        return True, robust
    return False, linear


def _trust(log_bayes_factor: float) -> float:
    """The probability that the history helps, from its evidence over that of pure noise."""
    trust = TUNED.trust * float(expit(math.log(TUNED.odds_against_noise) + log_bayes_factor))
    if trust < COLD_BELOW:
        warn(
            "The past tasks show no more structure than noise would, so a new task starts cold. "
            "Check the objective and the parameters, or gather more points."
        )
    return trust


def _probes(tasks: Tasks, seed: int) -> Tasks:
    """The tasks, with few enough rows of each. Evenly spaced rows could miss a grid's factor."""
    rng = np.random.default_rng(seed)
    pairs = []
    for X, Y in tasks:
        rows = rng.permutation(len(X))[: _PROBES // len(tasks)]
        pairs.append((X[rows], Y[rows]))
    return replace(tasks, pairs=pairs)


def _path_among(path: dict[str, list[Any]], positions: list[int]) -> dict[str, list[Any]]:
    """The lasso's path for the groups that have a position in the prior's dictionary."""
    shown = [column for column, group in enumerate(path["groups"]) if group < len(positions)]
    if not shown:  # a flat line shows that nothing entered
        return {**path, "groups": positions[:1], "weights": [[0.0] for _ in path["weights"]]}
    return {
        "penalties": path["penalties"],
        "groups": [positions[path["groups"][column]] for column in shown],
        "weights": [[row[column] for column in shown] for row in path["weights"]],
    }


def _check(tasks: Tasks, features: Features | None, options: Options) -> None:
    if options.norm_bound is not None:
        raise ValueError("norm_bound needs mode='certified'.")
    if features is not None and tasks.descriptors:
        raise ValueError("Descriptors need the default dictionary. Leave out them or features=.")
    if features is not None and features.num_features > MAX_ADAPTIVE_FEATURES:
        raise ValueError(
            f"Adaptive mode takes up to {MAX_ADAPTIVE_FEATURES:,} features, got "
            f"{features.num_features:,}. Use fewer, leave out features=, or use mode='certified'."
        )


def _earlier_lengthscales(options: Options, space: Space) -> Tensor | None:
    earlier = options.warm_start
    if earlier is None or earlier.space.names != space.names:
        return None
    return earlier.inference.stationary_lengthscales(earlier)


def _without_divergence(tasks: Tasks) -> Tasks:
    pairs = [(X, Y.clamp(*span_of(Y, tasks.maximize))) for X, Y in tasks]
    for name, (_, Y) in zip(tasks.names, pairs, strict=True):
        check_results(f"Task {name}", Y)
    return replace(tasks, pairs=pairs)


def _informative(tasks: Tasks) -> list[int]:
    """The tasks whose trials differ. The others say nothing about where the good points lie."""
    varies = []
    for s, (X, Y) in enumerate(tasks):
        bad = tasks.trials(s).points(PRUNED) if tasks.pruned else X[:0]
        moves = (torch.cat([X, bad]) != X[0]).any()
        varies.append(bool(moves and (len(bad) or Y.min() < Y.max())))
    if not any(varies):
        if tasks.bad:  # the failures may still teach where to search
            return []
        raise ValueError(
            "Every task is constant or has one point, so nothing tells good points from bad. "
            "Add a task with two settings whose results differ, or start cold with "
            "MetaPrior.from_space."
        )
    return np.flatnonzero(varies).tolist()


def _best_known(prior: GPPrior, tasks: Tasks) -> dict[str, Any] | None:
    """Of the past tasks' best rows that are allowed, the one that does best over all tasks.

    A task that did not run it is taken to follow the shared mean.
    """
    if not prior.mean_weights.any():
        return None
    region = Region.of(prior.space)
    tops = []
    for s in [s for s in range(len(tasks)) if not tasks.unknown_in(s)][:SAMPLED_TASKS]:
        X, Y = tasks[s]
        X = prior.space.snap(X.double())
        allowed = region.holds(X) & tasks.trials(s).finished.feasible
        best = Y[allowed, 0].topk(min(int(allowed.sum()), _BEST_ROWS), largest=tasks.maximize)
        tops.append(X[allowed][best.indices])
    if not sum(map(len, tops)):
        return None
    X = torch.cat(tops)
    with torch.no_grad():
        mean = prior.features(X) @ prior.mean_weights
    total = torch.zeros_like(mean)
    for task_X, Y in tasks.pairs[:SAMPLED_TASKS]:
        same = (torch.cdist(X, task_X.double(), p=math.inf) == 0).double()
        scores = ((Y - Y.mean()) / Y.std().nan_to_num().clamp_min(1e-30))[:, 0].double()
        total += (same @ scores / same.sum(-1)).where(same.any(-1), mean)
    point = X[total.argmax() if tasks.maximize else total.argmin()]
    return prior.space.settings_at(point)
