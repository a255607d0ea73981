import numpy as np
import pytest

from botorch_metakel import read_tasks
from tests.tables.samples import EXPECTED, contents, frame, runs


@pytest.mark.parametrize(
    "extra",
    [
        {
            "Name": list("uvwxyz"),
            "State": "finished",
            "other": [3, 1, 4, 1, 5, 9],
        },  # Weights & Biases
        {
            "trial_index": range(6),
            "arm_name": list("uvwxyz"),
            "trial_status": "COMPLETED",
            "other": [3, 1, 4, 1, 5, 9],
        },
        {"val_loss": [3, 1, 4, 1, 5, 9]},
        {"k": range(6)},
        {"substrate_mass": [1, 1, 1, 2, 2, 2]},
    ],
)
def test_doubtful_columns_are_asked_about(extra):
    with pytest.raises(ValueError, match="answers: --parameters base,temp,load"):
        read_tasks(frame().assign(**extra), objective="yield")
    assert (
        contents(
            read_tasks(
                frame().assign(**extra), objective="yield", parameters=["base", "temp", "load"]
            )
        )
        == EXPECTED
    )


NOISE = np.random.default_rng(0).normal(size=40)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("y2", runs(40).y + 4 * NOISE),
        ("seconds", runs(40).heat * np.exp(NOISE / 5)),
        ("sequence", NOISE.argsort()),
        ("Pattern", ["+-", "-+", "++", "--"] * 10),
        ("epoch", [1, 2, 3, 4] * 10),
    ],
)
def test_a_column_that_may_be_no_setting_is_named(name, values):
    with pytest.raises(ValueError, match=f"(?s)'{name}' may be no.*--parameters heat,dose "):
        read_tasks(runs(40).assign(**{name: values}))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("time", [5, 10, 30, 60] * 10),
        ("time", abs(NOISE) * 60),
        ("epochs", [1, 2, 3, 4] * 10),
        ("epoch", [10, 20, 50, 100] * 10),
        ("step", [0.1, 0.2, 0.3, 0.4] * 10),
        ("pattern", ["grid", "honeycomb"] * 20),
    ],
)
def test_a_setting_that_resembles_those_is_not_asked_about(name, values):
    assert name in read_tasks(runs(40).assign(**{name: values})).space.names


def test_a_designs_orders_are_left_out_with_the_reason():
    tasks = read_tasks(runs(40).assign(StdOrder=NOISE.argsort(), RunOrder=range(40)))
    assert "not parameters, since they only keep the books: StdOrder, RunOrder" in tasks.notes


def test_a_number_in_only_some_sources_is_asked_about():
    with pytest.raises(ValueError, match="'dimer' may be no parameter: it is in only some"):
        read_tasks([runs(), runs(40, seed=1).assign(dimer=abs(NOISE))])


def test_a_column_under_two_names_is_asked_about():
    old, new = runs().assign(rpm=[300, 600] * 6), runs(seed=1).assign(stirring=[300, 600] * 6)
    with pytest.raises(ValueError, match="(?s)'rpm' may be no.*'stirring' may be no"):
        read_tasks([old, new])
