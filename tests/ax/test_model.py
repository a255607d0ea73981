import torch
from ax.adapter.cross_validation import cross_validate

from tests.ax.clients import client_for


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
