import pandas as pd
import pytest

from botorch_metakel import meta_learn, predict, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from tests.families import MIXED, mixed_table, read
from tests.ridges import RIDGE, changed, ridge_tables


@pytest.mark.parametrize("held", [0.1, 0.9])
@pytest.mark.parametrize("space", [RIDGE, None])
def test_tasks_with_an_unrecorded_value_are_named_and_still_learned_from(held, space):
    with pytest.warns(MetaKeLWarning, match="z is not recorded in the task.s. t3, t4"):
        tasks = read_tasks(ridge_tables(held), space=space, parameters=RIDGE.names)
    assert [tasks.unknown_in(s) for s in (2, 3)] == [[], ["z"]]
    # Only those tasks show where the best x lies, and they say that it is at their held value.
    prior = meta_learn(tasks.select(range(3, 8)))
    assert suggest(prior, where="z == 0.5", explore=0).x[0] == pytest.approx(held, abs=0.13)


def test_a_default_stands_in_for_a_missing_column_everywhere():
    tasks = read_tasks(ridge_tables(0.9), space=changed(RIDGE, "z", default=0.9))
    assert (tasks[5][0][:, 1] == 0.9).all() and not tasks.unknown
    prior = meta_learn(tasks)
    rows = pd.DataFrame({"x": [0.2, 0.8]})
    assert predict(prior, None, rows).equals(predict(prior, None, rows.assign(z=0.9)))


def test_one_blank_cell_is_still_an_error():
    tables = ridge_tables(0.9)
    tables["t1"].loc[4, "z"] = None
    with pytest.raises(ValueError, match="t1, row 4, column 'z' is empty"):
        read_tasks(tables, space=RIDGE)


def test_a_column_that_no_task_has_is_an_error():
    tables = ridge_tables(0.9)
    with pytest.raises(ValueError, match="no column 'z'.*give it a default"):
        read_tasks(tables["t5"], space=RIDGE)


def test_labels_that_only_past_tasks_had_are_learned_from_and_never_suggested():
    today = changed(MIXED, "kernel", choices=["linear", "poly"])
    with pytest.warns(MetaKeLWarning, match="also have the kernel rbf"):
        tasks = read(mixed_table(4), space=today)
    prior = meta_learn(tasks)
    assert prior.space == today and prior.settings["points"] == 160
    assert set(suggest(prior, q=4).kernel) <= {"linear", "poly"}


def test_a_misspelt_past_label_is_an_error():
    with pytest.raises(ValueError, match="holds 'linnear'"):
        read(mixed_table(4).replace("linear", "linnear"), space=MIXED)
