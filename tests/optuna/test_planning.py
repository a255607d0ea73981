import math
from dataclasses import replace

import optuna
import pytest

from botorch_metakel import MetaPrior, Space, meta_learn
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import MetaSampler, read_studies
from botorch_metakel.space.noticing import Noticed
from tests.optuna import studies
from tests.optuna.networks import apart, loss, past, tune


def with_rule(prior, rule):
    return prior.over(Space.from_dicts(prior.space.to_dicts(), rules=[rule]))


def test_the_rest_of_an_enqueued_trial_suits_its_fixed_values():
    def ridge(trial, _=0):
        return (trial.suggest_float("a", 0, 1) - trial.suggest_float("b", 0, 1)) ** 2

    study = optuna.create_study(sampler=MetaSampler(meta_learn(read_studies(past(ridge))), 0))
    for b in (0.15, 0.85):
        study.enqueue_trial({"b": b})
    study.optimize(ridge, n_trials=2)
    assert [trial.params["a"] for trial in study.trials] == pytest.approx([0.15, 0.85], abs=0.15)


def test_running_pruned_and_failed_points_are_not_taken_again(tuned):
    study = optuna.create_study(sampler=MetaSampler(tuned, 0))
    trials = [study.ask() for _ in range(3)]
    for trial in trials:
        trial.suggest_float("lr", 1e-5, 1, log=True)  # the rest of each is only planned
    for trial in trials:
        loss(trial)
    study.tell(trials[0], state=optuna.trial.TrialState.PRUNED)
    study.tell(trials[1], state=optuna.trial.TrialState.FAIL)
    study.optimize(loss, n_trials=4, n_jobs=2)
    assert len(study.trials) == 7 and apart(study.trials)


@pytest.mark.parametrize("way", ["set_constraint", "constraints_func"])
def test_a_constraint_is_learned_and_kept_to(tuned, way):
    if not hasattr(optuna.Trial, way) and way == "set_constraint":
        pytest.skip("Optuna 4 has only constraints_func")

    def excess(trial):
        return [math.log10(trial.params["lr"]) + 3]

    def objective(trial):
        value = loss(trial)
        if way == "set_constraint":
            trial.set_constraint("slow", excess(trial)[0])
        return value

    sampler = MetaSampler(tuned, 0, constraints_func=excess if way == "constraints_func" else None)
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=12)
    assert sum(excess(trial)[0] < 0.05 for trial in study.trials[7:]) >= 4
    assert study.best_trial.params["lr"] <= 1e-3 and study.best_value < 0.45


@pytest.mark.usefixtures("rough_search")
def test_several_objectives_give_a_front():
    def both(trial, shift=0.0):
        x = trial.suggest_float("x", 0, 1)
        waste = (trial.suggest_float("z", 0, 1) - 0.3 - shift / 5) ** 2
        return x**0.5 - waste, x**2 + waste

    directions = {"directions": ["maximize", "minimize"]}
    histories = read_studies(past(both, **directions))
    assert [history.maximize for history in histories] == [True, False]
    study = tune(meta_learn(histories), both, 6, **directions)
    assert len(study.best_trials) >= 5 and abs(study.trials[0].params["z"] - 0.3) < 0.15


def test_the_rules_of_the_priors_space_are_obeyed(tuned):
    rule = "lr <= 0.001 or layers == 1"
    ruled = with_rule(tuned, rule)

    def obeys(prior):
        trials = tune(prior, loss, 6).trials
        return all(t.params["lr"] <= 0.001 * (1 + 1e-9) or t.params["layers"] == 1 for t in trials)

    assert not obeys(tuned)
    assert obeys(ruled)
    assert obeys(MetaPrior.from_space(ruled.space, maximize=False))


def test_a_rule_that_fixed_values_break_is_warned_of(tuned):
    prior = with_rule(tuned, "lr <= 0.001")
    study = optuna.create_study(sampler=MetaSampler(prior, 0))
    study.enqueue_trial({"lr": 0.5})
    with pytest.warns(MetaKeLWarning, match="that trial breaks the rules"):
        study.optimize(loss, n_trials=1)
    assert study.trials[0].params["lr"] == 0.5


def test_a_rule_that_the_study_cannot_state_is_warned_of(tuned):
    prior = with_rule(tuned, "lr <= 0.001")
    with pytest.warns(MetaKeLWarning, match="does not fit this one"):
        tune(prior, lambda trial: trial.suggest_int("layers", 1, 3), 2)


def test_once_all_points_are_tried_a_repeat_keeps_to_a_noticed_rule():
    def falling(trial, shift=0.0):
        return shift - trial.suggest_int("n", 1, 3)

    prior = replace(meta_learn(read_studies(past(falling))), noticed=[Noticed("n <= 2")])
    tried = [trial.params["n"] for trial in tune(prior, falling, 5).trials]
    assert sorted(tried[:2]) == [1, 2]
    assert tried[2] == 3  # The rule gives way before novelty does.
    assert max(tried[3:]) <= 2


def test_ranges_that_break_a_stated_rule_are_an_error():
    space = Space.from_dicts([{"name": "x", "type": "float", "bounds": [0, 1]}], rules=["x <= 0.3"])
    with pytest.raises(ValueError, match="ranges leave no point that obeys x <= 0.3"):
        studies.run(
            MetaSampler(MetaPrior.from_space(space)), lambda t: t.suggest_float("x", 0.5, 1), 1
        )


def test_a_penalty_is_a_failure_and_moves_no_later_trial():
    sampler = studies.sampler_after(studies.bowl)
    with pytest.warns(MetaKeLWarning, match="-999 counts as a failed trial"):
        found = studies.run(
            sampler, lambda t: studies.bowl(t) if t.number else 0 * studies.bowl(t) - 999, 3
        )
    failed = studies.run(sampler, lambda t: studies.bowl(t) + (0 if t.number else math.inf), 3)
    assert found.trials[-1].params == failed.trials[-1].params
