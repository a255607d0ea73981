import numpy as np
import pandas as pd
import pytest

from botorch_metakel import meta_learn, read_tasks, status
from botorch_metakel.reporting.drift import drift
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.workflows.reader import TaskReader


def measured(x, rng):
    return pd.DataFrame({"x": x, "y": 10 * np.sin(3 * x) + rng.normal(0, 0.3, len(x))})


@pytest.fixture(scope="module")
def prior():
    rng = np.random.default_rng(0)
    return meta_learn(read_tasks([measured(rng.random(25), rng) for _ in range(5)]))


def campaign(seed):
    """Twelve results, of which every fourth is the reference."""
    rng = np.random.default_rng(seed)
    return measured(np.where(np.arange(12) % 4, rng.uniform(0.1, 0.9, 12), 0.5), rng)


@pytest.mark.parametrize("change", [np.arange(12) * -0.6, np.repeat([0, 5], 6)])
def test_status_names_the_rows_of_a_reference_that_moves(prior, change):
    results = campaign(1)
    text = str(status(prior, results.assign(y=results.y + change)))
    assert "in row 4" in text and "has shifted or drifts" in text
    assert "still fits" not in text


def test_noise_alone_is_rarely_taken_for_a_drift(prior):
    trials = (TaskReader(prior).trials(campaign(seed)) for seed in range(60))
    assert sum(bool(drift(Campaign(prior, own).responses[0])) for own in trials) <= 1


def test_replicates_side_by_side_say_nothing_about_time(prior):
    results = pd.DataFrame({"x": [0.1, 0.5, 0.5, 0.5], "y": [3, 4, 10, 16]})
    assert "drifts" not in str(status(prior, results))
