import io
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font

from botorch_metakel import Space, predict
from botorch_metakel.tables import read_rows, write_space
from tests.families import MIXED, mixed_rows, mixed_table, score, trade_off, trade_table


@pytest.mark.usefixtures("rough_search")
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


def test_predict_takes_pairs_or_a_file(run, mixed):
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


def test_appending_starts_a_workbook_that_does_not_exist(run, mixed):
    mixed.save("prior.json")
    run("suggest", "prior.json", "--results", "fresh.xlsx", "-n", "3", "--append")
    assert len(read_rows("fresh.xlsx", MIXED, "y").states) == 3


def test_an_emptied_results_file_names_the_likely_cause(run, mixed):
    mixed.save("prior.json")
    Path("new.csv").touch()
    assert "'>'" in run("suggest", "prior.json", "--results", "new.csv", status=1).err


def test_suggestions_go_on_from_their_own_results(run):
    run("learn", "runs.csv", "--maximize", "y", "-o", "prior.json")
    first = pd.read_csv(io.StringIO(run("suggest", "prior.json", "-n", "3").out))
    assert list(first) == ["kernel", "C", "degree", "depth", "y"] and first["y"].isna().all()
    first.assign(y=[*score(first)[:2], None]).to_csv("new.csv", index=False)
    mixed_rows(20).to_csv("candidates.csv", index=False)
    out, err = run(
        "suggest", "prior.json", "--results", "new.csv", "--candidates", "candidates.csv"
    )
    assert "2 complete, 1 running" in err
    assert out.splitlines()[1][:-1] in mixed_rows(20).to_csv(index=False).splitlines()


@pytest.mark.usefixtures("rough_search")
def test_several_outcomes_with_rules_from_one_table(run, tmp_path):
    trade_table().to_csv("trade.csv", index=False)
    goals = ["--maximize", "gain", "--minimize", "cost", "--limits", "cost=0:"]
    out, _ = run("learn", "trade.csv", *goals, "-o", "both.json")
    assert "prior for gain" in out and "prior for cost" in out
    rules = ["--where", "x + z == 0.9", "--where", "cost <= 8"]
    plate = pd.read_csv(io.StringIO(run("suggest", "both.json", "-n", "4", *rules).out))
    assert list(plate) == ["x", "z", "gain", "cost"] and plate[["gain", "cost"]].isna().all(
        axis=None
    )
    assert (plate.x + plate.z).tolist() == pytest.approx([0.9] * 4, abs=1e-12)
    results = pd.concat([trade_off(plate), trade_off(plate[:1]).assign(gain=-99)])
    results.to_csv("new.csv", index=False)
    best = pd.read_csv(
        io.StringIO(run("front", "both.json", "--results=new.csv", "--plot=f.png").out)
    )
    assert 0 < len(best) < 5 and best.gain.is_monotonic_decreasing and best.gain.min() > -99
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")


def test_a_bad_rule_is_shown_with_its_place(run, mixed):
    mixed.save("prior.json")
    assert "^" in run("suggest", "prior.json", "--where", "C ** < 1", status=1).err


def test_descriptors_and_another_space_on_the_command_line(run):
    table = mixed_table(8).assign(
        y=lambda t: score(t, t.task.str[1].astype(int).to_numpy() / 3 - 1)
    )
    table.to_csv("runs.csv", index=False)
    sizes = pd.DataFrame({"task": [f"t{s}" for s in range(8)], "size": range(8)})
    sizes.to_csv("tasks.csv", index=False)
    sizes[7:].to_csv("new_task.csv", index=False)
    out, _ = run(
        "learn", "runs.csv", "--maximize=y", "--descriptors=task=tasks.csv", "-o", "p.json"
    )
    assert "Those that count: size" in out
    write_space(Space.from_dicts(MIXED.to_dicts()[:2]), "today.json")
    found = []
    for given in ["size=0", "new_task.csv"]:
        out, err = run("suggest", "p.json", "--given", given, "--space=today.json", "--explore=0")
        found.append(pd.read_csv(io.StringIO(out)).C[0])
    assert "depth is dropped" in err and found[1] > 10 * found[0]
