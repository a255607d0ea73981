import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from benchmarks import failures
from botorch_metakel import MetaGP, MetaPrior, MetaUCB, Space, Tasks, meta_learn, suggest
from botorch_metakel.confidence.views import view_of
from botorch_metakel.optuna import MetaSampler, read_studies
from botorch_metakel.prior.failures import SuccessModel
from botorch_metakel.space import Geometry
from tests.families import bowl, unit_box

SQUARE = Geometry(Space.from_bounds(unit_box(2)))


def history(fails):
    """Bowls whose top is at (0.8, 0.5)."""
    X = torch.rand(6, 30, 2, generator=torch.Generator().manual_seed(0)).double()
    failed = fails(X)
    Y = -(X - X.new_tensor([0.8, 0.5])).square().sum(-1)
    pairs = [(x[~bad], y[~bad]) for x, y, bad in zip(X, Y, failed, strict=True)]
    return Tasks(pairs, bad=[x[bad] for x, bad in zip(X, failed, strict=True)])


@pytest.fixture(scope="module")
def walled():
    return meta_learn(history(lambda X: X[..., 0] > 0.5), bounds=unit_box(2))


def test_a_boundary_is_found():
    X, test = torch.rand(2, 40, 2).double()
    model = SuccessModel(SQUARE, X[X[:, 0] < 0.5], X[X[:, 0] >= 0.5])
    clear = (test[:, 0] - 0.5).abs() > 0.1
    assert_close(model(test).exp()[clear], (test[clear, 0] < 0.5).double(), atol=0.1, rtol=0)


def test_failures_at_random_give_every_point_the_same_chance():
    X, test = torch.rand(2, 60, 2).double()
    chances = SuccessModel(SQUARE, X[:42], X[42:]).smooth(test).exp()
    assert_close(chances, torch.full_like(chances, 0.7), atol=0.07, rtol=0)


@pytest.mark.parametrize("count", [1, 50])
def test_past_failures_at_random_are_not_kept(count):
    tasks = history(lambda X: torch.randperm(180).reshape(6, 30) < count)
    assert meta_learn(tasks, bounds=unit_box(2)).failures is None


def test_past_failures_leave_the_mean_alone(walled):
    plain = meta_learn(list(history(lambda X: X[..., 0] > 0.5)), bounds=unit_box(2))
    assert_close(walled.mean_weights, plain.mean_weights)


@pytest.mark.parametrize("wider", [False, True])
def test_a_saved_or_carried_prior_starts_at_the_edge_of_past_failures(walled, wider):
    prior = walled.over(Space.from_bounds(unit_box(3))) if wider else walled
    assert 0.35 < suggest(MetaPrior.from_json(prior.to_json())).x0.item() < 0.52


def test_metaucb_heeds_past_failures(walled):
    X = torch.tensor([[[0.4, 0.5]], [[0.8, 0.5]]]).double()
    feasible, failing = MetaUCB(MetaGP(X[0, :0], X[0, :0, :1], walled))(X)
    assert feasible > failing


def test_successes_overrule_past_failures(walled):
    results = pd.DataFrame({"x0": [0.3, 0.55, 0.7, 0.95], "x1": [0.5, 0.4, 0.7, 0.3]})
    results["y"] = -((results.x0 - 0.8) ** 2) - (results.x1 - 0.5) ** 2
    assert suggest(walled, results).x0.item() > 0.65


@pytest.mark.parametrize("host", failures.HOSTS)
def test_a_search_leaves_a_failing_half_and_finds_its_edge(host):
    problem = failures.Problem(0)
    _, values, _ = next(failures.runs(problem, [host]))
    assert values.count(None) <= 10
    assert problem.regret(values, halved=True) < 0.1


def test_a_lost_run_may_be_suggested_again_and_a_failed_one_not(walled):
    candidates = pd.DataFrame({"x0": [0.0, 0.4], "x1": 0.5})
    picks = [
        suggest(walled, candidates[1:].assign(**mark), candidates=candidates).index.item()
        for mark in ({"y": "lost"}, {"y": np.nan, "status": "Cancelled"}, {"y": "failed"})
    ]
    assert picks == [1, 1, 0]


def test_past_studies_constraints_are_learned_from():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.set_constraint("memory", x - 0.4)
        return (x - 0.8) ** 2

    def run(sampler, count):
        study = optuna.create_study(sampler=sampler)
        study.optimize(objective, count)
        return study

    prior = meta_learn(read_studies([run(optuna.samplers.RandomSampler(s), 20) for s in range(5)]))
    tried = np.array([trial.params["x"] for trial in run(MetaSampler(prior, 0), 6).trials])
    assert prior.settings["best"]["x"] <= 0.4
    assert tried.max() < 0.43 and tried[tried <= 0.4].max() > 0.37


def test_a_first_plate_without_a_history_stays_spread_after_a_failure():
    cold = MetaPrior.from_space(SQUARE.space)
    plate = suggest(cold, pd.DataFrame({"x0": [0.5], "x1": 0.5, "y": "failed"}), q=6)
    assert plate.stack().between(0.001, 0.999).all()


def test_one_result_among_failures_is_still_a_lesson():
    X = torch.linspace(0, 1, 11).double()[:, None]
    tasks = Tasks([(X[8:9], X[8])] * 3, bad=[X[:7]] * 3)
    assert suggest(meta_learn(tasks, bounds=[[0], [1]]))["x0"].item() >= 0.7


def test_a_long_campaign_with_accidents_invents_no_failing_region(adaptive):
    low, high = adaptive.bounds
    X, failed = (low + (high - low) * torch.rand(412, 2).double()).split([400, 12])
    log_success = view_of(MetaGP(X, bowl(X), adaptive)).log_success(failed)
    assert log_success(X).exp().quantile(0.1) > 0.7
