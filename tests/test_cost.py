import pickle
from dataclasses import replace

import pytest
import torch
from botorch.acquisition.objective import ScalarizedPosteriorTransform
from botorch.models import MultiTaskGP, SingleTaskGP
from botorch.models.transforms import Normalize
from torch.testing import assert_close

from botorch_metakel import MetaCostModel, MetaGP, MetaUCB, ScaledConfidence

UNIT = torch.linspace(0, 1, 9).double()[:, None]
PROBES = torch.linspace(0.05, 0.95, 7).double()[:, None, None]


def flat_cost(X):
    return torch.ones_like(X[..., :1])


@pytest.mark.parametrize("constant", [False, True])
def test_an_acquisition_with_costs_survives_pickling(priced, constant):
    prior = replace(priced, costs=replace(priced.costs, model=None)) if constant else priced
    X = prior.space.sample(4)
    cost_model = MetaCostModel(X[:0], X[:0, :1], prior)
    acquisition = MetaUCB(MetaGP(X[:0], X[:0, :1], prior), cost_model=cost_model)
    assert_close(pickle.loads(pickle.dumps(acquisition))(X[:, None]), acquisition(X[:, None]))


def test_an_input_transform_changes_no_gain_for_the_cost():
    Y = (6 * UNIT).sin()
    plain = SingleTaskGP(UNIT, Y).eval()
    moved = SingleTaskGP(100 + 100 * UNIT, Y, input_transform=Normalize(1)).eval()
    first, second = (MetaUCB(m, ScaledConfidence(2), cost_model=flat_cost) for m in (plain, moved))
    assert_close(second(100 + 100 * PROBES), first(PROBES))


def test_an_outcome_without_weight_changes_no_gain_for_the_cost():
    Y = torch.cat([(6 * UNIT).sin(), UNIT], dim=-1)
    first = ScalarizedPosteriorTransform(torch.tensor([1.0, 0.0]).double())
    both = MetaUCB(SingleTaskGP(UNIT, Y), ScaledConfidence(2), first, cost_model=flat_cost)
    alone = MetaUCB(SingleTaskGP(UNIT, Y[:, :1]), ScaledConfidence(2), cost_model=flat_cost)
    assert_close(both(PROBES), alone(PROBES))


def test_an_infeasible_result_is_not_the_one_to_beat():
    model = SingleTaskGP(UNIT, torch.cat([UNIT, UNIT], dim=-1))
    first = ScalarizedPosteriorTransform(torch.tensor([1.0, 0.0]).double())
    limit = [lambda Y: Y[..., 1] - 0.45]
    ucb = MetaUCB(model, ScaledConfidence(2), first, constraints=limit, cost_model=flat_cost)
    assert ucb._best.item() == pytest.approx(0.375, abs=0.03)


def test_only_the_target_tasks_results_are_to_be_beaten():
    X = torch.cat([UNIT.repeat(2, 1), torch.arange(2).repeat_interleave(9)[:, None]], dim=-1)
    X[:9, 0] /= 2
    model = MultiTaskGP(X, X[:, :1], task_feature=1, output_tasks=[0])
    ucb = MetaUCB(model, ScaledConfidence(2), cost_model=flat_cost)
    assert_close(ucb._best, model.posterior(UNIT / 2).mean.max().detach())
