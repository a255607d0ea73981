"""From any BoTorch model to its `Observed` view."""

from __future__ import annotations

from functools import singledispatch

from botorch.models import ModelList
from botorch.models.model import Model

from botorch_metakel.confidence.observed import Observed
from botorch_metakel.confidence.stock import Output, StockObserved


def split_outputs(model: Model) -> list[Model]:
    """One model for each of a model's outcomes."""
    if isinstance(model, ModelList):
        return [output for part in model.models for output in split_outputs(part)]  # type: ignore[arg-type]
    if model.num_outputs == 1:
        return [model]
    return [Output(model, index) for index in range(model.num_outputs)]


@singledispatch
def view(model: Model) -> Observed:
    """The view of a model of one outcome. A class of models can register its own."""
    return StockObserved(model)


def view_of(model: Model) -> Observed:
    """The view of a model of one outcome, or of a list that holds just one."""
    outputs = split_outputs(model)
    if len(outputs) > 1:
        raise ValueError(
            f"A confidence bound is for one outcome, and this model has {model.num_outputs}. "
            "Use a ModelListGP and pass one of its models."
        )
    return view(outputs[0])
