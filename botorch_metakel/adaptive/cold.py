"""Adaptive priors that no learner made: without a history, or from another mode's kernel."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from botorch_metakel.adaptive.dictionary import default_dictionary
from botorch_metakel.adaptive.mode import Adaptive
from botorch_metakel.modes.base import GPPrior, Prior, TermsOf
from botorch_metakel.modes.learning import shares_of
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.scale import OutcomeScale
from botorch_metakel.space import Geometry, Space
from botorch_metakel.trials.tasks import Tasks
from botorch_metakel.tuning import TUNED

# The kernel is normalised, and its shares are measured, at this many points.
_PROBES = 64
# Constant tasks give a new one a scale of at least this share of their level.
_LEAST_SIZE = 0.01
# A kernel from another mode gets this residual variance, and its scale is measured at this many
# points.
_ADOPTED_RESIDUAL = 0.3
_ADOPTED_PROBES = 256


def start_cold(space: Space, maximize: bool, tasks: Tasks | None = None) -> GPPrior:
    """A zero mean, every group at its natural size, and no trust in either.

    Args:
        space: The parameters.
        maximize: The direction.
        tasks: Past tasks whose results are constant, if there are any. They give a level.
    """
    space.check_narrow()
    levels = torch.stack([Y[0, 0] for _, Y in tasks]).double() if tasks else torch.zeros(1)
    size = max(float(levels.std(correction=0)), _LEAST_SIZE * float(levels.abs().max())) or 1.0
    lengthscales = Geometry(space).lengthscales
    features = default_dictionary(space, lengthscales, whole=False)
    points = torch.cat([space.sample(_PROBES), space.snap(space.bounds)])
    largest = features(points).square().sum(-1).max()
    mode = Adaptive(
        lengthscales=lengthscales,
        uncertainty=points.new_zeros(features.num_features, 0),
        residual=1.0,
        noise=TUNED.cold_noise,
        trust=0.0,
        raw=OutcomeScale(offset=float(levels.mean()), offset_std=size, scale=size),
    )
    prior = GPPrior(
        space=space,
        features=features,
        eta=largest.reciprocal().repeat(features.num_groups),
        mean_weights=points.new_zeros(features.num_features),
        amplitude=1.0,
        noise_std=TUNED.cold_noise**0.5,
        inference=mode,
        maximize=maximize,
        provenance=Provenance(bad_trials=sum(map(len, tasks.bad)) if tasks else 0, cold=True),
    )
    return replace(prior, shares=shares_of(prior, Tasks([(points, points[:, 0])])))


@torch.no_grad()
def adopt(prior: Prior) -> Prior:
    """An adaptive prior, in standardised units, from a kernel and a mean in the units of Y."""
    points = prior.space.sample(_ADOPTED_PROBES).to(prior.eta.device)
    variance = prior.amplitude * (prior.features.variances(points) @ prior.eta.double()).mean()
    scale = math.sqrt(variance + TermsOf(prior)(points).mean.var())
    mode = Adaptive(
        lengthscales=prior.geometry.lengthscales,
        uncertainty=torch.zeros(prior.features.num_features, 0),
        residual=_ADOPTED_RESIDUAL,
        noise=(prior.noise_std / scale) ** 2,
        trust=TUNED.trust,
        raw=OutcomeScale(offset_std=scale, scale=scale),
        noise_given=prior.provenance.noise_std is not None,
    )
    return replace(
        prior,
        mean_weights=prior.mean_weights / scale,
        amplitude=prior.amplitude / scale**2,
        inference=mode.to(prior.eta.device),
    )


def in_any_units(prior: Prior) -> Prior:
    """An adaptive prior for results whose offset and scale a host has changed."""
    prior = adopt(prior) if prior.inference.is_proved else prior
    assert isinstance(prior.inference, Adaptive)
    flat = OutcomeScale()
    return replace(
        prior, inference=prior.inference.replaced(raw=flat, linked=flat, noise_given=False)
    )
