"""A prior in words."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from botorch_metakel.prior.limits import UNLIMITED

if TYPE_CHECKING:
    from botorch_metakel.prior.prior import MetaPrior

# The summary lists this many groups, which fills about half a screen.
_SHOWN_GROUPS = 12
_LINE_WIDTH = 88
# A noticed list of combinations is cut after this many characters.
_RULE_LENGTH = 240


def summarize(prior: MetaPrior) -> str:
    if prior.is_cold:
        lines = [f"Prior for {prior.objective} without a history, so a search starts cold"]
    else:
        lines = [*_history(prior), *_groups(prior)]
    lines += [f"Rule: {rule}" for rule in prior.space.rules]
    if prior.noticed:
        lines.append("Noticed in every past row, and kept to (--no-notice or notice=False not to):")
        lines += [f"  {textwrap.shorten(found.text, _RULE_LENGTH)}" for found in prior.noticed]
    lines += prior.notes
    if prior.limits != UNLIMITED:
        lines.append(f"Predictions stay within {prior.limits}")
    lines.append(textwrap.fill(prior.guarantee, _LINE_WIDTH))
    if prior.stopping is not None:
        lines.append(textwrap.fill(f"Stopping rule: {prior.stopping}", _LINE_WIDTH))
    return "\n".join(lines)


def _history(prior: MetaPrior) -> list[str]:
    settings = prior.settings
    history = f"{settings.get('tasks')} tasks and {settings.get('points')} points"
    if settings.get("bad_trials"):
        history += f", with {settings['bad_trials']} pruned or failed trials as bad settings"
    source = "estimated" if settings.get("noise_std") is None else "given"
    return [
        f"{prior.mode.capitalize()} prior for {prior.objective}, from {history}",
        f"Noise {prior.noise_std:.3g} ({source}), penalty {settings.get('penalty', 0):.3g}",
    ]


def _groups(prior: MetaPrior) -> list[str]:
    groups = prior.groups
    shown = groups.head(_SHOWN_GROUPS)
    width = max(len(name) for name in [*shown.index, "group"])
    lines = [
        f"{int(prior.eta.count_nonzero())} of {len(prior.eta)} base kernels survive",
        f"  {'group':<{width}}     weight  share of kernel  share of mean",
    ]
    for name, eta, kernel, mean in shown[["eta", "kernel", "mean"]].itertuples():
        lines.append(f"  {name:<{width}}  {eta:9.3g}  {kernel:15.0%}  {mean:13.0%}")
    if len(groups) > len(shown):
        lines.append(f"  and {len(groups) - len(shown)} lesser groups; see prior.groups")
    return lines
