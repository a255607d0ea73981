"""Fitting BoTorch's own models."""

from botorch.fit import fit_gpytorch_mll
from gpytorch.mlls import ExactMarginalLogLikelihood

QUICK = {"num_restarts": 2, "raw_samples": 8, "options": {"maxiter": 5}}


def fit(model, **options):
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model), **options)
    return model
