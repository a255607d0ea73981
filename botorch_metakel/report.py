"""A backtest, what a history teaches, or a campaign's status, as one self-contained HTML page."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from typing import Any

import pandas as pd

from botorch_metakel import plots
from botorch_metakel.files import write_atomically
from botorch_metakel.prior import MetaPrior, summary
from botorch_metakel.prior.importance import Importance, importance
from botorch_metakel.workflows.explanations import legible
from botorch_metakel.workflows.lessons import Lessons
from botorch_metakel.workflows.status import Status
from botorch_metakel.workflows.verdict import COLD, OURS, RANDOM, Backtest

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1e21; background: #fff;
       max-width: 46rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.8rem; margin-bottom: 0 } h2 { font-size: 1.2rem; margin-top: 2.2rem }
img { max-width: 100% } table { border-collapse: collapse; width: 100% }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left } .lead { font-size: 1.1rem }
th, .wide td { overflow-wrap: normal } .wide { overflow-x: auto }
 pre { overflow-x: auto; font-size: .8rem }
details { margin-top: 2.2rem } summary { font-size: 1.2rem; font-weight: bold; cursor: pointer }
.rest { margin-top: .8rem } .rest summary { font-size: 1rem; font-weight: normal }
"""
# The table of past tasks has this many of the most typical, and all that were held out.
_SHOWN_TASKS = 40
# The table of all outcomes has this many of the best settings for each.
_SHOWN_TOGETHER = 3


def _figure(
    draw: Callable[..., object], subject: object, description: str, height: float = 3.8
) -> str:
    from matplotlib.figure import Figure  # after `plots`, which says what to install

    figure = Figure(figsize=(7, height), layout="constrained")
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables spell every name
        draw(subject, ax=figure.subplots())
        figure.savefig(image, format="png", dpi=130)
    data = base64.b64encode(image.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'


def _table(frame: pd.DataFrame) -> str:
    return frame.to_html(
        index=False, border=0, na_rep="", float_format="{:.2f}".format, escape=True
    )


def _names(names: Iterable[object]) -> str:
    return ", ".join(f"<b>{escape(str(name))}</b>" for name in names)


def _paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _best_settings(prior: MetaPrior, ranking: Importance) -> str:
    best = summary.best_settings(prior, ranking)
    if not best:
        return ""
    shown = summary.leading(list(best), ranking)
    settings = pd.DataFrame({"parameter": list(best), "setting": list(best.values())}, list(best))
    return f"""<h2>The best known settings</h2>
<p>Of the settings that were tried, these do best over all past tasks.</p>
{_table(settings.loc[shown])}{_folded(len(best) - len(shown), _table(settings.drop(shown)))}"""


def _folded(count: int, html: str) -> str:
    """What concerns the parameters of a wide space that matter little, for those who open it."""
    title = f"The {count} parameters that matter little"
    return f'<details class="rest"><summary>{title}</summary>{html}</details>' if count else ""


def _trust(result: Backtest) -> str:
    coverage = result.coverage.get(0.9)
    if coverage is None:
        return _paragraphs([result.prior.guarantee])
    agreement = result.agreement.sort_values(ascending=False)
    text = (
        f"<p>Each prediction comes with a range that should hold 9 of 10 results. On the tasks "
        f"that were searched again, it held {coverage:.0%} of those not yet tried. That is a "
        "measurement, and no guarantee.</p>"
    )
    if agreement.notna().any():
        text += f"<p>The most typical past tasks are {_names(agreement.index[:3])}.</p>"
    if (agreement < 0).any():
        against = _names(agreement.index[agreement < 0][-5:])
        text += (
            f"<p>These run against the rest, so expect less help on any like them: {against}.</p>"
        )
    return text


def _details(result: Backtest) -> str:
    prior = result.prior
    regret = result.regret
    agreement = result.agreement.sort_values(ascending=False)
    tasks = pd.DataFrame({"task": agreement.index, "agreement": agreement.to_numpy()})
    tasks = tasks.join(regret[[OURS, COLD]].add_prefix("regret, "), on="task")
    tasks = tasks[(tasks.index < _SHOWN_TASKS) | tasks["task"].isin(regret.index)]
    weights = "\n".join(summary.details(prior)[1:])
    calibration = ""
    if len(result.coverage):
        calibration = _figure(plots.plot_calibration, result, "Calibration")
    return f"""<details><summary>Details</summary>
<p>The gap above is the regret: 0 at a task's best row and 1 at its median. The search without a
history, or cold GP, is BoTorch's default model with LogEI. Bands are one standard error.</p>
<h3>The space</h3>
<ul>{"".join(f"<li>{escape(line)}</li>" for line in repr(prior.space).splitlines())}</ul>
<h3>The base kernels, and their weights η̂</h3>
{_figure(plots.plot_weights, prior, "Shares of the groups")}
<pre>{escape(weights)}</pre>
<h3>Each past task</h3>
<p>Agreement is the rank correlation of a task's results with the mean that all tasks share. Regret
is the mean over the search, for the tasks that were held out.</p>
{_table(tasks)}
<h3>The intervals</h3>
{_paragraphs([prior.guarantee])}
{calibration}
</details>"""


def _draw_gaps(result: Backtest, ax: Any) -> None:
    names = {OURS: "with the history", COLD: "without it", RANDOM: "at random"}
    plots.plot_regret(result, ax)
    ax.legend(ax.get_lines(), [names[method] for method in result.curves])
    ax.set_ylabel("gap to the best result\n(a typical setting is at 100%)")
    ax.yaxis.set_major_formatter("{x:.0%}")


def _wide_table(rows: pd.DataFrame) -> str:
    """A table that may scroll, with every digit of its numbers."""
    texts = rows.astype(object).map(str)
    return f'<div class="wide">{_table(texts.where(rows.notna(), ""))}</div>'


def _as_written(lessons: Lessons, rows: pd.DataFrame) -> pd.DataFrame:
    """Settings as the prior's summary writes them, and estimates to four digits."""
    space = lessons.past.prior.space
    settings = {p.name: rows[p.name].astype(object).map(p.written) for p in space}
    return legible(rows, 4).assign(**settings).where(rows.notna())


def _general_settings(lessons: Lessons) -> str:
    table = _as_written(lessons, lessons.general)
    table["measured"] = lessons.general["measured"].map("{:.0%}".format)
    rest = lessons.passed_over
    return f"""<h2>The best general settings for {escape(lessons.prior.objective)}</h2>
<p>These do best over all past tasks together. On a typical task they gave the median result, and
on a hard one the result that four tasks in five beat. Where a task did not measure them, its
result is predicted. They were picked on these same tasks, so expect a little less on a new one.</p>
{_wide_table(table.drop(columns=rest))}{_folded(len(rest), _wide_table(table[rest]))}"""


def _together(outcomes: Sequence[Lessons]) -> str:
    """Each outcome's best settings, with all outcomes there."""
    spaces = [outcome.past.prior.space for outcome in outcomes]
    if len(outcomes) < 2 or any(space.parameters != spaces[0].parameters for space in spaces):
        return ""
    tops = [outcome.general[spaces[0].names].head(_SHOWN_TOGETHER) for outcome in outcomes]
    rows = pd.concat(tops).drop_duplicates(ignore_index=True)
    rows = rows.assign(**{outcome.prior.objective: outcome.typical(rows) for outcome in outcomes})
    return f"""<h2>The outcomes together</h2>
<p>The best settings for each outcome in turn, and what a typical task gives there.</p>
{_wide_table(_as_written(outcomes[0], rows))}"""


def _effects(lessons: Lessons) -> str:
    prior = lessons.prior
    name = escape(prior.objective)
    text = f"<h2>What changes {name}</h2>"
    if lessons.effects:
        text += f"""<p>The predicted {name}, averaged over past tasks and the other settings, with
90% intervals for each value's distance from the average. The parameter that matters most comes
first. Where tasks disagree, it can matter much and still look flat, with wide intervals.</p>"""
    shares = importance(prior).shares
    for key, effect in lessons.effects.items():
        parameter = prior.space[key]
        margins = lessons.margins[key]
        ranked = effect.to_numpy().argsort()[:: 1 if prior.maximize else -1]
        worst, best = (
            f"{_estimate(effect.iloc[i], margins.iloc[i])} at {parameter.written(effect.index[i])}"
            for i in ranked[[0, -1]]
        )
        words = f"{shares[key]:.0%} of the effects. From {worst} to {best}."
        height = min(0.9 + 0.24 * len(effect), 8) if parameter.is_label else 2.6
        draw = partial(plots.plot_effect, parameter=parameter, margins=margins)
        text += f"<h3>{escape(key)}</h3>{_paragraphs([words])}"
        text += _figure(draw, effect, words, height)
    return text + _too_small(lessons.too_small)


def _estimate(value: float, margin: float) -> str:
    """A value with as many digits as its margin needs, and no exponent at everyday sizes."""
    interval = pd.DataFrame({"value": [value], "lower": value - margin, "upper": value + margin})
    rounded_margin = float(f"{margin:.2g}")
    return f"{legible(interval, 3)['value'].item():.15g} ± {rounded_margin:.15g}"


def _too_small(names: Sequence[str]) -> str:
    sentence = f"<p>Too small to matter, or to tell from the noise: {_names(names)}.</p>"
    if len(names) > summary.FEW_PARAMETERS:
        return _folded(len(names), sentence)
    return sentence if names else ""


def _lessons_page(outcomes: Sequence[Lessons]) -> str:
    provenance = outcomes[0].prior.provenance
    parts = [_general_settings(outcome) + _effects(outcome) for outcome in outcomes]
    trust = _paragraphs(dict.fromkeys(outcome.prior.guarantee for outcome in outcomes))
    body = f"""<h1>What the history teaches</h1>
<p class="lead">From {provenance.points} results on {provenance.tasks} past task(s).</p>
{_together(outcomes)}{"".join(parts)}
<h2>How far to trust it</h2>
{trust}"""
    return _page(f"Lessons on {', '.join(outcome.prior.objective for outcome in outcomes)}", body)


def _status_page(status: Status) -> str:
    def numbered(rows: pd.DataFrame) -> str:
        return _wide_table(rows.rename_axis("row").reset_index(allow_duplicates=True))

    body = f"""<h1>The campaign so far</h1>
<p class="lead">{escape(status.tally)}</p>
{_paragraphs([*status.surprises, *status.fits])}
<h2>Is it done?</h2>
{_paragraphs(status.verdict())}"""
    if len(status.best):
        title = "The best trade-offs" if len(status.maximize) > 1 else "The best result"
        body += f"<h2>{title}</h2>{numbered(status.best)}"
    if len(status.results):
        body += "<h2>Progress</h2>"
        for name, maximize in status.maximize.items():
            draw = partial(plots.plot_progress, maximize=maximize)
            body += _figure(draw, status.results[name], f"{name}, by trial", height=2.8)
        body += f"<details><summary>All results</summary>{numbered(status.results)}</details>"
    return _page(f"Status of {', '.join(status.maximize)}", body)


def _page(title: str, body: str) -> str:
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}</title><style>{_STYLE}</style></head><body>
{body}
</body></html>
"""


def write_report(
    result: Backtest | Status | Lessons | Sequence[Lessons], path: str | os.PathLike[str]
) -> None:
    """Write a backtest's verdict, a campaign's status, or the lessons of one or more outcomes.

    The page has no scripts and loads nothing.
    """
    if isinstance(result, Backtest):
        write_atomically(path, _backtest_page(result))
    elif isinstance(result, Status):
        write_atomically(path, _status_page(result))
    else:
        write_atomically(path, _lessons_page([result] if isinstance(result, Lessons) else result))


def _backtest_page(result: Backtest) -> str:
    prior = result.prior
    headline, detail = result.verdict_parts
    ranking = importance(prior)
    shares = ranking.shares
    matters = f"<p>{summary.STARTS_COLD}</p>" if prior.is_cold else ""
    if shares:
        table = pd.DataFrame(
            {"parameter": list(shares), "share": map("{:.0%}".format, shares.values())}
        )
        matters = f"""<h2>What matters</h2>
<p>Each parameter's share of the effects on a task, whether past tasks agree on them or differ.</p>
{_table(table)}
{_too_small([name for name in prior.space.names if name not in shares])}"""
    aim = "highest" if prior.maximize else "lowest"
    body = f"""<h1>{escape(headline)}</h1>
<p class="lead">{escape(detail)}</p>
<h2>{"How many trials" if result.trial_cost is None else "How much"} it saves</h2>
<p>{len(result.regret)} past tasks were searched again for the {aim} {_names([prior.objective])},
each as if it were new, using only the others. A lower line gets to a good result sooner.</p>
{_figure(_draw_gaps, result, "The gap to the best result, by trial")}
{matters}
{_best_settings(prior, ranking)}
<h2>How far to trust it</h2>
{_trust(result)}
{_details(result)}"""
    return _page(f"Backtest of {prior.objective}", body)
