"""A process at some points, as a BoTorch posterior."""

from __future__ import annotations

from functools import cached_property

import torch
from botorch.posteriors import GPyTorchPosterior
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from torch import Tensor

from botorch_metakel.gp.process import Process


class ProcessPosterior(GPyTorchPosterior):
    """A process at `batch x n x d` points. The `n x n` covariance is formed only on demand."""

    _is_mt = False

    def __init__(
        self, process: Process, X: Tensor, noise: Tensor | float, dtype: torch.dtype
    ) -> None:
        self._process = process
        self._noise = noise
        self._dtype = dtype
        self._mean, self._state = process.embed(X)

    @property
    def device(self) -> torch.device:
        return self._mean.device

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    @property
    def mean(self) -> Tensor:
        return self._mean[..., None].to(self._dtype)

    @property
    def variance(self) -> Tensor:
        variance = self._process.variance(self._state) + self._noise
        return variance.expand_as(self._mean)[..., None].to(self._dtype)

    @cached_property
    def distribution(self) -> MultivariateNormal:  # type: ignore[override]
        covariance = self._process.covariance(self._state, self._state)
        # The covariance has low rank, and samplers need its Cholesky factor.
        variance = covariance.diagonal(dim1=-2, dim2=-1).detach()
        share = max(10 * torch.finfo(self._dtype).eps, 1e-12)
        nugget = share * (variance + variance.mean(-1, keepdim=True))
        covariance = (covariance + torch.diag_embed(nugget + self._noise)).expand(
            *self._mean.shape, -1
        )
        return MultivariateNormal(
            self._mean.to(self._dtype), DenseLinearOperator(covariance.to(self._dtype))
        )
