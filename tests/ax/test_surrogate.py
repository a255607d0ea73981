import pytest

from tests.ax.clients import client_for, height


@pytest.mark.parametrize("feasible", range(4))
def test_the_best_trial_is_feasible_even_if_it_is_the_worst(adaptive, feasible):
    client = client_for(adaptive, constraints=["cost <= 0.8"])
    places = [0.81, 1.0, 1.2, 1.3, 1.4, 1.5]
    places.insert(feasible, 0.1 + feasible / 10)
    for x0 in places:
        point = {"x0": x0, "x1": 16.0}
        client.complete_trial(client.attach_trial(point), {"y": height(point), "cost": x0})
    client.get_next_trials(1)
    assert client.get_best_parameterization()[2] == feasible
