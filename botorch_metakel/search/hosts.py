"""The policy for a host such as Ax or Optuna, which translates its terms and decides nothing.

There is one rule for direction: settings that were good in the history stay good.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from torch import Tensor

from botorch_metakel.errors import NothingLeftError, OverBudgetError
from botorch_metakel.notes import warn
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.limits import UNLIMITED
from botorch_metakel.prior.several import costs_of
from botorch_metakel.search.aims import Aims, OutcomeConstraint, Request
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.space import Space
from botorch_metakel.space.matching import counterpart
from botorch_metakel.space.names import match_name
from botorch_metakel.space.parameter import listing
from botorch_metakel.space.rules.conditions import Rule
from botorch_metakel.trials.trials import Trials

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


def applies(prior: MetaPrior, space: Space) -> bool:
    """Whether a prior has a history, and shares a parameter with a space."""
    return prior.has_history and any(counterpart(p, space) is not None for p in prior.space)


def prior_for(
    prior: MetaPrior | None, space: Space, name: str, maximize: bool | None, metric: str | None
) -> MetaPrior:
    """The prior of one of a host's outcomes, on the host's space. It is cold if none applies.

    Args:
        prior: The user's, if there is one.
        space: The host's.
        name: What to call the outcome.
        maximize: As for `directed`, like `metric`; or None if the outcome only has limits.
    """
    if prior is None or (prior.has_history and not applies(prior, space)):
        return MetaPrior.from_space(space, name, maximize=maximize is not False)
    if maximize is not None:
        prior = directed(prior, maximize, metric)
    return replace(prior, objective=name, stopping=None).over(space)


@dataclass(frozen=True)
class HostedSearch:
    """A host's experiment, in the package's terms.

    Attributes:
        priors: From `prior_for`: those of the objectives, and then of outcomes that have limits.
        trials: With a column of Y for each.
        objectives: How many of them are objectives.
        limits: The host's constraints on the outcomes.
        weights: Those of the objectives, in their own units, if their sum is sought.
        given: Rules for values that are fixed already, and for ranges that are narrower now.
        inferred: Rules that the host has guessed.
        budget: What all of its trials may cost.
        explore: A factor on the optimism.
    """

    priors: Sequence[MetaPrior]
    trials: Trials
    objectives: int
    limits: Sequence[OutcomeConstraint] = ()
    weights: Sequence[float] | None = None
    given: Sequence[Rule] = ()
    inferred: Sequence[Rule] = ()
    budget: float | None = None
    explore: float = 1.0

    def propose(self, count: int, seed: int) -> Tensor:
        """`count x d` new points that obey the stated rules.

        Raises:
            NothingLeftError: If there are too few.
            OverBudgetError: If none is likely to fit into the budget.
        """
        return self._propose(self._rules(noticed=False), Request(count), seed)

    def insist(self, count: int, seed: int, is_dictated: bool) -> Tensor:
        """`propose` for a trial that has begun, and must get some values.

        Novelty gives way first. The stated rules give way only if the user has dictated some of the
        given values, and otherwise that is a `NothingLeftError`.
        """
        stated = self._rules(noticed=False)
        with suppress(NothingLeftError):
            return self._propose_or_repeat(stated, count, seed)
        problem = f"leave no point that obeys {listing([rule.text for rule in stated])}"
        if not (stated and is_dictated):
            raise NothingLeftError(problem)
        warn(f"A trial's fixed values {problem}, so that trial breaks the rules.")
        return self._propose_or_repeat([], count, seed)

    def _rules(self, noticed: bool) -> list[Rule]:
        return [rule for rule in self._of_priors if rule.noticed == noticed]

    @cached_property
    def _of_priors(self) -> list[Rule]:
        return Aims.of(self.priors).rules

    def _propose_or_repeat(self, stated: list[Rule], count: int, seed: int) -> Tensor:
        with suppress(NothingLeftError):
            return self._propose(stated, Request(count), seed)
        return self._propose(stated, Request(count, repeats=True), seed)

    def _propose(self, stated: list[Rule], request: Request, seed: int) -> Tensor:
        """The rules that the priors noticed give way first, and then the inferred ones."""
        limited = range(self.objectives, len(self.priors))
        aims = Aims(
            rules=[*self.given, *stated],
            limits=list(self.limits),
            weights=None if self.weights is None else [*self.weights, *[0.0] * len(limited)],
            only_limited=frozenset(limited),
            breaking_fails=bool(limited),
            in_own_units=True,
        )
        budget = self.budget if costs_of(self.priors) else None
        request = replace(
            request, explore=self.explore, progress=False, budget=budget, is_whole_budget=True
        )
        tiers = [tier for tier in (self.inferred, self._rules(noticed=True)) if tier]
        while tiers:
            strict = replace(aims, rules=[*aims.rules, *chain(*tiers)])
            with suppress(NothingLeftError, OverBudgetError):
                return Campaign(self.priors, self.trials, strict).propose(request, seed)
            tiers.pop()
        return Campaign(self.priors, self.trials, aims).propose(request, seed)
