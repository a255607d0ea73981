"""The one rule for direction: settings that were good in the history stay good."""

from __future__ import annotations

from dataclasses import replace

from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.limits import UNLIMITED
from botorch_metakel.space.names import match_name

_VERBS = {True: "maximizes", False: "minimizes"}


def directed(prior: MetaPrior, maximize: bool, metric: str | None) -> MetaPrior:
    """The prior for a host's objective.

    One with the opposite direction gets the prior of minus the history's outcome. If it is not just
    that, as an accuracy after a history of losses is not, its results overrule the units.

    Args:
        prior: The history's.
        maximize: Whether the host seeks large values.
        metric: The host's name for the objective, if it has one.

    Raises:
        ValueError: If the directions differ, and it cannot be known which settings are good.
    """
    if prior.maximize == maximize:
        return prior
    if prior.has_history and not prior.provenance.has_direction:
        raise ValueError(
            f"This search {_VERBS[maximize]}, and the prior was learned without a direction. Learn "
            "it with maximize=False if less was better in the history, or else with maximize=True."
        )
    if prior.has_history and metric and match_name(metric, [prior.objective]):
        raise ValueError(
            f"This search {_VERBS[maximize]} {metric!r}, which the history "
            f"{_VERBS[prior.maximize]}. Correct the search's direction, or learn the prior with "
            f"maximize={maximize}. If the metric is another quantity now, give it another name."
        )
    return replace(
        prior,
        mean_weights=-prior.mean_weights,
        maximize=maximize,
        inference=prior.inference.negated(),
        provenance=replace(prior.provenance, span=None),
        limits=UNLIMITED,
    )
