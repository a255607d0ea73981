import pickle
import subprocess
import sys
import warnings

import optuna
import pytest

from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import MetaSampler, internals
from tests.optuna.networks import apart, loss, tune

optuna.logging.set_verbosity(optuna.logging.ERROR)


def said(prior, objective, trials, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        study = tune(prior, objective, trials, **options)
    return study, [str(w.message) for w in caught if issubclass(w.category, MetaKeLWarning)]


def test_the_history_is_used_from_the_first_trial(tuned):
    whole = tune(tuned, loss, 5)
    assert whole.trials[0].value < 0.3 and whole.best_value < 0.05


def test_a_seed_repeats_a_resumed_run(tuned, tmp_path):
    whole = tune(tuned, loss, 5)
    url = f"sqlite:///{tmp_path / 'new.db'}"
    first = tune(tuned, loss, 2, storage=url, study_name="new")
    sampler = pickle.loads(pickle.dumps(first.sampler))
    resumed = optuna.load_study(study_name="new", storage=url, sampler=sampler)
    resumed.optimize(loss, n_trials=3)
    assert [trial.params for trial in resumed.trials] == [trial.params for trial in whole.trials]


@pytest.mark.usefixtures("rough_search")
def test_an_objective_may_add_drop_and_change_parameters(tuned, caplog):
    def changed(trial):
        total = (trial.suggest_float("momentum", 0, 1) - 0.8) ** 2
        norm = trial.suggest_categorical("norm", ["layer", None, "batch"])
        total += (trial.suggest_float("lr", 0, 0.2) - 0.01) ** 2 * 30  # no longer on a log scale
        return total + (norm is not None) + abs(trial.suggest_categorical("units_1", [8, 50]) - 50)

    study = tune(tuned, changed, 12)
    assert study.trials[0].params["units_1"] == 50 and study.best_value < 0.02
    tune(tuned, loss, 3)
    assert len(caplog.messages) == 3
    for change in (
        "momentum is new",
        "norm has the new labels layer",
        "unexplored where it is new: lr",
    ):
        assert change in caplog.text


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
from tests.optuna.networks import loss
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


def test_where_the_prior_does_not_apply_the_search_is_cold_and_says_so_once(tuned):
    study, messages = said(tuned, lambda trial: (trial.suggest_float("other", 0, 1) - 0.6) ** 2, 10)
    assert len(messages) == 1 and "cold" in messages[0] and study.best_value < 1e-3


def test_an_opposite_direction_keeps_good_settings_good(tuned):
    study, messages = said(tuned, lambda trial: -loss(trial), 4, direction="maximize")
    assert not messages and study.best_value > -0.1


def test_a_small_space_is_repeated_once_it_is_used_up_and_hyperband_is_no_obstacle(tuned):
    def small(trial):
        return float(trial.suggest_categorical("norm", [None, "batch"]) is not None)

    study = tune(tuned, small, 4, pruner=optuna.pruners.HyperbandPruner(1, 9))
    assert [trial.value for trial in study.trials[:3]] == [0, 1, 0]
