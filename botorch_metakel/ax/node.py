"""The generation node: always fitted to the latest data, and saved with one copy of its priors."""

from __future__ import annotations

from typing import Any

from ax.core.experiment import Experiment
from ax.generation_strategy.generation_node import GenerationNode
from ax.storage.json_store.decoder import generation_node_from_json
from ax.storage.json_store.encoders import generation_node_to_dict
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY

from botorch_metakel.ax import planning
from botorch_metakel.ax.internals import FittedOnDemand
from botorch_metakel.ax.model import unpack
from botorch_metakel.ax.transforms import metric_of
from botorch_metakel.prior import MetaPrior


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
        budget = self._config.get("budget")
        return planning.plan(experiment, self._priors(experiment), pending, fixed, count, budget)

    def allowed(self, experiment: Experiment, arms: list[Any]) -> list[dict[str, Any]]:
        priors = list(self._priors(experiment).values())
        return planning.obeying(arms, experiment.search_space, priors)


def _to_dict(node: MetaKeLNode) -> dict[str, Any]:
    # The spec in use is a second copy of the only one, and Ax does not read it back.
    return {**generation_node_to_dict(node), "generator_spec_to_gen_from": None}


CORE_ENCODER_REGISTRY[MetaKeLNode] = _to_dict
CORE_DECODER_REGISTRY["MetaKeLNode"] = MetaKeLNode
