"""Certified learning: the poster's estimator, with held-out tasks to bound the norm."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from botorch_metakel.certified.certificate import Certificate, held_out
from botorch_metakel.certified.checks import Examination
from botorch_metakel.certified.dropped import keep_unrefuted
from botorch_metakel.certified.kernels import learn_with_kernels
from botorch_metakel.certified.least_squares import LeastSquares, subtract
from botorch_metakel.certified.mode import Certified
from botorch_metakel.certified.selection import select_groups, trace_path
from botorch_metakel.errors import AssumptionWarning, check_results
from botorch_metakel.features import Features
from botorch_metakel.modes.base import GPPrior
from botorch_metakel.modes.learning import Options, Step, design_of, normalize, shares_of
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.notes import warn
from botorch_metakel.solver import Design
from botorch_metakel.space import Space
from botorch_metakel.trials.tasks import Tasks

# Fits cannot be trusted below this share of the results' size.
_FIT_ROUNDING = 1e-7
# A group that all tasks use alike keeps this share of its weight, for the error of the mean.
_SHARED_GROUP_WEIGHT = 1e-3
_IMPRECISE = (
    "some standard errors are above the one noise that all results are taken to have. Leave out "
    "those rows, or give the largest error as noise_std."
)


def learn_certified(
    tasks: Tasks, space: Space, features: Features | None, options: Options, step: Step
) -> GPPrior:
    """Learn a kernel, with the evidence for its bounds."""
    if features is None:
        raise ValueError(
            "mode='certified' needs features= that hold the tasks, such as "
            "LegendreFeatures(bounds, degree). Without them, use mode='adaptive'."
        )
    if any(tasks.unknown) or tasks.descriptors:
        raise ValueError(
            "mode='certified' proves nothing for descriptors, or for tasks that did not record a "
            "parameter. Leave those out, give the parameter a default, or use mode='adaptive'."
        )
    for name, (_, Y) in zip(tasks.names, tasks, strict=True):
        check_results(f"Task {name}", Y)
    learn = learn_with_kernels if features.exact_kernels() else _learn_with_features
    prior, certificate = learn(tasks, space, features, options, step)
    if any((sems > prior.noise_std).any() for sems in tasks.sems):
        certificate = replace(certificate, doubts=[*certificate.doubts, _IMPRECISE])
    for objection in certificate.objections(options.norm_bound):
        warn(f"The bounds are not guaranteed: {objection}", AssumptionWarning)
    mode = Certified(certificate, options.norm_bound)
    return replace(prior, inference=mode, shares=shares_of(prior, tasks))


def _learn_with_features(
    tasks: Tasks, space: Space, features: Features, options: Options, step: Step
) -> tuple[GPPrior, Certificate]:
    """Fit the kernel on some tasks, and bound the norm and the noise on the others."""
    order = np.random.default_rng(options.seed).permutation(len(tasks)).tolist()
    count = 0 if options.norm_bound else held_out(len(tasks))
    fitting = tasks.select(order[count:])
    checking = tasks.select(order[:count] or order)

    step("features")
    design = design_of(fitting, features)
    least_noise = _rounding(tasks)
    selection = select_groups(design, features, options, least_noise, step)
    fit = selection.fit
    path = trace_path(design, features, fit.penalty)
    eta = selection.eta
    if options.penalty is None and count:
        # A B of the user's cannot have allowed for groups of tiny weight, so it gets a doubt.
        eta = keep_unrefuted(eta, design, features, space, selection.noise_std)
    mean_weights = torch.zeros_like(fit.coefficients[0])
    if options.shared_mean:
        # The mean stays within the kept groups, and none of them is dropped afterwards, because
        # the band is for f - mean, error of the mean included.
        mean_weights = _pooled_mean(design, features.spread(eta) > 0)
        design = subtract(design, mean_weights)
        departures = fit.coefficients - fit.coefficients.mean(0)
        sizes = features.sum_groups(departures.square().sum(0)).sqrt()
        selected = selection.eta > 0
        sizes = sizes.maximum(_SHARED_GROUP_WEIGHT * eta)
        # The lasso has no coefficients for a group that was kept back, so it keeps its share.
        eta = sizes.where(selected, eta * sizes[selected].sum() / eta[selected].sum())

    step("held-out tasks")
    at_points = (block.features.square() @ features.spread(eta) for block in design.blocks)
    eta = normalize(eta, at_points, features, space)
    amplitude = _amplitude(design, features.spread(eta), selection.noise_std)
    del design  # the held-out tasks' features need the memory
    prior = GPPrior(
        space=space,
        features=features,
        eta=eta,
        mean_weights=mean_weights,
        amplitude=amplitude,
        noise_std=selection.noise_std,
        inference=Certified(),
        maximize=tasks.maximize,
        path=path,
    )
    examination = Examination(prior, checking, options.noise_std is not None, least_noise)
    certificate = examination.certificate(unseen=count > 0, history=tasks)
    provenance = Provenance(
        shared_mean=bool(options.shared_mean),
        penalty=fit.penalty,
        held_out=count,
        raw_eta=fit.eta.tolist(),
    )
    return replace(examination.prior, provenance=provenance), certificate


def _rounding(tasks: Tasks) -> float:
    """The noise that even exact results have, from their dtype and from the fit."""
    results = torch.cat([Y for _, Y in tasks])
    stored = torch.finfo(results.dtype).eps * float(results.abs().max())
    return max(stored, _FIT_ROUNDING * float(results.double().square().mean().sqrt()))


def _amplitude(design: Design, weights: Tensor, noise_std: float) -> float:
    """The mean square of the tasks' coefficients, under a kernel with these `d` weights."""
    columns = weights.nonzero()[:, 0]
    fits = LeastSquares(design, columns, weights[columns].sqrt())
    return max(float(fits.norms.square().mean()), noise_std**2) / len(columns)


def _pooled_mean(design: Design, kept: Tensor) -> Tensor:
    """The least-squares weights of one function for all tasks, on the kept features."""
    count = int(kept.sum())
    mean = torch.zeros_like(kept, dtype=torch.float64)
    gram = mean.new_zeros(count, count)
    moment = mean.new_zeros(count)
    for block in design.blocks:
        rows = block.features[..., kept].flatten(0, 1)
        gram = gram + block.targets.shape[-1] * rows.T @ rows
        moment = moment + rows.T @ block.targets.sum(-1).flatten()
    mean[kept] = torch.linalg.pinv(gram, hermitian=True, rtol=1e-12) @ moment
    return mean
