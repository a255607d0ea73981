"""The poster's synthetic set-up: tasks in the ball of a sparse sum of Legendre kernels."""

import warnings
from functools import cache

import numpy as np
import torch

from botorch_metakel import LegendreFeatures, MetaPrior, meta_learn

NORM = 10.0


@cache
def dictionary(dim):
    """The features, and a grid of candidates."""
    features = LegendreFeatures([[-1.0] * dim, [1.0] * dim], 20 if dim == 1 else 10)
    axis = torch.linspace(-1, 1, 201 if dim == 1 else 21, dtype=torch.float64)
    return features, torch.cartesian_prod(*[axis] * dim).reshape(-1, dim)


class Family:
    """Five of the base kernels are true, with weights from U(0.2, 1), scaled to sum to 1."""

    def __init__(self, seed, dim=1, noise_std=0.01, bounded=False):
        self.rng = np.random.default_rng(seed)
        self.dim = dim
        self.noise_std = noise_std
        self.bounded = bounded
        self.features, self.grid = dictionary(dim)
        self.support = np.sort(self.rng.choice(self.features.num_groups, 5, replace=False))
        self.eta = torch.zeros(self.features.num_groups, dtype=torch.float64)
        self.eta[self.support] = torch.tensor(self.rng.uniform(0.2, 1, 5))
        self.eta /= self.eta.sum()

    def coefficients(self):
        """Of a task that is uniform in the ball of radius NORM."""
        direction, weights = self.rng.normal(size=5), torch.zeros_like(self.eta)
        weights[self.support] = torch.tensor(direction / np.linalg.norm(direction))
        return NORM * self.rng.uniform() ** (1 / 5) * weights * self.eta.sqrt()

    def noise(self, *shape):
        """Gaussian, or else +-sigma, the largest bounded noise that is sigma-sub-Gaussian."""
        draws = self.rng.normal(size=shape)
        return self.noise_std * torch.tensor(np.sign(draws) if self.bounded else draws)

    def new_task(self):
        """Its values on the grid."""
        return self.features(self.grid) @ self.coefficients()

    def learned(self, tasks=50, points=50, **options):
        self.past = torch.stack([self.coefficients() for _ in range(tasks)])
        X = torch.tensor(self.rng.uniform(-1, 1, (tasks, points, self.dim)))
        Y = self.features(X) @ self.past[..., None] + self.noise(tasks, points, 1)
        options = {
            "features": self.features,
            "mode": "certified",
            "noise_std": self.noise_std,
            **options,
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a missed group shows in the results
            return meta_learn(list(zip(X, Y, strict=True)), progress=False, **options)

    def true(self):
        return MetaPrior.from_weights(self.features, self.eta, self.noise_std, NORM)

    def full(self):
        """Equal weights on all kernels, with the least norm bound that holds the ball."""
        count = len(self.eta)
        bound = NORM * float(count * self.eta.max()) ** 0.5
        return MetaPrior.from_weights(self.features, [1 / count] * count, self.noise_std, bound)
