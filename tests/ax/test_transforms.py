import math

import pandas as pd
import pytest
import torch
from ax.api.configs import RangeParameterConfig

from botorch_metakel import meta_learn, predict, suggest
from botorch_metakel.errors import MetaKeLWarning
from tests.ax.clients import client_for, height
from tests.families import bowl, bowl_tasks


def minimising_with_attached_trials(adaptive):
    prior = meta_learn([(X, -Y) for X, Y in bowl_tasks(10)], bounds=adaptive.bounds, maximize=False)
    client, rows = client_for(prior, objective="-y"), suggest(prior, q=5)
    rows.loc[4, "x0"] = 2.2  # outside the box
    rows["y"] = [-height(point) for point in rows.to_dict("records")]
    for point in rows.to_dict("records"):
        y = point.pop("y")
        client.complete_trial(client.attach_trial(point), {"y": y})
    return prior, client, rows


@pytest.mark.filterwarnings("ignore:.*out-of-design")
def test_a_minimising_search_goes_on_from_attached_trials(adaptive):
    _, client, _ = minimising_with_attached_trials(adaptive)
    assert height(*client.get_next_trials(1).values()) > -0.1


@pytest.mark.filterwarnings("ignore:.*out-of-design")
def test_warped_predictions_are_those_of_predict(adaptive):
    prior, client, rows = minimising_with_attached_trials(adaptive)
    with pytest.warns(MetaKeLWarning, match="unexplored"):
        expected = predict(prior, rows, rows[:4])["prediction"]
    found = client.predict(rows[["x0", "x1"]][:4].to_dict("records"))
    assert [p["y"][0] for p in found] == pytest.approx(expected.tolist())


def test_predictions_stay_within_the_limits():
    tasks = [(X, bowl(X).clamp_max(-0.2)) for X, _ in bowl_tasks(4)]
    grid = [{"x0": x0 / 5, "x1": float(x1)} for x0 in range(11) for x1 in range(10, 31, 2)]
    highest = []
    for limits in (None, (None, -0.2)):
        client = client_for(meta_learn(tasks, limits=limits))
        for point in grid[::17]:
            index = client.attach_trial(point)
            client.complete_trial(index, {"y": min(height(point), -0.2)})
        client.get_next_trials(1)
        highest.append(max(found["y"][0] for found in client.predict(grid)))
    assert highest[0] > -0.2 and highest[1] == -0.2


def test_predictions_after_two_close_results_are_those_of_predict(adaptive):
    points = [{"x0": 1.3, "x1": 16.0}, {"x0": 1.5, "x1": 16.1}, {"x0": 0.1, "x1": 28.0}]
    client = client_for(adaptive)
    for point in points[:2]:
        client.complete_trial(client.attach_trial(point), {"y": height(point)})
    rows = pd.DataFrame(points).assign(y=list(map(height, points)))
    found = client.predict(points[2:])[0]["y"][0]
    assert found == pytest.approx(predict(adaptive, rows[:2], rows[2:]).prediction.item())
    assert 0.3 < found / rows.y[2] < 3


def test_the_best_trial_on_a_log_scale_is_the_models_and_not_the_luckiest():
    rates = torch.logspace(-4, -1, 20, dtype=torch.float64)[:, None]
    tasks = [(rates, -((rates.log10() + 2.5 + s / 50) ** 2)) for s in range(6)]
    parameter = RangeParameterConfig("x0", (1e-4, 1e-1), "float", scaling="log")
    client = client_for(meta_learn(tasks, bounds=[[1e-4], [1e-1]]), [parameter])
    best, lucky = 0.0032, 0.02
    assert 10 ** math.log10(best) != best
    for rate in [best, *rates[1:-1:2, 0].tolist(), lucky]:
        result = (0.1, 1.0) if rate == lucky else (-((math.log10(rate) + 2.5) ** 2), 0.001)
        client.complete_trial(client.attach_trial({"x0": rate}), {"y": result})
    client.get_next_trials(1)
    assert client.get_best_parameterization()[0] == {"x0": best}
