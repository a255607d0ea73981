import numpy as np
import pandas as pd
import pytest

from botorch_metakel import Space, meta_learn, read_tasks, status, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.notes import collected
from botorch_metakel.search.campaign import Campaign
from botorch_metakel.workflows.reader import TaskReader
from botorch_metakel.workflows.surprises import drift


def table(count, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.random((count, 2)), columns=["a", "b"])
    y = (90 - 60 * (rows.a - 0.6) ** 2 - 40 * rows.b) * rng.normal(1, 0.05)
    return rows.assign(y=y + rng.normal(size=count), se=1.0)


@pytest.fixture(scope="module")
def prior():
    space = Space.from_dicts([{"name": name, "type": "float", "bounds": [0, 1]} for name in "ab"])
    return meta_learn(read_tasks([table(40, seed) for seed in range(8)], space=space, sem="se"))


def results(seed):
    return table(8, seed)


@pytest.mark.filterwarnings("ignore:The new results do not follow")
@pytest.mark.parametrize("factor", [0.1, 10])
def test_a_slipped_decimal_point_is_named_by_its_row(prior, factor):
    rows = results(20).set_axis(list("pqrstuvw")).astype({"y": object})
    rows.loc["p", "y"] = "failed"
    rows.loc["s", "y"] *= factor
    with pytest.warns(MetaKeLWarning, match="in row s is far from"):
        suggest(prior, rows)


def test_a_result_within_its_standard_error_is_no_surprise(prior):
    rows = results(20)
    rows.loc[3, ["y", "se"]] = 700, 500
    assert np.allclose(suggest(prior, rows), suggest(prior, rows.drop(index=3)), atol=0.05)


def test_ordinary_results_are_not_pointed_out(prior):
    with collected() as caught:
        for seed in range(20, 40):
            suggest(prior, results(seed), candidates=results(0))
    assert not caught


def measured(x, rng):
    return pd.DataFrame({"x": x, "y": 10 * np.sin(3 * x) + rng.normal(0, 0.3, len(x))})


@pytest.fixture(scope="module")
def waves():
    rng = np.random.default_rng(0)
    return meta_learn(read_tasks([measured(rng.random(25), rng) for _ in range(5)]))


def campaign(seed):
    """Twelve results, of which every fourth is the reference."""
    rng = np.random.default_rng(seed)
    return measured(np.where(np.arange(12) % 4, rng.uniform(0.1, 0.9, 12), 0.5), rng)


@pytest.mark.parametrize("change", [np.arange(12) * -0.6, np.repeat([0, 5], 6)])
def test_status_names_the_rows_of_a_reference_that_moves(waves, change):
    results = campaign(1)
    text = str(status(waves, results.assign(y=results.y + change)))
    assert "in row 4" in text and "has shifted or drifts" in text
    assert "still fits" not in text


def test_noise_alone_is_rarely_taken_for_a_drift(waves):
    trials = (TaskReader(waves).trials(campaign(seed)) for seed in range(60))
    assert sum(bool(drift(Campaign(waves, own).responses[0])) for own in trials) <= 1


def test_replicates_side_by_side_say_nothing_about_time(waves):
    results = pd.DataFrame({"x": [0.1, 0.5, 0.5, 0.5], "y": [3, 4, 10, 16]})
    assert "drifts" not in str(status(waves, results))
