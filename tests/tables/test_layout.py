import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from botorch_metakel import Space, read_tasks
from botorch_metakel.tables import read_rows
from tests.tables.samples import labels, number, write

DECORATIONS = ["", "x,c,y,state", "---,---,---,---", "7,a,,running", "8,b,1,pruned", "?,a,,failed"]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("run,x,y\n1,2,10\n2,9,20\n3,4,60\nMean,5,30\nSD,3.6,26.5\n", [5, 6]),
        ("run,x,y\n1,2,10\n2,9,20\n3,4,60\nTOTAL:,,91\n", [5]),  # a stale sum, among run numbers
        ("task,x,y\na,2,10\na,9,20\nSum,11,30\nb,4,60\n", [4]),
        ("x,y\n-----,-----\n2,10\n9,20\n4,60\n", [2]),
        ("x,y\n(mm),1/s\n2,10\n9,20\n4,60\n", [2]),
        ("Week 9\n\nx,y,notes\n2,10,max\n9,20,\ny,x\n60,4\n", [1, 6]),
        ("x,y,notes\n2,10,\n9,20,\n4,60,\nExported on Monday\n", [5]),
    ],
)
def test_rows_that_are_no_experiments_are_reported_with_their_place(read_texts, text, left):
    tasks = read_texts(text)
    assert [row.row for row in tasks.left_out] == left and f"row {left[0]}" in repr(tasks)
    assert np.concatenate([np.c_[X, Y] for X, Y in tasks]).tolist() == [[2, 10], [9, 20], [4, 60]]


def test_a_label_that_sounds_like_a_total_is_a_label(read_texts):
    tasks = read_texts("reduce,k,y\nfirst,3,0.5\nmax,3,0.7\nsum,5,0.6\nmean,3,0.9\n")
    assert len(tasks[0][1]) == 4 and not tasks.left_out


@pytest.mark.parametrize(
    ("parameters", "text", "count"),
    [
        (
            [labels("how", "a", "b", "average"), number("x")],
            "how,x,y\na,1,2\nb,3,4\naverage,2,3",
            3,
        ),
        (
            [labels("p", "(S)-PHOS", "b"), labels("q", "[Pd]", "d")],
            "p,q,y\n(S)-PHOS,[Pd],\nb,d,",
            2,
        ),
        ([labels("depth", 3, 5, "None")], "depth,y\nNone,\n3,\n5,", 3),
        ([labels("size", "(8,)", "(8, 4)")], 'size,y\n"(8,)",\n"(8, 4)",', 2),
        ([number("a"), number("b")], "a;b;y\n1,5;2;3\na,b,y\n1.25,2,\n4,5,\n6,7,\n", 4),
        ([number("a"), number("b")], "a,b,y\n1,2,3\na,b,y,by,on\n4,5,,me,Monday\nb,a,y\n7,6,\n", 3),
    ],
)
def test_a_known_space_leaves_nothing_to_guess(tmp_path, parameters, text, count):
    space = Space.from_dicts(parameters)
    rows = read_rows(write(tmp_path / "new.csv", text), space, "y")
    assert len(space.encode(rows.parameters).unique(dim=0)) == count


@settings(max_examples=60)
@given(st.lists(st.sampled_from(DECORATIONS) | st.integers(0, 50), max_size=12), st.booleans())
def test_rows_in_are_rows_used_plus_rows_reported(tmp_path_factory, body, titled):
    lines = [line if isinstance(line, str) else f"{line},a,{line % 7},done" for line in body]
    lines = ["Trial log"] * titled + ["x,c,y,state", "1,a,2,done", *lines, "60,b,3,done"]
    path = write(tmp_path_factory.mktemp("rows") / "a.csv", "\n".join(lines))
    tasks = read_tasks(path, parameters=["x", "c"])
    reported = [row.row for row in tasks.left_out]
    assert len(set(reported)) == len(reported) and all(lines[row - 1] for row in reported)
    used = len(tasks.trials(0))
    assert used + len(reported) + 1 == sum(map(bool, lines))
