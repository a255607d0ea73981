import pandas as pd
import pytest

from botorch_metakel import read_tasks
from botorch_metakel.tables import read_rows


def timed(unit):
    return pd.DataFrame({f"time ({unit})": [1.0, 2.5, 4.0], "y": [1, 5, 2]})


def test_two_spellings_of_a_unit_are_one_column():
    assert read_tasks([timed("h"), timed("hr")]).space.names == ["time (h)"]


def test_results_may_spell_a_unit_otherwise():
    rows = read_rows(timed("hours"), read_tasks(timed("h")).space, "y")
    assert rows.parameters["time (h)"].tolist() == [1.0, 2.5, 4.0]


def test_a_third_file_in_another_unit_is_refused():
    with pytest.raises(ValueError, match=r"'time \(min\)' is in another unit"):
        read_tasks([timed("h"), timed("hr"), timed("min")])


@pytest.mark.parametrize("units", [("mW", "MW"), ("mM", "mm"), ("mPa", "MPa")])
def test_units_that_differ_by_case_are_not_joined(units):
    with pytest.raises(ValueError, match="another unit"):
        read_tasks(list(map(timed, units)))
    with pytest.raises(ValueError, match="other cells are in"):
        read_tasks(pd.DataFrame({"x": [f"1 {units[0]}", f"2 {units[1]}"], "y": [1, 2]}))


@pytest.mark.parametrize("units", [("ml", "mL"), ("min", "MIN"), ("rpm", "RPM"), ("h", "H")])
def test_other_units_may_be_in_any_case(units):
    assert len(read_tasks(list(map(timed, units))).space) == 1
