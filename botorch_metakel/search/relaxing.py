"""Suggestions for a host that must go on, even where inferred rules leave no point."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from torch import Tensor

from botorch_metakel.errors import NothingLeftError, OverBudgetError
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.aims import Aims
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.search.requests import Request, Trials
from botorch_metakel.space.rules.conditions import Rule


def propose_relaxing(
    priors: Sequence[MetaPrior],
    trials: Trials,
    aims: Aims,
    request: Request,
    seed: int,
    inferred: Sequence[Rule] = (),
) -> Tensor:
    """`Campaign.propose` under the aims' rules, and as many of the others as leave some point.

    The rules that the priors noticed give way first, and then those that the host has `inferred`.
    """
    noticed = [rule for rule in Aims.of(priors).rules if rule.noticed]
    tiers = [tier for tier in (inferred, noticed) if tier]
    while tiers:
        strict = replace(aims, rules=[*aims.rules, *chain(*tiers)])
        with suppress(NothingLeftError, OverBudgetError):
            return Campaign(priors, trials, strict).propose(request, seed)
        tiers.pop()
    return Campaign(priors, trials, aims).propose(request, seed)
