"""Swinging up a new pendulum with three dynamics models: python -m benchmarks.control"""

import warnings
from collections import defaultdict

import numpy as np
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.common import estimate, show
from botorch_metakel import MetaPrior
from botorch_metakel.dynamics import DynamicsModel, learn_dynamics
from tutorials.pendulum import FEATURES, NOISE_STD, Pendulum, swing_up

SEEDS, LIMIT = 10, 240


class RBFModel:
    """BoTorch's default GP on (cos, sin, speed, torque) with the true noise, +-2 deviations.

    It is fitted again every 12 transitions. Cached factors keep the planning quick.
    """

    def __init__(self):
        self.X, self.Y, self.state = torch.zeros(0, 4).double(), torch.zeros(0, 2).double(), None

    @staticmethod
    def encode(states, actions):
        angle = states[:, :1]
        return (torch.cat([angle.cos(), angle.sin(), states[:, 1:] / 8, actions / 2], -1) + 1) / 2

    def observe(self, states, actions, successors):
        self.X = torch.cat([self.X, self.encode(states, actions)])
        self.Y = torch.cat([self.Y, successors - states])
        self.mean, self.scale = self.Y.mean(0), self.Y.std(0)
        if len(self.X) % 12 == 3:
            with torch.enable_grad():
                model = SingleTaskGP(self.X, self.Y, torch.full_like(self.Y, NOISE_STD**2))
                fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            self.state = model.covar_module.lengthscale.detach()
        noise = (NOISE_STD / self.scale[:, None, None]) ** 2 * torch.eye(len(self.X))
        self.inverse = torch.linalg.inv(self.kernel(self.X) + noise)
        self.weights = self.inverse @ ((self.Y - self.mean) / self.scale).T[..., None]

    def kernel(self, X):
        return (-torch.cdist(X / self.state, self.X / self.state).square() / 2).exp()

    def interval(self, states, actions):
        if self.state is None:
            return states - 1, states + 1
        cross = self.kernel(self.encode(states, actions))
        centre = states + self.mean + self.scale * (cross @ self.weights)[..., 0].T
        width = 2 * self.scale * (1 - (cross @ self.inverse * cross).sum(-1)).clamp_min(0).sqrt().T
        return centre - width, centre + width


def main():
    warnings.simplefilter("ignore")
    history = [Pendulum(1000 + s).random_transitions(100) for s in range(80)]
    learned = learn_dynamics(history, features=FEATURES, noise_std=NOISE_STD)
    print("Terms found:", [list(prior.groups.index) for prior in learned])
    # Equal weights, and the least norm bound that holds what the learned one holds.
    full = [
        MetaPrior.from_weights(
            FEATURES,
            [1 / 42] * 42,
            NOISE_STD,
            prior.confidence(0.05).norm_bound * float(42 * prior.eta.max()) ** 0.5,
        )
        for prior in learned
    ]
    steps = defaultdict(list)
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        for name, model in {
            "learned": DynamicsModel(learned),
            "full dictionary": DynamicsModel(full),
            "RBF GP": RBFModel(),
        }.items():
            steps[name].append(len(swing_up(Pendulum(seed), model, seed, LIMIT)))
    rows = {
        n: {
            f"transitions (at most {LIMIT})": estimate(s, 0),
            "swung up": f"{(np.array(s) < LIMIT).sum()} of {SEEDS}",
        }
        for n, s in steps.items()
    }
    show("Until the pendulum has stayed upright for 15 steps", rows)


if __name__ == "__main__":
    main()
