"""Past studies as a history, and the sampler in a user's hands."""

import math
import pickle
import subprocess
import sys
import warnings
from itertools import combinations

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from botorch_metakel import MetaPrior, Space, meta_learn
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import MetaSampler, internals, read_studies

optuna.logging.set_verbosity(optuna.logging.ERROR)
pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


def loss(trial, shift=0.0):
    """Least, at zero, with two layers of which the second is wide, no norm, and lr near 0.01."""
    total = (math.log10(trial.suggest_float("lr", 1e-5, 1, log=True)) + 2 - shift) ** 2 / 4
    total += 0.5 * (trial.suggest_categorical("norm", ["batch", None]) is not None)
    layers = trial.suggest_int("layers", 1, 3)
    units = [trial.suggest_int(f"units_{i}", 8, 64, step=8) for i in range(layers)]
    return total + 0.3 * abs(layers - 2) + (0.3 if layers < 2 else 0.3 * (64 - units[1]) / 56)


def past(objective=loss, count=4, trials=30, **options):
    studies = []
    for s in range(count):
        sampler = optuna.samplers.RandomSampler(s)
        studies.append(optuna.create_study(study_name=f"s{s}", sampler=sampler, **options))
        studies[-1].optimize(lambda trial, s=s: objective(trial, s / 10 - 0.15), n_trials=trials)
    return studies


@pytest.fixture(scope="module")
def tuned():
    return meta_learn(read_studies(past()))


def run(prior, objective, trials, seed=0, **options):
    study = optuna.create_study(sampler=MetaSampler(prior, seed), **options)
    study.optimize(objective, n_trials=trials)
    return study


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
    found = read_studies(study).pruned_quantiles(0)
    assert found.tolist() == pytest.approx([0.2, 0.3, 0.5, 0.0, 0.25, 0.25])


def test_pruned_failed_and_running_trials():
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
    tasks = read_studies(study)
    assert tasks[0][1][:, 0].tolist() == [1, 2] and sum(tasks.skipped.values()) == 5
    assert tasks.bad[0][:, 0].tolist() == [trials[i].params["x"] for i in (2, 3, 4)]
    assert len(read_studies(study, count_as_bad=["pruned"]).bad[0]) == 1


def test_studies_that_differ_in_space_and_direction():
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


def test_a_storage_is_read_and_never_written(tmp_path):
    folder = tmp_path / "50% a#b"
    folder.mkdir()
    past(count=3, trials=4, storage=f"sqlite:///{tmp_path / 'past.db'}")
    path = (tmp_path / "past.db").rename(folder / "past.db")
    journal = folder / "past.log"
    past(
        count=1, trials=4, storage=optuna.storages.JournalStorage(JournalFileBackend(str(journal)))
    )
    (folder / "empty.db").write_bytes(b"")
    (folder / "notes.txt").write_text("not a storage\nat all\n")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert read_studies(path).names == ["s0", "s1", "s2"] and len(read_studies(journal)) == 1
    assert read_studies(f"sqlite:///{path}", ["s2", "s0"]).names == ["s2", "s0"]
    with pytest.raises(ValueError, match="no study 's9'.*s0, s1, s2"):
        read_studies(path, "s9")
    with pytest.raises(FileNotFoundError, match="no file"):
        read_studies(f"sqlite:///{folder / 'typo.db'}")
    for source in (f"sqlite:///{folder / 'empty.db'}", folder / "notes.txt"):
        with pytest.raises(ValueError, match="not a storage"):
            read_studies(source)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_the_history_is_used_from_the_first_trial_and_a_seed_repeats_a_resumed_run(tuned, tmp_path):
    whole = run(tuned, loss, 5)
    assert whole.trials[0].value < 0.3 and whole.best_value < 0.05
    url = f"sqlite:///{tmp_path / 'new.db'}"
    first = run(tuned, loss, 2, storage=url, study_name="new")
    sampler = pickle.loads(pickle.dumps(first.sampler))
    resumed = optuna.load_study(study_name="new", storage=url, sampler=sampler)
    resumed.optimize(loss, n_trials=3)
    assert [trial.params for trial in resumed.trials] == [trial.params for trial in whole.trials]


def test_an_objective_may_add_drop_and_change_parameters(tuned, caplog):
    def changed(trial):
        total = (trial.suggest_float("momentum", 0, 1) - 0.8) ** 2
        norm = trial.suggest_categorical("norm", ["layer", None, "batch"])
        total += (trial.suggest_float("lr", 0, 0.2) - 0.01) ** 2 * 30  # no longer on a log scale
        return total + (norm is not None) + abs(trial.suggest_categorical("units_1", [8, 50]) - 50)

    study = run(tuned, changed, 12)
    assert study.trials[0].params["units_1"] == 50 and study.best_value < 0.02
    run(tuned, loss, 3)
    assert len(caplog.messages) == 3
    for change in (
        "momentum is new",
        "norm has the new labels layer",
        "unexplored where it is new: lr",
    ):
        assert change in caplog.text


def test_a_study_with_no_parameter_in_common_with_the_others_is_named():
    stray = optuna.create_study(study_name="stray")
    stray.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)
    with pytest.warns(MetaKeLWarning, match="few parameters in common.*s0, s1; stray.*studies="):
        assert "stray" in repr(read_studies([*past(count=2, trials=5), stray]))


def test_a_range_that_depends_on_another_parameter(tuned):
    def nested(trial):
        low = trial.suggest_float("low", 0.02, 0.2)
        return trial.suggest_float("lr", low, 1, log=True)

    assert all(t.params["low"] <= t.params["lr"] < 0.5 for t in run(tuned, nested, 4).trials[:2])


def test_the_rest_of_an_enqueued_trial_suits_its_fixed_values():
    def ridge(trial, _=0):
        return (trial.suggest_float("a", 0, 1) - trial.suggest_float("b", 0, 1)) ** 2

    study = optuna.create_study(sampler=MetaSampler(meta_learn(read_studies(past(ridge))), 0))
    for b in (0.15, 0.85):
        study.enqueue_trial({"b": b})
    study.optimize(ridge, n_trials=2)
    assert [trial.params["a"] for trial in study.trials] == pytest.approx([0.15, 0.85], abs=0.15)


def apart(trials):
    def same(a, b):
        close = abs(math.log(a["lr"] / b["lr"])) < 0.1
        return close and {**a, "lr": 0} == {**b, "lr": 0}

    return not any(same(a.params, b.params) for a, b in combinations(trials, 2))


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


def test_two_samplers_that_plan_at_once_end_up_apart(tuned, monkeypatch):
    storage = optuna.storages.InMemoryStorage()
    one = optuna.create_study(storage=storage, sampler=MetaSampler(tuned, 0))
    two = optuna.load_study(study_name=None, storage=storage, sampler=MetaSampler(tuned, 0))
    save = internals.save_plan

    def overtaken(*arguments):
        monkeypatch.undo()
        loss(two.ask())
        save(*arguments)

    monkeypatch.setattr(internals, "save_plan", overtaken)
    loss(one.ask())
    assert len(one.trials) == 2 and apart(one.trials)


def test_processes_on_one_storage_take_different_points(tuned, tmp_path):
    url = f"sqlite:///{tmp_path / 'shared.db'}"
    study = optuna.create_study(storage=url, study_name="shared")
    tuned.save(tmp_path / "prior.json")
    script = f"""
import optuna
from botorch_metakel import MetaPrior
from botorch_metakel.optuna import MetaSampler
from tests.test_optuna import loss
sampler = MetaSampler(MetaPrior.load({str(tmp_path / "prior.json")!r}), seed=0)
study = optuna.load_study(study_name="shared", storage={url!r}, sampler=sampler)
print(flush=True)
input()
for _ in range(3):
    loss(study.ask())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    assert [worker.communicate()[0] for worker in workers] == [b"", b""]
    assert len(study.trials) == 6 and apart(study.trials)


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


def test_several_objectives():
    def both(trial, shift=0.0):
        x = trial.suggest_float("x", 0, 1)
        waste = (trial.suggest_float("z", 0, 1) - 0.3 - shift / 5) ** 2
        return x**0.5 - waste, x**2 + waste

    directions = {"directions": ["maximize", "minimize"]}
    histories = read_studies(past(both, **directions))
    assert [history.maximize for history in histories] == [True, False]
    study = run(meta_learn(histories), both, 6, **directions)
    assert len(study.best_trials) >= 5 and abs(study.trials[0].params["z"] - 0.3) < 0.15


def said(prior, objective, trials, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        study = run(prior, objective, trials, **options)
    return study, [str(w.message) for w in caught if issubclass(w.category, MetaKeLWarning)]


def test_where_the_prior_does_not_apply_the_search_is_cold_and_says_so_once(tuned):
    study, messages = said(tuned, lambda trial: (trial.suggest_float("other", 0, 1) - 0.6) ** 2, 10)
    assert len(messages) == 1 and "cold" in messages[0] and study.best_value < 1e-3


def test_an_opposite_direction_is_reported_once_and_good_settings_stay_good(tuned):
    study, messages = said(tuned, lambda trial: -loss(trial), 4, direction="maximize")
    assert len(messages) == 1 and "direction" in messages[0] and study.best_value > -0.1


def test_a_small_space_is_repeated_once_it_is_used_up_and_hyperband_is_no_obstacle(tuned):
    def small(trial):
        return float(trial.suggest_categorical("norm", [None, "batch"]) is not None)

    study = run(tuned, small, 4, pruner=optuna.pruners.HyperbandPruner(1, 9))
    assert [trial.value for trial in study.trials[:3]] == [0, 1, 0]


def test_a_long_plan_survives_being_replaced_by_a_short_one():
    study = optuna.create_study()
    study.ask()
    for plan in ({f"name {i}": i for i in range(300)}, {"a": None}):
        internals.save_plan(study, study.trials[0], plan)
        assert internals.plan_of(study.trials[0]) == plan


def with_rule(prior, rule):
    return prior.over(Space.from_dicts(prior.space.to_dicts(), rules=[rule]))


def test_the_rules_of_the_priors_space_are_obeyed(tuned):
    rule = "lr <= 0.001 or layers == 1"
    ruled = with_rule(tuned, rule)

    def obeys(prior):
        trials = run(prior, loss, 6).trials
        return all(t.params["lr"] <= 0.001 * (1 + 1e-9) or t.params["layers"] == 1 for t in trials)

    assert not obeys(tuned)
    assert obeys(ruled)
    assert obeys(MetaPrior.from_space(ruled.space, maximize=False))


def test_a_rule_that_cannot_be_kept_is_warned_of(tuned):
    prior = with_rule(tuned, "lr <= 0.001")
    study = optuna.create_study(sampler=MetaSampler(prior, 0))
    study.enqueue_trial({"lr": 0.5})
    with pytest.warns(MetaKeLWarning, match="that trial may break them"):
        study.optimize(loss, n_trials=1)
    assert study.trials[0].params["lr"] == 0.5
    with pytest.warns(MetaKeLWarning, match="does not fit this one"):
        run(prior, lambda trial: trial.suggest_int("layers", 1, 3), 2)
