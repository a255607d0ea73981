import json

import pytest
import torch
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig, StorageConfig
from ax.core.analysis_card import ErrorAnalysisCard
from ax.storage.sqa_store.db import create_all_tables, get_engine, init_engine_and_session_factory

from botorch_metakel import meta_learn
from botorch_metakel.ax import refit, save_client
from botorch_metakel.ax.model import pack
from tests.ax.clients import advance, client_for, height
from tests.families import python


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


def test_the_best_trial_counts_the_newest_result_also_after_loading(adaptive, tmp_path):
    client = client_for(adaptive, constraints=["cost <= 0.8"])
    for x0 in [0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.5]:
        point = {"x0": x0, "x1": 16.0}
        client.complete_trial(client.attach_trial(point), {"y": height(point), "cost": x0})
    ((index, point),) = client.get_next_trials(1).items()
    client.complete_trial(index, {"y": height(point), "cost": 0.79})
    save_client(client, tmp_path / "ax.json")
    for own in (client, Client.load_from_json_file(str(tmp_path / "ax.json"))):
        assert own.get_best_parameterization()[2] == index


def test_a_saved_client_holds_its_prior_once(adaptive, tmp_path):
    client = client_for(adaptive)
    advance(client, 3)
    client.save_to_json_file(str(tmp_path / "ax.json"))
    assert (tmp_path / "ax.json").read_text().count(pack(adaptive)) == 1


def test_json_and_sqlite_resume_in_a_fresh_process(adaptive, tmp_path):
    url = f"sqlite:///{tmp_path / 'ax.db'}"
    init_engine_and_session_factory(url=url, force_init=True)
    create_all_tables(get_engine())
    client = client_for(adaptive, storage=StorageConfig(url=url))
    points = advance(client, 3)
    save_client(client, tmp_path / "ax.json")
    script = f"""
import json
from ax.api.client import Client
from ax.api.configs import StorageConfig
from botorch_metakel.ax import refit
found = []
storage = StorageConfig(url={url!r})
for client in Client.load_from_json_file("ax.json"), Client.load_from_database("new", storage):
    refit(client)
    found.append([*client.predict({points[:1]!r})[0]["y"], *client.get_next_trials(1)])
print(json.dumps(found))
"""
    refit(client)
    expected = pytest.approx([*client.predict(points[:1])[0]["y"], 3], rel=1e-4)
    assert json.loads(python("-c", script, cwd=tmp_path).splitlines()[-1]) == [expected] * 2
