import pandas as pd
import pytest

from botorch_metakel import read_tasks
from tests.families import mixed_table, trade_table
from tests.search.samples import GOALS
from tests.tables.samples import BODY, CLEAN, EXPECTED, MESSY, contents, write


def test_a_task_column_that_is_wholly_blank_is_named():
    with pytest.raises(ValueError, match="every row needs its task"):
        read_tasks(mixed_table(3).assign(task=None))


@pytest.mark.parametrize(("column", "named"), [("substrate", "substrate"), ("task", None)])
def test_a_finished_campaign_without_the_task_column_joins_the_history(tmp_path, column, named):
    past = mixed_table(3).rename(columns={"task": column})
    past.to_csv(tmp_path / "runs.csv", index=False)
    past.drop(columns=column)[:7].assign(y=range(7)).to_csv(tmp_path / "new.csv", index=False)
    tasks = read_tasks([tmp_path / "runs.csv", tmp_path / "new.csv"], task=named)
    assert len(tasks) == 4 and len(tasks[list(tasks.names).index("new")][0]) == 7
    assert f"new.csv has no column '{column}', so it is one task" in str(tasks)


def test_one_table_gives_a_history_for_each_outcome():
    table = trade_table()
    table.loc[:9, "cost"] = None
    gains, costs = read_tasks(table, **GOALS)
    assert gains.space == costs.space and gains.space.names == ["x", "z"]
    assert (len(gains[0][0]) - len(costs[0][0]), costs.skipped) == (10, {"without cost": 10})
    assert (gains.maximize, costs.maximize) == (True, False)


def test_each_outcome_needs_its_direction():
    table = trade_table()
    with pytest.raises(ValueError, match="for each of the 2 objectives"):
        read_tasks(table, objective=["gain", "cost"])


@pytest.mark.parametrize("name", MESSY)
def test_messy_text_reads_like_clean(name, tmp_path):
    tasks = read_tasks(write(tmp_path / "runs.csv", MESSY[name]), task="task", objective="yield")
    assert contents(tasks) == EXPECTED
    assert tasks.space.parameters[0].choices == ("NA", "None", "Éther")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("55.5", ">=90%", r"runs.csv, row 5, column 'yield' holds '>=90%'"),
        ("55.5", "#DIV/0!", r"row 5, column 'yield'"),
        ("55.5", '"55,5"', r"row 5, column 'yield'"),
        ("55.5", "55,5", r"row 5 has cells to the right"),
        ("70", "7O", r"row 5, column 'temp' holds '7O'"),
        ("0.75", "", r"row 5, column 'load' is empty"),
        ("b,Éther", ",Éther", r"row 5, column 'task' is empty"),
        ("yield", "area", r"no column 'yield'.*area"),
        ("load", "temp", r"could each be 'temp'"),
        ("0.75", '"0.75', r"stray quote"),
        (CLEAN, "", "is empty"),
        (BODY, "", "No row"),
    ],
)
def test_problems_are_located(old, new, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_tasks(write(tmp_path / "runs.csv", CLEAN.replace(old, new)), objective="yield")


@pytest.mark.parametrize("role", ["objective", "task", "cost", "sem"])
def test_a_column_has_one_role_however_it_is_spelt(role):
    table = pd.DataFrame({"x": [1, 2, 3], "z": [3, 1, 2], "y": [1, 5, 2]})
    with pytest.raises(ValueError, match="and a parameter. Give it one role"):
        read_tasks(table, parameters=["x", "z"], **{role: "Z"})
