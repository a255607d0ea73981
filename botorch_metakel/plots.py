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
from botorch_metakel.search.backtesting import Backtest
from botorch_metakel.search.front import front
from botorch_metakel.search.reading import TaskReader
from botorch_metakel.search.suggesting import predict, suggest
from botorch_metakel.space import Parameter
from botorch_metakel.tables.rows import Rows
from botorch_metakel.tables.sources import Source

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError as error:
    raise ImportError("Plots need matplotlib. Run: pip install matplotlib") from error

_GRID, _LABEL_LENGTH = 80, 40

# Marks need this share of an axis between them.
_LABEL_ROOM = 0.05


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
    return (text if len(text) <= _LABEL_LENGTH else text[: _LABEL_LENGTH - 1] + "…").replace(
        "$", r"\$"
    )


def plot_weights(prior: MetaPrior, ax: Axes | None = None, top: int = 10) -> Axes:
    """The leading groups' shares of the shared mean, and of the kernel for how tasks differ."""
    ax, groups = _axes(ax), prior.groups.head(top).iloc[::-1]
    rows, both = np.arange(len(groups)), bool(groups["mean"].any())
    if both:
        ax.barh(rows + 0.2, groups["mean"], 0.4, label="what tasks share (mean)")
    ax.barh(
        rows - 0.2 * both, groups["kernel"], 0.8 - 0.4 * both, label="how tasks differ (kernel)"
    )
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
    chosen = ax.axvline(prior.settings["penalty"], color="black", linestyle=":")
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


def _sweep(
    prior: MetaPrior,
    results: pd.DataFrame | None,
    names: Sequence[str],
    at: Mapping[str, object] | None,
) -> tuple[list[np.ndarray], pd.DataFrame]:
    """Grids of the named parameters, and predictions over their product."""
    space, swept = prior.space, [_parameter(prior, name) for name in names]
    row = suggest(prior, results).iloc[0].to_dict() | dict(at or {})
    for parameter in swept:
        row |= {k: v[0] for k, v in parameter.active_when.items() if row[k] not in v}
    resting = {
        p.name: p.choices[0] if p.is_label else round(p.resting) if p.type == "int" else p.resting
        for p in space
    }
    centre = space.encode(
        pd.DataFrame([{k: resting[k] if pd.isna(row[k]) else row[k] for k in resting}])
    )
    grids = []
    for p in swept:
        grid = (np.geomspace if p.log else np.linspace)(*p.bounds, _GRID)
        grids.append(
            np.arange(len(p.choices))
            if p.is_label
            else np.unique(grid.round())
            if p.type == "int"
            else grid
        )
    X = centre.repeat(int(np.prod([len(grid) for grid in grids])), 1)
    for name, values in zip(names, np.meshgrid(*grids, indexing="ij"), strict=True):
        X[:, space.names.index(name)] = torch.tensor(values.ravel()).to(X)
    return grids, predict(prior, results, space.decode(X))


def _label_axis(ax: Axes, side: str, parameter: Parameter) -> None:
    ax.set(
        **{
            f"{side}label": _text(parameter.name),
            f"{side}scale": "log" if parameter.log else "linear",
        }
    )
    if parameter.is_label:
        labels = [_text(choice) for choice in parameter.choices]
        getattr(ax, f"set_{side}ticks")(
            range(len(labels)), labels, rotation=90 * (side == "x" and len(labels) > 5)
        )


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
    ax, ((grid,), band) = _axes(ax), _sweep(prior, results, [parameter], at)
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
    ax, (grids, band) = _axes(ax), _sweep(prior, results, [x, y], at)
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
    ax, curves = _axes(ax), result.curves if isinstance(result, Backtest) else result
    for method, curve in curves.items():
        mean, error = curve.mean(), curve.sem().fillna(0)
        ax.plot(curve.columns, mean, label=_text(method))
        ax.fill_between(curve.columns, mean - error, mean + error, alpha=0.15)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="trials", ylabel="regret", ylim=(0, None))
    ax.legend()
    return ax


def plot_front(
    priors: Sequence[MetaPrior], results: Source | Rows, ax: Axes | None = None, **aims: Any
) -> Axes:
    """The results in the first two outcomes, with the best trade-offs marked by their index.

    A mark that would cover another is left out. The options, `where` and `targets`, are those of
    `front`.
    """
    reader = TaskReader(priors)
    if len(reader.priors) < 2:
        raise ValueError("A front needs two outcomes. Learn a prior for each.")
    rows = reader.results(results)
    best = front(priors, rows, **aims)
    x, y = reader.outcomes[:2]
    ax = _axes(ax)
    ax.plot(*rows.values[:, :2].T, "o", color="0.7", label="results")
    # With more outcomes, the front is no line in these two.
    ax.plot(best[x], best[y], "o:" if len(reader.priors) == 2 else "o", label="best trade-offs")
    points = best[[x, y]].to_numpy(float)
    room = _LABEL_ROOM * np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    marked: list[np.ndarray] = []
    for index, point in zip(best.index, points, strict=True):
        if all((abs(point - other) > room).any() for other in marked):
            marked.append(point)
            ax.annotate(_text(index), point, (-3, 6), textcoords="offset points", ha="right")
    for side, prior in zip(("xlabel", "ylabel"), reader.priors, strict=False):
        ax.set(**{side: _text(prior.objective)})
    ax.margins(0.08)
    ax.legend()
    return ax
