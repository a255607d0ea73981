"""Tasks that are drawn from GPyTorch kernels."""

import torch
from gpytorch.kernels import Kernel, LinearKernel, MaternKernel, PeriodicKernel, RBFKernel

from tests.families import uniform

CUBE = [[0.0] * 3, [1.0] * 3]
TRUE = [1, 4]
NOISE = 0.05


class Laplace(Kernel):
    """A kernel from outside GPyTorch."""

    def __init__(self, rate=2.0, **options):
        super().__init__(**options)
        self.rate = rate

    def forward(self, x1, x2, diag=False, **_):
        gaps = x1 - x2 if diag else x1[..., :, None, :] - x2[..., None, :, :]
        return (-self.rate * gaps.abs().sum(-1)).exp()


def base_kernels():
    rough = [MaternKernel(1.5, active_dims=[j]).initialize(lengthscale=0.25) for j in range(3)]
    return [
        *rough,
        LinearKernel(active_dims=[0]),
        PeriodicKernel(active_dims=[0]).initialize(period_length=0.3, lengthscale=2.0),
        RBFKernel(active_dims=[1]).initialize(lengthscale=0.1) * RBFKernel(active_dims=[2]),
    ]


@torch.no_grad()
def gram(kernels, weights, x1, x2=None):
    pairs = zip(kernels, weights, strict=True)
    return sum(w * kernel.double()(x1, x1 if x2 is None else x2).to_dense() for kernel, w in pairs)


def shared(X):
    return 2 * torch.sin(2 * torch.pi * X[:, :1] / 0.3)


def draw(n, mean=False):
    """Points, a function's values there, and noisy results."""
    X = uniform(CUBE, n)
    K = gram([base_kernels()[j] for j in TRUE], [0.5, 0.5], X) + 1e-9 * torch.eye(n)
    f = torch.linalg.cholesky(K) @ torch.randn(n, 1).double() + mean * shared(X)
    return X, f, f + NOISE * torch.randn_like(f)


def kernel_tasks(count=16, n=30, mean=False):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return [draw(n, mean)[::2] for _ in range(count)]
