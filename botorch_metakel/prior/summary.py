"""A prior in words: first what a lab wants to know, and then the details."""

from __future__ import annotations

import textwrap
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from botorch_metakel.modes.adaptive.dictionary import TIMES
from botorch_metakel.prior.limits import UNLIMITED

if TYPE_CHECKING:
    from botorch_metakel.prior.prior import MetaPrior

# The summary lists this many groups, which fills about half a screen.
_SHOWN_GROUPS = 12
# It names the parameters that have at least this share of the effect.
_LEAST_SHARE = 0.03
_LINE_WIDTH = 88
# A noticed list of combinations is cut after this many characters.
_RULE_LENGTH = 240
STARTS_COLD = "The past tasks show no more structure than noise would, so a search starts cold."
_TRANSFORMS: dict[object, list[str]] = {
    "linear": ["Results are modelled as they are"],
    "robust": ["Results are modelled through ranks and a logarithm, which fit them better"],
}


def summarize(prior: MetaPrior) -> str:
    if not prior.has_history:
        lines = [f"Prior for {prior.objective} without a history, so a search starts cold"]
    else:
        lines = [_history(prior), *map(_wrapped, findings(prior))]
    lines += [f"Rule: {rule}" for rule in prior.space.rules]
    if prior.noticed:
        lines.append("Noticed in every past row, and kept to (--no-notice or notice=False not to):")
        lines += [f"  {textwrap.shorten(found.text, _RULE_LENGTH)}" for found in prior.noticed]
    lines += prior.notes
    if prior.limits != UNLIMITED:
        lines.append(f"Predictions stay within {prior.limits}")
    lines.append(_wrapped(f"How far to trust it: {prior.guarantee}"))
    if prior.stopping is not None:
        lines.append(_wrapped(f"Stopping rule: {prior.stopping}"))
    return "\n".join([*lines, "", *details(prior)] if prior.has_history else lines)


def _counted(count: object, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _history(prior: MetaPrior) -> str:
    settings = prior.settings
    history = f"{_counted(settings.get('tasks'), 'task')} and {settings.get('points')} points"
    if settings.get("bad_trials"):
        history += f", with {settings['bad_trials']} pruned or failed trials as bad settings"
    return f"{prior.mode.capitalize()} prior for {prior.objective}, from {history}"


def importance(prior: MetaPrior) -> dict[str, float]:
    """The parameters' shares of the effect that past tasks have in common, the largest first.

    An interaction's share is split between its two parameters. It is empty if the groups are not
    the default dictionary's, or the history looks like noise.
    """
    if prior.is_cold:
        return {}
    names = prior.space.names
    shares: Counter[str] = Counter()
    for group, share in prior.groups["mean"].items():
        parts = [group] if group in names else str(group).split(TIMES)
        if set(parts) <= set(names):
            for name in parts:
                shares[name] += share / len(parts)
    return {name: share for name, share in shares.most_common() if share >= _LEAST_SHARE}


def best_settings(prior: MetaPrior) -> dict[str, str]:
    """The best known settings as text, by name. It is empty if the prior has none."""
    best = {} if prior.is_cold else prior.settings.get("best") or {}
    return {name: f"{v:.5g}" if isinstance(v, float) else str(v) for name, v in best.items()}


def findings(prior: MetaPrior) -> list[str]:
    """What matters, the best known settings and the likely saving, as far as the prior has them."""
    if prior.is_cold:
        return [STARTS_COLD]
    lines = []
    if shares := importance(prior):
        lines.append("What matters: " + ", ".join(f"{n} ({s:.0%})" for n, s in shares.items()))
    if best := best_settings(prior):
        pairs = ", ".join(f"{name} = {value}" for name, value in best.items())
        lines.append(f"Best known settings, over all past tasks: {pairs}")
    if start := prior.settings.get("head_start"):
        lines.append(_head_start(start))
    return lines


def _head_start(start: dict[str, float]) -> str:
    picks = int(start["picks"])
    worth = round(start["worth"])
    gain = f"That saves about {_counted(worth - picks, 'trial')} against random search."
    if worth <= picks:
        gain = "The history may save no trials."
    elif start.get("doubtful"):
        gain = "On so few tasks that may be luck."
    return (
        f"Head start: on past tasks, the {picks} settings that the others favoured did as well "
        f"as {_counted(worth, 'random one')}. {gain} A backtest compares whole searches with a "
        "cold start."
    )


def details(prior: MetaPrior) -> list[str]:
    """The noise, the penalty, and the groups' weights."""
    groups = prior.groups
    if not groups["kernel"].any():  # its weights only keep the kernel from being zero
        groups = groups.assign(eta=0.0)[groups["mean"] > 0]
    shown = groups.head(_SHOWN_GROUPS)
    width = max(len(name) for name in [*shown.index, "group"])
    source = "estimated" if prior.settings.get("noise_std") is None else "given"
    lines = [
        "Details",
        f"Noise {prior.noise_std:.3g} ({source}), penalty {prior.settings.get('penalty', 0):.3g}",
        f"{np.count_nonzero(groups['eta'])} of {len(prior.eta)} base kernels survive",
        *_TRANSFORMS.get(prior.settings.get("transform"), []),
        "The kernel is how tasks differ, and the mean is what they share.",
        f"  {'group':<{width}}     weight  share of kernel  share of mean",
    ]
    for name, eta, kernel, mean in shown[["eta", "kernel", "mean"]].itertuples():
        lines.append(f"  {name:<{width}}  {eta:9.3g}  {kernel:15.0%}  {mean:13.0%}")
    if len(groups) > len(shown):
        lines.append(f"  and {len(groups) - len(shown)} lesser groups; see prior.groups")
    return lines
