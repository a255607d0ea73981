import pickle
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from botorch.models import ModelListGP, SingleTaskGP
from torch.testing import assert_close

from botorch_metakel import MetaGP, MetaUCB
from tests.families import sample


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
