import pytest
from botorch.models import SingleTaskGP
from gpytorch.kernels import ScaleKernel
from torch.testing import assert_close

from botorch_metakel import AssumptionWarning, DualMixtureConfidence, MetaGP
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
