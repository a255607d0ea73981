"""Adaptive priors that no learner made: without a history, or from another mode's kernel."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from botorch_metakel.adaptive.adaptation import TRUST, Adaptation, Tuning
from botorch_metakel.adaptive.calibration import Calibration
from botorch_metakel.adaptive.dictionary import default_dictionary
from botorch_metakel.adaptive.mode import Adaptive
from botorch_metakel.adaptive.units import Units
from botorch_metakel.modes.basis import Basis, TermsOf
from botorch_metakel.modes.learning import Learned, shares_of
from botorch_metakel.modes.provenance import Provenance
from botorch_metakel.space import Geometry, Space
from botorch_metakel.trials.tasks import Tasks

# The kernel is normalised, and its shares are measured, at this many points.
_PROBES = 64
# Constant tasks give a new one a scale of at least this share of their level.
_LEAST_SIZE = 0.01
# A kernel from another mode gets this residual variance, and its scale is measured at this many
# points.
_ADOPTED_RESIDUAL = 0.3
_ADOPTED_PROBES = 256


def start_cold(space: Space, maximize: bool, tasks: Tasks | None = None) -> Learned:
    """A zero mean, every group at its natural size, and no trust in either.

    Args:
        space: The parameters.
        maximize: The direction.
        tasks: Past tasks whose results are constant, if there are any. They give a level.
    """
    levels = torch.stack([Y[0, 0] for _, Y in tasks]).double() if tasks else torch.zeros(1)
    size = max(float(levels.std(correction=0)), _LEAST_SIZE * float(levels.abs().max())) or 1.0
    tuning = Tuning()
    lengthscales = Geometry(space).lengthscales
    features = default_dictionary(space, lengthscales, whole=False)
    points = torch.cat([space.sample(_PROBES), space.snap(space.bounds)])
    largest = features(points).square().sum(-1).max()
    basis = Basis(
        space=space,
        features=features,
        eta=largest.reciprocal().repeat(features.num_groups),
        mean_weights=points.new_zeros(features.num_features),
        amplitude=1.0,
        noise_std=tuning.cold_noise**0.5,
        maximize=maximize,
    )
    adaptation = Adaptation(
        lengthscales=lengthscales,
        uncertainty=points.new_zeros(features.num_features, 0),
        residual=1.0,
        noise=tuning.cold_noise,
        trust=0.0,
        **Units(offset=float(levels.mean()), offset_std=size, scale=size)._asdict(),
        warp_margin=0.0,
        tuned=tuning.to_vector(),
    )
    provenance = Provenance(
        shares=shares_of(basis, Tasks([(points, points[:, 0])])),
        bad_trials=sum(map(len, tasks.bad)) if tasks else 0,
        cold=True,
    )
    mode = Adaptive(adaptation, Calibration.unmeasured(), noise_given=False)
    return Learned(basis, mode, provenance)


@torch.no_grad()
def adopt(learned: Learned) -> Learned:
    """An adaptive prior, in standardised units, with a kernel and a mean in the units of Y."""
    basis = learned.basis
    terms = TermsOf(basis)(basis.space.sample(_ADOPTED_PROBES).to(basis.eta.device))
    variance = basis.amplitude * terms.root.square().sum(-1).mean()
    scale = math.sqrt(variance + terms.mean.var())
    adaptation = Adaptation(
        lengthscales=Geometry(basis.space).lengthscales,
        uncertainty=torch.zeros(basis.features.num_features, 0),
        residual=_ADOPTED_RESIDUAL,
        noise=(basis.noise_std / scale) ** 2,
        trust=TRUST,
        **Units(offset=0.0, offset_std=scale, scale=scale)._asdict(),
        warp_margin=0.0,
        tuned=Tuning().to_vector(),
    )
    noise_given = learned.provenance.noise_std is not None
    mode = Adaptive(adaptation, Calibration.unmeasured(), noise_given).to(basis.eta.device)
    standardized = replace(
        basis, mean_weights=basis.mean_weights / scale, amplitude=basis.amplitude / scale**2
    )
    return Learned(standardized, mode, learned.provenance)
