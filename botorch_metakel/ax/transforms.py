"""The Ax transforms that fit an experiment to a prior."""

from __future__ import annotations

import math
import warnings
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from ax.adapter.data_utils import ExperimentData
from ax.adapter.transforms.base import Transform
from ax.core.observation import ObservationData, ObservationFeatures
from ax.core.parameter import ChoiceParameter, FixedParameter, ParameterType, RangeParameter
from ax.core.search_space import SearchSpace
from ax.generators.torch.botorch_modular.utils import ModelConfig

from botorch_metakel.ax.history import values_of
from botorch_metakel.ax.internals import experiment_of, set_acquisition_options, set_surrogate
from botorch_metakel.ax.model import AxMetaGP, unpack
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.prior import MetaPrior
from botorch_metakel.space import MAX_LABELS, Parameter, Space
from botorch_metakel.warp import Warp

# The key of a prior that was given without the name of a metric.
ANY_METRIC = ""


def _rule(ours: Parameter, theirs: Any, prior: MetaPrior) -> dict[str, Any]:
    """How to get a prior's parameter from Ax's, as `AxMetaGP` wants it."""

    def misfit(problem: str) -> ValueError:
        return ValueError(
            f"Parameter {ours.name!r} {problem}, but the prior has {ours}. Change the experiment, "
            "or learn the prior with a space that covers it."
        )

    if getattr(theirs, "is_fidelity", False) or getattr(theirs, "is_task", False):
        raise misfit("is a fidelity or a task")
    if isinstance(theirs, RangeParameter):
        values = values_of(theirs)
        if ours.is_label:
            if (
                theirs.parameter_type != ParameterType.INT
                or theirs.upper - theirs.lower > MAX_LABELS
            ):
                raise misfit("is a range")
            values = list(range(int(theirs.lower), int(theirs.upper) + 1))
    elif isinstance(theirs, ChoiceParameter | FixedParameter):
        values = values_of(theirs)
    elif theirs is None and len(ours.choices) == 1:
        return {"fixed": 0.0}
    else:
        raise misfit("is missing from the experiment" if theirs is None else "is derived")
    log = bool(getattr(theirs, "log_scale", False))
    if ours.is_label:
        natural = ours.positions(pd.Series(values, dtype=object)).tolist()
        if unknown := [value for value, i in zip(values, natural, strict=True) if not i >= 0]:
            raise misfit(f"can be {unknown[0]!r}")
    else:
        if not theirs.is_numeric:
            raise misfit("is not a number")
        natural = values
        unit = Space([replace(ours, active_when={})]).to_unit(
            torch.tensor(values, dtype=torch.float64)[:, None]
        )
        # A range inferred from the history falls a little short of the one that was searched.
        slack = 0.5 if prior.settings.get("inferred") else 1e-6
        if not ((unit - 0.5).abs() <= 0.5 + slack).all():
            raise misfit(f"spans [{min(values):g}, {max(values):g}]")
    if isinstance(theirs, FixedParameter):
        return {"fixed": float(natural[0])}
    if not ours.is_label:
        return {"log": log}
    keys = (
        [math.log10(v) if log else v for v in values] if theirs.is_numeric else range(len(values))
    )
    return {"table": [[float(key), i] for key, i in zip(keys, natural, strict=True)]}


def _layout(prior: MetaPrior, space: SearchSpace) -> dict[str, dict[str, Any]]:
    layout = {p.name: _rule(p, space.parameters.get(p.name), prior) for p in prior.space}
    for name in space.tunable_parameters:
        if name not in layout:
            raise ValueError(
                f"Parameter {name!r} is not among the prior's, {prior.space.names}. "
                "Fix it to one value, or learn from tasks that vary it."
            )
    return layout


class MatchPrior(Transform):
    """Goes first. Matches parameters by name, gives each prior's metric its model, and warps it.

    A strategy is made before it meets its experiment, so this is where the two are joined.
    """

    def __init__(
        self, search_space: SearchSpace, experiment_data: ExperimentData, adapter: Any, config: Any
    ) -> None:
        super().__init__(search_space, experiment_data, adapter, config)
        goal = experiment_of(adapter).optimization_config
        if goal.is_moo_problem and config["ucb"]:
            raise ValueError(
                "MetaUCB optimises one objective. Use a weighted sum such as '2 * a - b', or "
                "generation_strategy(prior, acquisition='default') for a Pareto front."
            )
        weights = dict(goal.objective.metric_weights)
        self.warps: dict[str, Warp] = {}
        models = {}
        means = experiment_data.observation_data.get("mean", {})
        for metric, packed in config["priors"].items():
            prior = unpack(packed)
            metric = metric or (next(iter(weights)) if len(weights) == 1 else prior.objective)
            if metric not in goal.metric_names:
                raise ValueError(
                    f"The prior is for {metric!r}, but the experiment uses "
                    f"{sorted(goal.metric_names)}. "
                    "Say which metric it is for: generation_strategy({metric: prior})."
                )
            if (
                metric in weights
                and prior.objective != "y"
                and (weights[metric] > 0) != prior.maximize
            ):
                warnings.warn(
                    f"The history's direction for {prior.objective!r} is the opposite of this "
                    f"experiment's for {metric!r}. The two are taken to be the same quantity.",
                    MetaKeLWarning,
                    stacklevel=2,
                )
            # The declared space: the one given here has grown around any attached trials.
            options = {
                "prior": packed,
                "layout": _layout(prior, experiment_of(adapter).search_space),
            }
            models[metric] = [
                ModelConfig(AxMetaGP, options, input_transform_classes=None, name="MetaGP")
            ]
            # Sums and thresholds need raw units.
            if list(weights) == [metric] and metric in means:
                y = torch.tensor(means[metric].dropna().to_numpy())
                self.warps[metric] = prior.inference.warp(y, weights[metric] > 0)
        spec = deepcopy(adapter.generator.surrogate_spec)  # the original is saved with each trial
        spec.metric_to_model_configs.update(models)
        set_surrogate(adapter, spec)

    def transform_experiment_data(self, experiment_data: ExperimentData) -> ExperimentData:
        data = experiment_data.observation_data.copy()
        for metric, warp in self.warps.items():
            y = torch.tensor(data["mean", metric].to_numpy())
            data["mean", metric] = warp(y).numpy()
            data["sem", metric] = data["sem", metric] * warp.slope(y).numpy()
        return ExperimentData(experiment_data.arm_data, data)

    def _rescale(self, observations: list[ObservationData], forward: bool) -> list[ObservationData]:
        for data in observations:
            for i, metric in enumerate(data.metric_signatures):
                if warp := self.warps.get(metric):
                    y = torch.tensor(data.means[i])
                    new = warp(y) if forward else warp.inverse(y)
                    slope = float(warp.slope(y) if forward else 1 / warp.slope(new))
                    data.means[i] = float(new)
                    data.covariance[i, :] *= slope
                    data.covariance[:, i] *= slope
        return observations

    def _transform_observation_data(
        self, observation_data: list[ObservationData]
    ) -> list[ObservationData]:
        return self._rescale(observation_data, forward=True)

    def _untransform_observation_data(
        self, observation_data: list[ObservationData]
    ) -> list[ObservationData]:
        return self._rescale(observation_data, forward=False)


class StartWithoutData(Transform):
    """Goes last. Lets the model choose from the first trial on, and keeps it off failed ones.

    Ax's BoTorch generator needs a row for every metric. One without any gets a placeholder, which
    `AxMetaGP` knows by its infinite error and drops.
    """

    def __init__(
        self, search_space: SearchSpace, experiment_data: ExperimentData, adapter: Any, config: Any
    ) -> None:
        super().__init__(search_space, experiment_data, adapter, config)
        self.centre = {}
        for name, p in search_space.parameters.items():
            values = values_of(p)
            # Off any grid, or Ax would count that point as tried.
            self.centre[name] = min(values) + 0.5001 * (max(values) - min(values))

    def transform_experiment_data(self, experiment_data: ExperimentData) -> ExperimentData:
        adapter: Any = self.adapter
        goal, data = experiment_of(adapter).optimization_config, experiment_data.observation_data
        known = [m for m in experiment_data.metric_signatures if data["mean", m].notna().any()]
        if not (missing := sorted(set(goal.metric_names) - set(known))):
            return experiment_data
        bounds = {c.metric_names[0]: c.bound for c in goal.outcome_constraints}
        row = {}
        for metric in missing:
            ours = metric in adapter.generator.surrogate_spec.metric_to_model_configs
            row["mean", metric] = bounds.get(metric, 0.0)
            row["sem", metric] = np.inf if ours else np.nan
        index = pd.MultiIndex.from_tuples([(-1, "placeholder")], names=["trial_index", "arm_name"])
        arms = pd.DataFrame([{**self.centre, "metadata": None}], index)
        new = pd.DataFrame([list(row.values())], index, pd.MultiIndex.from_tuples(row))
        if known:
            arms = pd.concat([experiment_data.arm_data, arms])
            new = pd.concat(
                [data.droplevel([n for n in data.index.names if n not in index.names]), new]
            )
        return ExperimentData(arms, new)

    def transform_optimization_config(
        self, optimization_config: Any, adapter: Any = None, fixed_features: Any = None
    ) -> Any:
        # Ax forgets a failed trial, and a deterministic acquisition would propose it again.
        if self.config["ucb"]:
            trials = experiment_of(adapter).trials.values()
            arms = [arm for trial in trials if trial.status.is_failed for arm in trial.arms]
            failed = [ObservationFeatures(dict(arm.parameters)) for arm in arms]
            points = adapter.transform_observation_features(failed) if failed else None
            set_acquisition_options(adapter, X_failed=points)
        return super().transform_optimization_config(optimization_config, adapter, fixed_features)
