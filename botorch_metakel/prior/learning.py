"""How tasks become a prior."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Literal, overload

import torch
from torch import Tensor

from botorch_metakel.adaptive.learner import learn_adaptive
from botorch_metakel.certified.learner import learn_certified
from botorch_metakel.errors import check_count, check_positive
from botorch_metakel.features import ConstantFeatures, Features, JoinedFeatures
from botorch_metakel.features.kernels import BaseKernels, as_dictionary, check_lengthscales
from botorch_metakel.modes.base import GPPrior
from botorch_metakel.modes.learning import Learner, Options, Step, check_design_size
from botorch_metakel.notes import entry_point
from botorch_metakel.prior.costs import learn_costs
from botorch_metakel.prior.failures import learn_failures
from botorch_metakel.prior.limits import UNLIMITED, Limits
from botorch_metakel.prior.prior import MetaPrior
from botorch_metakel.progress import bar
from botorch_metakel.space import Space, noticing
from botorch_metakel.space.matching import Matching
from botorch_metakel.trials.datasets import Dataset, listed, read_datasets
from botorch_metakel.trials.guessing import is_logarithmic
from botorch_metakel.trials.penalties import without_penalties
from botorch_metakel.trials.states import DONE
from botorch_metakel.trials.tasks import Tasks

Bounds = Tensor | Sequence[Sequence[float]] | None
_LEARNERS: dict[str, Learner] = {"adaptive": learn_adaptive, "certified": learn_certified}


@overload
def meta_learn(tasks: Tasks | Sequence[Dataset], **options: Any) -> MetaPrior: ...
@overload
def meta_learn(tasks: Sequence[Tasks], **options: Any) -> list[MetaPrior]: ...


@entry_point  # type: ignore[misc]
def meta_learn(
    tasks: Tasks | Sequence[Dataset] | Sequence[Tasks],
    *,
    bounds: Tensor | Sequence[Sequence[float]] | None = None,
    features: BaseKernels | None = None,
    mode: Literal["adaptive", "certified"] = "adaptive",
    maximize: bool | Sequence[bool] | None = None,
    limits: Sequence[float | None] | None = None,
    noise_std: float | None = None,
    norm_bound: float | None = None,
    penalty: float | None = None,
    shared_mean: bool | None = None,
    constant: bool = False,
    warm_start: MetaPrior | None = None,
    notice: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> MetaPrior | list[MetaPrior]:
    """Learn a kernel, and what goes with it, from past tasks.

    Args:
        tasks: From `read_tasks`; or for each task a `SupervisedDataset`, `(X, Y)` or
            `(X, Y, Yvar)`, with `n x d` X in natural units and `n x 1` Y. Several columns of Y, or
            one history for each outcome, give a list of priors, all with the same options.
        bounds: `2 x d`. The default is the tasks' space, the dictionary's box, or else the
            range of the points. Under the default dictionary, a column whose range is above zero
            and whose values lie as on a log scale is modelled on one. `Tasks(pairs, space=...)`
            states the names and scales.
        features: The base kernels: a dictionary, or a list of GPyTorch kernels and dictionaries,
            whose weights come first in `eta`. They get points in natural units, and their
            hyperparameters stay fixed. Adaptive mode builds a dictionary if there is none.
        mode: `"adaptive"` suits real logs: each task has its own offset and scale, and widths are
            measured, not proved. `"certified"` suits a dictionary that really holds the tasks, and
            gives bands that are guaranteed.
        maximize: Whether larger Y is better. The default is what the tasks say, or else True.
            Adaptive mode attends more to the better results. For several outcomes it may be a list.
        limits: The least and the greatest value that Y can take, such as `(0, 100)` or
            `(0, None)`. `predict` stays within them, and no result that they admit is taken for a
            penalty. Without them, a name such as "yield" or "auc" bounds the predictions.
        noise_std: The noise's standard deviation in the units of Y. Estimated if not given.
        norm_bound: Certified only: B under the learned kernel, whose weights are below one, so
            that B exceeds the coefficients' norm; see `MetaPrior.norm_bound_for`. If it is not
            given, half of the tasks are held out to learn it. GPyTorch kernels need it, and
            `noise_std` too.
        penalty: The group lasso's lambda, which decides the groups that survive. Chosen
            automatically if not given.
        shared_mean: Whether to learn a mean. The default is yes if adaptive, no if certified.
        constant: Whether to add a constant to the dictionary, for certified tasks that differ by
            an offset. Adaptive mode always allows for offsets.
        warm_start: A prior of much the same history, such as before its latest task was added,
            on any space. Learning starts from its lengthscales or weights.
        notice: Whether suggestions keep to what every past row obeys: columns that sum to a
            constant, and columns that a label determines. The summary lists what was noticed.
        seed: For the choice of held-out tasks and simulated noise.
        progress: Whether to show progress on standard error. The default is only in long runs.

    Returns:
        The prior. Print it for a summary.

    Example:
        >>> X = torch.linspace(0, 1, 20).double()[:, None]
        >>> prior = meta_learn([(X, s * torch.sin(6 * X) + X) for s in (1, 2, 3)])
        >>> prior.mode, prior.bounds.tolist()
        ('adaptive', [[0.0], [1.0]])
    """
    if hasattr(tasks, "columns") or isinstance(tasks, str):
        raise TypeError(
            "tasks must be pairs (X, Y). Turn a table or a file into tasks with read_tasks."
        )
    if not isinstance(tasks, Tasks):
        tasks = listed(tasks)
    if isinstance(tasks, list) and not (tasks and all(isinstance(t, Tasks) for t in tasks)):
        histories, names = read_datasets(tasks)
        if names is not None:
            histories = [_named(history, names, bounds, features) for history in histories]
            bounds = None
        tasks = histories[0] if len(histories) == 1 else histories
    if isinstance(tasks, list):
        learn = partial(
            meta_learn,
            bounds=bounds,
            features=features,
            mode=mode,
            limits=limits,
            noise_std=noise_std,
            norm_bound=norm_bound,
            penalty=penalty,
            shared_mean=shared_mean,
            constant=constant,
            notice=notice,
            seed=seed,
            progress=progress,
        )
        starts = warm_start if isinstance(warm_start, list | tuple) else [warm_start]
        by_name = {start.objective: start for start in starts if start is not None}
        directions = maximize if isinstance(maximize, Sequence) else [maximize] * len(tasks)
        if len(directions) != len(tasks):
            raise ValueError(f"maximize has {len(directions)} entries for {len(tasks)} outcomes.")
        return [
            learn(history, maximize=direction, warm_start=by_name.get(history.objective))
            for history, direction in zip(tasks, directions, strict=True)
        ]
    if isinstance(maximize, Sequence):
        raise TypeError(f"maximize must be True or False for one outcome, got {maximize!r}.")
    if mode not in _LEARNERS:
        raise ValueError(f"mode must be {' or '.join(map(repr, _LEARNERS))}, got {mode!r}.")
    given = {"noise_std": noise_std, "norm_bound": norm_bound, "penalty": penalty}
    numbers = {k: None if v is None else check_positive(k, v) for k, v in given.items()}
    seed = check_count("seed", seed, 0)
    history = history_of(tasks, maximize, limits)
    outcome_limits = Limits.parse(limits)
    limit_notes = _check_limits(history, outcome_limits)
    space = space_of(history, bounds, features)
    unbounded = history.space is None and bounds is None and features is None
    earlier = _earlier(warm_start, space)
    options = Options(
        **numbers, linear=False, shared_mean=shared_mean, warm_start=earlier, seed=seed
    )
    like = history[0][0]
    dictionary = None
    if features is not None:
        dictionary = as_dictionary(features, space.bounds, space.names)
        check_lengthscales(features, space.bounds, space.names)
        check_design_size(history, dictionary)
        history = _within(history, dictionary)
        if constant:
            dictionary = JoinedFeatures([dictionary, ConstantFeatures()])
        dictionary = deepcopy(dictionary).to(like.device)
    with _stages(progress) as step:
        learned = _LEARNERS[mode](history, space, dictionary, options, step)
        step("costs")
        costs = learn_costs(history, space, seed)

    provenance = replace(
        learned.provenance,
        noise_std=options.noise_std,
        norm_bound=options.norm_bound,
        seed=seed,
        tasks=len(history),
        points=sum(len(Y) for _, Y in history),
        trials=sum(map(len, history.points())),
        inferred=history.inferred or unbounded,
        task=history.task,
        sem=history.sem,
        units=dict(history.units),
        answers=dict(history.answers),
        has_direction=history.has_direction or not history.maximize,
        span=[min(float(Y.min()) for _, Y in history), max(float(Y.max()) for _, Y in history)],
    )
    learned = replace(
        learned,
        eta=learned.eta.to(like),
        mean_weights=learned.mean_weights.to(like),
        provenance=provenance,
        notes=[*learned.notes, *limit_notes, *history.hints()],
    )
    unknown = {name for names in history.unknown for name in names}
    notice = notice and not space.is_wide
    prior = MetaPrior(
        **vars(learned),
        objective=history.objective,
        limits=outcome_limits,
        noticed=noticing.notice(space, history.points(), unknown) if notice else [],
        failures=learn_failures(history, space, learned.features, seed),
        costs=costs,
    )
    return prior.over(history.wanted or space)


def _named(tasks: Tasks, names: list[str], bounds: Bounds, features: BaseKernels | None) -> Tasks:
    """Tasks without a space, on one whose columns have these names."""
    columns = zip(space_of(tasks, bounds, features), names, strict=True)
    space = Space([replace(parameter, name=name) for parameter, name in columns])
    return replace(tasks, space=space, inferred=bounds is None and features is None)


def history_of(
    tasks: Any, maximize: bool | None = None, limits: Sequence[float | None] | None = None
) -> Tasks:
    """What is learned from: `Tasks` in the direction asked for, with penalties as failures."""
    history = tasks
    if not isinstance(tasks, Tasks):
        (history, *others), _ = read_datasets(listed(tasks))
        if others:
            raise ValueError("Y has several columns, but this is for one outcome. Choose one.")
    if maximize is not None:
        history = replace(history, maximize=bool(maximize), has_direction=True)
    return without_penalties(history, Limits.parse(limits).ends)


def _check_limits(tasks: Tasks, limits: Limits) -> list[str]:
    """Refuse results far beyond the limits, and return a note on any that are slightly beyond."""
    if limits == UNLIMITED:
        return []
    for name, (_, Y) in zip(tasks.names, tasks, strict=True):
        limits.check(Y[:, 0], f"task {name}")
    count = sum(int(limits.beyond(Y[:, 0]).slightly.sum()) for _, Y in tasks)
    return [f"{count} past result(s) slightly outside the limits are used"] if count else []


def _within(tasks: Tasks, features: Features) -> Tasks:
    """The tasks without any bad points beyond the dictionary's box, where it has no values."""
    if features.bounds is None or not tasks.bad:
        return tasks
    low, high = features.bounds.to(tasks.bad[0])
    return tasks.with_trials(
        [t[t.are(DONE) | ((low <= t.X) & (high >= t.X)).all(-1)] for t in tasks.all_trials()]
    )


def _earlier(prior: MetaPrior | None, space: Space) -> GPPrior | None:
    """A warm start, on the history's space as it is now. Only an adaptive one can be carried."""
    if prior is None or not Matching(prior.space, space).matches:
        return None
    if not prior.inference.is_proved and prior.space.names != space.names:
        return replace(prior, stopping=None).over(space)
    return prior


@contextmanager
def _stages(progress: bool | None) -> Iterator[Step]:
    """Yield a function that shows the name of the current stage."""
    layout = "meta_learn: {desc} [{elapsed}]"
    with bar(None, "", progress, bar_format=layout, mininterval=0) as stages:

        def step(name: str) -> None:
            stages.desc = name
            stages.update()

        yield step


def space_of(tasks: Tasks, bounds: Bounds, features: BaseKernels | None) -> Space:
    """The tasks' own space, or else a box that holds all their points."""
    if tasks.space is not None:
        if bounds is not None:
            raise ValueError(
                "These tasks have a space already. Leave out bounds, or edit the space."
            )
        return tasks.space
    width = tasks[0][0].shape[1]
    dictionary = None if features is None else as_dictionary(features)
    if bounds is None and dictionary is not None:
        bounds = dictionary.bounds
    low = torch.stack([X.amin(0) for X, _ in tasks]).double().cpu()
    high = torch.stack([X.amax(0) for X, _ in tasks]).double().cpu()
    if bounds is None:
        bounds = torch.stack([low.amin(0), high.amax(0)])
        if dictionary is not None and dictionary.exact_kernels():
            bounds = _with_room(bounds)
    space = Space.from_bounds(bounds)
    if len(space) != width:
        raise ValueError(f"bounds have {len(space)} columns, but the tasks' X have {width}.")
    box = space.bounds
    slack = 1e-5 * (box[1] - box[0]) + 2e-7 * box.abs().amax(0)
    outside = (low < box[0] - slack) | (high > box[1] + slack)
    if outside.any():
        s, column = outside.nonzero()[0].tolist()
        x = tasks[s][0][:, column]
        row = int((x - box[:, column].mean().item()).abs().argmax())
        raise ValueError(
            f"In task {tasks.names[s]}, row {row} has {x[row].item():.6g} in column {column}, "
            f"outside the bounds {box[:, column].tolist()}. Widen the bounds or drop the row."
        )
    if features is not None:
        return space
    logarithmic = _logarithmic(tasks, space)
    return Space([replace(p, log=p.name in logarithmic) for p in space])


def _with_room(box: Tensor) -> Tensor:
    """A `2 x d` box in which constant columns, such as bits that are never set, have a range."""
    low, high = box
    is_bit = (low == high) & ((low == 0) | (low == 1))
    margin = (low == high) * low.abs() / 2
    return torch.stack(
        [(low - margin).masked_fill(is_bit, 0), (high + margin).masked_fill(is_bit, 1)]
    )


def _logarithmic(tasks: Tasks, space: Space) -> list[str]:
    """The parameters with a positive range whose past values lie as on a log scale."""
    columns = torch.cat([X for X, _ in tasks]).T.cpu().numpy()
    pairs = zip(space, columns, strict=True)
    return [p.name for p, values in pairs if p.bounds[0] > 0 and is_logarithmic(values)]
