import pytest
import torch
from scipy.stats import zscore
from torch.testing import assert_close

from botorch_metakel import Tasks
from botorch_metakel.adaptive.scores import log_jacobian, scored, scores

NONE = torch.zeros(0).double()
PRUNED = torch.tensor([0.25]).double()
both = pytest.mark.parametrize("robust", [False, True])


def test_the_linear_transform_only_standardises():
    y = torch.randn(40).double().exp()
    assert_close(scores(y, NONE, robust=False), torch.tensor(zscore(y)), atol=1e-6, rtol=0)


def test_the_robust_transform_keeps_a_diverged_run_from_drowning_the_others():
    y = torch.cat([torch.rand(39), torch.tensor([-1e6])]).double()
    assert scores(y, NONE, robust=True)[:-1].std() > 0.8


@both
def test_units_change_nothing(robust):
    y, pruned = torch.randn(30).double(), PRUNED
    assert_close(scores(1e-7 * y + 1e-5, pruned, robust), scores(y, pruned, robust))


@both
def test_a_pruned_trial_lies_at_its_quantile(robust):
    found = scores(torch.arange(21.0).double(), PRUNED, robust)
    assert found[4] < found[-1] < found[6]


@both
def test_scores_rise_with_the_outcome_when_minimising(robust):
    X = torch.arange(5.0)[:, None]
    pruned = [torch.full_like(X[4:, 0], 0.25)]
    tasks = Tasks([(X[:4], X[:4])], maximize=False, bad=[X[4:]], pruned=pruned)
    assert scored(tasks, robust)[0][1][:, 0].argsort().tolist() == [0, 1, 2, 4, 3]


def test_a_failed_trial_gets_no_score():
    X = torch.arange(5.0)[:, None]
    assert len(scored(Tasks([(X[:4], X[:4])], bad=[X[4:]]), robust=True)[0][1]) == 4


def test_the_jacobian_is_that_of_a_known_map():
    y = torch.rand(4000, 1).double() + 1
    found = log_jacobian(Tasks([(y, y)]), Tasks([(y, y**3)]))
    assert found == pytest.approx((3 * y**2).log().mean().item(), abs=0.01)
