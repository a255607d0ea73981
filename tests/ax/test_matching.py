import numpy as np
import pandas as pd
import pytest
from ax.api.configs import ChoiceParameterConfig, DerivedParameterConfig, RangeParameterConfig

from botorch_metakel import MetaGP, predict
from botorch_metakel.ax import refit
from botorch_metakel.errors import MetaKeLWarning
from tests.ax.clients import PARAMETERS, PLANE, advance, client_for, height
from tests.families import MIXED, bowl


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"depth": RangeParameterConfig("depth", (1, 9), "int", scaling="log")},
        {"depth": ChoiceParameterConfig("depth", [1, 2, 4, 8], "int", is_ordered=True)},
        {"C": RangeParameterConfig("C", (1, 10), "float")},
        {
            "kernel": ChoiceParameterConfig(
                "kernel", ["rbf", "linear", "poly"], "str", is_ordered=True
            )
        },
        {
            "kernel": ChoiceParameterConfig(
                "kernel", ["rbf", "linear", "poly"], "str", is_ordered=False
            )
        },
        {"kernel": ChoiceParameterConfig("kernel", ["poly"], "str", is_ordered=False)},
        {
            "kernel": ChoiceParameterConfig(
                "kernel", ["rbf", "poly"], "str", False, {"poly": ["degree"]}
            )
        },
    ],
)
def test_the_model_sees_the_priors_coordinates(mixed, changes):
    client = client_for(mixed, {**PARAMETERS, **changes}.values())
    points = advance(client, 2, lambda point: {"y": float(point["C"]) ** 0.1})
    refit(client)
    rows = pd.DataFrame(points).reindex(columns=MIXED.names)
    expected = predict(mixed, rows.assign(y=rows["C"] ** 0.1), rows, delta=0.05)
    means, errors = np.array([p["y"] for p in client.predict(points)]).T
    np.testing.assert_allclose(means, expected["prediction"])
    np.testing.assert_allclose(2 * 1.96 * errors, expected["upper"] - expected["lower"])


@pytest.mark.parametrize(
    ("name", "parameter", "report"),
    [
        ("C", RangeParameterConfig("C", (0.1, 500), "float"), "wider"),
        ("C", None, "C is dropped"),
        ("kernel", None, "kernel is dropped"),
        ("kernel", ChoiceParameterConfig("kernel", ["rbf", "tanh"], "str", False), "labels tanh"),
        ("depth", ChoiceParameterConfig("depth", ["low", "high"], "str", True), "labels low"),
        ("extra", RangeParameterConfig("extra", (0, 1), "float"), "extra is new"),
    ],
)
def test_the_prior_is_carried_to_another_space_and_says_so_once(mixed, name, parameter, report):
    client = client_for(mixed, filter(None, {**PARAMETERS, name: parameter}.values()))
    with pytest.warns(MetaKeLWarning, match=report) as caught:
        first, _ = advance(client, 2, lambda point: {"y": float(point["degree"])})
    assert sum(report in str(warning.message) for warning in caught) == 1
    assert first["depth"] == 7 if name != "depth" else 1 < first["C"] < 10


def test_a_derived_parameter_is_read_as_the_priors(adaptive):
    derived = [DerivedParameterConfig("x1", "30 - 10 * x0", "float")]
    unused = [DerivedParameterConfig("twice", "2 * x0", "float")]
    client = client_for(adaptive, [PLANE[1], *derived, *unused])
    points = advance(client, 2)
    X = adaptive.space.encode(pd.DataFrame(points))
    expected = MetaGP(X, bowl(X), adaptive).posterior(X).mean[:, 0]
    assert [p["y"][0] for p in client.predict(points)] == pytest.approx(expected.tolist(), abs=1e-6)
    assert height(points[0]) > -0.1
