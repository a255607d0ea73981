import numpy as np
import pandas as pd
import pytest

from botorch_metakel import meta_learn, read_tasks
from botorch_metakel.cli import main


def table(last, **more):
    return pd.DataFrame({"x": [1.0, 4.0, 2.0], "y": [10, 60, last], **more})


@pytest.mark.parametrize(
    ("cell", "limits", "value"),
    [
        ("<5", None, 2.5),
        ("< 0.5", (0, 100), 0.25),
        ("≤5", (1, 100), 3),
        (">95", (0, 100), 97.5),
        (">95", None, 95),
        ("Trace", (0, 100), 0),
        ("n.d.", (2, None), 2),
        ("<LOD", (0, None), 0),
    ],
)
def test_a_bound_is_read_with_a_note(cell, limits, value):
    tasks = read_tasks(table(cell), limits=limits)
    assert tasks[0][1][-1].item() == value
    assert f"{cell!r} in the column 'y' is read as {value}" in tasks.notes


def test_a_bound_follows_the_files_decimal_mark(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("x;y\n1,5;10,2\n4;60,7\n2;<1,500\n")
    assert read_tasks(path)[0][1][-1].item() == 0.75


@pytest.mark.parametrize(
    ("cell", "remedy"), [("trace", "--limits"), ("spilled", "'lost'"), ("<5 mg", "Correct it")]
)
def test_another_word_asks(cell, remedy):
    with pytest.raises(ValueError, match=f"row 2, column 'y' holds '{cell}'.*{remedy}"):
        read_tasks(table(cell))


def test_a_lost_run_is_no_bad_setting():
    tasks = read_tasks(table("lost"))
    assert tasks.skipped == {"lost": 1} and not tasks.bad


def test_a_result_slightly_outside_the_limits_is_used_with_a_note():
    tasks = read_tasks(table(101.5), limits=(0, 100))
    assert tasks[0][1].max() == 101.5
    assert "y in row 2 is slightly outside" in str(tasks)
    assert "1 past result(s) slightly outside" in meta_learn(tasks, limits=(0, 100)).summary()


def test_a_result_far_outside_the_limits_is_refused_by_its_row():
    with pytest.raises(ValueError, match="row 2, column 'y' holds '748'.*far outside"):
        read_tasks(table(748), limits=(0, 100))


def test_standard_errors_stay_with_their_results():
    tasks = read_tasks(table(5, se=["?", 0.5, None]).assign(y=["failed", 1, 2]), sem="se")
    both = (tasks + read_tasks(table(5).assign(x=[2, 3, 4]), space=tasks.space)).select([1, 0])
    np.testing.assert_equal([sems.tolist() for sems in both.sems], [[np.nan] * 3, [0.5, np.nan]])


@pytest.mark.parametrize("cell", [-1, "small", np.inf])
def test_a_bad_standard_error_is_refused_by_its_row(cell):
    with pytest.raises(ValueError, match="row 1, column 'se'.*a standard error is"):
        read_tasks(table(5, se=[1, cell, 1]), sem="se")


@pytest.mark.parametrize("name", ["SD", "gain_sd", "stdev", "variance", "uncertainty"])
def test_a_column_like_a_standard_error_asks(name):
    with pytest.raises(ValueError, match="sem="):
        read_tasks(table(5, **{name: [0.1, 0.7, 0.2]}))


def test_the_command_line_takes_a_column_of_errors(tmp_path, capsys):
    x = np.linspace(0, 1, 12)
    pd.DataFrame({"x": x, "y": np.sin(3 * x), "SD": 0.01}).sample(frac=1).to_csv(
        history := tmp_path / "past.csv", index=False
    )
    pd.DataFrame({"x": [0.5], "y": [-50], "SD": [500]}).to_csv(new := tmp_path / "new.csv")
    prior = str(tmp_path / "prior.json")
    main(["learn", str(history), "--maximize", "y", "--sem", "SD", "-o", prior])
    capsys.readouterr()
    main(["predict", prior, "x=0.5", "--results", str(new)])
    assert float(capsys.readouterr().out.splitlines()[1].split(",")[1]) == pytest.approx(1, abs=0.3)


def test_many_different_bounds_get_few_notes():
    table = pd.DataFrame({"x": range(60), "y": [*range(30), *(f"<{k + 1}" for k in range(30))]})
    notes = [note for note in read_tasks(table, parameters=["x"]).notes if "'y'" in note]
    assert len(notes) == 11 and notes[-1].startswith("20 more")
