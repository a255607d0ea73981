import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from ax.service.ax_client import AxClient, ObjectiveProperties

from botorch_metakel.ax import read_experiments
from botorch_metakel.trials.states import PRUNED
from tests.ax.clients import PARAMETERS, advance, client_for, height
from tests.families import mixed_rows, score

SQUARE = [
    RangeParameterConfig("a", (0, 1), "float", step_size=0.25),
    RangeParameterConfig("b", (0, 1), "float"),
]


def past(parameters=SQUARE, constraints=None, objective="y"):
    client = Client()
    client.configure_experiment(parameters, constraints)
    client.configure_optimization(objective)
    for a, b in [(0.25, 0.5), (0.5, 0.1)]:
        client.complete_trial(client.attach_trial({"a": a, "b": b}), {"y": a + b, "z": a - b})
    return client


def test_a_step_is_kept():
    assert read_experiments(past()).space["a"].step == 0.25


def test_a_parameter_constraint_becomes_a_rule():
    plain = [RangeParameterConfig(name, (0, 1), "float") for name in "ab"]
    space = read_experiments(past(plain, ["a + 2 * b <= 1.5"])).space
    assert list(space.rules) == ["1.0 * 'a' + 2.0 * 'b' <= 1.5"]


def test_two_objectives_are_offered_as_a_list():
    client = past(objective="y, -z")
    with pytest.raises(ValueError, match=r"objective=\['y', 'z'\]"):
        read_experiments(client)
    assert [own.maximize for own in read_experiments(client, objective=["y", "z"])] == [True, False]


def test_partial_data_is_no_result_in_a_history():
    client = past()
    for b in (0.2, 0.3):
        index = client.attach_trial({"a": 0.0, "b": b})
        client.attach_data(index, {"y": -50.0}, progression=1)
    client.mark_trial_early_stopped(index)
    tasks = read_experiments(client)
    assert tasks[0][1][:, 0].tolist() == [0.75, 0.6]
    assert tasks.trials(0).points(PRUNED).tolist() == [[0.0, 0.3]]


def test_partial_data_moves_no_prediction(adaptive):
    client = client_for(adaptive)
    advance(client, 3)
    best = {"x0": 1.4, "x1": 16.0}
    client.attach_data(client.attach_trial(best), {"y": -5.0}, progression=1)
    assert client.predict([best])[0]["y"][0] == pytest.approx(height(best), abs=0.05)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_old_style_client_is_read(tmp_path):
    old = AxClient(verbose_logging=False)
    old.create_experiment(
        [{"name": "x", "type": "range", "bounds": [0.0, 1.0]}],
        objectives={"loss": ObjectiveProperties(minimize=True)},
    )
    for x in (0.2, 0.7):
        old.complete_trial(old.attach_trial({"x": x})[1], 2 * x)
    old.save_to_json_file(str(tmp_path / "old.json"))
    for source in (old, [old], tmp_path / "old.json"):
        tasks = read_experiments(source)
        assert (tasks.objective, tasks.maximize, tasks[0][1][:, 0].tolist()) == (
            "loss",
            False,
            [0.4, 1.4],
        )


def test_past_clients_files_and_summaries_become_tasks(tmp_path):
    clients = []
    parameters = [p for name, p in PARAMETERS.items() if name not in ("kernel", "depth")]
    parameters += [
        ChoiceParameterConfig(
            "kernel", ["rbf", "linear", "poly"], "str", False, {"poly": ["degree"]}
        )
    ]
    rows = mixed_rows(40).query("0.1 < C < 50 and (degree.isna() or degree < 6)").head(6)
    for _ in range(3):
        clients.append(client := Client())
        client.configure_experiment(parameters, name="old")
        client.configure_optimization("-loss")
        for row, value in zip(
            rows.drop(columns="depth").to_dict("records"), score(rows), strict=True
        ):
            index = client.attach_trial(
                {"site": "here", **{k: v for k, v in row.items() if pd.notna(v)}}
            )
            client.complete_trial(index, {"loss": -value, "seconds": 3.0 * index})
    client.mark_trial_failed(client.attach_trial({"site": "here", "kernel": "rbf", "C": 1.0}))
    clients[1].save_to_json_file(str(tmp_path / "old.json"))
    tasks = read_experiments([clients[0], tmp_path / "old.json", client.summarize()])
    assert (tasks.objective, tasks.maximize, len(tasks)) == ("loss", False, 3)
    assert tasks.skipped == {"failed": 1}
    assert str(tasks.space).splitlines() == [
        "C: float in [0.1, 50], log",
        "degree: int in [2, 5], when kernel is poly",
        "kernel: one of rbf, linear, poly",
    ]
    assert all(Y[:, 0].tolist() == pytest.approx(-score(rows)) for _, Y in tasks)


def test_a_summary_alone_needs_its_objective(adaptive):
    client = client_for(adaptive)
    advance(client, 1)
    with pytest.raises(ValueError, match="Pass objective= and maximize="):
        read_experiments([client.summarize()])


def test_past_broken_constraints_are_read(adaptive):
    client = client_for(adaptive, constraints=["cost <= 1"])
    for x0, sem in [(0.5, 0.1), (1.5, 0.3), (0.8, 0.0)]:
        index = client.attach_trial({"x0": x0, "x1": 20.0})
        client.complete_trial(index, {"y": (x0, sem), "cost": x0})
    tasks = read_experiments(client)
    assert tasks.feasible[0].tolist() == [True, False, True]


def test_past_standard_errors_are_read(adaptive):
    client = client_for(adaptive, constraints=["cost <= 1"])
    for x0, sem in [(0.5, 0.1), (1.5, 0.3), (0.8, 0.0)]:
        index = client.attach_trial({"x0": x0, "x1": 20.0})
        client.complete_trial(index, {"y": (x0, sem), "cost": x0})
    tasks = read_experiments(client)
    assert tasks.sems[0].nan_to_num(0).tolist() == [0.1, 0.3, 0]


def test_a_folder_stands_for_its_saved_clients(tmp_path):
    for seed in range(2):
        client = Client(random_seed=seed)
        client.configure_experiment([RangeParameterConfig("x", (0, 1), "float")])
        client.configure_optimization("y")
        for x in (0.1, 0.5, 0.8):
            client.complete_trial(client.attach_trial({"x": x}), {"y": x + seed})
        client.save_to_json_file(str(tmp_path / f"{seed}.json"))
    assert [Y.max().item() for _, Y in read_experiments(tmp_path)] == [0.8, 1.8]
