"""The Ax transforms that fit an experiment to a prior."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from ax.adapter.data_utils import ExperimentData
from ax.adapter.transforms.base import Transform
from ax.core.arm import Arm
from ax.core.experiment import Experiment
from ax.core.observation import ObservationData, ObservationFeatures
from ax.core.search_space import SearchSpace
from ax.generators.torch.botorch_modular.utils import ModelConfig

from botorch_metakel.ax.acquisition import AvoidingAcquisition
from botorch_metakel.ax.internals import experiment_of, set_surrogate
from botorch_metakel.ax.matching import prior_on, source_of
from botorch_metakel.ax.model import STANDARD_ERRORS, AxMetaGP, FeasibleFirstSurrogate, unpack
from botorch_metakel.ax.spaces import values_of
from botorch_metakel.notes import about, warn
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.hosts import directed
from botorch_metakel.trials.penalties import REMEDY
from botorch_metakel.warp import Warp

# The key of a prior that was given without the name of a metric.
ANY_METRIC = ""
# A number comes back from a log scale with a relative error below this.
_ROUNDING = 1e-12
# Ax builds its transforms again for each fit, but keeps the adapter.
_CARRIED: WeakKeyDictionary[Any, dict[tuple[str, str], MetaPrior]] = WeakKeyDictionary()


def _prior_for(adapter: Any, packed: str) -> MetaPrior:
    """The prior on the experiment's declared space. What does not fit is said once."""
    space = experiment_of(adapter).search_space
    known = _CARRIED.setdefault(adapter, {})
    key = (packed, repr(space))
    if key not in known:
        prior = unpack(packed)
        known[key] = prior_on(prior, space)
        warn_of_changes(prior, known[key])
    return known[key]


def warn_of_changes(prior: MetaPrior, carried: MetaPrior) -> None:
    if carried is not prior and prior.has_history:
        (changes,) = about(carried.notes, "carried")
        warn(f"The experiment's space is not the prior's. {changes}")


def metric_of(key: str, prior: MetaPrior, goal: Any) -> str:
    """The metric that a prior is for, from the key that the user gave it."""
    objectives = goal.objective.metric_names
    metric = key or (objectives[0] if len(objectives) == 1 else prior.objective)
    if metric not in goal.metric_names:
        raise ValueError(
            f"The prior is for {metric!r}, but the experiment uses {sorted(goal.metric_names)}. "
            "Say which metric it is for: generation_strategy({metric: prior}), or "
            "model_config(prior, client, metric=metric)."
        )
    return metric


def _without_result(experiment: Experiment, penalized: list[tuple[int, str]]) -> list[Arm]:
    """The arms of the trials that have ended without a finite result for every objective."""
    data = experiment.lookup_data().df
    objectives = set(experiment.optimization_config.objective.metric_names)  # type: ignore[union-attr]
    finite = data[data["metric_name"].isin(objectives) & np.isfinite(data["mean"].to_numpy(float))]
    counts = finite.groupby(["trial_index", "arm_name"])["metric_name"].nunique()
    return [
        arm
        for index, trial in experiment.trials.items()
        for arm in trial.arms
        if trial.status.is_failed
        or arm in trial.abandoned_arms
        or (index, arm.name) in penalized
        or (trial.status.is_terminal and counts.get((index, arm.name), 0) < len(objectives))
    ]


def _is_at(arm: Arm, point: Mapping[str, Any]) -> bool:
    """Whether a point has an arm's values, up to rounding."""

    def agree(value: Any, other: Any) -> bool:
        if isinstance(value, int | float) and isinstance(other, int | float):
            return math.isclose(value, other, rel_tol=_ROUNDING)
        return value == other

    return all(agree(value, point.get(name)) for name, value in arm.parameters.items())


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
        self.limits: dict[str, tuple[float, float]] = {}
        models = {}
        trials = experiment_of(adapter).trials
        self.unfinished = [
            index for index, trial in trials.items() if not trial.status.is_completed
        ]
        priors = {}
        for key, packed in config["priors"].items():
            prior = _prior_for(adapter, packed)
            metric = metric_of(key, prior, goal)
            if metric in weights:
                prior = directed(prior, weights[metric] > 0, metric)
            priors[metric] = replace(prior, objective=metric)
        # The indices and arms' names of the trials whose results are penalties.
        self.penalized: list[tuple[int, str]] = []
        for metric, prior in priors.items():
            self._find_penalties(self._results(experiment_data, metric), prior)
        for metric, prior in priors.items():
            y = torch.tensor(self._results(experiment_data, metric)["mean"].to_numpy())
            self.limits[metric] = prior.ends(y)
            # Sums and thresholds need raw units.
            if list(weights) == [metric]:
                warp = self.warps[metric] = prior.inference.scale_for(y, prior.maximize)
                self.limits[metric] = warp.link.within(self.limits[metric], y)
                prior = replace(prior, inference=prior.inference.on(warp))
            # The declared space: the one given here has grown around any attached trials.
            declared = experiment_of(adapter).search_space
            sources = [source_of(p, declared) for p in prior.space]
            options = {"prior": prior, "sources": sources, "warped": metric in self.warps}
            models[metric] = [
                ModelConfig(AxMetaGP, options, input_transform_classes=None, name="MetaGP")
            ]
        spec = deepcopy(adapter.generator.surrogate_spec)  # the original is saved with each trial
        spec.metric_to_model_configs.update(models)
        set_surrogate(adapter, FeasibleFirstSurrogate, spec)

    def _results(self, data: ExperimentData, metric: str) -> pd.DataFrame:
        """The columns `mean` and `sem` of one metric's real results."""
        observed = self._final(data).observation_data
        if ("mean", metric) not in observed:
            return pd.DataFrame({"mean": [], "sem": []}, dtype=float)
        return observed.xs(metric, axis=1, level=1).dropna(subset="mean").astype(float)

    def _find_penalties(self, results: pd.DataFrame, prior: MetaPrior) -> None:
        y, sems = torch.tensor(results[["mean", "sem"]].to_numpy()).T
        for (trial, arm, *_), value in results["mean"][prior.penalties(y, sems).numpy()].items():
            self.penalized.append((trial, arm))
            warn(
                f"The {prior.objective} of {value:.10g} counts as a failed trial. Ax itself may "
                f"still report it as the best, so mark trial {trial} as failed. {REMEDY}"
            )

    def _final(self, data: ExperimentData) -> ExperimentData:
        """The real results. Ax also hands over those of running and stopped trials."""

        def kept(part: pd.DataFrame) -> pd.DataFrame:
            rows = [(trial, arm) for trial, arm, *_ in part.index]
            real = [row[0] not in self.unfinished and row not in self.penalized for row in rows]
            return part[np.array(real, dtype=bool)]

        return ExperimentData(kept(data.arm_data), kept(data.observation_data))

    def transform_experiment_data(self, experiment_data: ExperimentData) -> ExperimentData:
        experiment_data = self._final(experiment_data)
        data = experiment_data.observation_data.copy()
        for metric, warp in self.warps.items():
            if ("mean", metric) not in data:
                continue
            y = torch.tensor(data["mean", metric].to_numpy())
            data["mean", metric] = warp(y).numpy()
            data["sem", metric] = warp.error(
                y, torch.tensor(data["sem", metric].to_numpy())
            ).numpy()
        return ExperimentData(experiment_data.arm_data, data)

    def untransform_observation_features(
        self, observation_features: list[ObservationFeatures]
    ) -> list[ObservationFeatures]:
        # Ax looks for the model's best point among the arms, digit for digit. If a log scale has
        # changed the last one, it silently returns the best raw result, which may be luck.
        arms = experiment_of(self.adapter).arms_by_name.values()
        for features in observation_features:
            if arm := next((arm for arm in arms if _is_at(arm, features.parameters)), None):
                features.parameters.update(arm.parameters)
        return observation_features

    def _transform_observation_data(
        self, observation_data: list[ObservationData]
    ) -> list[ObservationData]:
        for data in observation_data:
            for i, metric in enumerate(data.metric_signatures):
                if warp := self.warps.get(metric):
                    y = torch.tensor(data.means[i])
                    _move(data, i, float(warp(y)), float(warp.slope(y)))
        return observation_data

    def _untransform_observation_data(
        self, observation_data: list[ObservationData]
    ) -> list[ObservationData]:
        """Predictions as `predict` gives them. A standard error stands for its 95% interval."""
        for data in observation_data:
            for i, metric in enumerate(data.metric_signatures):
                if metric in self.limits:
                    warp = self.warps.get(metric, Warp())
                    mean = torch.tensor(data.means[i])
                    reach = STANDARD_ERRORS * math.sqrt(data.covariance[i, i])
                    points = mean + mean.new_tensor([-reach, 0.0, reach])
                    lower, median, upper = warp.inverse(points).clamp(*self.limits[metric])
                    stretch = float(upper - lower) / (2 * reach) if reach > 0 else 1.0
                    _move(data, i, float(median), stretch)
        return observation_data


def _move(data: ObservationData, index: int, mean: float, stretch: float) -> None:
    """Give one metric another mean, and multiply its standard error."""
    data.means[index] = mean
    data.covariance[index, :] *= stretch
    data.covariance[:, index] *= stretch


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
        goal = experiment_of(adapter).optimization_config
        data = experiment_data.observation_data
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
        # Ax forgets a trial without a result, and would propose its point again.
        arms = _without_result(experiment_of(adapter), adapter.transforms["MatchPrior"].penalized)
        failed = [ObservationFeatures(dict(arm.parameters)) for arm in arms]
        points = adapter.transform_observation_features(failed) if failed else None
        adapter.generator.acquisition_class = partial(AvoidingAcquisition, points)
        return super().transform_optimization_config(optimization_config, adapter, fixed_features)
