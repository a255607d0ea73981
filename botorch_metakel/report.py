"""A backtest as one self-contained HTML page."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterable
from html import escape

import pandas as pd

from botorch_metakel import plots
from botorch_metakel.files import write_atomically
from botorch_metakel.modes.adaptive.learner import PATTERNS
from botorch_metakel.search.backtesting import COLD, OURS, Backtest

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1e21; background: #fff;
       max-width: 46rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.8rem; margin-bottom: 0 } h2 { font-size: 1.2rem; margin-top: 2.2rem }
img { max-width: 100% } table { border-collapse: collapse; width: 100% }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left } .lead { font-size: 1.1rem }
th { overflow-wrap: normal }
"""
_SHOWN_TASKS = 40


def _figure(draw: Callable[..., object], subject: object, description: str) -> str:
    from matplotlib.figure import Figure  # after `plots`, which says what to install

    figure, image = Figure(figsize=(7, 3.8), layout="constrained"), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables spell every name
        draw(subject, ax=figure.subplots())
        figure.savefig(image, format="png", dpi=130)
    data = base64.b64encode(image.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{data}">'


def _table(frame: pd.DataFrame) -> str:
    return frame.to_html(
        index=False, border=0, na_rep="", float_format="{:.2f}".format, escape=True
    )


def _names(names: Iterable[object]) -> str:
    return ", ".join(f"<b>{escape(str(name))}</b>" for name in names)


def write_report(result: Backtest, path: str | os.PathLike[str]) -> None:
    """Write the verdict, then the evidence. The page has no scripts and loads nothing."""
    prior, regret = result.prior, result.regret
    headline, detail = result.verdict.split(". ", 1)
    agreement = result.agreement.sort_values(ascending=False)
    tasks = pd.DataFrame({"task": agreement.index, "agreement": agreement.to_numpy()})
    tasks = tasks.join(regret[[OURS, COLD]].add_prefix("regret, "), on="task")
    tasks = tasks[(tasks.index < _SHOWN_TASKS) | tasks["task"].isin(regret.index)]
    groups = prior.groups.drop(index=[PATTERNS], errors="ignore").index[:3]
    lead = f"{escape(detail)} What matters most: {_names(groups)}."
    if agreement.notna().any():
        lead += f" The most typical past tasks: {_names(agreement.index[:3])}."
    if (agreement < 0).any():
        lead += f" These run against the rest: {_names(agreement.index[agreement < 0][-5:])}."
    calibration = (
        _figure(plots.plot_calibration, result, "Calibration") if len(result.coverage) else ""
    )
    direction = "Maximising" if prior.maximize else "Minimising"
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Backtest of {escape(prior.objective)}</title><style>{_STYLE}</style></head><body>
<h1>{escape(headline)}.</h1>
<p class="lead">{lead}</p>
<h2>Regret on held-out tasks</h2>
<p>{direction} {_names([prior.objective])}, each of {len(regret)} past tasks was searched again
using only the others. Regret is 0 at a task's best row and 1 at its median. The cold GP is
BoTorch's default model with LogEI. Bands are one standard error.</p>
{_figure(plots.plot_regret, result, "Regret by trial")}
<h2>Which parameters matter</h2>
{_figure(plots.plot_weights, prior, "Shares of the groups")}
<ul>{"".join(f"<li>{escape(str(parameter))}</li>" for parameter in prior.space)}</ul>
<h2>Which past tasks matter</h2>
<p>Agreement is the rank correlation of a task's results with the mean that all tasks share. Regret
is the mean over the trials, for the tasks that were held out.</p>
{_table(tasks)}
<h2>How far to trust the intervals</h2>
<p>{escape(prior.guarantee)}</p>
{calibration}
</body></html>
"""
    write_atomically(path, page)
