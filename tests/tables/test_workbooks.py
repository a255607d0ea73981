import re
import zipfile

import openpyxl
import pytest
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

from botorch_metakel import MetaPrior, read_tasks, suggest
from botorch_metakel.tables import read_rows
from tests.tables.samples import contents, runs


def test_a_workbooks_percent_format_and_exact_numbers(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "label", "y"], [1.234, "1,5", 0.45], [2.345, "2,5", 0.07]]:
        book.active.append(row)
    book.active["C2"].number_format = book.active["C3"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    assert contents(read_tasks(tmp_path / "a.xlsx", parameters=["x"])) == [
        ([[1.234], [2.345]], [45, 7])
    ]


CLEAN_RUNS = read_tasks(runs())
COLD = MetaPrior.from_space(CLEAN_RUNS.space, "y")


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    for row in [list(runs()), *runs().to_numpy().tolist()]:
        book.active.append(row)
    return book


@pytest.fixture
def saved(book, tmp_path):
    def save(pattern="^$", replacement=""):
        """Save the book, with some of its XML as another program would write it."""
        book.save(tmp_path / "plain.xlsx")
        path = tmp_path / "runs.xlsx"
        with zipfile.ZipFile(tmp_path / "plain.xlsx") as old, zipfile.ZipFile(path, "w") as new:
            for name in old.namelist():
                new.writestr(name, re.sub(pattern, replacement, old.read(name).decode()))
        return path

    return save


def test_a_hidden_sheet_is_neither_read_nor_written(book, saved):
    book.copy_worksheet(book.active).sheet_state = "hidden"
    book.worksheets[1]["C2"] = 1
    path = saved()
    tasks = read_tasks(path)
    assert contents(tasks) == contents(CLEAN_RUNS)
    assert "hidden, so not read: sheet 'Sheet Copy'" in repr(tasks)
    suggest(COLD, path, q=2, append=True)
    assert [sheet.max_row for sheet in openpyxl.load_workbook(path)] == [15, 13]


@pytest.mark.parametrize("beside", [{"D5": "new bottle"}, {"E1": "Stock", "E2": 3.5, "E20": 2}])
def test_cells_beside_an_excel_table_are_no_part_of_it(book, saved, beside):
    book.active.add_table(Table(displayName="Runs", ref="A1:C13"))
    for cell, value in beside.items():
        book.active[cell] = value
    path = saved()
    assert contents(read_tasks(path)) == contents(CLEAN_RUNS)
    suggest(COLD, path, append=True, annotate=True)
    assert len(read_rows(path, COLD.space, "y").values) == 13


def test_a_table_with_an_extension_grows(book, saved):
    book.active.add_table(Table(displayName="Runs", ref="A1:C13"))
    path = saved("</table>", '<extLst><ext uri="a"><x:table xmlns:x="b"/></ext></extLst></table>')
    suggest(COLD, path, append=True)
    assert openpyxl.load_workbook(path).active.tables["Runs"].ref == "A1:C14"


def test_a_heading_may_break_over_lines(book, saved):
    book.active["A1"] = "bath_x000D_\nheat"
    assert read_tasks(saved()).space.names == ["bath heat", "dose"]


def test_room_for_a_percent_sign_is_no_percent_format(book, saved):
    book.active["C2"].number_format = "0.0_%"
    assert contents(read_tasks(saved())) == contents(CLEAN_RUNS)


def test_the_strict_format_is_named(saved):
    path = saved(
        "schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml"
    )
    with pytest.raises(ValueError, match="Strict Open XML"):
        read_tasks(path)


def test_an_array_formula_waits_for_the_inputs_of_each_row(book, saved):
    sheet = book.active
    sheet["C2"] = ArrayFormula("C2:C13", "=D2:D13*2")
    sheet["D1"] = "mass"
    for row in range(2, 13):
        sheet[f"D{row}"] = 7
    sheet["C13"] = 0
    states = read_rows(saved("</f><v ?(/>|></v>)", "</f><v>14</v>"), COLD.space, "y").states
    assert [state == "complete" for state in states] == [True] * 11 + [False]
