import numpy as np
import torch
from torch.testing import assert_close

from botorch_metakel.features.anova import matern
from botorch_metakel.gp.likelihood import Covariance, Kernels


def example():
    """A covariance and its data, with torch's own loss as a function of the logarithms."""
    unit, z = torch.rand(9, 2).double(), torch.randn(1, 9).double()
    squared_distances = (unit[:, None] - unit).square()
    identity = torch.eye(9).double()
    masks = torch.stack([torch.ones(9, 9).double(), identity], dim=-1)
    logs = torch.randn(5).double().requires_grad_()
    values = logs.exp()
    matrix = (
        matern(squared_distances @ values[:2] ** -2) * (masks @ values[2:4])
        + values[4] * identity
        + 1
    )
    normal = torch.distributions.MultivariateNormal(0 * z, matrix)
    loss = -normal.log_prob(z) - 4.5 * np.log(2 * np.pi)
    kernels = Kernels(squared_distances, masks, identity[..., None], fixed=masks[..., 0])
    covariance = Covariance(kernels, logs.detach()[None])
    return covariance, z, loss, logs


def test_the_likelihood_matches_torch():
    covariance, z, loss, _ = example()
    assert_close(covariance.loss(z), loss, atol=1e-6, rtol=0)


def test_the_gradient_matches_torch():
    covariance, z, loss, logs = example()
    gradient = torch.autograd.grad(loss, logs)[0]
    assert_close(covariance.derivatives(z).gradient[0], gradient, atol=1e-6, rtol=0)
