import pickle
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from botorch.models import ModelListGP, SingleTaskGP
from gpytorch.kernels import ScaleKernel
from torch.testing import assert_close

from botorch_metakel import AssumptionWarning, DualMixtureConfidence, MetaGP, MetaUCB
from tests.confidence.samples import GRID
from tests.families import BOX, sample


def test_a_frozen_constant_is_ignored_by_a_priors_band(certified):
    X, Y = sample(certified, 6)
    model = SingleTaskGP(X, Y, covar_module=certified.kernel(), outcome_transform=None)
    model.mean_module.constant = 0.4
    model.requires_grad_(False)
    band = certified.confidence()
    assert_close(band.interval(model, BOX), band.interval(MetaGP(X, Y, certified), BOX))


def test_a_frozen_constant_is_questioned_by_any_other_band(certified):
    X, Y = sample(certified, 6)
    model = SingleTaskGP(X, Y, covar_module=certified.kernel(), outcome_transform=None)
    model.mean_module.constant = 0.4
    model.requires_grad_(False)
    with pytest.warns(AssumptionWarning, match="frozen mean was fitted"):
        DualMixtureConfidence(50, 1).interval(model, BOX)


def test_a_standardised_and_fitted_stock_model_is_corrected(certified):
    X, Y = sample(certified, 8)
    model = SingleTaskGP(X, Y, covar_module=ScaleKernel(certified.kernel()))
    model.mean_module.constant, model.covar_module.outputscale = 3.0, 1e-3
    confidence = certified.confidence()
    assert_close(
        confidence.interval(model, GRID), confidence.interval(MetaGP(X, Y, certified), GRID)
    )


def test_a_list_of_one_model_is_that_model(prior):
    prior = replace(prior, maximize=False)
    X, Y = sample(prior, 6)
    model = MetaGP(X, Y, prior)
    points = prior.space.sample(9)
    for band in (prior.confidence(), prior.search_confidence()):
        assert_close(band.interval(ModelListGP(model), points), band.interval(model, points))
    assert_close(MetaUCB(ModelListGP(model))(points[:, None]), MetaUCB(model)(points[:, None]))


@pytest.mark.parametrize("duplicate", [deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("stock", [False, True])
def test_an_acquisition_function_survives_copies_and_pickles(prior, duplicate, stock):
    X, Y = sample(prior, 6)
    model = MetaGP(X, Y, prior)
    if stock:
        model = SingleTaskGP(X, Y, covar_module=prior.kernel(), mean_module=prior.mean()).eval()
    points = prior.space.sample(9).reshape(3, 3, -1)
    acquisition = MetaUCB(model, X_pending=X[:2])
    with torch.no_grad():
        expected = acquisition(points)
        assert_close(duplicate(acquisition)(points), expected)


def test_a_pickled_kernel_leaves_the_prior_behind_and_keeps_its_default_band(prior):
    data = pickle.dumps(prior.kernel())
    assert b"MetaPrior" not in data
    band = pickle.loads(data).bands.for_search(1)
    assert band.guarantee == prior.search_confidence().guarantee
