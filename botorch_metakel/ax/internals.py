"""Every use of Ax's private names."""

from __future__ import annotations

import json
import os
from typing import Any

from ax.api.client import Client
from ax.core.arm import Arm
from ax.core.experiment import Experiment
from ax.core.generator_run import GeneratorRun
from ax.generation_strategy.generation_node import GenerationNode
from ax.generators.torch.botorch_modular.surrogate import Surrogate, SurrogateSpec

from botorch_metakel.files import write_atomically


def experiment_of(holder: Any) -> Any:
    """The experiment of a Client or an Adapter."""
    return holder._experiment


def formula_of(derived: Any) -> tuple[float, dict[str, float]]:
    """A derived parameter's constant, and its weights by the names of other parameters."""
    return derived._intercept, dict(derived._parameter_names_to_weights)


class FittedOnDemand(GenerationNode):
    """A node that may choose its own arms, and refits its model when that is asked for."""

    _fitted_at: object = None

    def progress(self, experiment: Experiment) -> object:
        """Something that changes whenever a new fit is due, or None if there is nothing to fit."""
        raise NotImplementedError

    def arms(
        self, experiment: Experiment, pending: list[Any], fixed: dict[str, Any], count: int
    ) -> list[dict[str, Any]] | None:
        """The next arms' parameters, or None if Ax's own generator is to choose them."""
        raise NotImplementedError

    def allowed(self, experiment: Experiment, arms: list[Any]) -> list[dict[str, Any]]:
        """The arms that Ax's own generator chose, as they may be run."""
        raise NotImplementedError

    def _gen(  # type: ignore[override]
        self, experiment: Experiment, pending_observations: Any, n: int | None, **options: Any
    ) -> GeneratorRun:
        # Ax lists each pending point once for each metric.
        listed = [own.parameters for part in (pending_observations or {}).values() for own in part]
        waiting = [point for index, point in enumerate(listed) if point not in listed[:index]]
        fixed = getattr(options.get("fixed_features"), "parameters", {})
        arms = self.arms(experiment, waiting, dict(fixed), n or 1)
        if arms is None:
            run = super()._gen(experiment, pending_observations, n=n, **options)
            chosen = [arm.parameters for arm in run.arms]
            if (arms := self.allowed(experiment, chosen)) == chosen:
                run._adapter_kwargs = {}  # They hold the priors, and Ax saves them with each trial.
                return run
        key = self.generator_spec_to_gen_from.generator_key
        return GeneratorRun([Arm(parameters) for parameters in arms], generator_key=key)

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


def set_surrogate(adapter: Any, kind: type[Surrogate], spec: SurrogateSpec) -> None:
    """Make the adapter's next fit use this spec. An existing surrogate keeps its models."""
    generator = adapter.generator
    if generator._surrogate is None:
        generator._surrogate = kind(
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
