"""What an adaptive prior knows besides its kernel and mean."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from botorch_metakel.features.base import resize_to_saved
from botorch_metakel.modes.basis import Basis
from botorch_metakel.space import Geometry
from botorch_metakel.space.matching import Matching


class Adaptation(nn.Module):
    """What past tasks say to expect of a new one. `belief.py` defines the terms.

    Variances are in standardised units.

    Args:
        lengthscales: `d`, of the residual's Matern kernel.
        uncertainty: `features x r`, a root of the covariance of the mean's weights.
        residual: The residual's variance.
        noise: The variance that was left unexplained in past tasks.
        trust: The probability, before any result, that the history helps.
        offset: The past tasks' mean offset, in the units of Y, for use before any result.
        offset_std: Its standard deviation over tasks.
        scale: Their typical scale, for use until two results differ.
    """

    lengthscales: Tensor
    uncertainty: Tensor
    residual: Tensor
    noise: Tensor
    trust: Tensor
    offset: Tensor
    offset_std: Tensor
    scale: Tensor

    def __init__(self, **values: Tensor | float) -> None:
        super().__init__()
        for name in Adaptation.__annotations__:
            value = torch.as_tensor(values[name], dtype=torch.float64)
            self.register_buffer(name, value.contiguous())
        self.register_load_state_dict_pre_hook(resize_to_saved)

    def over(self, matching: Matching) -> Adaptation:
        """What to expect on the new space of a matching."""
        cold = Geometry(matching.new).lengthscales.tolist()
        lengthscales = list(cold)
        for old_column, (column, match) in matching.matches.items():
            own = float(self.lengthscales[old_column])
            if match.old.is_label and match.new.is_label:
                lengthscales[column] = own
            elif not (match.old.is_label or match.new.is_label):
                # A narrow range has fine structure that the history could not show.
                lengthscales[column] = min(own / match.stretch, max(own, cold[column]))
        # A parameter whose effect is unknown is taken to matter as much as an average one.
        added = sum(len(p.choices) != 1 for p in matching.added)
        lost = sum(not p.has_default and len(p.choices) != 1 for p in matching.dropped)
        unknown = min((added + lost / 2) / len(matching.old), 1.0)
        changed: dict[str, Any] = {
            "lengthscales": lengthscales,
            "residual": self.residual + unknown,
        }
        return Adaptation(**{**dict(self.named_buffers(remove_duplicate=False)), **changed})

    def to_dict(self) -> dict[str, Any]:
        return {
            "lengthscales": self.lengthscales.tolist(),
            "uncertainty": self.uncertainty.tolist(),
            "residual": float(self.residual),
            "noise": float(self.noise),
            "trust": float(self.trust),
            "offset": float(self.offset),
            "offset_std": float(self.offset_std),
            "scale": float(self.scale),
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any], basis: Basis) -> Adaptation:
        adaptation = cls(
            lengthscales=entry["lengthscales"],
            uncertainty=entry["uncertainty"],
            residual=entry["residual"],
            noise=entry["noise"],
            trust=entry["trust"],
            offset=entry["offset"],
            offset_std=entry["offset_std"],
            scale=entry["scale"],
        )
        sizes = (adaptation.lengthscales.shape, adaptation.uncertainty.shape[:-1])
        if sizes != ((len(basis.space),), (basis.features.num_features,)):
            raise ValueError("the sizes of its parts disagree")
        return adaptation
