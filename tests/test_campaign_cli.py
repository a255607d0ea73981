"""A whole campaign from the command line, in which nothing of the user's is lost."""

import io
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font

from botorch_metakel import MetaPrior, predict
from botorch_metakel.tables import read_rows, write_space
from tests.families import MIXED, score
from tests.test_cli import run  # noqa: F401

# ruff: noqa: F811
LEARN = ["learn", "runs.csv", "--maximize", "y"]


def test_from_a_space_through_plates_to_a_history(run):
    write_space(MIXED, "space.json")
    run("learn", "--space", "space.json", "--maximize", "y", "-o", "cold.json")
    Path("history").mkdir()
    for plate in range(3):
        out, err = run(
            "suggest", "cold.json", "--results", "history/first.csv", "-n", "5", "--append"
        )
        assert not out and ("Best so far" in err) == ("prediction" in err) == (plate > 0)
        rows = pd.read_csv("history/first.csv")
        rows.assign(y=score(rows)).to_csv("history/first.csv", index=False)
    out, _ = run("learn", "history", "--space", "space.json", "--maximize", "y", "-o", "cold.json")
    assert "15 points" in out and "Best known settings" in out
    _, err = run(
        "suggest", "cold.json", "--results", "history/first.csv", "-n", "6", "--explore", "3"
    )
    assert "The history still fits" in err


def test_a_suggestion_is_called_a_best_bet_or_a_probe(run, mixed):
    mixed.save("prior.json")
    rows = MIXED.decode(MIXED.sample(5))
    rows.assign(y=score(rows)).to_csv("new.csv", index=False)
    arguments = ["suggest", "prior.json", "--results", "new.csv", "--explore"]
    assert "best bet" in run(*arguments, "0").err and "probe" in run(*arguments, "50").err


def test_predict(run, mixed):
    mixed.save("prior.json")
    out, _ = run("predict", "prior.json", "kernel=RBF", "C=2.5", "depth=7")
    rows = pd.DataFrame({"kernel": ["rbf"], "C": 2.5, "depth": 7})
    expected = predict(mixed, None, rows).iloc[0].tolist()
    assert pd.read_csv(io.StringIO(out)).iloc[0, -3:].tolist() == pytest.approx(expected, rel=1e-5)
    rows.to_csv("rows.csv")
    assert run("predict", "prior.json", "rows.csv").out == out.replace("RBF", "rbf")


def test_results_that_run_against_the_history_are_called_so(run, mixed):
    mixed.save("prior.json")
    rows = MIXED.decode(MIXED.sample(20))
    rows.assign(y=-score(rows)).to_csv("new.csv", index=False)
    assert "history does not fit" in run("suggest", "prior.json", "--results", "new.csv").err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_appending_to_a_text_keeps_its_bytes_and_follows_its_form(run, mixed, encoding):
    mixed.save("prior.json")
    old = "Série 1\r\nnote;y;depth;C;kernel\r\nvite;-0,5;3;1,5;rbf".encode(encoding)
    Path("new.csv").write_bytes(old)
    run(
        "suggest",
        "prior.json",
        "--results",
        "new.csv",
        "-n",
        "2",
        "--append",
        "--where",
        "kernel != poly",
    )
    new = Path("new.csv").read_bytes()
    lines = new.decode(encoding).split("\r\n")
    assert (
        new.startswith(old)
        and len(lines) == 6
        and all(line.startswith(";;") for line in lines[3:5])
    )
    assert "." not in lines[3]
    # The file has no column for this parameter, so it gets one.
    run("suggest", "prior.json", "--results", "new.csv", "--append", "--where", "kernel == poly")
    assert read_rows("new.csv", MIXED, "y").parameters.degree.notna().tolist() == [False] * 3 + [
        True
    ]


def test_appending_to_a_workbook_keeps_its_sheets_charts_and_formats(run, mixed):
    mixed.save("prior.json")
    book = openpyxl.Workbook()
    book.active["A1"] = "=1+1"
    sheet = book.create_sheet("Runs")
    for row in [
        [],
        [None, "C", "notes", "kernel", "degree", "depth", "y"],
        [None, 1.5, "ok", "rbf", None, 3, 2],
    ]:
        sheet.append(row)
    sheet["D4"].font = Font(bold=True)
    chart = BarChart()
    chart.add_data(Reference(sheet, 7, 3))
    sheet.add_chart(chart)
    book.save("new.xlsx")

    def parts():
        with zipfile.ZipFile("new.xlsx") as archive:
            return {
                name: archive.read(name) for name in archive.namelist() if "sheet2.xml" not in name
            }

    before = parts()
    run("suggest", "prior.json", "--results", "new.xlsx", "-n", "2", "--append")
    sheet = openpyxl.load_workbook("new.xlsx")["Runs"]
    assert parts() == before and sheet["C3"].value == "ok" and sheet["D4"].font.bold
    assert sheet["D4"].value == "rbf" and 0.01 < sheet["B5"].value < 100 and sheet.max_row == 5
    run("suggest", "prior.json", "--results", "fresh.xlsx", "-n", "3", "--append")
    assert len(read_rows("fresh.xlsx", MIXED, "y").states) == 3


def test_an_emptied_results_file_names_the_likely_cause(run, mixed):
    mixed.save("prior.json")
    Path("new.csv").touch()
    assert "'>'" in run("suggest", "prior.json", "--results", "new.csv", status=1).err


def test_only_an_earlier_output_of_the_same_kind_is_replaced(run):
    Path("notes.docx").write_text("mine")
    assert "--force" in run(*LEARN, "-o", "notes.docx", status=1).err
    assert "--force" in run("backtest", *LEARN[1:], "--report", "notes.docx", status=1).err
    assert Path("notes.docx").read_text() == "mine"
    for _ in range(2):
        run(*LEARN, "-o", "prior.json", "--save-space", "space.json")
    edited = Path("space.json").read_text().replace("true", "false")
    Path("space.json").write_text(edited)
    assert "edited" in run(*LEARN, "-o", "prior.json", "--save-space", "space.json", status=1).err
    assert Path("space.json").read_text() == edited
    run(*LEARN, "-o", "notes.docx", "--force")
    assert MetaPrior.load("notes.docx").objective == "y"
