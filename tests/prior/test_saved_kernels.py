import json

import pytest
import torch
from botorch.models.kernels import CategoricalKernel
from gpytorch import kernels
from gpytorch.constraints import Interval
from torch.testing import assert_close

from botorch_metakel import AssumptionWarning, MetaGP, MetaPrior, Space
from tests.families import uniform
from tests.kernels import CUBE, Laplace, draw


def prior_of(*base):
    return MetaPrior.from_weights(base, [1.0] * len(base), 0.1, 1.0, bounds=CUBE)


def same_kernel(first, second):
    X = uniform(CUBE, 5)
    assert_close(first.kernel()(X).to_dense(), second.kernel()(X).to_dense())


OWN = {
    "ard": lambda: kernels.RBFKernel(ard_num_dims=3),
    "constrained": lambda: kernels.MaternKernel(0.5, lengthscale_constraint=Interval(0.1, 9)),
    "periodic": lambda: kernels.PeriodicKernel(active_dims=[1]),
    "polynomial": lambda: kernels.PolynomialKernel(3),
    "rational": kernels.RQKernel,
    "piecewise": lambda: kernels.PiecewisePolynomialKernel(1),
    "spectral": lambda: kernels.SpectralMixtureKernel(2, ard_num_dims=3),
    "random features": lambda: kernels.RFFKernel(4, 3),
    "categorical": lambda: CategoricalKernel(active_dims=[2]),
    "constant": kernels.ConstantKernel,
    "nested": lambda: kernels.ScaleKernel(
        kernels.LinearKernel(active_dims=[0])
        + kernels.ScaleKernel(kernels.CosineKernel(active_dims=[1])) * kernels.RBFKernel()
    ),
}


@pytest.mark.parametrize("name", OWN)
def test_gpytorchs_own_kernels_are_saved_as_data(name):
    kernel = OWN[name]()
    for parameter in kernel.parameters():
        parameter.data.normal_()
    prior, state = prior_of(kernel), torch.get_rng_state()
    loaded = MetaPrior.from_json(prior.to_json())
    assert torch.equal(state, torch.get_rng_state())
    same_kernel(loaded, prior)


@pytest.mark.parametrize("wrap", [lambda kernel: kernel, kernels.ScaleKernel])
def test_other_kernels_must_be_given_again_with_the_same_values(tmp_path, wrap):
    prior, path = (
        prior_of(wrap(Laplace(2.0)), kernels.RBFKernel(), Laplace(3.0)),
        tmp_path / "p.json",
    )
    prior.save(path)
    same_kernel(MetaPrior.load(path, kernels=[Laplace(3.0), wrap(Laplace(2.0))]), prior)
    for given in (None, [Laplace(3.0)], [wrap(Laplace(2.01)), Laplace(3.0)]):
        with pytest.raises(ValueError, match="k0 Laplace.*kernels=base"):
            MetaPrior.load(path, kernels=given)


def test_a_learned_prior_predicts_the_same_after_saving(with_kernels):
    X, _, Y = draw(12)
    loaded = MetaPrior.from_json(with_kernels.to_json())
    before, after = (MetaGP(X[:6], Y[:6], p).posterior(X) for p in (with_kernels, loaded))
    assert_close((after.mean, after.variance), (before.mean, before.variance))
    assert loaded.summary() == with_kernels.summary()


@pytest.mark.parametrize("change", [{"class": "eval"}, {"values": {"raw_lengthscale": [[9.0]]}}])
def test_an_edited_kernel_is_damage(change):
    document = json.loads(prior_of(kernels.RBFKernel()).to_json())
    document["features"]["kernels"][0]["data"].update(change)
    with pytest.raises(ValueError, match="is damaged"):
        MetaPrior.from_json(json.dumps(document))


@pytest.mark.parametrize("d", [3, 50])
def test_foreign_kernels_that_differ_only_at_short_distances_are_told_apart(d):
    base = [Laplace(80.0), Laplace(160.0)]
    prior = MetaPrior.from_weights(base, [0.1, 0.9], 0.1, 1.0, bounds=[[0.0] * d, [1.0] * d])
    loaded = MetaPrior.from_json(prior.to_json(), kernels=base)
    assert [kernel.rate for kernel in loaded.kernel().base_kernels] == [80, 160]


def test_a_kernel_that_draws_its_numbers_at_first_use_is_one_kernel():
    prior = prior_of(kernels.RFFKernel(8, active_dims=[0]))
    same_kernel(MetaPrior.from_json(prior.to_json()), prior)


def test_a_certified_prior_without_features_opens_after_it_has_become_adaptive():
    with pytest.warns(AssumptionWarning):
        wider = prior_of(kernels.RBFKernel()).over(Space.from_bounds([[0] * 3, [2] * 3]))
    same_kernel(MetaPrior.from_json(wider.to_json()), wider)
