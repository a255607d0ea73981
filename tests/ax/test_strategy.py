import pytest
from ax.api.configs import RangeParameterConfig
from ax.core.analysis_card import ErrorAnalysisCard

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
