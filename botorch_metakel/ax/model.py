"""`MetaGP` in the coordinates that Ax's transforms leave."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from botorch.utils.datasets import SupervisedDataset
from torch import Tensor

from botorch_metakel.features import CallableFeatures
from botorch_metakel.model import MetaGP
from botorch_metakel.prior import MetaPrior
from botorch_metakel.prior.storage import MAX_BYTES

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {}


def register_function(name: str, function: Callable[[Tensor], Tensor]) -> None:
    """Supply the function of a prior's `CallableFeatures`, before resuming a saved Client."""
    _FUNCTIONS[name] = function
    unpack.cache_clear()


def pack(prior: MetaPrior) -> str:
    """A prior as short text. Ax stores plain options only, and a copy of them with every trial."""
    text = base64.b64encode(zlib.compress(prior.to_json().encode())).decode()
    for module in prior.features.modules():
        if isinstance(module, CallableFeatures) and module.name:
            register_function(module.name, module.function)
    return text


@lru_cache(maxsize=8)
def unpack(text: str) -> MetaPrior:
    data = zlib.decompressobj().decompress(base64.b64decode(text), MAX_BYTES)
    return MetaPrior.from_json(data, _FUNCTIONS, "The strategy's prior")


class AxMetaGP(MetaGP):
    """A `MetaGP` whose points are Ax's columns.

    Args:
        columns: The names of Ax's columns.
        layout: For each of the prior's parameters, how to get it: a `"fixed"` value, the nearest
            of a `"table"` of (Ax's value, the label's position), or its column, perhaps a `"log"`.
    """

    def __init__(
        self,
        train_X: Tensor,
        train_Y: Tensor,
        prior: MetaPrior,
        train_Yvar: Tensor | None,
        columns: list[str],
        layout: dict[str, dict[str, Any]],
    ) -> None:
        self.columns, self.layout = columns, layout
        super().__init__(train_X, train_Y, prior, train_Yvar)

    @classmethod
    def construct_inputs(  # type: ignore[override]
        cls,
        training_data: SupervisedDataset,
        prior: str,
        layout: dict[str, dict[str, Any]],
        categorical_features: Any = None,
    ) -> dict[str, Any]:
        X, Y, Yvar = training_data.X, training_data.Y, training_data.Yvar
        if Yvar is not None and Yvar.isinf().all():  # the placeholder of `StartWithoutData`
            X, Y, Yvar = X[:0], Y[:0], None
        if Yvar is not None:  # trials that came without a standard error
            Yvar = Yvar.nan_to_num(float(Yvar.nanmean()))
        data = {"train_X": X, "train_Y": Y, "train_Yvar": Yvar}
        return {
            **data,
            "prior": unpack(prior),
            "columns": training_data.feature_names,
            "layout": layout,
        }

    def _to_natural(self, X: Tensor) -> Tensor:
        X, space, values = X.double(), self.prior.space, []
        for name in space.names:
            rule = self.layout[name]
            if "fixed" in rule:
                values.append(torch.full_like(X[..., 0], rule["fixed"]))
                continue
            x = X[..., self.columns.index(name)]
            if "table" in rule:
                keys, positions = X.new_tensor(rule["table"]).T
                values.append(positions[(x[..., None] - keys).abs().argmin(-1)] + 0 * x)
            else:
                values.append(10**x if rule["log"] else x)
        natural = torch.stack(values, dim=-1)
        if not any(parameter.active_when for parameter in space):
            return natural
        return natural.where(space.active(natural), X.new_tensor([p.resting for p in space]))
