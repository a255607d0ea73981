import pytest
import torch

from botorch_metakel import Tasks
from botorch_metakel.trials.states import DONE, FAILED, PENDING, PRUNED
from botorch_metakel.trials.trials import Trials

NAN = float("nan")
X = torch.arange(5).double()[:, None]
STATES = [DONE, FAILED, DONE, PRUNED, PENDING]
TRIALS = Trials.of(
    X, [[1, NAN], [NAN] * 2, [2, 3], [NAN] * 2, [NAN] * 2], STATES, costs=[4, 0, NAN, 6, 1]
)


def test_an_outcome_keeps_the_trials_without_a_result_and_loses_those_that_lack_it():
    assert TRIALS.outcome(1).X[:, 0].tolist() == [1, 2, 3, 4]
    assert TRIALS.outcome(1).finished.y.tolist() == [3]


def test_only_trials_that_ended_have_paid_and_a_zero_is_half_the_least_cost():
    assert TRIALS.paid.X[:, 0].tolist() == [0, 1, 3]
    assert TRIALS.paid.costs.tolist() == [4, 2, 6]


def test_tasks_give_back_the_trials_that_they_were_made_of():
    given = TRIALS.outcome(0)[torch.tensor([0, 2, 1, 3])]
    back = Tasks(**Tasks.fields_of([given])).trials(0)
    assert back.states.tolist() == given.states.tolist()
    for name in ("X", "Y", "sems", "costs", "feasible"):
        torch.testing.assert_close(getattr(back, name), getattr(given, name), equal_nan=True)


def test_a_column_of_another_length_than_the_trials_is_refused():
    with pytest.raises(ValueError, match="costs must have one value for each result and bad point"):
        Tasks([(X, X)], bad=[X[:1]], costs=[torch.ones(5)])


def test_a_historys_amounts_are_the_costs_that_are_known():
    tasks = Tasks([(X[:2], X[:2, :1])], bad=[X[2:3]], costs=[[2.0, NAN, 3.0]])
    assert tasks.select([0]).costs[0].amounts.tolist() == [2, 3]
