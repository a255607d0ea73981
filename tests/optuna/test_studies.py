import math

import optuna
import pytest

from botorch_metakel import Space, meta_learn
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import read_studies
from botorch_metakel.trials.states import FAILED
from tests.optuna.networks import past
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
    assert read_studies(study).trials(0).points(FAILED).tolist() == [[0.9, 0.5]]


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


def test_the_space_and_direction_come_from_the_studies():
    tasks = read_studies(past(direction="maximize"))
    assert tasks.maximize and not tasks.inferred and not any(tasks.unknown)
    assert str(tasks.space).splitlines() == [
        "lr: float in [1e-05, 1], log",
        "norm: one of batch, None",
        "layers: int in [1, 3]",
        "units_0: int in [8, 64], in steps of 8",
        "units_1: int in [8, 64], in steps of 8, when layers is 2 or 3",
        "units_2: int in [8, 64], in steps of 8, when layers is 3",
    ]


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_pruned_trial_is_ranked_among_the_finished_ones_at_its_last_step(direction, sign):
    study = optuna.create_study(direction=direction)
    finished = [[value, 10 + value] for value in range(1, 6)]
    pruned = [[1.5], [0, 12], [99], [float("nan")], [], [0, 0, 0]]
    for curve in finished + pruned:
        trial = study.ask()
        trial.suggest_float("x", 0, 1)
        for step, value in enumerate(curve):
            trial.report(sign * value, step)
        if curve in finished:
            study.tell(trial, sign * curve[-1])
        else:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    found = read_studies(study).pruned[0]
    assert found.tolist() == pytest.approx([0.2, 0.3, 0.5, 0.0, 0.25, 0.25])


def study_in_every_state():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    trials = [study.ask() for _ in range(7)]
    for trial in trials:
        trial.suggest_float("x", 0, 1)
        trial.report(-100.0, 0)  # a pruned trial's value, which is no result
        if trial.number != 5:
            trial.suggest_float("z", 0, 1)
    for trial, value in zip(trials, [1, 2, math.inf], strict=False):
        study.tell(trial, value)
    for trial, state in zip(trials[3:], ["PRUNED", "FAIL", "FAIL"], strict=False):
        study.tell(trial, state=optuna.trial.TrialState[state])
    return study, trials


def test_only_complete_trials_are_results():
    study, _ = study_in_every_state()
    tasks = read_studies(study)
    assert tasks[0][1][:, 0].tolist() == [1, 2] and sum(tasks.skipped.values()) == 5


def test_pruned_and_failed_trials_mark_bad_points():
    study, trials = study_in_every_state()
    tasks = read_studies(study)
    assert tasks.bad[0][:, 0].tolist() == [trials[i].params["x"] for i in (2, 3, 4)]
    assert len(read_studies(study, count_as_bad=["pruned"]).bad[0]) == 1


def test_studies_that_differ_are_read_as_one_history():
    def newer(trial):
        x = trial.suggest_float("x", 0, 4)
        return -x - trial.suggest_int("n", 1, 9) - len(trial.suggest_categorical("c", ["b", "cc"]))

    def older(trial, _):
        return trial.suggest_int("x", -1, 2) + len(trial.suggest_categorical("c", ["aaa", "b"]))

    turned = optuna.create_study(study_name="turned", direction="maximize")
    turned.optimize(newer, n_trials=6)
    with pytest.warns(MetaKeLWarning, match="negated in turned"):
        tasks = read_studies([*past(older, 2, 6), turned, optuna.create_study(study_name="empty")])
    assert str(tasks.space).splitlines()[:2] == ["x: float in [-1, 4]", "c: one of aaa, b, cc"]
    assert tasks.unknown == [["n"], ["n"], []] and not tasks.maximize
    assert tasks[2][1][:, 0].tolist() == [-trial.value for trial in turned.trials]
    assert "complete trial: empty" in repr(tasks)


def test_a_study_with_no_parameter_in_common_with_the_others_is_named():
    stray = optuna.create_study(study_name="stray")
    stray.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)
    with pytest.warns(MetaKeLWarning, match="few parameters in common.*s0, s1; stray.*studies="):
        assert "stray" in repr(read_studies([*past(count=2, trials=5), stray]))
