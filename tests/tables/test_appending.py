import io
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from openpyxl.worksheet.table import Table

from botorch_metakel import MetaPrior, Space, meta_learn, read_tasks, suggest
from botorch_metakel.tables import read_rows

SPACE = Space.from_dicts(
    [
        {"name": "Base", "type": "categorical", "choices": ["KOH", "DBU", "Et3N"]},
        {"name": "Conc", "type": "float", "bounds": [0.1, 2], "step": 0.1},
    ]
)
HEADER = ["Base", "Conc", "Yield"]
RUNS = [["KOH", 0.5, 40], ["DBU", 1.5, 70]]


@pytest.fixture(scope="module")
def prior():
    rows = SPACE.decode(SPACE.sample(60))
    table = rows.assign(
        Yield=30 + 20 * rows.Conc + 9 * (rows.Base == "DBU"), Substrate=rows.index % 3
    )
    return meta_learn(read_tasks(table, objective="Yield", task="Substrate", space=SPACE))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def book_of(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Plate {number + 1}") if number else book.active
        for row in rows:
            sheet.append(row)
    return book


def appended(prior, book, q=2, **options):
    """The rows that were added, and the workbook's sheets afterwards."""
    book.save("lab.xlsx")
    rows = suggest(prior, "lab.xlsx", q, append=True, **options)
    return rows.to_numpy().tolist(), openpyxl.load_workbook("lab.xlsx").worksheets


def cells(sheet):
    return [list(row) for row in sheet.values]


def refused(prior, book, cause):
    book.save("lab.xlsx")
    before = Path("lab.xlsx").read_bytes()
    with pytest.raises(ValueError, match=cause) as caught:
        suggest(prior, "lab.xlsx", 2, append=True)
    assert "lab.xlsx" in str(caught.value)
    assert Path("lab.xlsx").read_bytes() == before


@pytest.mark.parametrize("name", ["A{}", "Run {}"])
def test_numbered_wells_are_filled_first(prior, name):
    wells = [[name.format(n), *run] for n, run in enumerate([*RUNS, [], []], 1)]
    rows, (sheet,) = appended(prior, book_of([["Well", *HEADER], *wells]), q=3)
    names = [name.format(3), name.format(4), None]
    assert cells(sheet)[3:] == [[well, *row, None] for well, row in zip(names, rows, strict=True)]


def with_values(path, values):
    """Give a workbook's formulas the values that a spreadsheet would have left."""
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            text = old.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            for value in values if "sheet1.xml" in name else []:
                text = text.replace("<v></v>", f"<v>{value}</v>", 1)
            new.writestr(name, text.replace('fullCalcOnLoad="1"', ""))


def areas():
    rows = [["KOH", 0.5, 400], ["DBU", 1.5, 0], ["Et3N", 1.0, None], [None] * 3]
    lines = [[*row, f"=C{n}/10"] for n, row in enumerate(rows, 2)]
    book_of([["Base", "Conc", "Area", "Yield"], *lines]).save("lab.xlsx")
    with_values(Path("lab.xlsx"), [40, 0, 0, 0])


def test_a_formula_that_waits_for_its_input_is_no_result_of_zero():
    areas()
    assert read_rows("lab.xlsx", SPACE, "Yield").values.tolist() == pytest.approx(
        [40, 0, float("nan")], nan_ok=True
    )


@pytest.mark.filterwarnings("ignore::botorch_metakel.errors.AssumptionWarning")
def test_a_formula_is_filled_down_to_new_rows(prior):
    areas()
    suggest(prior, "lab.xlsx", 2, append=True)
    book = openpyxl.load_workbook("lab.xlsx")
    assert [row[3] for row in cells(book.active)[4:]] == ["=C5/10", "=C6/10"]
    assert book.calculation.fullCalcOnLoad


def test_a_result_that_was_typed_as_a_formula_is_not_filled_down(prior):
    book_of([HEADER, RUNS[0], ["DBU", 1.5, "=700/10"]]).save("lab.xlsx")
    with_values(Path("lab.xlsx"), [70])
    suggest(prior, "lab.xlsx", append=True)
    assert cells(openpyxl.load_workbook("lab.xlsx").active)[3][2] is None


@pytest.mark.filterwarnings("ignore:Left out row 5")
def test_a_remark_below_stays_where_it_is(prior):
    remark = ["opened a new bottle", None, None]
    rows, (sheet,) = appended(prior, book_of([HEADER, *RUNS, [], remark]))
    assert cells(sheet)[4:] == [remark, *([*row, None] for row in rows)]


@pytest.mark.parametrize("heading", ["Stock", None])
def test_a_list_beside_stays_as_it_is(prior, heading):
    book = book_of([HEADER, *RUNS])
    stock = [heading, *(f"bottle of base {n}" for n in range(5))]
    for row, text in enumerate(stock, 1):
        book.active.cell(row, 6, text)
    rows, (sheet,) = appended(prior, book)
    assert [row[:2] for row in cells(sheet)[3:5]] == rows
    assert [row[5] for row in cells(sheet)] == stock


def test_every_plates_sheet_holds_results(prior):
    rows, sheets = appended(prior, book_of([HEADER, RUNS[0]], [HEADER, RUNS[1]], [["Notes"]]))
    assert [row[:2] for row in cells(sheets[1])[2:]] == rows
    assert read_rows("lab.xlsx", SPACE, "Yield").values[:2].tolist() == [40, 70]


def test_the_next_plates_sheet_is_filled_if_it_is_waiting(prior):
    rows, sheets = appended(prior, book_of([HEADER, *RUNS], [HEADER], [HEADER]))
    assert [len(cells(sheet)) for sheet in sheets] == [3, 3, 1]
    assert [row[:2] for row in cells(sheets[1])[1:]] == rows


def excel_table(**options):
    mass = "=Runs[[#This Row],[Conc]]*56"
    book = book_of([[*HEADER, "Mass"], *([*run, mass] for run in RUNS)])
    book.active.add_table(Table(displayName="Runs", **{"ref": "A1:D3", **options}))
    return book


def test_an_excel_table_grows_with_its_formulas(prior):
    _, (sheet,) = appended(prior, excel_table())
    assert sheet.tables["Runs"].ref == "A1:D5"
    assert len({row[3] for row in cells(sheet)[1:]}) == 1


def test_an_excel_table_with_totals_is_refused(prior):
    refused(prior, excel_table(ref="A1:D4", totalsRowCount=1), "Insert 2 empty row")


def test_merged_cells_are_refused(prior):
    book = book_of([HEADER, *RUNS])
    book.active.merge_cells("A4:B4")
    refused(prior, book, "A4 is merged")


def test_a_control_character_is_refused():
    space = Space.from_dicts(
        [{"name": "Base", "type": "categorical", "choices": ["a\x07", "b\x07"]}]
    )
    refused(MetaPrior.from_space(space, "Yield"), book_of([["Base", "Yield"]]), "control character")


def test_a_column_in_percent_gets_fractions(prior):
    book = book_of([HEADER, *([base, conc / 100, y] for base, conc, y in RUNS)])
    for cell in book.active["B"]:
        cell.number_format = "0.0%"
    rows, (sheet,) = appended(prior, book, q=1)
    assert (sheet["B4"].value, sheet["B4"].number_format) == (
        pytest.approx(rows[0][1] / 100),
        "0.0%",
    )


def test_cells_with_a_unit_get_that_unit(prior):
    Path("lab.csv").write_text("Base,Conc,Yield\nKOH,0.5 M,40\n")
    rows = suggest(prior, "lab.csv", append=True)
    assert pd.read_csv("lab.csv").Conc[1] == f"{rows.Conc[0]} M"


def test_the_tasks_column_is_filled_down(prior):
    Path("lab.csv").write_text("Substrate,Base,Conc,Yield\nindole,KOH,0.5,40\n")
    suggest(prior, "lab.csv", 2, append=True)
    assert pd.read_csv("lab.csv").Substrate.tolist() == ["indole"] * 3


def test_wells_of_a_text_file_are_filled(prior):
    Path("lab.csv").write_text(
        'Well,Base,Conc,Yield,Note\n1,KOH,0.5,40,"two\nlines"\n2,,,,\n3,,,,\n'
    )
    rows = suggest(prior, "lab.csv", append=True)
    assert pd.read_csv("lab.csv").Base.fillna("").tolist() == ["KOH", rows.Base[0], ""]


def test_a_new_tsv_has_tabs(prior):
    suggest(prior, "lab.tsv", append=True)
    assert Path("lab.tsv").read_text().splitlines()[0] == "Base\tConc\tYield"


@pytest.mark.parametrize("name", ["lab.csv", "lab.xlsx"])
def test_annotations_number_the_plates(prior, name):
    for annotate in (False, True, True):
        suggest(prior, name, 2, append=True, annotate=annotate)
    found = (pd.read_csv if name.endswith("csv") else pd.read_excel)(name)
    assert found["metakel plate"].fillna(0).tolist() == [0, 0, 1, 1, 2, 2]
    assert (found["metakel lower"] <= found["metakel prediction"])[2:].all()
    assert set(found["metakel role"][2:]) <= {"best bet", "probe"}


def test_annotations_are_no_parameters_of_a_later_history(prior):
    suggest(prior, "lab.csv", 8, append=True, annotate=True)
    done = pd.read_csv("lab.csv").assign(Yield=range(8))
    assert set(read_tasks(done, objective="Yield").space.names) <= set(SPACE.names)


def test_a_read_only_file_is_refused(prior):
    suggest(prior, "lab.csv", append=True)
    os.chmod("lab.csv", 0o444)
    with pytest.raises(ValueError, match="lab.csv is read-only"):
        suggest(prior, "lab.csv", append=True)


def test_an_open_workbook_is_seen_behind_a_link(prior):
    book_of([HEADER, *RUNS]).save("real.xlsx")
    Path("~$real.xlsx").touch()
    Path("lab.xlsx").symlink_to("real.xlsx")
    with pytest.raises(ValueError, match="open in a spreadsheet"):
        suggest(prior, "lab.xlsx", append=True)


def test_commands_at_once_lose_and_double_no_row(prior):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: suggest(prior, "lab.csv", 2, append=True), range(4)))
    assert len(pd.read_csv("lab.csv").drop_duplicates()) == 8
    assert os.listdir() == ["lab.csv"]


def yields(formula, shown, *others):
    """The results of three rows with these inputs: both, only the first, and neither."""
    inputs = [[30, 10], [30, None], [None, None]]
    lines = [["KOH", n / 10, *own, formula.format(n=n)] for n, own in enumerate(inputs, 2)]
    book_of([["Base", "Conc", "mg", "side", "Yield"], *lines], *others).save("lab.xlsx")
    with_values(Path("lab.xlsx"), shown)
    found = read_rows("lab.xlsx", SPACE, "Yield")
    return pd.Series(found.values).fillna(-1).tolist(), found.notes


@pytest.mark.parametrize(
    ("formula", "shown", "expected"),
    [
        ("=Runs[[#This Row],[mg]]*2", [60, 60, 0], [60, 60, -1]),
        ("=[@mg]*2", [60, 60, 0], [60, 60, -1]),
        ("=100-SUM(C{n}:D{n})", [60, 70, 100], [60, 70, -1]),
        ('=IF(D{n}="",C{n},D{n})', [10, 30, 0], [10, 30, -1]),
        ("=100-C{n}-D{n}", [60, 70, 100], [60, -1, -1]),
        ("='Plate 2'!A{n}", [5, 0, 0], [5, 0, -1]),
    ],
)
def test_a_formula_is_a_result_once_it_has_its_inputs(formula, shown, expected):
    assert yields(formula, shown, [["area"], [5], [0]])[0] == expected


def test_a_formula_with_only_some_of_its_inputs_gets_a_note():
    (note,) = yields("=100-C{n}-D{n}", [60, 70, 100])[1]
    assert "row 3 " in note


@pytest.mark.parametrize("row", [["Average", None, 12.5], [None, None, "=AVERAGE(C2:C3)"]])
@pytest.mark.filterwarnings("ignore:Left out row 5")
def test_an_average_below_is_no_experiment_whatever_it_shows(prior, row):
    rows, (sheet,) = appended(prior, book_of([HEADER, *RUNS, [], row]))
    assert cells(sheet)[4:] == [row, *([*own, None] for own in rows)]


def test_a_list_beside_may_repeat_a_parameters_name(prior):
    stocks = [["Base", "Conc"], ["KOH", 5], ["DBU", 2], ["Et3N", 7]]
    lines = zip([HEADER, *RUNS, [None] * 3], stocks, strict=True)
    rows, (sheet,) = appended(prior, book_of([[*run, None, *stock] for run, stock in lines]), q=1)
    assert cells(sheet)[3] == [*rows[0], None, None, "Et3N", 7]


def test_a_formula_is_filled_down_past_a_failure(prior):
    lines = [["KOH", 0.5, 400, "=C2/10"], ["DBU", 1.5, None, "failed"]]
    book_of([["Base", "Conc", "Area", "Yield"], *lines]).save("lab.xlsx")
    with_values(Path("lab.xlsx"), [40])
    suggest(prior, "lab.xlsx", append=True)
    assert openpyxl.load_workbook("lab.xlsx").active["D4"].value == "=C4/10"


@pytest.mark.parametrize(("age", "waits"), [(0, True), (86400, False)])
def test_a_lock_in_the_way_is_named(prior, tmp_path, monkeypatch, caplog, age, waits):
    monkeypatch.setattr("botorch_metakel.tables.appending._QUIET_WAIT", 0)
    monkeypatch.setattr("botorch_metakel.tables.appending._PATIENCE", 1)
    lock = tmp_path / ".new.csv.lock"
    lock.write_text("77\nelsewhere\n")
    os.utime(lock, (lock.stat().st_mtime - age,) * 2)
    with pytest.raises(OSError, match=r"delete its lock, .*\.new\.csv\.lock"):
        suggest(prior, tmp_path / "new.csv", append=True)
    assert (".new.csv.lock" in caplog.text) == waits
