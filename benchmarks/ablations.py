"""Priors with one part of the model taken out. Each keeps the total variance of a task."""

from copy import deepcopy
from dataclasses import replace

import torch

from botorch_metakel import meta_learn
from botorch_metakel.adaptive.assembly import NEGLIGIBLE


def group_variances(prior):
    """Each base kernel's variance over the space."""
    return prior.features.sum_groups(prior.features(prior.space.sample(256)).var(0))


def equal_weights(prior):
    """Every base kernel has the same weight, but for the mean's own features."""
    dictionary = prior.features.parts[0]
    eta = torch.ones_like(prior.eta)
    eta[dictionary.num_groups] = 0.0
    sizes = group_variances(prior)
    return replace(prior, eta=eta * (prior.eta @ sizes) / (eta @ sizes))


def no_kernel(prior):
    """The Matern residual stands in for the learned kernel. Its lengthscales are still learned."""
    mode = deepcopy(prior.inference)
    mode.residual += prior.amplitude * prior.eta @ group_variances(prior)
    return replace(prior, amplitude=NEGLIGIBLE, inference=mode)


def learned(history, seed, **options):
    return meta_learn(history, seed=seed, progress=False, **options)


# Each maps a history and a seed to a prior.
PRIORS = {
    "ours": learned,
    "equal-weights": lambda history, seed: equal_weights(learned(history, seed)),
    "no-kernel": lambda history, seed: no_kernel(learned(history, seed)),
    "no-mean": lambda history, seed: learned(history, seed, shared_mean=False),
}
