import pytest
import torch
from botorch.optim import optimize_acqf
from torch.testing import assert_close

from botorch_metakel import LegendreFeatures, MetaGP, MetaUCB, group_lasso, meta_learn
from tests.families import BOX, bowl_tasks, legendre_tasks, sample, uniform

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("points", [5, 50])
def test_solver(points):
    Phi, y = torch.randn(6, points, 40).double(), torch.randn(6, points).double()
    on_gpu = group_lasso(Phi.cuda(), y.cuda(), [2] * 20, 0.05, 1e-12).coefficients
    assert_close(
        on_gpu, group_lasso(Phi, y, [2] * 20, 0.05, 1e-12).coefficients.cuda(), atol=1e-6, rtol=0
    )


def test_kernel_model_and_acquisition(prior):
    (X, Y), test = sample(prior, 6), uniform(prior.bounds, 4, 2)
    assert_close(prior.kernel().cuda()(X.cuda()).to_dense(), prior.kernel()(X).to_dense().cuda())
    acquisition = MetaUCB(MetaGP(X.cuda(), Y.cuda(), prior))
    assert_close(acquisition(test.cuda()), MetaUCB(MetaGP(X, Y, prior))(test).cuda())
    assert optimize_acqf(acquisition, prior.bounds.cuda(), 1, 2, 16)[0].is_cuda


def test_learning():
    certified = {"features": LegendreFeatures(BOX, 8), "mode": "certified", "noise_std": 0.05}
    for tasks, options in [(bowl_tasks(5), {}), (legendre_tasks(10), certified)]:
        prior = meta_learn([(X.cuda(), Y.cuda()) for X, Y in tasks], **options)
        assert_close(prior.eta, meta_learn(tasks, **options).eta.cuda(), atol=1e-3, rtol=1e-2)
