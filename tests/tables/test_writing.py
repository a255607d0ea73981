import csv
import io

import numpy as np
import pandas as pd
import pytest

from botorch_metakel import Space, read_tasks
from botorch_metakel.tables import read_rows, read_space, to_csv, write_space
from tests.families import mixed_table, read
from tests.tables.samples import labels, number, write


@pytest.mark.parametrize("label", ["x\r=1+1", "a\nb", "'=quoted", "=1", 'say "hi", twice', "-5 °C"])
def test_a_label_stays_text_and_reads_back(tmp_path, label):
    text = to_csv(pd.DataFrame({"c": [label, "plain"], "x": [1.5, 2.5]}))
    cells = [cell for row in csv.reader(io.StringIO(text, newline="")) for cell in row]
    assert len(cells) == 6 and not any(cell.startswith(tuple("=+-@")) for cell in cells)
    space = Space.from_dicts([labels("c", label, "plain"), number("x")])
    assert read_rows(write(tmp_path / "a.csv", text), space).parameters.c.tolist() == [
        label,
        "plain",
    ]


def test_an_inferred_space_can_be_saved(tmp_path):
    space = read(mixed_table(8)).space
    write_space(space, tmp_path / "space.json")
    assert read_space(tmp_path / "space.json") == space


def test_formulas_stay_text_and_come_back(tmp_path):
    table = pd.DataFrame(
        {"=a": ["=1+1", "@x", "-z", "+y"], "n": [-1.5, 2, 3, 5], "y": [1, 2, 3, 4]}
    )
    text, space = to_csv(table), read_tasks(table).space
    assert text.splitlines()[:3] == ["'=a,n,y", "'=1+1,-1.5,1", "'@x,2.0,2"]
    assert np.array_equal(
        read_rows(write(tmp_path / "a.csv", text), space).parameters, table[["=a", "n"]]
    )
