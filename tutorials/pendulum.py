"""Gymnasium's Pendulum as a family of systems, and an optimistic planner for it.

model_based_rl.ipynb and benchmarks/control.py use this. A state is (angle, speed), with the angle
zero when upright, and every step is disturbed by Gaussian noise.
"""

import gymnasium
import numpy as np
import torch

from botorch_metakel import CallableFeatures

NOISE_STD, MAX_SPEED, MAX_TORQUE = 0.01, 8.0, 2.0
ANGLE_TERMS = ["1", "sin θ", "cos θ", "sin 2θ", "cos 2θ", "sin 3θ", "cos 3θ"]
OTHER_TERMS = ["1", "speed", "torque", "speed²", "speed·torque", "torque²"]


def terms(X):
    angle, speed, torque = X[..., :1], X[..., 1:2] / MAX_SPEED, X[..., 2:] / MAX_TORQUE
    waves = [wave(k * angle) for k in (1, 2, 3) for wave in (torch.sin, torch.cos)]
    one = torch.ones_like(angle)
    others = torch.cat([one, speed, torque, speed**2, speed * torque, torque**2], -1)
    return (torch.cat([one, *waves], -1)[..., None] * others[..., None, :]).flatten(-2)


# 42 terms, of which the true dynamics use three.
FEATURES = CallableFeatures(
    terms,
    [1] * 42,
    [
        "·".join(part for part in (a, b) if part != "1") or "1"
        for a in ANGLE_TERMS
        for b in OTHER_TERMS
    ],
    [[-np.pi, -MAX_SPEED, -MAX_TORQUE], [np.pi, MAX_SPEED, MAX_TORQUE]],
)


def wrap(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


class Pendulum:
    """One with a random mass and length."""

    def __init__(self, seed):
        self.rng, self.env = np.random.default_rng(seed), gymnasium.make("Pendulum-v1").unwrapped
        self.env.m, self.env.l = self.rng.uniform(0.7, 1.2), self.rng.uniform(0.8, 1.2)
        self.env.max_speed = np.inf  # clipping is in no dictionary; the planner minds the limit

    def step(self, state, action):
        self.env.state = state.numpy().copy()
        self.env.step(action.numpy())
        return torch.tensor(self.env.state + NOISE_STD * self.rng.normal(size=2))

    def random_transitions(self, count):
        X = torch.tensor(self.rng.uniform(*FEATURES.bounds.numpy(), (count, 3)))
        return X[:, :2], X[:, 2:], torch.stack([self.step(x[:2], x[2:]) for x in X])


def plan(interval, state, mean, generator, samples=96, elites=10, rounds=3, hold=3):
    """The cross-entropy method over torques, and over where in each box the system lands.

    Choosing the landing point too is what makes the plan optimistic (Curi et al., 2020). `mean` has
    a row (torque, place in the angle's interval, place in the speed's) for each `hold` steps.
    """
    std = torch.full_like(mean, 0.8)
    for _ in range(rounds):
        choices = (
            mean + std * torch.randn(samples, *mean.shape, generator=generator).double()
        ).clamp(-1, 1)
        choices[0], states, cost = mean, state.expand(samples, 2), 0
        for choice in choices.repeat_interleave(hold, 1).unbind(1):
            lower, upper = interval(states, MAX_TORQUE * choice[:, :1])
            angle, speed = torch.lerp(lower, upper, (choice[:, 1:] + 1) / 2).T
            states = torch.stack([wrap(angle), speed.clamp(-MAX_SPEED, MAX_SPEED)], -1)
            cost = cost + states[:, 0] ** 2 + 0.1 * speed**2
        best = choices[cost.argsort()[:elites]]
        mean, std = best.mean(0), best.std(0) + 0.05
    return best[0]


@torch.no_grad()
def swing_up(pendulum, model, seed, limit=240, hold=3):
    """Learn while acting, from hanging at rest, until it has stayed upright for 15 steps.

    `model` has `observe` and `interval`, like a `DynamicsModel`. Returns the angles visited.
    """
    generator, state = torch.Generator().manual_seed(seed), torch.tensor([np.pi, 0.0]).double()
    choices, angles = torch.zeros(8, 3).double(), []
    while len(angles) < limit and not (len(angles) >= 15 and np.abs(angles[-15:]).max() < 0.3):
        choices = plan(model.interval, state, choices, generator, hold=hold)
        action, transitions = MAX_TORQUE * choices[0, :1], []
        for _ in range(hold):
            successor = pendulum.step(state, action)
            transitions.append((state, action, successor))
            state = torch.stack([wrap(successor[0]), successor[1]])
            angles.append(float(state[0]))
        model.observe(*map(torch.stack, zip(*transitions, strict=True)))
        choices = torch.cat([choices[1:], torch.zeros(1, 3)])
    return angles
