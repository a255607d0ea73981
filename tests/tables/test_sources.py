import openpyxl
import pandas as pd

from botorch_metakel import read_tasks
from tests.tables.samples import EXPECTED, contents, frame, write


def test_other_sheets_and_files_are_passed_over_and_reported(tmp_path):
    book = openpyxl.Workbook()
    for name, rows in [
        ("Best", [["task", "top"], ["a", 1, "note"]]),
        ("Runs", [["x", "y"], [1, 2], [5, 3]]),
    ]:
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    write(tmp_path / "about.txt", "What we did, and why.\n")
    tasks = read_tasks(tmp_path, objective="y")
    assert contents(tasks) == [([[1], [5]], [2, 3])]
    assert "'Best'" in repr(tasks) and "about.txt" in repr(tasks)


def test_every_kind_of_source_gives_the_same_tasks(tmp_path):
    table, folder = frame(), tmp_path / "logs"
    a, b = (part.drop(columns="task") for _, part in table.groupby("task"))
    table.to_parquet(tmp_path / "runs.parquet")
    table.to_json(tmp_path / "runs.jsonl", orient="records", lines=True)
    table.to_csv(tmp_path / "runs.txt", sep=" ", index=False)
    with pd.ExcelWriter(tmp_path / "runs.xlsx") as book:
        pd.DataFrame({"About": ["Our runs"]}).to_excel(book, sheet_name="notes")
        a.to_excel(book, sheet_name="a", index=False, startrow=2, startcol=1)
        b.to_excel(book, sheet_name="b", index=False)
    folder.mkdir()
    a.to_csv(folder / "a.csv", index=False)
    b.iloc[:, ::-1].rename(columns=str.upper).to_csv(folder / "b.TSV", sep="\t", index=False)
    for source in [table, {"a": a, "b": b}, folder, *tmp_path.glob("runs.*")]:
        tasks = read_tasks(source, objective="yield")
        assert contents(tasks) == EXPECTED and tasks.names == ["a", "b"], source
