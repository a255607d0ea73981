"""Every use of Ax's private names."""

from __future__ import annotations

import json
import os
from typing import Any

from ax.api.client import Client
from ax.generators.torch.botorch_modular.surrogate import SurrogateSpec

from botorch_metakel.ax.surrogate import FeasibleFirstSurrogate
from botorch_metakel.files import write_atomically


def experiment_of(holder: Any) -> Any:
    """The experiment of a Client or an Adapter."""
    return holder._experiment


def set_acquisition_options(adapter: Any, **options: Any) -> None:
    # A new dict: the old one belongs to the strategy, and is saved with it.
    adapter.generator._botorch_acqf_options = {**adapter.generator._botorch_acqf_options, **options}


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
    """Bring `client.predict` up to date. Ax itself does so only when it generates a trial."""
    client._generation_strategy.fit(client._experiment)


def save_client(client: Client, path: str | os.PathLike[str]) -> None:
    """`client.save_to_json_file`, except that a failure leaves the old file whole."""
    write_atomically(path, json.dumps(client._to_json_snapshot()))
