import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

from botorch_metakel.ax import read_experiments
from tests.test_ax import advance, client_for, height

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


@pytest.mark.filterwarnings("ignore:Left out of the results")
def test_partial_data_is_no_result_in_a_history():
    client = past()
    for b in (0.2, 0.3):
        index = client.attach_trial({"a": 0.0, "b": b})
        client.attach_data(index, {"y": -50.0}, progression=1)
    client.mark_trial_early_stopped(index)
    tasks = read_experiments(client)
    assert tasks[0][1][:, 0].tolist() == [0.75, 0.6]
    assert tasks.pruned_trials(0).points.tolist() == [[0.0, 0.3]]


def test_partial_data_moves_no_prediction(adaptive):
    client = client_for(adaptive)
    advance(client, 3)
    best = {"x0": 1.4, "x1": 16.0}
    client.attach_data(client.attach_trial(best), {"y": -5.0}, progression=1)
    assert client.predict([best])[0]["y"][0] == pytest.approx(height(best), abs=0.05)
