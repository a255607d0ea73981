import numpy as np
import pandas as pd
import pytest

from botorch_metakel import Space, meta_learn, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.notes import collected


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
