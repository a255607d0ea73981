"""A prior in words: first what a lab wants to know, and then the details."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from botorch_metakel.modes.provenance import HeadStart
from botorch_metakel.prior.costs import PastCosts
from botorch_metakel.prior.importance import Importance, importance
from botorch_metakel.prior.limits import UNLIMITED

if TYPE_CHECKING:
    from botorch_metakel.prior.prior import MetaPrior

# The summary lists this many groups, which fills about half a screen.
_SHOWN_GROUPS = 12
# Among more parameters than this, it gives the best settings only of those that matter.
FEW_PARAMETERS = 15
_LINE_WIDTH = 88
# A noticed list of combinations is cut after this many characters.
_RULE_LENGTH = 240
STARTS_COLD = "The past tasks show no more structure than noise would, so a search starts cold."
_TRANSFORMS: dict[object, list[str]] = {
    "linear": ["Results are modelled as they are"],
    "robust": ["Results are modelled through ranks and a logarithm, which fit them better"],
}


def summarize_all(priors: Sequence[MetaPrior], with_details: bool, told: Sequence[str] = ()) -> str:
    """Each prior's summary. A remark is made once, and not at all if it has been `told`."""
    seen = set(told)
    parts = []
    for prior in priors:
        remarks = [remark for remark in _remarks(prior) if remark not in seen]
        seen.update(remarks)
        lines = [f"Prior for {prior.objective} without a history, so a search starts cold"]
        if prior.has_history:
            lines = [_history(prior), *map(_wrapped, findings(prior))]
        lines += remarks
        if with_details and prior.has_history:
            lines += ["", *details(prior)]
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def _remarks(prior: MetaPrior) -> list[str]:
    remarks = ["Only a backtest says whether the history saves trials."] if _start(prior) else []
    remarks += [f"Rule: {rule}" for rule in prior.space.rules]
    if prior.noticed:
        heading = "Noticed in every past row, and kept to (--no-notice or notice=False not to):"
        rules = [textwrap.shorten(noticed.text, _RULE_LENGTH) for noticed in prior.noticed]
        remarks.append("\n  ".join([heading, *rules]))
    remarks += dict.fromkeys(prior.notes)
    if prior.limits != UNLIMITED:
        remarks.append(f"Predictions of {prior.objective} stay within {prior.limits}")
    remarks.append(_wrapped(f"How far to trust it: {prior.guarantee}"))
    if prior.stopping is not None:
        remarks.append(_wrapped(f"Stopping rule: {prior.stopping}"))
    return remarks


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _history(prior: MetaPrior) -> str:
    provenance = prior.provenance
    history = f"{_counted(provenance.tasks, 'task')} and {provenance.points} points"
    if provenance.bad_trials:
        history += f", with {provenance.bad_trials} pruned or failed trials"
    direction = "more" if prior.maximize else "less"
    opening = f"{prior.mode.capitalize()} prior for {prior.objective}, from {history}"
    return f"{opening}; {direction} is better"


def best_settings(prior: MetaPrior, ranking: Importance) -> dict[str, str]:
    """The best known settings as text, by name. It is empty if past tasks have none in common."""
    best = (prior.provenance.best if ranking.has_mean else None) or {}
    return {name: prior.space[name].written(value) for name, value in best.items()}


def leading(names: Sequence[str], ranking: Importance) -> list[str]:
    """The parameters to show first: all of these if they are few, and else those that matter."""
    if len(names) <= FEW_PARAMETERS:
        return list(names)
    return [name for name in ranking.shares if name in names]


def findings(prior: MetaPrior) -> list[str]:
    """What matters, the best known settings and the head start, as far as the prior has them."""
    lines = [STARTS_COLD] if prior.is_cold else []
    ranking = importance(prior)
    if ranking.shares:
        shares = ", ".join(f"{name} ({share:.0%})" for name, share in ranking.shares.items())
        lines.append(f"What matters: {shares}")
    if prior.features.exact_kernels():
        lines.append(_kept_kernels(prior))
    if best := best_settings(prior, ranking):
        shown = leading(list(best), ranking)
        listed = [f"{name} = {best[name]}" for name in shown]
        if rest := len(best) - len(shown):
            listed.append(f'{rest} that matter little, in prior.settings["best"]')
        pairs = ", ".join(listed)
        lines.append(f"Best known settings, over all past tasks: {pairs}")
    if prior.failures is not None:
        lines.append("Some settings failed or broke a constraint, and a search avoids them.")
    if prior.costs is not None:
        lines.append(_costs(prior.costs))
    if (start := _start(prior)) and not start.doubtful:
        lines.append(_head_start(start))
    return lines


def _kept_kernels(prior: MetaPrior) -> str:
    """Which of the user's kernels are in use, with their shares of how tasks differ."""
    names = prior.features.group_names
    kernels = prior.features.exact_kernels()
    shares = prior.shares["kernel"]
    kept = sorted((j for j in kernels if shares[j] > 0), key=lambda j: -shares[j])
    listed = [f"{names[j]} ({shares[j]:.0%})" for j in kept[:_SHOWN_GROUPS]]
    if len(kept) > len(listed):
        listed.append("and more in prior.groups")
    opening = f"Kept {len(kept)} of {_counted(len(kernels), 'base kernel')} for how tasks differ"
    return f"{opening}: {', '.join(listed)}" if kept else opening


def _costs(costs: PastCosts) -> str:
    typical = f"Cost: a typical trial's {costs.name} was {math.exp(costs.level):.3g}"
    if costs.model is None:
        return f"{typical}, whatever the settings."
    shares = importance(costs.model).shares
    drivers = ", ".join(f"{name} ({share:.0%})" for name, share in shares.items())
    return f"{typical}. It depends on {drivers or 'the settings'}."


def _start(prior: MetaPrior) -> HeadStart | None:
    return None if prior.is_cold else prior.provenance.head_start


def _head_start(start: HeadStart) -> str:
    """What was measured, and no count of trials, since a search goes on to learn from its results.

    A head start that is not seen says nothing: a tuner's rows are all good, and a kernel helps only
    once there are results.
    """
    picks = start.picks
    beaten = start.worth / (1 + start.worth)
    return (
        f"Head start: the best of the {picks} settings that the other tasks favoured beat "
        f"{beaten:.0%} of a past task's rows, against {picks / (picks + 1):.0%} for random ones."
    )


def details(prior: MetaPrior) -> list[str]:
    """The noise, the penalty, and the groups' weights."""
    groups = prior.groups
    if not groups["kernel"].any():  # its weights only keep the kernel from being zero
        groups = groups.assign(eta=0.0)[groups["mean"] > 0]
    shown = groups.head(_SHOWN_GROUPS)
    width = max(len(name) for name in [*shown.index, "group"])
    source = "estimated" if prior.provenance.noise_std is None else "given"
    lines = [
        "Details",
        f"Noise {prior.noise_std:.3g} ({source}), penalty {prior.provenance.penalty or 0:.3g}",
        f"{np.count_nonzero(groups['eta'])} of {len(prior.eta)} base kernels survive",
        *_TRANSFORMS.get(prior.provenance.transform, []),
        "The kernel is how tasks differ, and the mean is what they share.",
        f"  {'group':<{width}}     weight  share of kernel  share of mean",
    ]
    for name, eta, kernel, mean in shown[["eta", "kernel", "mean"]].itertuples():
        lines.append(f"  {name:<{width}}  {eta:9.3g}  {kernel:15.0%}  {mean:13.0%}")
    if len(groups) > len(shown):
        lines.append(f"  and {len(groups) - len(shown)} lesser groups; see prior.groups")
    return lines
