import optuna
import pytest

from botorch_metakel import Space, meta_learn
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import read_studies
from tests.optuna.studies import bowl, studies_of, study_of


def rate(trial, log=True):
    return trial.suggest_float("rate", 1e-4, 1, log=log)


def test_a_pattern_selects_studies():
    studies = [*studies_of(bowl, 2), *studies_of(rate, 2, "nn")]
    assert read_studies(studies, "gb-*").names == ["gb-0", "gb-1"]


def test_one_linear_range_leaves_the_others_their_log_scale():
    odd = study_of(lambda trial: rate(trial, log=False), "odd")
    with pytest.warns(MetaKeLWarning, match="odd had another kind or scale of rate"):
        tasks = read_studies([odd, *studies_of(rate)])
    assert tasks.space["rate"].log
    assert len(tasks) == 4


def test_steps_of_four_and_eight_become_four():
    studies = [study_of(lambda t, k=k: t.suggest_int("n", 8, 64, step=k)) for k in (4, 8)]
    assert read_studies(studies).space["n"].step == 4


def test_a_range_that_one_study_turned_into_choices_is_read():
    odd = study_of(lambda trial: trial.suggest_categorical("rate", [0.01, 0.1]), "odd")
    tasks = read_studies([*studies_of(rate), odd])
    assert str(tasks.space) == "rate: float in [0.0001, 1], log"
    assert set(tasks[3][0][:, 0].tolist()) == {0.01, 0.1}


def test_a_range_that_one_study_turned_into_words_is_reported():
    odd = study_of(lambda trial: len(trial.suggest_categorical("rate", ["low", "high"])), "odd")
    with pytest.warns(MetaKeLWarning, match="odd had another kind"):
        assert not read_studies([*studies_of(rate), odd]).space["rate"].is_label


def test_a_study_that_is_given_twice_counts_once():
    studies = studies_of(bowl, 2)
    with pytest.warns(MetaKeLWarning, match="given twice.*gb-0"):
        assert len(read_studies([*studies, studies[0]])) == 2


def test_a_study_with_more_objectives_is_passed_over():
    odd = study_of(lambda trial: (bowl(trial), 1.0), "odd", directions=["minimize"] * 2)
    with pytest.warns(MetaKeLWarning, match="another number of objectives: odd"):
        assert len(read_studies([odd, *studies_of(bowl, 2)])) == 2


def test_families_that_share_one_parameter_are_named():
    def family(*names):
        return lambda trial: rate(trial) + sum(trial.suggest_int(name, 1, 9) for name in names)

    studies = [*studies_of(family("a", "b"), 2), *studies_of(family("c", "d"), 2, "nn")]
    with pytest.warns(MetaKeLWarning, match="gb-0, gb-1; nn-0, nn-1"):
        read_studies(studies)


def test_a_failure_is_forgiven_once_its_retry_succeeds():
    study = study_of(bowl, trials=3)
    for x in (0.1, 0.9):
        study.enqueue_trial({"x": x, "z": 0.5})
        bowl(trial := study.ask())
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
    study.enqueue_trial({"x": 0.1, "z": 0.5})
    study.optimize(bowl, n_trials=1)
    assert read_studies(study).failed_points(0).tolist() == [[0.9, 0.5]]


def test_histories_on_a_given_space_can_be_added():
    space = Space.from_dicts([{"name": name, "type": "float", "bounds": [0, 2]} for name in "xz"])
    wide = study_of(lambda t: t.suggest_float("x", 0, 2) + t.suggest_float("z", 0, 1))
    both = read_studies(studies_of(bowl), space=space) + read_studies(wide, space=space)
    assert (len(both), both.space) == (4, space)


@pytest.mark.filterwarnings("ignore:.*is not recorded")
def test_a_warm_start_survives_a_new_parameter():
    studies = studies_of(bowl)
    earlier = meta_learn(read_studies(studies))
    studies.append(study_of(lambda trial: bowl(trial) + rate(trial)))
    prior = meta_learn(read_studies(studies), warm_start=earlier)
    assert prior.space.names == ["x", "z", "rate"]
    assert prior.settings["best"]["x"] == pytest.approx(0.7, abs=0.15)
