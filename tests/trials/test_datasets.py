import pytest
import torch
from botorch.utils.datasets import SupervisedDataset
from torch.testing import assert_close

from botorch_metakel import Tasks, meta_learn
from tests.families import BOWL, bowl_tasks

TASKS = bowl_tasks(3, 12)


def dataset(X, Y, names=("a", "b"), outcomes=("loss",), Yvar=None):
    return SupervisedDataset(
        X, Y, feature_names=list(names), outcome_names=list(outcomes), Yvar=Yvar
    )


def same(first, second):
    assert_close((first.eta, first.mean_weights), (second.eta, second.mean_weights))


def test_datasets_give_their_names_and_are_matched_by_them():
    datasets = [dataset(*task) for task in TASKS]
    datasets[1] = dataset(TASKS[1][0].flip(-1), TASKS[1][1], names="ba")
    prior = meta_learn(datasets, bounds=BOWL)
    assert (prior.space.names, prior.objective, prior.maximize) == (["a", "b"], "loss", True)
    same(prior, meta_learn(TASKS, bounds=BOWL))


def test_variances_are_the_squares_of_standard_errors():
    sems = [torch.rand(12).double() for _ in TASKS]
    triples = [(X, Y, sem.square()[:, None]) for (X, Y), sem in zip(TASKS, sems, strict=True)]
    prior = meta_learn(triples, bounds=BOWL)
    same(prior, meta_learn(Tasks(TASKS, sems=sems), bounds=BOWL))
    assert not torch.allclose(prior.eta, meta_learn(TASKS, bounds=BOWL).eta)


def test_each_column_of_y_gets_its_prior():
    first, second = meta_learn([(X, torch.cat([Y, X[:, :1]], -1)) for X, Y in TASKS], bounds=BOWL)
    assert (first.objective, second.objective) == ("y0", "y1")
    same(second, meta_learn([(X, X[:, :1]) for X, _ in TASKS], bounds=BOWL))


X, Y = TASKS[0]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ([dataset(X, Y), dataset(X, Y, names="ac")], "Task 1 has the feature_names"),
        ([dataset(X, Y), (X, Y)], "Give all in one form"),
        ([(X, Y), (X, Y, -Y.abs())], "Yvar of task 1"),
        ([(X, Y), (X, X)], "Y of task 1 has 2 columns"),
    ],
)
def test_tasks_that_disagree_are_named(other, message):
    with pytest.raises((TypeError, ValueError), match=message):
        meta_learn(other)


def test_each_outcome_may_have_its_direction():
    pairs = [(X, torch.cat([Y, -Y], -1)) for X, Y in TASKS]
    assert [p.maximize for p in meta_learn(pairs, maximize=[True, False])] == [True, False]
    with pytest.raises(TypeError, match="True or False"):
        meta_learn(TASKS, maximize=[False])
