"""The generation node: always fitted to the latest data, and saved with one copy of its priors."""

from __future__ import annotations

from typing import Any

from ax.core.experiment import Experiment
from ax.generation_strategy.generation_node import GenerationNode
from ax.storage.json_store.decoder import generation_node_from_json
from ax.storage.json_store.encoders import generation_node_to_dict
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY

from botorch_metakel.ax.internals import FittedOnDemand, forget_adapter_options


class MetaKeLNode(FittedOnDemand):
    """Takes over a plain node.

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
        statuses = [trial.status for trial in experiment.trials.values()]
        return (
            statuses,
            data["mean"].to_numpy(float).tobytes(),
            repr(experiment.optimization_config),
        )

    def gen(self, **options: Any) -> Any:
        run = super().gen(**options)
        if run is not None:
            forget_adapter_options(run)  # they hold the priors, and Ax saves them with each trial
        return run


def _to_dict(node: MetaKeLNode) -> dict[str, Any]:
    # The spec in use is a second copy of the only one, and Ax does not read it back.
    return {**generation_node_to_dict(node), "generator_spec_to_gen_from": None}


CORE_ENCODER_REGISTRY[MetaKeLNode] = _to_dict
CORE_DECODER_REGISTRY["MetaKeLNode"] = MetaKeLNode
