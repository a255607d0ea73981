"""`prior.modules()` and its parts in stock models, under the transforms that users add by habit."""

import pytest
import torch
from botorch.models import MultiTaskGP, SingleTaskGP
from botorch.models.transforms import ChainedOutcomeTransform, Log, Normalize, Standardize
from botorch.models.transforms.input import InputPerturbation, InputStandardize, Log10
from gpytorch.kernels import ScaleKernel
from torch.testing import assert_close

from botorch_metakel import MetaGP, meta_learn
from tests.families import BOWL, bowl, sample, uniform
from tests.integration.stock import fit

BOX = torch.tensor(BOWL).double()


def error(model):
    X = uniform(BOWL, 200, generator=torch.Generator().manual_seed(0))
    return float(
        (model.posterior(X).mean[:, 0].detach() - bowl(X).flatten()).square().mean().sqrt()
    )


@pytest.mark.parametrize("declared", [False, True])
def test_results_that_are_all_good_do_not_flatten_the_predictions(adaptive, declared):
    X = uniform([[1.25, 14.5], [1.55, 17.5]], 6)
    Y = bowl(X).reshape(-1, 1) + 0.01 * torch.randn(6, 1)
    Yvar = torch.full_like(Y, 1e-4) if declared else None
    ours = error(fit(SingleTaskGP(X, Y, Yvar, **adaptive.modules())))
    modules = adaptive.modules() | {"outcome_transform": Standardize(1)}
    assert ours < 1.5 * error(MetaGP(X, Y, adaptive, Yvar))
    assert ours < error(fit(SingleTaskGP(X, Y, Yvar, **modules))) / 1.5


def test_a_certified_prior_has_modules_too(certified):
    X, Y = sample(certified, 30)
    model = fit(SingleTaskGP(X[:15], Y[:15], **certified.modules()))
    assert (model.posterior(X[15:]).mean - Y[15:]).square().mean().sqrt() < 0.3 * Y.std()


def test_normalised_modules_give_the_same_posterior(adaptive):
    X, Y = sample(adaptive, 6)
    transform = Normalize(2, bounds=BOX)
    normalised = SingleTaskGP(X, Y, input_transform=transform, **adaptive.modules(normalized=True))
    natural = SingleTaskGP(X, Y, **adaptive.modules())
    assert_close(normalised.posterior(BOX).mean, natural.posterior(BOX).mean)


@pytest.mark.filterwarnings("ignore::botorch.exceptions.warnings.InputDataWarning")
@pytest.mark.parametrize("use", [fit, lambda model: model.posterior(BOX)])
@pytest.mark.parametrize("part", ["modules", "nested", "mean"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: Normalize(2),
        lambda: Normalize(2, indices=[0], bounds=BOX),
        lambda: InputStandardize(2),
        lambda: Log10([1]),
    ],
)
def test_an_input_transform_that_moves_the_points_is_named(adaptive, make, part, use):
    X, Y = sample(adaptive, 6)
    modules = {
        "modules": adaptive.modules,
        "nested": lambda: {"covar_module": ScaleKernel(adaptive.covar_module())},
        "mean": lambda: {"mean_module": adaptive.mean()},
    }[part]()
    transform = make()
    with pytest.raises(ValueError, match=f"model's {type(transform).__name__} moves"):
        use(SingleTaskGP(X, Y, input_transform=transform, **modules))


def test_a_kernel_that_served_one_model_checks_the_next(adaptive):
    (X, Y), kernel = sample(adaptive, 6), adaptive.covar_module()
    first = SingleTaskGP(X, Y, covar_module=kernel)
    first.posterior(BOX)
    with pytest.raises(ValueError, match="Normalize"):
        SingleTaskGP(X, Y, covar_module=kernel, input_transform=Normalize(2)).posterior(BOX)


def test_perturbed_candidates_are_still_in_natural_units(adaptive):
    X, Y = sample(adaptive, 6)
    shifts = torch.tensor([[0.0, 0.0], [0.1, 1.0]]).double()
    robust = SingleTaskGP(X, Y, input_transform=InputPerturbation(shifts), **adaptive.modules())
    plain = SingleTaskGP(X, Y, **adaptive.modules())
    assert_close(robust.posterior(X[:1]).mean, plain.posterior(X[:1] + shifts).mean)


@pytest.mark.parametrize("transform", [Log(), ChainedOutcomeTransform(a=Log(), b=Standardize(1))])
def test_an_outcome_transform_that_bends_is_named(adaptive, transform):
    X, Y = sample(adaptive, 6)
    model = SingleTaskGP(X, Y.exp(), **adaptive.modules() | {"outcome_transform": transform})
    with pytest.raises(ValueError, match="model's Log bends"):
        fit(model)


@pytest.mark.parametrize("at_training_points", [False, True])
def test_remembering_the_training_features_changes_no_value_or_gradient(
    adaptive, at_training_points
):
    X, Y = sample(adaptive, 4)
    fitted = fit(SingleTaskGP(X, Y, **adaptive.modules()))
    fresh = SingleTaskGP(X, Y, **adaptive.modules())
    fresh.load_state_dict(fitted.state_dict())
    test = (X.repeat(3, 1, 1) if at_training_points else uniform(BOWL, 3, 2)).requires_grad_()
    found = []
    for model in (fitted, fresh):
        posterior = model.posterior(test)
        total = (posterior.mean + posterior.variance).sum()
        found.append((total, torch.autograd.grad(total, test)))
    assert_close(*found)


def test_freeing_the_whole_kernel_frees_eta_but_not_the_mean(adaptive):
    kernel = adaptive.covar_module().requires_grad_(True)
    free = {name.rsplit(".")[-1] for name, p in kernel.named_parameters() if p.requires_grad}
    assert free == {"eta", "raw_outputscale", "raw_lengthscale"}


@pytest.mark.parametrize("column", [0, 1])
def test_a_multi_task_model_may_have_its_task_column_anywhere(adaptive, column):
    X, Y = sample(adaptive, 8)
    labels = (torch.arange(8.0) % 2)[:, None].double()

    def predicted(column):
        points = torch.cat([X[:, :column], labels, X[:, column:]], dim=-1)
        modules = adaptive.modules(active_dims=[j for j in range(3) if j != column])
        torch.manual_seed(0)
        return MultiTaskGP(points, Y, column, output_tasks=[0], **modules).posterior(BOX).mean

    assert_close(predicted(column), predicted(2))


def test_natural_points_under_normalised_modules_are_refused_in_a_small_box():
    X = uniform([[0, 0], [3, 3]], 4, 20)
    prior = meta_learn([(x, x.sin().sum(-1)) for x in X[:3]], bounds=[[0, 0], [3, 3]])
    with pytest.raises(ValueError, match="outside the unit cube"):
        fit(SingleTaskGP(X[3], X[3, :, :1], **prior.modules(normalized=True)))
