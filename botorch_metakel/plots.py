"""Figures. Each function draws on the axes given, or on new ones, and returns them."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from botorch_metakel.files import write_atomically
from botorch_metakel.prior import MetaPrior
from botorch_metakel.space import Space
from botorch_metakel.space.parameter import Parameter
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.sources import Source
from botorch_metakel.workflows.front import front
from botorch_metakel.workflows.reader import TaskReader
from botorch_metakel.workflows.suggesting import predict, suggest
from botorch_metakel.workflows.verdict import Backtest

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError as error:
    raise ImportError("Plots need matplotlib. Run: pip install matplotlib") from error

# A numeric parameter is swept at this many values.
_GRID = 80
# A user's name is cut to this many characters.
_LABEL_LENGTH = 40
# More labels than this on a horizontal axis are turned upright.
_LEVEL_LABELS = 5
# Marks need this share of an axis between them.
_LABEL_ROOM = 0.05
# An effect shows this many of the best labels, and a legend names this many rows.
_MOST_BARS = 30
_MOST_LINES = 10


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # it keeps global state, so only when asked for a new figure

    return plt.subplots(figsize=(6, 3.8), layout="constrained")[1]


def save(path: str | os.PathLike[str], *panels: Callable[[Axes], object]) -> None:
    """Draw panels side by side, and write them atomically in the format that the path ends in."""
    figure = Figure(figsize=(5.8 * len(panels), 3.8), layout="constrained")
    for draw, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(ax)
    kind = Path(path).suffix.removeprefix(".").lower() or "png"
    # The command line knows its own earlier plots by this.
    signed = {"metadata": {"Creator": "botorch_metakel"}} if kind in ("png", "svg", "pdf") else {}
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=130, **signed)  # type: ignore[arg-type]
    write_atomically(path, image.getvalue())


def _text(name: object) -> str:
    """A user's name, which matplotlib would read as mathematics between dollar signs."""
    text = " ".join(str(name).split())
    if len(text) > _LABEL_LENGTH:
        text = text[: _LABEL_LENGTH - 1] + "…"
    return text.replace("$", r"\$")


def plot_weights(prior: MetaPrior, ax: Axes | None = None, top: int = 10) -> Axes:
    """The leading groups' shares of the shared mean, and of the kernel for how tasks differ."""
    ax = _axes(ax)
    groups = prior.groups.head(top).iloc[::-1]
    rows = np.arange(len(groups))
    differences = "how tasks differ (kernel)"
    if groups["mean"].any():
        ax.barh(rows + 0.2, groups["mean"], height=0.4, label="what tasks share (mean)")
        ax.barh(rows - 0.2, groups["kernel"], height=0.4, label=differences)
    else:
        ax.barh(rows, groups["kernel"], height=0.8, label=differences)
    ax.set_yticks(rows, [_text(name) for name in groups.index])
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_xlabel("share of variance")
    ax.legend(loc="lower right")
    return ax


def plot_path(prior: MetaPrior, ax: Axes | None = None, top: int = 6) -> Axes:
    """The group lasso's weights along the penalties tried, with the heaviest groups named."""
    path = prior.path
    if not path:
        raise ValueError(
            "This prior has no path, since no group lasso chose its weights. Plot a prior that "
            "meta_learn learned from past tasks, or use plot_weights."
        )
    ax = _axes(ax)
    names = prior.features.group_names
    weights = np.array(path["weights"])
    order = np.argsort(-weights.max(0))
    ax.plot(path["penalties"], weights[:, order[top:]], color="0.8", linewidth=1)
    lines = ax.plot(path["penalties"], weights[:, order[:top]], marker="o", markersize=3)
    chosen = ax.axvline(prior.provenance.penalty or 0.0, color="black", linestyle=":")
    ax.legend(
        [*lines, chosen],
        [*(_text(names[path["groups"][j]]) for j in order[:top]), "chosen"],
        fontsize="small",
    )
    ax.set(xscale="log", xlabel="penalty λ", ylabel="weight, before normalising")
    return ax


def _parameter(prior: MetaPrior, name: str) -> Parameter:
    if name not in prior.space.names:
        raise ValueError(f"The prior has no parameter {name!r}. It has {prior.space.names}.")
    return prior.space[name]


def _grid(parameter: Parameter) -> np.ndarray:
    """The values at which a parameter is drawn, with labels as their positions."""
    if parameter.is_label:
        return np.arange(len(parameter.choices))
    spaced = np.geomspace if parameter.log else np.linspace
    grid = spaced(*parameter.bounds, _GRID)
    return np.unique(grid.round()) if parameter.type == "int" else grid


def _centre(space: Space, row: dict[str, Any], swept: Sequence[Parameter]) -> torch.Tensor:
    """A row as a `1 x d` point, with its parents changed so that the swept parameters exist."""
    for parameter in swept:
        for parent, values in parameter.active_when.items():
            if row[parent] not in values:
                row[parent] = values[0]
    for parameter in space:
        if pd.isna(row[parameter.name]):
            row[parameter.name] = parameter.value_at(parameter.middle)
    return space.encode(pd.DataFrame([row]))


def _sweep(
    prior: MetaPrior,
    results: pd.DataFrame | None,
    names: Sequence[str],
    at: Mapping[str, object] | None,
) -> tuple[list[np.ndarray], pd.DataFrame]:
    """Grids of the named parameters, and predictions over their product."""
    space = prior.space
    swept = [_parameter(prior, name) for name in names]
    row = suggest(prior, results).iloc[0].to_dict() | dict(at or {})
    grids = [_grid(parameter) for parameter in swept]
    mesh = np.meshgrid(*grids, indexing="ij")
    X = _centre(space, row, swept).repeat(mesh[0].size, 1)
    for name, values in zip(names, mesh, strict=True):
        X[:, space.names.index(name)] = torch.tensor(values.ravel()).to(X)
    return grids, predict(prior, results, space.decode(X))


def _label_axis(ax: Axes, side: str, parameter: Parameter) -> None:
    """Name and scale the side "x" or "y" for a parameter."""
    axis = ax.xaxis if side == "x" else ax.yaxis
    set_scale = ax.set_xscale if side == "x" else ax.set_yscale
    set_scale("log" if parameter.log else "linear")
    axis.set_label_text(_text(parameter.name))
    if parameter.is_label:
        labels = [_text(choice) for choice in parameter.choices]
        crowded = side == "x" and len(labels) > _LEVEL_LABELS
        axis.set_ticks(range(len(labels)), labels, rotation=90 if crowded else 0)


def plot_band(
    prior: MetaPrior,
    parameter: str,
    results: pd.DataFrame | None = None,
    at: Mapping[str, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The prediction and its 90% band along one parameter.

    The others are held as in `at`, or else as in the next suggestion.
    """
    (grid,), band = _sweep(prior, results, [parameter], at)
    ax = _axes(ax)
    if prior.space[parameter].is_label:
        ax.vlines(grid, band["lower"], band["upper"], alpha=0.3, linewidth=8, label="90% band")
        ax.plot(grid, band["prediction"], "o", label="prediction")
    else:
        ax.fill_between(grid, band["lower"], band["upper"], alpha=0.3, label="90% band")
        ax.plot(grid, band["prediction"], label="prediction")
    _label_axis(ax, "x", prior.space[parameter])
    ax.set_ylabel(_text(prior.objective))
    ax.legend()
    return ax


def plot_mean(
    prior: MetaPrior,
    x: str,
    y: str,
    results: pd.DataFrame | None = None,
    at: Mapping[str, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The prediction over two parameters, with the others held as in `plot_band`."""
    grids, band = _sweep(prior, results, [x, y], at)
    ax = _axes(ax)
    values = band["prediction"].to_numpy().reshape(len(grids[0]), -1).T
    mesh = ax.pcolormesh(*grids, values, shading="nearest", rasterized=True)
    _label_axis(ax, "x", prior.space[x])
    _label_axis(ax, "y", prior.space[y])
    ax.figure.colorbar(mesh, ax=ax, label=f"predicted {_text(prior.objective)}")
    return ax


def plot_calibration(result: Backtest, ax: Axes | None = None) -> Axes:
    """How often held-out results fell inside their intervals, against how often they should."""
    ax = _axes(ax)
    ax.plot([0.4, 1], [0.4, 1], color="0.6", linestyle=":", label="ideal")
    ax.plot(result.coverage.index, result.coverage, marker="o", label="held-out tasks")
    ax.set(xlabel="nominal level", ylabel="share of results inside")
    ax.legend()
    return ax


def plot_regret(result: Backtest | Mapping[str, pd.DataFrame], ax: Axes | None = None) -> Axes:
    """Mean regret by trial, with one standard error. Takes a backtest, or curves like its own."""
    ax = _axes(ax)
    curves = result.curves if isinstance(result, Backtest) else result
    size, name = result.unit if isinstance(result, Backtest) else (1, "trials")
    for method, curve in curves.items():
        mean = curve.mean()
        error = curve.sem().fillna(0)
        ax.plot(size * curve.columns, mean, label=_text(method))
        ax.fill_between(size * curve.columns, mean - error, mean + error, alpha=0.15)
    ax.xaxis.set_major_locator(MaxNLocator(integer=size == 1))
    ax.set(xlabel=_text(name.removeprefix("in ")), ylabel="regret", ylim=(0, None))
    ax.legend()
    return ax


def plot_effect(
    effect: pd.Series,
    ax: Axes | None = None,
    *,
    parameter: Parameter,
    margins: pd.Series | None = None,
) -> Axes:
    """One of the `effects` of `lessons`, with its `margins`: ranked labels, or a number's curve."""
    ax = _axes(ax)
    if parameter.is_label:
        best = effect.iloc[:_MOST_BARS]
        errors = None if margins is None else margins.iloc[:_MOST_BARS]
        ax.errorbar(best, range(len(best)), xerr=errors, fmt="o", capsize=3)
        ax.set_yticks(range(len(best)), list(map(_text, best.index)))
        ax.grid(axis="y", color="0.9")
        ax.set_ylim(-0.5, len(best) - 0.5)
        ax.invert_yaxis()
        ax.set(xlabel=_text(effect.name))
    else:
        ax.errorbar(effect.index.astype(float), effect, margins, fmt="o-", capsize=3)
        scale = "log" if parameter.log else "linear"
        ax.set(xlabel=_text(parameter.name), ylabel=_text(effect.name), xscale=scale)
    return ax


def plot_progress(results: pd.Series, ax: Axes | None = None, *, maximize: bool) -> Axes:
    """A campaign's results in their order, and the best so far."""
    ax = _axes(ax)
    trials = np.arange(1, len(results) + 1)
    best = (results.cummax() if maximize else results.cummin()).ffill()
    ax.plot(trials, results, "o", color="0.6", label="result")
    ax.step(trials, best, where="post", label="highest so far" if maximize else "lowest so far")
    ax.set(xlabel="finished trial", ylabel=_text(results.name))
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def _parallel_front(ax: Axes, reader: TaskReader, values: np.ndarray, best: pd.DataFrame) -> None:
    """A line for each result across an axis for each outcome, on which the better end is up."""
    signs = np.array([1 if prior.maximize else -1 for prior in reader.priors])
    gains = pd.DataFrame(signs * values)
    worst, top = gains.min().to_numpy(), gains.max().to_numpy()

    def heights(outcomes: np.ndarray) -> np.ndarray:
        return ((signs * outcomes - worst) / np.where(top > worst, top - worst, 1)).T

    ax.plot(heights(values), color="0.8", marker=".")
    lines = ax.plot(heights(best[reader.outcomes].to_numpy(float)), marker="o")
    for place, ends in enumerate(zip(signs * worst, signs * top, strict=True)):
        ax.axvline(place, color="0.5", linewidth=0.8, zorder=0)
        for end, height in zip(ends, (-0.08, 1.08), strict=True):
            ax.text(place, height, f"{end:.4g}", ha="center", va="center", backgroundcolor="white")
    ax.set_xticks(range(len(signs)), list(map(_text, reader.outcomes)))
    ax.set(yticks=[0, 1], yticklabels=["worst", "best"], ylim=(-0.15, 1.15))
    ax.margins(x=0.1)
    names = list(map(_text, best.index[:_MOST_LINES]))
    ax.legend(
        lines[:_MOST_LINES], names, title="best rows", loc="upper left", bbox_to_anchor=(1, 1)
    )


def plot_front(
    priors: Sequence[MetaPrior], results: Source | Rows, ax: Axes | None = None, **aims: Any
) -> Axes:
    """The results with the best trade-offs marked by their index.

    Two outcomes are drawn against each other, and more on parallel axes. A mark that would cover
    another is left out. The options, `where` and `targets`, are those of `front`.
    """
    reader = TaskReader(priors)
    if len(reader.priors) < 2:
        raise ValueError("A front needs two outcomes. Learn a prior for each.")
    rows = reader.results(results)
    best = front(priors, rows, **aims)
    ax = _axes(ax)
    if len(reader.priors) > 2:
        _parallel_front(ax, reader, rows.values, best)
        return ax
    x, y = reader.outcomes
    ax.plot(*rows.values.T, "o", color="0.7", label="results")
    ax.plot(best[x], best[y], "o:", label="best trade-offs")
    points = best[[x, y]].to_numpy(float)
    room = _LABEL_ROOM * np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    marked: list[np.ndarray] = []
    for index, point in zip(best.index, points, strict=True):
        if all((abs(point - other) > room).any() for other in marked):
            marked.append(point)
            ax.annotate(_text(index), point, (-3, 6), textcoords="offset points", ha="right")
    ax.set(xlabel=_text(x), ylabel=_text(y))
    ax.margins(0.08)
    ax.legend()
    return ax
