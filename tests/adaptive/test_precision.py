from dataclasses import replace

import pytest
import torch

from botorch_metakel import LegendreFeatures, MetaGP, Tasks, meta_learn
from botorch_metakel.notes import collected
from tests.families import unit_box

GRID = torch.linspace(0, 1, 21).double()[:, None]


def wave(X):
    return (5 * X).sin()


def mean_error(tasks):
    mean = meta_learn(tasks, bounds=unit_box(1)).mean()(GRID)
    return 1 - torch.corrcoef(torch.stack([mean, wave(GRID[:, 0])]))[0, 1]


def history(wild_rows):
    X = torch.rand(5, 15, 1).double()
    sems = torch.full_like(X, 0.05)
    sems[wild_rows] = 30
    return Tasks(list(zip(X, wave(X) + sems * torch.randn_like(X), strict=True)), sems=list(sems))


@pytest.mark.parametrize("wild_rows", [(slice(None), slice(4)), slice(2)], ids=["rows", "tasks"])
def test_past_results_with_large_errors_count_less(wild_rows):
    tasks = history(wild_rows)
    assert mean_error(tasks) < min(0.005, mean_error(list(tasks)) / 3)


def test_equal_errors_change_nothing():
    tasks = history(slice(0))
    assert mean_error(tasks) == mean_error(list(tasks))


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("wild", [-400.0, 0.3, 400.0])
def test_a_new_result_with_a_huge_error_moves_nothing(wild, flat):
    prior = meta_learn(history(slice(0)), bounds=unit_box(1))
    if flat:
        prior = prior.from_space(prior.space)
    X = GRID[[0, 3, 7, 11, 15, 20, 5]]
    Y, variances = wave(X), torch.full_like(X, 0.01**2)
    Y[-1], variances[-1] = wild, 500**2
    without = MetaGP(X[:-1], Y[:-1], prior, variances[:-1]).marginals(GRID, True)
    found = MetaGP(X, Y, prior, variances).marginals(GRID, True)
    assert (found.mean - without.mean).abs().max() < 0.03
    assert (found.variance / without.variance).log().abs().max() < 0.5


def test_errors_may_be_given_for_the_doubtful_rows_alone():
    tasks = history((slice(None), slice(4)))
    assert mean_error(replace(tasks, sems=[s.where(s > 1, torch.nan) for s in tasks.sems])) < 0.005


def test_errors_above_the_noise_put_a_certificate_in_doubt():
    options = {"features": LegendreFeatures(unit_box(1), 8), "noise_std": 0.01, "norm_bound": 9}
    with collected():
        prior = meta_learn(history(slice(None)), mode="certified", **options)
    assert "some standard errors are above the one noise" in prior.guarantee
