import math
import pickle
from dataclasses import replace
from datetime import timedelta
from itertools import count
from unittest.mock import Mock

import optuna
import pytest

from botorch_metakel.datasets import load_tasks
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import MetaSampler, internals, read_studies
from tests.optuna.studies import bowl, run, sampler_after, studies_of, study_of


def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    size = trial.suggest_float("size", 0, 1)
    trial.set_user_attr("seconds", 100**size)
    return 0.05 * size - (x - 0.6) ** 2


def spent(sampler, trials):
    study = run(sampler, objective, trials, direction="maximize")
    return sum(trial.user_attrs.get("seconds", 0) for trial in study.trials), study


def test_durations_are_read():
    study = optuna.create_study()
    for seconds, trial in enumerate(study_of(objective, trials=3).trials, 1):
        trial.datetime_complete = trial.datetime_start + timedelta(seconds=seconds)
        study.add_trial(trial)
    assert read_studies(study, cost="duration").trials(0).paid.costs.tolist() == [1, 2, 3]


def test_a_cost_that_no_trial_has_is_refused():
    with pytest.raises(ValueError, match="No trial has a cost 'dollars'"):
        read_studies(study_of(objective), cost="dollars")


def test_the_sampler_spends_less_with_costs(priced):
    blind = MetaSampler(replace(priced, costs=None), 0)
    assert spent(MetaSampler(priced, 0), 5)[0] < spent(blind, 5)[0] / 2


def test_the_sampler_ends_the_study_within_its_budget(priced):
    total, study = spent(MetaSampler(priced, 0, budget=20), 50)
    assert 15 < total <= 20.5
    assert study.trials[-1].state == optuna.trial.TrialState.PRUNED


def test_the_sampler_learns_costs_from_a_storage():
    storage = optuna.storages.InMemoryStorage()
    studies_of(objective, storage=storage, direction="maximize")
    assert (
        spent(MetaSampler(storage, 0, cost="seconds"), 4)[0]
        < spent(MetaSampler(storage, 0), 4)[0] / 2
    )


def test_a_study_of_ones_own_joins_the_shipped_history():
    shipped = load_tasks("lightgbm")
    own = study_of(lambda t: t.suggest_int("num_leaves", 4, 64), direction="maximize")
    both = shipped + read_studies(own, space=shipped.space, cost="duration", maximize=False)
    X, Y = both[len(shipped)]
    assert (-Y[:, 0]).tolist() == X[:, shipped.space.names.index("num_leaves")].tolist()
    assert set(X[:, shipped.space.names.index("n_estimators")].tolist()) == {100}
    assert len(both.trials(-1).paid.costs) == len(Y)


def test_a_cost_that_is_not_reported_counts_as_predicted(priced):
    def silent(trial):
        return trial.suggest_float("size", 0, 1) / 20 - (trial.suggest_float("x", 0, 1) - 0.6) ** 2

    sampler = MetaSampler(replace(priced, costs=replace(priced.costs, name="usd")), 0, budget=20)
    with pytest.warns(MetaKeLWarning, match="no user attribute 'usd'"):
        study = run(sampler, silent, 30, direction="maximize")
    assert 15 < sum(100 ** trial.params["size"] for trial in study.trials[:-1]) < 23


def test_a_bad_cost_names_its_study_and_loses_no_other():
    odd = study_of(
        lambda trial: (objective(trial), trial.set_user_attr("seconds", "n/a"))[0], "odd"
    )
    with pytest.warns(MetaKeLWarning, match="seconds of odd"):
        tasks = read_studies([odd, study_of(objective)], cost="seconds")
    assert [len(own.paid) for own in tasks.all_trials()] == [0, 15]


def test_a_value_outside_a_given_space_gets_a_warning():
    own = study_of(lambda trial: trial.suggest_categorical("max_depth", [-1, 8]), "own")
    with pytest.warns(MetaKeLWarning, match="own has -1, outside max_depth"):
        read_studies(own, space=load_tasks("lightgbm").space)


def test_the_samplers_own_time_is_no_cost(monkeypatch):
    sampler = sampler_after(bowl)
    # By this clock each of two questions takes the sampler a minute, and so does its record.
    monkeypatch.setattr(
        "botorch_metakel.optuna.sampler.time", Mock(perf_counter=count(0, 60).__next__)
    )
    study = optuna.create_study()
    for trial in run(sampler, bowl, 2).trials:
        trial.datetime_complete = trial.datetime_start + timedelta(seconds=3 * 60 + 7)
        study.add_trial(trial)
    assert read_studies(study, cost="duration").trials(0).paid.costs.tolist() == [7, 7]


@pytest.mark.parametrize(("seconds", "witnessed", "known"), [(2, 0, 1), (9e4, 0, 0), (9e4, 1, 1)])
def test_a_dead_workers_downtime_is_no_cost(seconds, witnessed, known):
    done, failed = study_of(bowl, trials=2).trials
    done.datetime_complete = done.datetime_start + timedelta(seconds=5)
    failed.datetime_complete = failed.datetime_start + timedelta(seconds=seconds)
    failed.state = optuna.trial.TrialState.FAIL
    failed.system_attrs[internals.WITNESSED] = witnessed
    expected = [5, seconds if known else math.nan]
    assert internals.trial_costs([done, failed], "duration") == pytest.approx(expected, nan_ok=True)


def test_a_failure_is_witnessed_only_by_the_sampler_that_began_it():
    study = optuna.create_study(sampler=sampler_after(bowl))
    own, orphan = study.ask(), study.ask()
    for trial in (own, orphan):
        bowl(trial)
    study.tell(own, state=optuna.trial.TrialState.FAIL)
    study.sampler = pickle.loads(pickle.dumps(study.sampler))
    study.tell(orphan, state=optuna.trial.TrialState.FAIL)
    assert [internals.WITNESSED in trial.system_attrs for trial in study.trials] == [True, False]
