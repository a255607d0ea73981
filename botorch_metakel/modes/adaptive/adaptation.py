"""How an adaptive prior meets a new task, whose offset, scale and loyalty are unknown.

A new task is y = offset + scale * z, where

    z(x) = a m(x) + g(x) + r(x) + noise,

m is the shared mean, g has the learned kernel plus the mean's own uncertainty, and r is a Matern
process for the rest. A short table of hypotheses fixes a, r and the noise. With a flat prior on
the offset and on the log of the scale, each has a closed-form evidence, and the best is used.
Averaging over them explored too much, and lost to this on every family tried.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from botorch_metakel.features.anova import matern
from botorch_metakel.features.base import resize_to_saved
from botorch_metakel.modes.adaptive.matern import MIN_NOISE
from botorch_metakel.modes.basis import Basis
from botorch_metakel.space import Geometry

# The variance of the offset, in units of the scale: as good as flat, and well conditioned.
OFFSET_VARIANCE = 30.0
# The evidence is judged on at most this many results, evenly spaced in time.
MAX_JUDGED = 128


@dataclass
class Belief:
    """The hypothesis that a batch of new tasks follow. Each field has the batch's shape."""

    offset: Tensor
    scale: Tensor
    offset_variance: Tensor
    mean: Tensor  # a: 1, 0 for a cold start, or -1 for a history that points the wrong way
    materns: Tensor  # batch x 4 variances, for `Adaptation.all_lengthscales`
    noise: Tensor
    trust: Tensor  # the probability that a = 1
    doubt: Tensor  # the probability that a = -1


class Adaptation(nn.Module):
    """What an adaptive prior knows besides its kernel and mean, in standardised units.

    Args:
        lengthscales: `d`, of the Matern kernel that fits past tasks best.
        uncertainty: `features x r`, a root of the covariance of the mean's weights.
        residual: The variance of r when the history is trusted.
        noise: The variance that the features leave unexplained.
        trust: The prior probability that the history helps.
        offset: The past tasks' mean offset, in the units of Y, for use before any result.
        offset_std: Its spread over tasks.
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
            self.register_buffer(
                name, torch.as_tensor(values[name], dtype=torch.float64).contiguous()
            )
        self.register_load_state_dict_pre_hook(resize_to_saved)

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

    def all_lengthscales(self, geometry: Geometry) -> Tensor:
        """`4 x d`: the history's, then a cold start's long, middling and short ones."""
        factors = self.lengthscales.new_tensor([[1.5], [0.6], [0.2]])
        return torch.cat([self.lengthscales[None], factors * geometry.lengthscales]).double()

    def _hypotheses(self) -> Tensor:
        """One row each: log prior, a, four Matern variances, and the noise."""
        trust, r, noise = float(self.trust), float(self.residual), float(self.noise)
        warm = [
            (0.8, [r, 0, 0, 0]),
            (0.05, [r / 30, 0, 0, 0]),
            (0.05, [r + 2, 0, 0, 0]),
            (0.05, [r, 0, 1, 0]),
            (0.05, [r, 0, 0, 0.3]),
        ]
        cold = [(0.25, row) for row in torch.eye(4).tolist()]
        # Most of what the features leave is fine structure, which a search should follow.
        levels = [(0.65, noise / 3), (0.1, noise), (0.1, noise / 20), (0.15, MIN_NOISE / 100)]
        rows = []
        for chance, a, materns, noises in [
            (trust * 0.95, 1, warm, levels),
            (trust * 0.05, -1, warm[:1], [(0.85, noise / 3), (0.15, noise / 20)]),
            (1 - trust, 0, cold, [(0.4, 0.2), (0.45, 0.02), (0.15, MIN_NOISE / 100)]),
        ]:
            for (p, variances), (q, level) in product(materns, noises):
                rows.append([math.log(chance * p * q), a, *variances, level])
        return self.noise.new_tensor(rows).double()

    def grams(self, geometry: Geometry, left: Tensor, right: Tensor) -> Tensor:
        """`batch x n x n' x 4` Matern correlations between points."""
        gaps = geometry.square_gaps(geometry.to_unit(left), geometry.to_unit(right))
        return matern(gaps @ self.all_lengthscales(geometry).pow(-2).T)

    def believe(
        self, y: Tensor, mean: Tensor, learned: Tensor, grams: Tensor, reverse: bool = False
    ) -> Belief:
        """Choose a hypothesis, an offset and a scale.

        Args:
            y: `batch x t` results.
            mean: `batch x t` values of m.
            learned: `batch x t x t` covariances of g.
            grams: The output of `grams`.
            reverse: Whether to choose only among the hypotheses with a = -1.
        """
        table, t = self._hypotheses(), y.shape[-1]
        table = table[table[:, 1] < 0] if reverse else table
        score = table[:, 0].expand(*y.shape[:-1], -1)
        scales = self.scale.double().expand_as(score)
        tied = torch.zeros_like(score[..., 0], dtype=torch.bool)
        if t > 1:
            centred = y - y.mean(-1, keepdim=True)
            spread = centred.square().mean(-1, keepdim=True).sqrt()
            varies = spread > 1e-13 * y.abs().amax(-1, keepdim=True)
            found, precision = _evidence(
                table, centred / spread.where(varies, 1.0), mean, learned, grams
            )
            score, scales = found.where(varies, score), (spread / precision).where(varies, scales)
            tied = ~varies[..., 0]
        best, chances = score.argmax(-1), score.softmax(-1)
        row, scale = table[best], scales.gather(-1, best[..., None])[..., 0]
        offset, variance = self.offset.double(), (self.offset_std / self.scale).double().square()
        if t:
            offset = y.mean(-1) - scale * row[..., 1] * mean.mean(-1)
            variance = variance.new_tensor(OFFSET_VARIANCE)
        # Equal results are a plateau, which is as likely to be the floor as the top.
        doubt = chances[..., table[:, 1] < 0].sum(-1).masked_fill(tied, 0.5)
        trust = chances[..., table[:, 1] > 0].sum(-1)
        offset, variance = offset.expand_as(scale), variance.expand_as(scale)
        return Belief(
            offset, scale, variance, row[..., 1], row[..., 2:6], row[..., 6], trust, doubt
        )


def _evidence(
    table: Tensor, y: Tensor, mean: Tensor, learned: Tensor, grams: Tensor
) -> tuple[Tensor, Tensor]:
    """Each hypothesis's log posterior and best u = 1 / scale, both `batch x h`.

    With P the precision, the density of log u is u^(t-1) exp(-(u y - a m)' P (u y - a m) / 2),
    up to a determinant. Laplace's method integrates it.
    """
    a, t = table[:, 1], y.shape[-1]
    identity = torch.eye(t, dtype=y.dtype, device=y.device).expand_as(learned)
    parts = torch.cat([learned[..., None], grams, identity[..., None]], dim=-1)
    weights = torch.cat([a.abs()[:, None], table[:, 2:]], dim=-1)
    covariance = (weights @ parts.flatten(-3, -2).mT).unflatten(-1, (t, t)) + OFFSET_VARIANCE
    root = torch.linalg.cholesky_ex(covariance)[0]
    both = torch.stack([y, mean - mean.mean(-1, keepdim=True)], dim=-1)[..., None, :, :]
    half = torch.linalg.solve_triangular(root, both, upper=False)
    products = half.mT @ half
    yy = products[..., 0, 0].clamp_min(1e-30)
    ym = a * products[..., 0, 1]
    mm = a * a * products[..., 1, 1]
    u = (ym + (ym * ym + 4 * (t - 1) * yy).sqrt()) / (2 * yy)
    fit = (t - 1) * u.log() - (yy * u * u - 2 * ym * u + mm) / 2 - (t - 1 + yy * u * u).log() / 2
    return table[:, 0] + fit - root.diagonal(dim1=-2, dim2=-1).log().sum(-1), u
