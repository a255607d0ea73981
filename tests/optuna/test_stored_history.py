import hashlib
import pickle

import optuna
import pytest

from botorch_metakel import meta_learn
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import MetaSampler, read_studies, stored_history
from tests.optuna.studies import bowl, run, studies_of

RECORD = "botorch_metakel:prior"


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'past.db'}"


def test_the_first_day_starts_cold(url):
    study = run(MetaSampler(url, seed=0), bowl, 2, storage=url)
    assert study.user_attrs[RECORD] == []


def test_a_study_is_called_cold_only_if_a_whole_trial_is_like_no_other(url, caplog):
    def wider(trial):
        return trial.suggest_float("first", 0, 0.01) + bowl(trial)

    studies_of(bowl, storage=url)
    run(MetaSampler(url, seed=0), wider, 1)
    assert "starts cold" not in caplog.text
    run(MetaSampler(url, seed=0), lambda trial: trial.suggest_int("n", 1, 99), 2)
    assert caplog.text.count("starts cold") == 1


def test_a_later_day_learns_from_the_other_studies(url):
    studies_of(bowl, storage=url)
    study = run(MetaSampler(url, seed=0), bowl, 1, storage=url)
    assert study.best_value < 0.02
    assert [(own["tasks"], own["trials"]) for own in study.user_attrs[RECORD]] == [(3, 45)]


def test_a_resumed_study_does_not_learn_from_itself(url):
    studies_of(bowl, storage=url)
    sampler = MetaSampler(url, seed=0)
    study = optuna.load_study(study_name="gb-0", storage=url, sampler=sampler)
    study.optimize(bowl, n_trials=1)
    assert study.user_attrs[RECORD][0]["tasks"] == 2


def test_another_family_in_the_storage_is_not_learned_from(url):
    studies_of(bowl, 2, storage=url)
    studies_of(lambda trial: trial.suggest_int("n", 1, 99), 3, "nn", storage=url)
    assert run(MetaSampler(url, seed=0), bowl, 1).user_attrs[RECORD][0]["tasks"] == 2


def test_a_pattern_limits_what_is_learned_from(url):
    studies_of(bowl, storage=url)
    sampler = MetaSampler(url, seed=0, studies="gb-[01]")
    assert run(sampler, bowl, 1).user_attrs[RECORD][0]["tasks"] == 2


def test_a_study_records_the_digest_of_its_priors_file(tmp_path):
    prior = meta_learn(read_studies(studies_of(bowl)))
    prior.save(tmp_path / "prior.json")
    digest = hashlib.sha256((tmp_path / "prior.json").read_bytes()).hexdigest()
    assert run(MetaSampler(prior, seed=0), bowl, 1).user_attrs[RECORD][0]["sha256"] == digest


def test_learning_twice_saves_the_same_bytes_and_no_name():
    studies = studies_of(bowl, prefix="secret")
    first, second = (meta_learn(read_studies(studies)).to_json() for _ in range(2))
    assert first == second
    assert "secret" not in first


def test_one_sampler_learns_from_the_studies_that_it_has_run(url):
    sampler = MetaSampler(url, seed=0)
    run(sampler, bowl, 6, storage=url)
    assert run(sampler, bowl, 1, storage=url).user_attrs[RECORD][0]["trials"] == 6


def test_a_cold_start_is_logged_once(url, caplog):
    run(MetaSampler(url, seed=0), bowl, 2, storage=url)
    assert caplog.text.count("no past study") == 1


def test_a_priors_file_is_not_taken_for_an_empty_storage(adaptive, tmp_path):
    adaptive.save(tmp_path / "prior.json")
    with pytest.raises(ValueError, match="MetaPrior.load"):
        run(MetaSampler(tmp_path / "prior.json"), bowl, 1)


def test_stored_studies_that_teach_nothing_leave_the_search_cold(url):
    studies_of(lambda trial: 0 * bowl(trial), storage=url)
    with pytest.warns(MetaKeLWarning, match="cannot be learned from"):
        study = run(MetaSampler(url, seed=0), bowl, 2)
    assert study.user_attrs[RECORD] == []


def test_a_mistyped_storage_is_an_error(url):
    with pytest.raises(FileNotFoundError, match="past.db"):
        run(MetaSampler(url), bowl, 1)


def test_a_filter_must_match_once_there_are_other_studies(url):
    assert run(MetaSampler(url, studies="gb_*"), bowl, 1, storage=url).user_attrs[RECORD] == []
    with pytest.raises(ValueError, match="no study 'gb_"):
        run(MetaSampler(url, studies="gb_*"), bowl, 1, storage=url)


def test_a_budget_whose_cost_no_trial_reports_is_an_error(url):
    with pytest.raises(ValueError, match="No trial has a cost 'dollars'"):
        run(MetaSampler(url, cost="dollars", budget=5), bowl, 2, storage=url)


def test_a_pickle_without_its_url_serves_its_own_database_alone(url, monkeypatch):
    monkeypatch.setattr(stored_history, "may_hold_password", lambda _: True)
    studies_of(bowl, storage=url)
    saved = pickle.dumps(MetaSampler(url, seed=0))
    assert b"past.db" not in saved
    assert run(pickle.loads(saved), bowl, 1, storage=url).user_attrs[RECORD][0]["tasks"] == 3
    with pytest.raises(ValueError, match="pickled without its storage's URL"):
        run(pickle.loads(saved), bowl, 1)
