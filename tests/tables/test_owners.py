import pandas as pd
import pytest

from botorch_metakel import read_tasks
from tests.tables.samples import runs


@pytest.fixture
def plates(tmp_path):
    for seed, name in enumerate(["amide_plate1", "amide_plate2", "ester Plate 1", "ester Plate 2"]):
        runs(8, seed).to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


def test_files_that_may_be_plates_are_asked_about(plates):
    with pytest.raises(ValueError, match="(?s)amide_plate1, amide_plate2 may be.*--join-plates"):
        read_tasks(plates)


@pytest.mark.parametrize(("answer", "sizes"), [(True, [16, 16]), (False, [8] * 4)])
def test_the_answer_on_plates_is_followed(plates, answer, sizes):
    assert [len(Y) for _, Y in read_tasks(plates, join_plates=answer)] == sizes


def test_sheets_are_plates_of_their_own_workbook(tmp_path):
    for seed, name in enumerate(["a.xlsx", "b.xlsx"]):
        with pd.ExcelWriter(tmp_path / name) as book:
            for plate in (1, 2):
                runs(8, 2 * seed + plate).to_excel(book, sheet_name=f"Plate {plate}", index=False)
    assert [len(Y) for _, Y in read_tasks(tmp_path, join_plates=True)] == [16, 16]


def test_tasks_that_the_user_names_are_not_asked_about():
    assert len(read_tasks({"plate 1": runs(), "plate 2": runs()})) == 2


def test_tasks_that_differ_by_case_are_asked_about():
    table = runs().assign(task=["Co", "CO", "Ni"] * 4)
    with pytest.raises(ValueError, match="Co, CO may be one task"):
        read_tasks(table)
    assert read_tasks(table, merge_spellings=False).names == ["CO", "Co", "Ni"]
    assert read_tasks(table, merge_spellings=True).names == ["Co", "Ni"]


def test_a_copy_counts_once_and_is_reported(tmp_path):
    runs().to_csv(tmp_path / "amide.csv", index=False)
    runs().to_csv(tmp_path / "amide (1).csv", sep=";", decimal=",")
    runs()[:7].sort_values("y").to_csv(tmp_path / "a backup.csv", index=False)
    runs().assign(y=runs(seed=1).y).to_csv(tmp_path / "ester.csv", index=False)
    tasks = read_tasks(tmp_path)
    assert tasks.names == ["amide", "ester"]
    assert repr(tasks).count("it is a copy") == 2
