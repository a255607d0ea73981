"""A `ModelConfig` for a generation strategy of the user's own, under Ax's own transforms."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from typing import Any

from ax.api.client import Client
from ax.core.search_space import SearchSpaceDigest
from ax.generators.torch.botorch_modular.surrogate import submodel_input_constructor
from ax.generators.torch.botorch_modular.utils import ModelConfig
from ax.storage.botorch_modular_registry import register_model
from botorch.utils.datasets import SupervisedDataset

from botorch_metakel.adaptive.cold import in_any_units
from botorch_metakel.ax.internals import experiment_of
from botorch_metakel.ax.matching import ColumnMap, Term, prior_on, source_of
from botorch_metakel.ax.model import AxMetaGP, pack, unpack
from botorch_metakel.ax.spaces import values_of
from botorch_metakel.ax.transforms import ANY_METRIC, metric_of, warn_of_changes
from botorch_metakel.prior import MetaPrior
from botorch_metakel.search.hosts import directed

# Ax's bounds may miss the declared ones by this share of the range, through rounding.
_SLACK = 1e-6


class ConfiguredMetaGP(AxMetaGP):
    """The `AxMetaGP` that `model_config` names, whose options are plain data."""


def model_config(prior: MetaPrior, client: Client, *, metric: str | None = None) -> ModelConfig:
    """A `MetaGP` for a `SurrogateSpec`, which leaves the transforms and the acquisition to Ax.

    Parameters are matched to the prior's by name, as in `generation_strategy`. The model reads Ax's
    default coordinates, and refuses others. Ax standardises the results, so the model has flat
    priors on their units, and no guarantee. Any other metric that it is used for starts cold.

    Args:
        prior: From `meta_learn`.
        client: With its experiment and its optimisation configured. Call this again if its
            parameters change.
        metric: The one that the prior is for. The default is the metric of the prior's name, or
            else the only objective.
    """
    if not isinstance(prior, MetaPrior):
        raise TypeError(f"prior is a {type(prior).__name__}; get a MetaPrior from meta_learn.")
    experiment = experiment_of(client)
    goal = experiment.optimization_config
    if goal is None:
        raise ValueError("Call client.configure_optimization first, so that the metric is known.")
    if metric is None:
        metric = prior.objective if prior.objective in goal.metric_names else ANY_METRIC
    metric = metric_of(metric, prior, goal)
    space = experiment.search_space
    carried = prior_on(prior, space)
    warn_of_changes(prior, carried)
    if weight := dict(goal.objective.metric_weights).get(metric):
        carried = directed(carried, weight > 0, metric)
    sources = [source_of(parameter, space) for parameter in carried.space]
    terms = [term for source in sources for term in source.terms]
    options = {
        "prior": pack(replace(in_any_units(carried), objective=metric)),
        "sources": json.dumps(sources),
        "ranges": {term.name: _range_of(term, space[term.name]) for term in terms},
    }
    return ModelConfig(ConfiguredMetaGP, options, input_transform_classes=None, name="MetaGP")


def _range_of(term: Term, parameter: Any) -> list[float]:
    """The ends of a parameter's column under Ax's default transforms."""
    values = term.levels or values_of(parameter)
    if not parameter.is_numeric:
        values = range(len(values))
    return [math.log10(end) if term.log else float(end) for end in (min(values), max(values))]


def _check_coordinates(
    terms: list[Term], ranges: dict[str, Any], digest: SearchSpaceDigest
) -> None:
    """Refuse columns that are not those of Ax's default transforms, on the configured space."""
    if special := [*digest.fidelity_features, *digest.task_features]:
        raise ValueError(
            f"{digest.feature_names[special[0]]!r} is a fidelity or a task, which model_config "
            "cannot model. Fix it to one value, or use another model."
        )
    bounds = dict(zip(digest.feature_names, digest.bounds, strict=True))
    read = {name for term in terms for name in term.columns(digest.feature_names)}
    moved = sorted(read ^ set(bounds))
    for name in sorted(set(ranges) & set(bounds)):
        low, high = ranges[name]
        slack = _SLACK * (high - low)
        # Ax widens its bounds around attached trials.
        is_covered = bounds[name][0] <= low + slack and high - slack <= bounds[name][1]
        is_rescaled = tuple(bounds[name]) == (0, 1) and not math.isclose(high - low, 1)
        if is_rescaled or not is_covered:
            moved.append(name)
    if moved:
        raise ValueError(
            f"Ax gives the model other coordinates for {moved[0]!r} than model_config expects. "
            "Keep Ax's default transforms, without UnitX or Logit. If the experiment's parameters "
            "have changed, call model_config again."
        )


@submodel_input_constructor.register(ConfiguredMetaGP)
def _inputs(
    botorch_model_class: type[ConfiguredMetaGP],
    model_config: ModelConfig,
    dataset: SupervisedDataset,
    search_space_digest: SearchSpaceDigest,
    **_: Any,
) -> dict[str, Any]:
    options = model_config.model_options
    sources = [ColumnMap.from_lists(*source) for source in json.loads(options["sources"])]
    terms = [term for source in sources for term in source.terms]
    _check_coordinates(terms, options["ranges"], search_space_digest)
    prior = unpack(options["prior"])
    if dataset.outcome_names != [prior.objective]:
        prior = MetaPrior.from_space(prior.space, dataset.outcome_names[0], maximize=True)
    return botorch_model_class.construct_inputs(dataset, prior, sources, warped=False)


register_model(ConfiguredMetaGP)
