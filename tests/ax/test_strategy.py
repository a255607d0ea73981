import pytest
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from ax.core.analysis_card import ErrorAnalysisCard

from botorch_metakel import meta_learn
from botorch_metakel.ax import save_client
from tests.ax.clients import advance, client_for, height


@pytest.mark.parametrize("acquisition", ["ucb", "default"])
def test_the_history_is_used_from_the_first_trial(adaptive, acquisition):
    client = client_for(adaptive, acquisition=acquisition)
    heights = [height(point) for point in advance(client, 4)]
    assert heights[0] > -0.1 and max(heights) > -0.01
    assert height(client.get_best_parameterization()[0]) > -0.02


def test_axs_analyses_run_without_an_error(adaptive):
    client = client_for(adaptive)
    advance(client, 5)
    cards = [leaf for card in client.compute_analyses(display=False) for leaf in card.flatten()]
    assert {"CrossValidationPlot", "SensitivityAnalysisPlot"} <= {card.name for card in cards}
    assert [card.subtitle for card in cards if isinstance(card, ErrorAnalysisCard)] == []


def test_several_objectives_need_the_default_acquisition(adaptive):
    def outcome(point):
        return {"y": height(point), "z": point["x0"]}

    with pytest.raises(ValueError, match="acquisition='default'"):
        client_for(adaptive, objective="y, -z").get_next_trials(1)


def test_the_default_acquisition_finds_a_front(adaptive):
    def outcome(point):
        return {"y": height(point), "z": point["x0"]}

    front = client_for({"y": adaptive}, objective="y, -z", acquisition="default")
    advance(front, 3, outcome)
    assert front.get_pareto_frontier(use_model_predictions=False)


def test_a_certified_prior(certified):
    client = client_for(certified, [RangeParameterConfig("x0", (2.5, 6), "float")])
    points = advance(client, 5, lambda point: {"y": (point["x0"] - 4) / 2})
    assert max(point["x0"] for point in points) == pytest.approx(6)
    assert points[-1]["x0"] > 5.9


@pytest.fixture(scope="module")
def asked_again():
    """A Client that was asked for a trial while the best point, a corner, was running."""
    X = torch.linspace(0, 1, 20, dtype=torch.float64)[:, None]
    prior = meta_learn([(X, s * X) for s in (1, 2, 3)])
    client = client_for(prior, [RangeParameterConfig("x0", (0, 1), "float")], acquisition="default")
    for x0 in (0.1, 0.3, 0.5):
        client.complete_trial(client.attach_trial({"x0": x0}), {"y": x0})
    client.attach_trial({"x0": 1.0})
    (point,) = client.get_next_trials(1).values()
    return client, point


def test_axs_own_acquisition_does_not_repeat_a_running_trial(asked_again):
    _, point = asked_again
    assert point["x0"] < 1


def test_the_model_still_predicts_after_a_repeat_was_refused(asked_again, tmp_path):
    client, _ = asked_again
    save_client(client, tmp_path / "client.json")
    for each in (client, Client.load_from_json_file(str(tmp_path / "client.json"))):
        assert each.predict([{"x0": 0.4}])[0]["y"][0] == pytest.approx(0.4, abs=0.02)
