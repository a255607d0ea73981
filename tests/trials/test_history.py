"""The same trials give the same prior, whichever way they come in."""

import pytest
import torch
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from torch.testing import assert_close

from botorch_metakel import MetaPrior, meta_learn, read_tasks
from botorch_metakel.ax import read_experiments, save_client
from botorch_metakel.cli import main
from botorch_metakel.optuna import read_studies
from tests.optuna.studies import study_of

PARAMETERS = [
    ChoiceParameterConfig("kind", ["a", "b"], "str", is_ordered=False),
    RangeParameterConfig("rate", (1e-4, 1), "float", scaling="log"),
    RangeParameterConfig("x", (0, 1), "float"),
]


def objective(trial):
    kind = trial.suggest_categorical("kind", ["a", "b"])
    rate = trial.suggest_float("rate", 1e-4, 1, log=True)
    x = trial.suggest_float("x", 0, 1)
    return float("nan") if x > 0.8 else (kind == "a") + rate**0.3 + (x - 0.4) ** 2


def client_like(study):
    client = Client()
    client.configure_experiment(PARAMETERS, name=study.study_name)
    client.configure_optimization("-value")
    for trial in study.trials:
        index = client.attach_trial(trial.params)
        if trial.value is None:
            client.mark_trial_failed(index)
        else:
            client.complete_trial(index, {"value": trial.value})
    return client


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("runs") / "past.db"


@pytest.fixture(scope="module")
def studies(storage):
    return [study_of(objective, f"s{s}", seed=s, storage=f"sqlite:///{storage}") for s in range(3)]


@pytest.fixture(scope="module")
def clients(studies):
    return list(map(client_like, studies))


@pytest.fixture(scope="module")
def expected(studies):
    return meta_learn(read_studies(studies))


def assert_same(prior, expected):
    assert (prior.space, prior.maximize) == (expected.space, expected.maximize)
    assert_close(prior.eta, expected.eta)
    assert_close(prior.mean_weights, expected.mean_weights)
    assert_close(prior.failures.weights, expected.failures.weights)


def frames(studies):
    return {study.study_name: study.trials_dataframe() for study in studies}


def test_dataframes_give_the_studies_prior(studies, expected):
    tasks = read_tasks(frames(studies), space=expected.space, maximize=False)
    assert_same(meta_learn(tasks), expected)


def test_clients_give_the_studies_prior(clients, expected):
    assert_same(meta_learn(read_experiments(clients)), expected)


def test_listed_numbers_get_the_same_scale_from_a_study_and_its_dataframe():
    study = study_of(lambda t: t.suggest_categorical("rate", [1e-4, 1e-3, 1e-2, 0.1]), trials=30)
    assert read_studies(study).space["rate"].log
    assert read_tasks(study.trials_dataframe(), maximize=False).space["rate"].log


def test_the_command_reads_a_database(storage, expected, tmp_path):
    assert main(["learn", str(storage), "--studies", "s*", "-o", str(tmp_path / "p.json")]) == 0
    assert_same(MetaPrior.load(tmp_path / "p.json"), expected)


def test_the_command_reads_saved_clients(clients, expected, tmp_path):
    paths = [str(tmp_path / f"{s}.json") for s in range(3)]
    for client, path in zip(clients, paths, strict=True):
        save_client(client, path)
    assert main(["learn", *paths, "-o", str(tmp_path / "p.json")]) == 0
    assert_same(MetaPrior.load(tmp_path / "p.json"), expected)


def test_a_backtest_takes_a_url(storage, studies, capsys):
    assert main(["backtest", f"sqlite:///{storage}", "--budget", "3", "--held-out", "2"]) == 0
    assert "with history" in capsys.readouterr().out


def test_a_direction_that_contradicts_the_studies_is_refused(storage, studies, tmp_path, capsys):
    assert main(["learn", str(storage), "--maximize", "loss", "-o", str(tmp_path / "p.json")]) == 1
    assert "studies minimize" in capsys.readouterr().err


def test_the_history_keeps_the_trials_order(studies):
    values = [trial.value for trial in studies[0].trials if trial.value is not None]
    assert_close(read_studies(studies)[0][1][:, 0], torch.tensor(values, dtype=torch.float64))
