"""An outcome's scale: the map that its results go through, and what is expected of them there."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from botorch_metakel.link import Link
from botorch_metakel.warp import Warp

# The numbers of the two priors, in the order of a state dict, and by their keys in a saved prior.
UNITS = ("offset", "offset_std", "scale", "scale_std", "ratio", "ratio_std")


@dataclass(frozen=True)
class OutcomeScale(Warp):
    """warp(y) = offset + scale * z, where z is in standardised units.

    A task's offset and scale are its *units*. The fields are the centres and the deviations of
    their priors, which past tasks give. `adaptive/units.py` learns and applies them.

    Attributes:
        offset: In the units of the warped results, like `offset_std` and `scale`.
        scale_std: That of the scale's logarithm. Zero stands for flat priors on both, under which
            the other numbers serve only until there are results.
        ratio: The offset also has a part of this many scales, as that of run times has.
        ratio_std: That number's deviation.
    """

    offset: float = 0.0
    offset_std: float = 1.0
    scale: float = 1.0
    scale_std: float = 0.0
    ratio: float = 0.0
    ratio_std: float = 0.0

    @property
    def is_flat(self) -> bool:
        """Whether nothing is known of a task's units."""
        return not self.scale_std

    @property
    def units(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in UNITS}

    def bent(
        self, y: Tensor, maximize: bool, margin: float, least_unit: float = 0.0
    ) -> OutcomeScale:
        """The scale, with the bend of `Warp.fit` for a new task's `t` results."""
        return replace(self, **vars(Warp.fit(y, maximize, margin, self.link, least_unit)))

    def negated(self) -> OutcomeScale:
        """A history's scale, for minus the outcome."""
        return replace(self, link=self.link.negated(), offset=-self.offset, ratio=-self.ratio)

    def to_dict(self) -> dict[str, Any]:
        """What the history taught. The bend is each new task's own."""
        return {"link": self.link, "units": self.units}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> OutcomeScale:
        units: dict[str, Any] = {name: float(entry["units"][name]) for name in UNITS}
        read = cls(link=Link.from_dict(entry["link"]), **units)
        if read.scale <= 0 or min(read.offset_std, read.scale_std, read.ratio_std) < 0:
            raise ValueError("a scale or a deviation is not positive")
        return read
