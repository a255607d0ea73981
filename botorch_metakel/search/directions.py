"""What a history means for a search in the opposite direction. This is decided here alone."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple

from botorch_metakel.notes import warn
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.limits import UNLIMITED

# Where a host names its metrics, the new one is the same quantity as the history's. Where it does
# not, only the order of the settings is known to carry over.
Kept = Literal["quantity", "order"]

_VERBS = {True: "maximize", False: "minimize"}
_CONSEQUENCES = {
    "quantity": "The two are taken to be the same quantity, so settings that were bad are now "
    "sought. If that is wrong, correct the direction, or learn from the negated results.",
    "order": "Settings that were good are taken to be good still. If it is the same quantity, "
    "correct the direction.",
}


class Directed(NamedTuple):
    """A prior for a search, and the factor that turns the host's results into its own."""

    prior: MetaPrior
    sign: int


def directed(prior: MetaPrior, maximize: bool, kept: Kept) -> Directed:
    """The prior for a search that maximises, or does not."""
    if prior.maximize == maximize:
        return Directed(prior, 1)
    # A prior from bare tensors has the default name, and a direction that nobody chose.
    if prior.has_history and (kept == "order" or prior.objective != "y"):
        warn(
            f"The history's direction is to {_VERBS[prior.maximize]} {prior.objective}, but this "
            f"search's is the opposite, to {_VERBS[maximize]}. {_CONSEQUENCES[kept]}"
        )
    if kept == "quantity":
        return Directed(replace(prior, basis=replace(prior.basis, maximize=maximize)), 1)
    return Directed(replace(prior, limits=UNLIMITED), -1)
