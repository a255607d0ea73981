"""Random Fourier features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from botorch_metakel.errors import check_bounds, check_count, check_positive
from botorch_metakel.features.base import Columns, Features, check_size


class RandomFourierFeatures(Features):
    """Cosine and sine pairs that approximate RBF kernels. Each group has k_j(x, x) = 1.

    Args:
        bounds: `2 x k`. Lengthscales are fractions of this box.
        num_frequencies: Pairs for each lengthscale.
        lengthscales: The RBF kernels' lengthscales.
        group_by: One group for each `"lengthscale"`, or for each `"frequency"`.
        seed: Draws the frequencies.
        frequencies: Frequencies to use in place of a draw, with one row for each pair. Saved
            priors hold them, since torch's random streams differ between versions.
    """

    frequencies: Tensor

    def __init__(
        self,
        bounds: Tensor | Sequence[Sequence[float]],
        num_frequencies: int = 32,
        lengthscales: Sequence[float] = (0.1, 0.3, 1.0),
        *,
        group_by: Literal["lengthscale", "frequency"] = "lengthscale",
        seed: int = 0,
        frequencies: Tensor | None = None,
    ) -> None:
        count = check_count("num_frequencies", num_frequencies)
        scales = [check_positive("Each lengthscale", float(scale)) for scale in lengthscales]
        check_size("RandomFourierFeatures", 2 * count * len(scales), "Use fewer frequencies.")
        if group_by not in ("lengthscale", "frequency"):
            raise ValueError(f"group_by must be 'lengthscale' or 'frequency', got {group_by!r}.")
        names = [f"lengthscale {scale:g}" for scale in scales]
        if group_by == "frequency":
            names = [f"{name}, frequency {i}" for name in names for i in range(count)]
        super().__init__([2 if group_by == "frequency" else 2 * count] * len(names), names, bounds)
        shape = (count * len(scales), check_bounds(bounds).shape[1])
        if frequencies is None:
            generator = torch.Generator().manual_seed(seed)
            draws = torch.randn(shape, generator=generator, dtype=torch.float64)
            frequencies = draws / draws.new_tensor(scales).repeat_interleave(count)[:, None]
        frequencies = torch.as_tensor(frequencies, dtype=torch.float64)
        if frequencies.shape != shape:
            raise ValueError(
                f"frequencies must have shape {shape}, got {tuple(frequencies.shape)}."
            )
        self.register_buffer("frequencies", frequencies)
        self._layout = {"num_frequencies": count, "lengthscales": scales, "group_by": group_by}

    def evaluate(self, X: Tensor, columns: Columns) -> Tensor:
        index = torch.arange(2 * len(self.frequencies), device=self.frequencies.device)[columns]
        angles = self._to_unit(X) @ self.frequencies[index // 2].T.to(X)
        return (
            torch.cos(angles - (index % 2).to(X) * (math.pi / 2)) * (2 / self.sizes[0].to(X)).sqrt()
        )

    def arguments(self) -> dict[str, Any]:
        return {"bounds": self.bounds, "frequencies": self.frequencies, **self._layout}
