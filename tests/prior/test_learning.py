import pytest
import torch
from torch.testing import assert_close

from botorch_metakel import LegendreFeatures, MetaGP, Tasks, meta_learn
from botorch_metakel.features import CosineFeatures
from tests.families import BOWL, BOX, bowl_tasks, legendre_tasks, sample, uniform


def test_a_finished_task_joins_the_history(adaptive):
    history = Tasks(bowl_tasks(10)) + bowl_tasks(1, seed=5)
    warm, cold = (meta_learn(history, bounds=BOWL, warm_start=start) for start in (adaptive, None))
    (X, Y), test = sample(adaptive, 5), uniform(BOWL, 20)
    assert warm.settings["tasks"] == 11
    assert_close(
        *(MetaGP(X, Y, prior).posterior(test).mean for prior in (warm, cold)), atol=0.05, rtol=0
    )


def test_progress_goes_to_standard_error(capsys):
    meta_learn(bowl_tasks(3), progress=True)
    out, err = capsys.readouterr()
    assert "group lasso" in err and not out


def test_bad_input_is_named():
    (X, Y), other = legendre_tasks(2)
    spoiled = Y.index_fill(0, torch.tensor(3), torch.nan)
    legendre = {"features": LegendreFeatures(BOX, 3), "mode": "certified"}
    for tasks, options, message in [
        ([], {}, "no tasks"),
        ([other, (X, spoiled)], {}, "Y of task 1 holds nan in row 3"),
        ([other, (X, Y[1:])], {}, "In task 1, X must be n x d"),
        ([other, (X.repeat(1, 2), Y)], {}, "task 1 has 2 columns"),
        ([other], {"bounds": [[2], [2]]}, "positive width"),
        ([other, (X + 3, Y)], legendre, "In task 1, row .* outside the bounds"),
        ([(X, 0 * Y)], {}, "Every task is constant"),
        ([other], {"mode": "certified"}, "needs features"),
        ([other], {"mode": "exact"}, "mode must be"),
        ([other], {**legendre, "noise_std": 0.1, "penalty": 1e3}, "drops every group"),
        (
            [(X.repeat(1000, 1), Y.repeat(1000, 1))] * 70,
            {"features": CosineFeatures(BOX, 1000)},
            "above the limit",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            meta_learn(tasks, **options)


def test_a_certified_warm_start_on_another_space_is_passed_over(certified):
    tasks = [(X, X.sum(-1, keepdim=True).sin()) for X in torch.rand(3, 15, 3).double()]
    assert meta_learn(tasks, warm_start=certified).to_json() == meta_learn(tasks).to_json()


def rates():
    exponents, shares = torch.rand(2, 3, 20, 1).double()
    X = torch.cat([10 ** (-1 - 4 * exponents), 0.01 + shares], dim=-1)
    return list(zip(X, -((exponents - 0.5) ** 2) - shares / 9, strict=True))


def test_tensors_within_positive_bounds_get_their_log_scales():
    prior = meta_learn(rates(), bounds=[[1e-5, 0.01], [0.1, 1.01]])
    assert [parameter.log for parameter in prior.space] == [True, False]


def test_a_range_from_zero_stays_linear():
    assert not meta_learn(rates(), bounds=[[0, 0.01], [0.1, 1.01]]).space["x0"].log


def test_tensors_without_bounds_get_their_log_scale_too():
    assert [parameter.log for parameter in meta_learn(rates()).space] == [True, False]
