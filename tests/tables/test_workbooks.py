import openpyxl

from botorch_metakel import read_tasks
from tests.tables.samples import contents


def test_a_workbooks_percent_format_and_exact_numbers(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "label", "y"], [1.234, "1,5", 0.45], [2.345, "2,5", 0.07]]:
        book.active.append(row)
    book.active["C2"].number_format = book.active["C3"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    assert contents(read_tasks(tmp_path / "a.xlsx", parameters=["x"])) == [
        ([[1.234], [2.345]], [45, 7])
    ]
