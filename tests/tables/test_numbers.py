import pytest

from botorch_metakel import read_tasks
from tests.tables.samples import write


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (
            ["t,y\n20 s,1\n45 s,2\n", "t,y\n2 min,1\n"],
            r"1.csv, row 2.*other cells are in 's'.*--space",
        ),
        (["t,y\n20 s,1\n45 s,2\n", "t,y\n2,1\n"], "has no unit"),
        (["t (min),y\n20 s,1\n45 s,2\n"], "the column is in 'min'"),
        (["c,y\n20%,1\n45%,2\n", "c,y\n0.2,1\n0.6,2\n"], "may be a fraction"),
        (["n;y\n4.000;1\n1.500;2\n"], "decimals or thousands.*--decimal"),
        (['n,y\n"64,128",0.5\n"512,512",0.25\n32,0.1\n'], "one number or a list"),
        (['x,y,note\n1,2,"\n3,4,"\n5,6,\n'], "row 2 has a stray quote"),
    ],
)
def test_doubts_are_asked_about(read_texts, texts, cause):
    with pytest.raises(ValueError, match=cause):
        read_texts(*texts)


def test_each_file_has_its_own_decimal_mark_and_may_borrow_one(read_texts):
    found = read_texts("x;y\n1.000;0,5\n2;3\n", "x,y\n1.250,0.5\n2,3\n", "x;y\n3.000;1\n7;2\n")
    assert [X[0, 0].item() for X, _ in found] == [1000, 1.25, 3000]
    assert read_texts("x,y\n20%,1\n45%,2\n", "x,y\n0.5,1\n60,2\n")[1][0].tolist() == [[0.5], [60]]


def test_an_ambiguous_decimal_mark_is_not_guessed(tmp_path):
    path = write(tmp_path / "a.csv", "x (K);y\n1,234;1\n2,500;2\n")
    with pytest.raises(ValueError, match="row 2.*--decimal"):
        read_tasks(path)
    assert [read_tasks(path, decimal=mark)[0][0][0].item() for mark in ",."] == [1.234, 1234]


def test_two_units_of_one_column_are_refused(tmp_path):
    path = write(tmp_path / "a.csv", "x (K);y\n1,234;1\n2,500;2\n")
    with pytest.raises(ValueError, match="another unit"):
        read_tasks(
            [path, write(tmp_path / "b.csv", "x (°C),y\n1,1\n")], decimal=",", parameters=["x"]
        )
