"""The observations of a `MetaGP`, as its caller gave them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from botorch_metakel.errors import check_finite, check_results


class Data(NamedTuple):
    """Observations as the caller gave them."""

    X: Tensor  # `batch x n x d`
    Y: Tensor  # `batch x n x 1`
    Yvar: Tensor | None  # `batch x n x 1`
    is_real: bool = True  # False for results that are only supposed

    @property
    def variances(self) -> Tensor | None:
        return None if self.Yvar is None else self.Yvar[..., 0].double()


def check_data(X: Tensor, Y: Tensor, Yvar: Tensor | None) -> None:
    if not X.is_floating_point():
        raise TypeError(f"train_X has dtype {X.dtype}. Convert it with .double().")
    check_finite("train_X", X)
    check_results("train_Y", Y)
    if Yvar is not None:
        check_finite("train_Yvar", Yvar[~Yvar.isnan()])
        if Yvar.shape[-2:] != Y.shape[-2:] or (Yvar < 0).any():
            raise ValueError(f"train_Yvar must be non-negative, of shape {tuple(Y.shape)}.")


def batch_of(sets: Sequence[Data]) -> torch.Size:
    return torch.broadcast_shapes(*(part.shape[:-2] for data in sets for part in (data.X, data.Y)))


def concatenate(parts: Sequence[Tensor], batch: torch.Size) -> Tensor:
    return torch.cat([part.expand(*batch, -1, -1) for part in parts], dim=-2)
