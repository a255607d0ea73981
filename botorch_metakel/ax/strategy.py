"""The generation strategy and its node, and what Ax must know to run and save them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from ax.adapter.registry import Generators
from ax.adapter.transforms.choice_encode import ChoiceToNumericChoice
from ax.adapter.transforms.derelativize import Derelativize
from ax.adapter.transforms.log import Log
from ax.adapter.transforms.remove_fixed import RemoveFixed
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.generators.torch.botorch_modular.surrogate import SurrogateSpec
from ax.generators.torch.botorch_modular.utils import ModelConfig
from ax.storage.botorch_modular_registry import register_acquisition_function, register_model
from ax.storage.json_store.decoder import generation_node_from_json
from ax.storage.json_store.encoders import generation_node_to_dict
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY
from ax.storage.transform_registry import register_transform
from botorch.models.transforms import Standardize

from botorch_metakel.acquisition import MetaUCB
from botorch_metakel.ax import planning
from botorch_metakel.ax.internals import FittedOnDemand
from botorch_metakel.ax.model import AxMetaGP, pack, unpack
from botorch_metakel.ax.transforms import ANY_METRIC, MatchPrior, StartWithoutData, metric_of
from botorch_metakel.errors import check_positive
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.several import costs_of
from botorch_metakel.search.aims import Request


class MetaKeLNode(FittedOnDemand):
    """Takes over a plain node. Unless Ax's own acquisition is wanted, a `Campaign` gives its arms.

    Ax fits a model only when it generates a trial. It would then choose the best trial without the
    newest results, among which may be the only feasible one.
    """

    def __init__(self, node: GenerationNode) -> None:
        vars(self).update(vars(node))

    @classmethod
    def deserialize_init_args(cls, args: dict[str, Any], **registries: Any) -> dict[str, Any]:  # type: ignore[override]
        return {"node": generation_node_from_json(args, **registries)}

    def progress(self, experiment: Experiment) -> object:
        data = experiment.lookup_data().df
        if data.empty:
            return None
        statuses = [(t.status, len(t.abandoned_arms)) for t in experiment.trials.values()]
        return (
            statuses,
            data["mean"].to_numpy(float).tobytes(),
            repr(experiment.optimization_config),
            repr(experiment.search_space),
        )

    @property
    def _config(self) -> dict[str, Any]:
        return self.generator_specs[0].generator_kwargs["transform_configs"]["MatchPrior"]

    def _priors(self, experiment: Experiment) -> dict[str, MetaPrior]:
        given = {key: unpack(packed) for key, packed in self._config["priors"].items()}
        goal = experiment.optimization_config
        return {metric_of(key, prior, goal): prior for key, prior in given.items()}

    def arms(
        self, experiment: Experiment, pending: list[Any], fixed: dict[str, Any], count: int
    ) -> list[dict[str, Any]] | None:
        if not self._config["ucb"]:
            return None
        config = self._config
        request = Request(count, config.get("explore", 1.0), budget=config.get("budget"))
        return planning.plan(experiment, self._priors(experiment), pending, fixed, request)

    def allowed(self, experiment: Experiment, arms: list[Any]) -> list[dict[str, Any]]:
        priors = list(self._priors(experiment).values())
        return planning.obeying(arms, experiment.search_space, priors)


def _to_dict(node: MetaKeLNode) -> dict[str, Any]:
    # The spec in use is a second copy of the only one, and Ax does not read it back.
    return {**generation_node_to_dict(node), "generator_spec_to_gen_from": None}


CORE_ENCODER_REGISTRY[MetaKeLNode] = _to_dict
CORE_DECODER_REGISTRY["MetaKeLNode"] = MetaKeLNode


def generation_strategy(
    prior: MetaPrior | Mapping[str, MetaPrior],
    *,
    acquisition: Literal["ucb", "default"] = "ucb",
    explore: float = 1.0,
    budget: float | None = None,
) -> GenerationStrategy:
    """A strategy that uses the history from the very first trial.

    Parameters are matched to the prior's by name. If the experiment has other parameters or wider
    ones, the prior is carried over, with a warning that says what changed. Metrics without a prior,
    such as constraints and tracking metrics, start cold, and are predicted by a stock GP.

    Args:
        prior: The objective's prior, or priors by the names of their metrics.
        acquisition: `"ucb"` for the search that `suggest` makes, or `"default"` for Ax's own
            choice, which also handles several objectives. Only the first heeds a prior's costs. A
            trial's cost is its metric of that name, or else its duration if that means seconds.
        explore: For `"ucb"`, a factor on the optimism, as in `suggest`. The first trial is the
            history's best bet whatever it is.
        budget: What all of the experiment's trials may cost. Once no trial is likely to fit, Ax
            finds the search space exhausted.

    Example:
        >>> import torch
        >>> from botorch_metakel import meta_learn
        >>> X = torch.linspace(0, 1, 20).double()[:, None]
        >>> prior = meta_learn([(X, s * torch.sin(6 * X)) for s in (1, 2, 3)])
        >>> generation_strategy(prior).name  # for client.set_generation_strategy
        'MetaKeL'
    """
    if acquisition not in ("ucb", "default"):
        raise ValueError(f"acquisition must be 'ucb' or 'default', got {acquisition!r}.")
    priors = prior if isinstance(prior, Mapping) else {ANY_METRIC: prior}
    if not priors or not all(isinstance(value, MetaPrior) for value in priors.values()):
        raise TypeError(
            "prior must be a MetaPrior, or a dict of them. Learn one from tasks with meta_learn, "
            "or read one from a file with MetaPrior.load."
        )
    ucb = acquisition == "ucb"
    explore = check_positive("explore", explore, or_zero=True)
    if explore != 1 and not ucb:
        raise ValueError(
            "explore needs acquisition='ucb'. Ax's own acquisition has no such factor."
        )
    if budget is not None:
        budget = check_positive("budget", budget)
        if not (ucb and costs_of(list(priors.values()))):
            raise ValueError("A budget needs acquisition='ucb', and a history read with cost=.")
    packed = {metric: pack(value) for metric, value in priors.items()}
    stock = ModelConfig(outcome_transform_classes=[Standardize], name="stock")
    options = {
        # Ax's default would also standardise and winsorise outcomes, and make labels one-hot.
        "transforms": [
            MatchPrior,
            Derelativize,
            RemoveFixed,
            ChoiceToNumericChoice,
            Log,
            StartWithoutData,
        ],
        "transform_configs": {
            "MatchPrior": {"priors": packed, "ucb": ucb, "explore": explore, "budget": budget},
        },
        "surrogate_spec": SurrogateSpec(model_configs=[stock], allow_batched_models=False),
    }
    spec = GeneratorSpec(Generators.BOTORCH_MODULAR, options)
    # Ax's own acquisition can pick a running trial's point again, so its usual strategy has this.
    node = GenerationNode("MetaKeL", [spec], should_deduplicate=not ucb)
    return GenerationStrategy(name="MetaKeL", nodes=[MetaKeLNode(node)])


register_model(AxMetaGP)
register_acquisition_function(MetaUCB)
register_transform(MatchPrior)
register_transform(StartWithoutData)
