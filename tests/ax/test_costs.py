from dataclasses import replace

import pytest
from ax.api.configs import RangeParameterConfig
from ax.exceptions.core import SearchSpaceExhausted

from botorch_metakel.ax import read_experiments
from tests.ax.clients import advance, client_for

SQUARE = [RangeParameterConfig(name, (0, 1), "float") for name in ("x", "size")]


def outcome(point):
    return {"y": 0.05 * point["size"] - (point["x"] - 0.6) ** 2, "seconds": 100 ** point["size"]}


def spent(points):
    return sum(outcome(point)["seconds"] for point in points)


@pytest.mark.filterwarnings("ignore::botorch.exceptions.InputDataWarning")
def test_the_strategy_spends_less_with_costs(priced):
    blind = advance(client_for(replace(priced, costs=None), SQUARE), 4, outcome)
    assert spent(advance(client_for(priced, SQUARE), 4, outcome)) < spent(blind) / 2


def test_the_strategy_stays_within_its_budget(priced):
    client = client_for(priced, SQUARE, budget=12)
    points = []
    with pytest.raises(SearchSpaceExhausted, match="budget"):
        while spent(points) < 20:
            points += advance(client, 1, outcome)
    assert 9 < spent(points) <= 12.3


def test_past_costs_come_from_a_metric_or_the_clock(priced):
    client = client_for(priced, SQUARE)
    points = advance(client, 2, outcome)
    assert read_experiments(client, cost="seconds").trials(0).paid.costs.sum() == pytest.approx(
        spent(points)
    )
    assert len(read_experiments(client, cost="duration").trials(0).paid.costs) == 2


def test_a_pending_point_is_paid_for_once_however_many_metrics_there_are(priced):
    batches = []
    for tracked in ([], ["seconds", "memory"]):
        client = client_for(priced, SQUARE, budget=8)
        client.configure_tracking_metrics(tracked)
        batches.append(client.get_next_trials(2))
    assert batches[0] == batches[1]


def test_a_batch_that_does_not_fit_names_the_size_that_does(priced):
    client = client_for(priced, SQUARE, budget=3)
    with pytest.raises(SearchSpaceExhausted, match="Only [123] more"):
        client.get_next_trials(6)
