"""The marginal likelihood of a Matern kernel plus fixed kernels, and steps up its slope.

Past tasks and a new task are both fitted with it. The covariance of n values is

    C = fixed + matern(lengthscales) * sum_j w_j mask_j + sum_k v_k constant_shape_k,

and the unknowns are the logarithms of the d lengthscales, the w_j and the v_k, in that order.
With alpha = C^-1 z, and C_i the derivative by unknown i, the negative log likelihood has

    gradient_i = trace((C^-1 - alpha alpha') C_i) / 2,
    information_ij = (C_i alpha)' C^-1 (C_j alpha) / 2.

The second is the "average information" of Gilmour, Thompson and Cullis (1995). It stands in for
the Hessian, costs no more than the gradient, and is never indefinite. A fixed number of steps with
it serves a whole batch at once, and gives each member what it would get alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# A Cholesky factor exists with this much on the diagonal, next to variances of about one.
_JITTER = 1e-8
# No logarithm moves further than this in the first step.
_FIRST_LIMIT = 1.5
# Each later step's limit is this share of the one before, which damps any zigzag.
_LIMIT_DECAY = 0.8


@dataclass(frozen=True)
class Kernels:
    """The parts of C at `batch x n` points.

    Attributes:
        squared_distances: `batch x n x n x d` squared distances, parameter by parameter.
        masks: `batch x n x n x j` factors on the Matern kernel.
        constant_shapes: `batch x n x n x k` kernels that have only a variance.
        fixed: `batch x n x n`.
    """

    squared_distances: Tensor
    masks: Tensor
    constant_shapes: Tensor
    fixed: Tensor


class Derivatives(NamedTuple):
    """The negative log likelihood's `batch x h x p` gradient, and its information matrix."""

    gradient: Tensor
    information: Tensor


def _combine(weights: Tensor, parts: Tensor) -> Tensor:
    """The `batch x h x n x n` weighted sums of some parts.

    Args:
        weights: `batch x h x k`.
        parts: `batch x n x n x k`.
    """
    return (weights @ parts.flatten(-3, -2).mT).unflatten(-1, parts.shape[-3:-1])


class Covariance:
    """C under each of h settings of the p unknowns.

    Args:
        kernels: Its parts.
        logs: `batch x h x p` logarithms.
        known: `batch x h x n` further noise variances, if any.

    Attributes:
        inverse: `batch x h x n x n`.
        half_log_det: `batch x h`.
    """

    def __init__(self, kernels: Kernels, logs: Tensor, known: Tensor | None = None) -> None:
        self.kernels = kernels
        sizes = [
            part.shape[-1]
            for part in (kernels.squared_distances, kernels.masks, kernels.constant_shapes)
        ]
        lengthscales, self.weights, self.variances = logs.exp().split(sizes, dim=-1)
        self.precisions = lengthscales.pow(-2)
        r = _combine(5 * self.precisions, kernels.squared_distances).sqrt()
        decay = (-r).exp()
        self.first_order = torch.addcmul(decay, decay, r)
        self.correlation = torch.addcmul(self.first_order, decay, r.square(), value=1 / 3)
        self.size = _combine(self.weights, kernels.masks)
        rest = _combine(self.variances, kernels.constant_shapes) + kernels.fixed[..., None, :, :]
        matrix = torch.addcmul(rest, self.correlation, self.size)
        if known is not None:
            matrix = matrix + torch.diag_embed(known)
        matrix.diagonal(dim1=-2, dim2=-1).add_(_JITTER)
        root = torch.linalg.cholesky(matrix)
        identity = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
        half = torch.linalg.solve_triangular(root, identity, upper=False)
        self.inverse = half.mT @ half
        self.half_log_det = root.diagonal(dim1=-2, dim2=-1).log().sum(-1)

    def loss(self, z: Tensor) -> Tensor:
        """The negative log likelihood of `batch x h x n` values, less a constant."""
        return ((self.inverse @ z[..., None])[..., 0] * z).sum(-1) / 2 + self.half_log_det

    def derivatives(self, z: Tensor) -> Derivatives:
        """The slope of `loss` in the logarithms."""
        alpha = self.inverse @ z[..., None]
        excess = self.inverse - alpha * alpha.mT
        # Each C_i is a scalar, times a matrix that its whole family shares, times one part.
        families = [
            (
                self.precisions * (5 / 3),
                self.first_order * self.size,
                self.kernels.squared_distances,
            ),
            (self.weights, self.correlation, self.kernels.masks),
            (self.variances, torch.ones_like(excess), self.kernels.constant_shapes),
        ]
        traces = []
        images = []
        for scalars, shared, parts in families:
            traces.append(scalars * ((excess * shared).flatten(-2) @ parts.flatten(-3, -2)))
            image = (shared * alpha.mT).transpose(-3, -2) @ parts
            images.append(scalars[..., None, :] * image.transpose(-3, -2))
        moved = torch.cat(images, dim=-1)
        return Derivatives(torch.cat(traces, dim=-1) / 2, moved.mT @ self.inverse @ moved / 2)


def newton_step(
    logs: Tensor, derivatives: Derivatives, centre: Tensor, std: Tensor, index: int
) -> Tensor:
    """One step towards the mode, under independent normal priors on the logarithms.

    Args:
        logs: `batch x p`, the logarithms so far.
        derivatives: The likelihood's there.
        centre: `batch x p` means of the priors.
        std: `batch x p`, their standard deviations.
        index: The step's number, which sets its limit.
    """
    precision = std.pow(-2)
    gradient = derivatives.gradient + precision * (logs - centre)
    move = torch.linalg.solve(derivatives.information + torch.diag_embed(precision), gradient)
    limit = _FIRST_LIMIT * _LIMIT_DECAY**index
    return logs - move.clamp(-limit, limit)


def best_inverse_scale(yy: Tensor, ym: Tensor, dof: Tensor | int) -> Tensor:
    """The u that maximises dof log u - (u y - m)' P (u y - m) / 2.

    Args:
        yy: `batch` values of y' P y.
        ym: `batch` values of y' P m.
        dof: The degrees of freedom, which broadcast.
    """
    return (ym + (ym.square() + 4 * dof * yy).sqrt()) / (2 * yy)


def occam_penalty(logs: Tensor, information: Tensor, centre: Tensor, std: Tensor) -> Tensor:
    """The log likelihood at the mode less the log evidence, by Laplace's method.

    Args:
        logs: `batch x p`, the mode.
        information: `batch x p x p`, the likelihood's there.
        centre: `batch x p` means of the normal priors.
        std: `batch x p`, their standard deviations.
    """
    identity = torch.eye(std.shape[-1], dtype=std.dtype, device=std.device)
    volume = (identity + std[..., None] * information * std[..., None, :]).logdet()
    return (((logs - centre) / std).square().sum(-1) + volume) / 2
