"""Adaptive learning: a shared mean, and a kernel for how tasks depart from it.

    transform and pilot -> shared mean and patterns -> reweighted group lasso -> replay

Whatever must not see a task's own data, namely the mean that it departs from and the patterns of
the other tasks, is computed without that task's fold. docs/model.md has the equations.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from botorch_metakel.adaptive.adaptation import (
    COLD_BELOW,
    TRUST,
    WIDE_MARGIN,
    Adaptation,
    Tuning,
)
from botorch_metakel.adaptive.assembly import Fitted
from botorch_metakel.adaptive.calibration import Calibration
from botorch_metakel.adaptive.cold import start_cold
from botorch_metakel.adaptive.descriptors import embed_labels, regress_tasks
from botorch_metakel.adaptive.dictionary import default_dictionary
from botorch_metakel.adaptive.groups import Parts, arrange_groups, lone_task_variances
from botorch_metakel.adaptive.held_out import HeldOut
from botorch_metakel.adaptive.mean import SAMPLED_TASKS, fit_mean, nystrom_features
from botorch_metakel.adaptive.mode import Adaptive
from botorch_metakel.adaptive.pilot import Pilot, fit_pilot
from botorch_metakel.adaptive.precision import equalized
from botorch_metakel.adaptive.replay import (
    arrange,
    calibrate,
    head_start,
    units_of,
)
from botorch_metakel.adaptive.scores import log_jacobian, scored
from botorch_metakel.adaptive.units import Linked, Units
from botorch_metakel.adaptive.weights import learn_weights
from botorch_metakel.errors import check_results
from botorch_metakel.features import Features
from botorch_metakel.link import IDENTITY, Link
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
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.notes import warn
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.geometry import LearnedGeometry
from botorch_metakel.space.region import Region
from botorch_metakel.trials.tasks import TASK, Tasks
from botorch_metakel.warp import span_of

MAX_ADAPTIVE_FEATURES = 5000
# The robust transform fits a median and a unit to each task, and pays for them in log evidence.
_ROBUST_PARAMETERS = 2
# Before the data. Wrongly starting cold costs far more than wrongly starting warm, and a few rows
# from an optimiser can look like noise.
_ODDS_AGAINST_NOISE = 400
# The best known settings are sought among this many rows of each task.
_BEST_ROWS = 3
# The kernel is normalised, and the mean described, at about this many past points.
_PROBES = 1024


def learn_adaptive(
    tasks: Tasks, space: Space, features: Features | None, options: Options, step: Step
) -> Learned:
    """Learn a basis, how new tasks will differ from it, and how wide their bands must be."""
    _check(tasks, features, options)
    rng = np.random.default_rng(options.seed)
    tasks, precision_notes = equalized(tasks, space)
    informative = _informative(tasks)
    if not informative:
        return start_cold(space, tasks.maximize, tasks)
    raw = _without_divergence(tasks.select(rng.permutation(informative).tolist()))
    sampled = raw.select(range(min(len(raw), SAMPLED_TASKS)))
    candidates = {robust: scored(sampled, robust) for robust in (False, True)}
    embeddings, notes = embed_labels(candidates[True], space)
    if flat := np.delete(tasks.names, informative).tolist():
        notes.append(
            f"Left out {len(flat)} task(s) that are constant or have one point: {flat[:5]}"
        )
    geometry = Geometry(space, tasks[0][0].device, LearnedGeometry(embeddings))

    step("transform and lengthscales")
    robust, pilot = _choose_transform(candidates, geometry, options)
    sample = candidates[robust]
    if options.shared_mean is False:
        pilot = replace(pilot, shared=0.0, own=pilot.shared + pilot.own)

    step("shared mean")
    if features is None:
        dictionary: Features = default_dictionary(
            space, pilot.lengthscales.cpu(), geometry.learned_geometry
        )
        dictionary = dictionary.to(geometry.low.device)
        mean_features: Features = nystrom_features(sample, geometry, pilot.lengthscales, rng)
    else:
        dictionary = mean_features = features
    check_design_size(sample, dictionary)
    scores = sample if len(sample) == len(raw) else scored(raw, robust)
    mean = fit_mean(scores, space, mean_features, pilot, step)
    regression = None
    if TASK in tasks.descriptors:
        regression, note = regress_tasks(sample, mean.patterns.loadings, mean.patterns.sizes)
        notes.append(note)

    step("group lasso")
    groups = arrange_groups(sample, dictionary, mean, pilot, geometry, rng)
    if regression is not None and regression.names:
        # Descriptors predict how a task departs from the whole mean, so that must not shrink.
        groups = groups._replace(coefficient_std=0.0)
    weights = learn_weights(groups, options.penalty)
    variances, others = weights.variances.split([dictionary.num_groups, len(Parts._fields)])
    if len(sample) == 1:
        variances = lone_task_variances(variances, groups, dictionary)
    probes = _probes(sample, options.seed)
    fitted = Fitted(
        dictionary=dictionary,
        variances=variances,
        parts=Parts(*others.tolist()),
        mean=mean,
        coefficient=weights.coefficient,
        level=weights.coefficient * mean.average(probes),
    )
    assembled = fitted.assemble()
    eta = normalize(
        assembled.variances, design_of(probes, assembled.features), assembled.features, space
    )
    evidence = weights.gain - pilot.complexity
    adaptation = Adaptation(
        lengthscales=pilot.lengthscales,
        uncertainty=assembled.uncertainty,
        residual=fitted.residual,
        noise=fitted.parts.noise,
        trust=_trust(evidence),
        warp_margin=0.0 if robust else WIDE_MARGIN,
        tuned=Tuning().to_vector(),
        **Units(offset=0.0, offset_std=1.0, scale=1.0)._asdict(),
    )

    step("replay")
    replays = arrange(raw, fitted, rng)
    noise_given = options.noise_std is not None
    # A link would bend results that add up as they are, and a noise that is given in their units.
    link = IDENTITY
    if robust and not noise_given:
        link = Link.fit([Y[:, 0].double() for _, Y in sampled])
    mode = Adaptive(
        adaptation.replaced(**units_of(replays, IDENTITY, adaptation, geometry)._asdict()),
        Calibration.unmeasured(),
        noise_given,
        geometry.learned_geometry,
        regression,
        Linked(link, units_of(replays, link, adaptation, geometry)),
        HeldOut.of(sampled, space, fitted.held_out_mean_weights(probes)),
    )
    mode = mode.replaced(calibration=calibrate(replays, mode, geometry, tasks.maximize))
    basis = Basis(
        space=space,
        features=assembled.features,
        eta=eta,
        mean_weights=assembled.mean_weights,
        amplitude=float(assembled.variances.max() / eta.max()),
        noise_std=options.noise_std or math.sqrt(fitted.parts.noise) * mode.adaptation.units.scale,
        maximize=tasks.maximize,
    )
    shares = shares_of(fitted.with_mean_in_groups(basis, probes), tasks)
    if not fitted.has_kernel:
        shares["kernel"] = [0.0] * len(eta)
    provenance = Provenance(
        shares=shares,
        path=_path_among(weights.path, assembled.positions),
        notes=[*notes, *precision_notes],
        shared_mean=options.shared_mean is not False,
        penalty=weights.penalty,
        bad_trials=sum(map(len, tasks.bad)),
        cold=bool(adaptation.trust < COLD_BELOW),
        evidence=evidence,
        transform="robust" if robust else "linear",
        best=_best_known(basis, raw),
        head_start=head_start(replays, tasks.maximize) if len(raw) > 1 else None,
    )
    return Learned(basis, mode, provenance)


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
    if robust.gain + robust.rows * per_row > linear.gain:
        return True, robust
    return False, linear


def _trust(log_bayes_factor: float) -> float:
    """The probability that the history helps, from its evidence over that of pure noise."""
    trust = TRUST * float(expit(math.log(_ODDS_AGAINST_NOISE) + log_bayes_factor))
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
    if options.warm_start is None or options.warm_start.basis.space.names != space.names:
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
        bad = tasks.pruned_trials(s).points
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


def _best_known(basis: Basis, tasks: Tasks) -> dict[str, Any] | None:
    """Of the past tasks' best rows that are allowed, the one that does best over all tasks.

    A task that did not run it is taken to follow the shared mean.
    """
    if not basis.mean_weights.any():
        return None
    region = Region.of(basis.space)
    tops = []
    for s in [s for s in range(len(tasks)) if not tasks.unknown_in(s)][:SAMPLED_TASKS]:
        X, Y = tasks[s]
        X = basis.space.snap(X.double())
        allowed = region.holds(X) & tasks.feasible_rows(s)
        best = Y[allowed, 0].topk(min(int(allowed.sum()), _BEST_ROWS), largest=tasks.maximize)
        tops.append(X[allowed][best.indices])
    if not sum(map(len, tops)):
        return None
    X = torch.cat(tops)
    with torch.no_grad():
        mean = basis.features(X) @ basis.mean_weights
    total = torch.zeros_like(mean)
    for task_X, Y in tasks.pairs[:SAMPLED_TASKS]:
        same = (torch.cdist(X, task_X.double(), p=math.inf) == 0).double()
        scores = ((Y - Y.mean()) / Y.std().nan_to_num().clamp_min(1e-30))[:, 0].double()
        total += (same @ scores / same.sum(-1)).where(same.any(-1), mean)
    point = X[total.argmax() if tasks.maximize else total.argmin()]
    return basis.space.settings_at(point)
