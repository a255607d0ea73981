"""A prior on another space than the one that it was learned on."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from textwrap import shorten
from typing import TYPE_CHECKING

import torch

from botorch_metakel.errors import AssumptionWarning, MetaKeLWarning
from botorch_metakel.modes.adaptive.adaptation import TRUST, Adaptation, Tuning
from botorch_metakel.modes.adaptive.calibration import Calibration
from botorch_metakel.modes.adaptive.mode import Adaptive
from botorch_metakel.modes.adaptive.units import Units
from botorch_metakel.notes import Note, replaced
from botorch_metakel.space import Geometry, Space
from botorch_metakel.space.conditions import AllOf, Rule, restates
from botorch_metakel.space.matching import CarriedFeatures, Matching
from botorch_metakel.space.parsing import parse_rules

if TYPE_CHECKING:
    from botorch_metakel.prior.prior import MetaPrior

_HEADING = "Carried over from the space that it was learned on:"
# A certified prior that becomes adaptive gets this residual variance.
_RESIDUAL = 0.3
# Its outcome's scale is measured at this many points.
_PROBES = 256


def carry(prior: MetaPrior, space: Space) -> MetaPrior:
    """See `MetaPrior.over`."""
    if not isinstance(space, Space):
        raise TypeError(f"space is a {type(space).__name__}. Make one with Space.from_dicts.")
    if prior.objective in space.names:
        raise ValueError(f"{prior.objective!r} is the objective, so it cannot be a parameter.")
    stated = AllOf(tuple(rule.condition for rule in parse_rules(space.rules, space.parameters)))
    earlier = rules_that_fit([text for text in prior.space.rules if text not in space.rules], space)
    kept = [rule.text for rule in earlier if not restates(stated, rule.condition)]
    space = Space(space.parameters, [*kept, *space.rules])
    if space == prior.space:
        return prior
    if not prior.has_history:
        return prior.from_space(space, prior.objective, prior.maximize, prior.limits)

    # A prior that is carried twice is carried from its first space, so that nothing is lost.
    features = prior.features
    explored = prior.space
    if isinstance(features, CarriedFeatures):
        explored = features.matching.old
        features = features.features
    carried = CarriedFeatures(features, explored.to_dicts(), space.to_dicts())
    if not carried.matching.matches:
        raise ValueError(
            f"The space has none of the prior's parameters, {explored.names}, so nothing can carry "
            "over. Check the names, or start without a history with MetaPrior.from_space."
        )
    report = carried.matching.report()
    if prior.certificate is not None and carried.matching.is_restriction:
        report.append("the certificate still holds, since every point lies in the old space")
    elif prior.certificate is not None:
        report.append(_warn("the certificate does not carry over, so the prior is adaptive now"))
        prior = _without_certificate(prior)
    if prior.stopping is not None:
        report.append(_warn("the stopping rule does not carry over; certify it again"))

    report += [f'the rule "{r.text}" is replaced' for r in earlier if r.text not in kept]
    if back := [n for n in space.names if n in explored.names and n not in prior.space.names]:
        report.append(
            f"{', '.join(back)} was dropped on the way, so its lengthscale and noticed rules are "
            "lost, and predictions differ; carry the first prior over instead"
        )

    step = Matching(prior.space, space)
    noticed = [found.over(step) for found in prior.noticed]
    for old, new in zip(prior.noticed, noticed, strict=True):
        if new is None:
            loss = f'the noticed rule "{shorten(old.text, 80)}" is dropped'
            # A host may fix a parameter for a while, which is no cause for a warning.
            report.append(_warn(loss) if len(step.matches) < len(prior.space) else loss)
    inference = prior.inference
    if isinstance(inference, Adaptive):
        inference = inference.over(step, explored)
    return replace(
        prior,
        space=space,
        features=carried.to(prior.eta.device),
        settings={**prior.settings, "inferred": False, "best": None},
        stopping=None,
        noticed=[found for found in noticed if found is not None],
        notes=replaced(prior.notes, Note("\n  ".join([_HEADING, *report]), "carried")),
        costs=prior.costs and prior.costs.changed(lambda own: carry(own, space)),
        inference=inference,
    )


def rules_that_fit(texts: Sequence[str], space: Space) -> list[Rule]:
    """Those of a prior's rules that can be said of another space. The others get a warning."""
    rules = []
    for text in texts:
        try:
            rules += parse_rules(text, space.parameters)
        except ValueError as error:
            message = (
                f"A rule of the prior's space does not fit this one, so it is not kept. {error}"
            )
            warnings.warn(message, MetaKeLWarning, stacklevel=4)
    return rules


def _warn(loss: str) -> str:
    warnings.warn(f"On this other space, {loss}.", AssumptionWarning, stacklevel=4)
    return loss


def _without_certificate(prior: MetaPrior) -> MetaPrior:
    """An adaptive prior with a certified one's kernel and mean, in standardised units."""
    with torch.no_grad():
        points = prior.space.sample(_PROBES).to(prior.eta)
        mean = prior.mean()(points)
        variance = prior.amplitude * prior.kernel().root(points).square().sum(-1).mean()
    scale = math.sqrt(variance + mean.var())
    adaptation = Adaptation(
        lengthscales=Geometry(prior.space).lengthscales,
        uncertainty=torch.zeros(prior.features.num_features, 0),
        residual=_RESIDUAL,
        noise=(prior.noise_std / scale) ** 2,
        trust=TRUST,
        **Units(offset=0.0, offset_std=scale, scale=scale)._asdict(),
        warp_margin=0.0,
        tuned=Tuning().to_vector(),
    )
    noise_given = prior.settings.get("noise_std") is not None
    return replace(
        prior,
        mean_weights=prior.mean_weights / scale,
        amplitude=prior.amplitude / scale**2,
        inference=Adaptive(adaptation, Calibration.unmeasured(), noise_given).to(prior.eta.device),
    )
