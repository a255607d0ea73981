"""Every use of Ax's private names."""

from __future__ import annotations

import json
import os
from typing import Any

from ax.api.client import Client
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_node import GenerationNode
from ax.generators.torch.botorch_modular.surrogate import SurrogateSpec

from botorch_metakel.ax.surrogate import FeasibleFirstSurrogate
from botorch_metakel.files import write_atomically


def experiment_of(holder: Any) -> Any:
    """The experiment of a Client or an Adapter."""
    return holder._experiment


def formula_of(derived: Any) -> tuple[float, dict[str, float]]:
    """A derived parameter's constant, and its weights by the names of other parameters."""
    return derived._intercept, dict(derived._parameter_names_to_weights)


def forget_adapter_options(run: Any) -> None:
    run._adapter_kwargs = {}


class FittedOnDemand(GenerationNode):
    """A node that fits its model again if that is asked for after the experiment has progressed."""

    _fitted_at: object = None

    def progress(self, experiment: Experiment) -> object:
        """Something that changes whenever a new fit is due, or None if there is nothing to fit."""
        raise NotImplementedError

    def _fit(self, experiment: Experiment, data: Any = None, **options: Any) -> None:
        self._fitted_at = self.progress(experiment)
        super()._fit(experiment, data, **options)

    @property
    def _fitted_adapter(self) -> Any:
        strategy = self._generation_strategy
        experiment = None if strategy is None else strategy._experiment
        if experiment is not None and self.progress(experiment) not in (None, self._fitted_at):
            self._fit(experiment)
        return super()._fitted_adapter


def set_surrogate(adapter: Any, spec: SurrogateSpec) -> None:
    """Make the adapter's next fit use this spec. An existing surrogate keeps its models."""
    generator = adapter.generator
    if generator._surrogate is None:
        generator._surrogate = FeasibleFirstSurrogate(
            surrogate_spec=spec,
            refit_on_cv=generator.refit_on_cv,
            warm_start_refit=generator.warm_start_refit,
        )
    generator.surrogate_spec = spec
    generator.surrogate.surrogate_spec = spec


def refit(client: Client) -> None:
    """Bring `client.predict` up to date. Only Clients that the first release saved need it."""
    client._generation_strategy.fit(client._experiment)


def save_client(client: Client, path: str | os.PathLike[str]) -> None:
    """`client.save_to_json_file`, except that a failure leaves the old file whole."""
    write_atomically(path, json.dumps(client._to_json_snapshot()))
