"""A prior on another space than its history's, or for a task with known descriptors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from botorch_metakel.adaptive.cold import adopt, start_cold
from botorch_metakel.errors import AssumptionWarning
from botorch_metakel.modes.base import GPPrior, Prior
from botorch_metakel.notes import Note, replaced, warn
from botorch_metakel.space import Space
from botorch_metakel.space.matching import CarriedFeatures, Matching
from botorch_metakel.space.noticing import Noticed
from botorch_metakel.space.rules.conditions import AllOf, Rule, restates
from botorch_metakel.space.rules.parsing import parse_rules

if TYPE_CHECKING:
    from botorch_metakel.prior.prior import MetaPrior

_HEADING = "Carried over from the space that it was learned on:"


def to_space(prior: MetaPrior, space: Space) -> MetaPrior:
    """See `MetaPrior.over`."""
    stated = AllOf(tuple(rule.condition for rule in parse_rules(space.rules, space.parameters)))
    earlier = rules_that_fit([text for text in prior.space.rules if text not in space.rules], space)
    kept = [rule.text for rule in earlier if not restates(stated, rule.condition)]
    space = Space(space.parameters, [*kept, *space.rules])
    if space == prior.space:
        return prior
    if not prior.has_history:
        return replace(prior, **vars(start_cold(space, prior.maximize)))

    explored = _explored(prior)
    matching = Matching(explored, space)
    if not matching.matches:
        raise ValueError(
            f"The space has none of the prior's parameters, {explored.names}, so nothing can carry "
            "over. Check the names, or start without a history with MetaPrior.from_space."
        )
    report = matching.report()
    if prior.inference.is_proved and matching.is_restriction:
        report.append("the certificate still holds, since every point lies in the old space")
    elif prior.inference.is_proved:
        report.append(_warn("the certificate does not carry over, so the prior is adaptive now"))
        prior = adopt(prior)
    if prior.stopping is not None:
        report.append(_warn("the stopping rule does not carry over; certify it again"))

    report += [f'the rule "{rule.text}" is replaced' for rule in earlier if rule.text not in kept]
    if back := [n for n in space.names if n in explored.names and n not in prior.space.names]:
        report.append(
            f"{', '.join(back)} was dropped on the way, so its lengthscale and noticed rules are "
            "lost, and predictions differ; carry the first prior over instead"
        )
    noticed, losses = _noticed_on(prior.noticed, Matching(prior.space, space))
    return replace(
        _carried(prior, space),
        notes=replaced(prior.notes, Note("\n  ".join([_HEADING, *report, *losses]), "carried")),
        stopping=None,
        noticed=noticed,
        costs=prior.costs and prior.costs.changed(lambda model: _carried(model, space)),
    )


def _explored(prior: GPPrior) -> Space:
    """The space of the history. A prior that is carried twice starts from it, and loses nothing."""
    features = prior.features
    return features.matching.old if isinstance(features, CarriedFeatures) else prior.space


def _carried(prior: Prior, space: Space) -> Prior:
    explored = _explored(prior)
    features = prior.features
    if isinstance(features, CarriedFeatures):
        features = features.features
    carried = CarriedFeatures(features, explored.to_dicts(), space.to_dicts())
    return replace(
        prior,
        space=space,
        features=carried.to(prior.eta.device),
        inference=prior.inference.over(Matching(prior.space, space), explored),
        provenance=replace(prior.provenance, inferred=False, best=None),
    )


def _noticed_on(noticed: Sequence[Noticed], matching: Matching) -> tuple[list[Noticed], list[str]]:
    """The noticed rules on the new space of a matching, and a line for each that is lost."""
    kept = []
    losses = []
    for old in noticed:
        if (new := old.over(matching)) is not None:
            kept.append(new)
            continue
        losses.append(f'the noticed rule "{shorten(old.text, 80)}" is dropped')
        # A host may fix a parameter for a while, which is no cause for a warning.
        if matching.dropped:
            _warn(losses[-1])
    return kept, losses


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
            warn(message)
    return rules


def _warn(loss: str) -> str:
    warn(f"On this other space, {loss}.", AssumptionWarning)
    return loss


def to_task(prior: MetaPrior, values: Mapping[str, Any]) -> MetaPrior:
    """See `MetaPrior.given`."""
    given = prior.inference.given(prior, values)
    if given is not prior and prior.stopping is not None:
        message = "The stopping rule was certified without descriptors, so this prior has none."
        warn(message, AssumptionWarning)
        given = replace(given, stopping=None)
    if prior.costs is None:
        return given
    costs = prior.costs.changed(lambda model: model.inference.given(model, values))
    return replace(given, costs=costs)
