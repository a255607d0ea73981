import pytest
import torch
from ax.adapter.cross_validation import cross_validate

from tests.ax.clients import client_for, height


def test_cross_validation_really_leaves_each_trial_out(adaptive):
    client = client_for(adaptive)
    rows = adaptive.space.decode(adaptive.space.sample(12)).to_dict("records")
    for point in rows:
        client.complete_trial(client.attach_trial(point), {"y": torch.randn(()).item()})
    client.get_next_trials(1)
    adapter = client._generation_strategy.adapter
    quick, refitted = (
        sorted(
            (r.observed.data.means[0], r.predicted.means[0], r.predicted.covariance[0, 0])
            for r in cross_validate(adapter, **how)
        )
        for how in ({}, {"test_selector": lambda _: True})
    )
    quick, refitted = torch.tensor([quick, refitted])
    torch.testing.assert_close(quick[:, :2], refitted[:, :2])
    # The short cut widens every fold as it does the whole.
    torch.testing.assert_close(quick[:, 2].sqrt(), refitted[:, 2].sqrt(), rtol=0.15, atol=0)


@pytest.mark.parametrize("feasible", range(4))
@pytest.mark.usefixtures("rough_search")
def test_the_best_trial_is_feasible_even_if_it_is_the_worst(adaptive, feasible):
    client = client_for(adaptive, constraints=["cost <= 0.8"])
    places = [0.81, 1.0, 1.2, 1.3, 1.4, 1.5]
    places.insert(feasible, 0.1 + feasible / 10)
    for x0 in places:
        point = {"x0": x0, "x1": 16.0}
        client.complete_trial(client.attach_trial(point), {"y": height(point), "cost": x0})
    client.get_next_trials(1)
    assert client.get_best_parameterization()[2] == feasible
