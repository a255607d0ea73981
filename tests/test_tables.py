import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from botorch_metakel import read_tasks
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.tables import files, read_rows, read_space, to_csv, write_space
from tests.families import MIXED, mixed_table, read

CLEAN = """task,base,temp,load,yield
a,None,60,0.5,12.5
a,Éther,-5,1.25,40
a,NA,80,2.5,7.75
b,Éther,70,0.75,55.5
b,None,25,1.5,31
b,NA,40,2,0
"""
EXPECTED = [
    ([[1, 60, 0.5], [2, -5, 1.25], [0, 80, 2.5]], [12.5, 40, 7.75]),
    ([[2, 70, 0.75], [1, 25, 1.5], [0, 40, 2]], [55.5, 31, 0]),
]
HEADER, *ROWS = CLEAN.splitlines()
BODY = "\n".join(ROWS)
MESSY = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": "\n".join(
        '"' + row.replace(",", '","').replace(".", ",") + '"' for row in [HEADER, *ROWS]
    ),
    "tabs": CLEAN.replace(",", "\t"),
    "declared delimiter": "sep=|\n" + CLEAN.replace(",", "|"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "carriage returns": CLEAN.replace("\n", "\r"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "title": "Yield\nExported by, me\n\n" + CLEAN,
    "headings": ",Conditions,,,Results\n" + CLEAN,
    "units row": f"{HEADER}\n,,°C,mol%,%\n{BODY}",
    "units in headers": f"Task,Base,Temp (°C),load [mol%],Yield /%\n{BODY}",
    "empty rows": CLEAN.replace("\nb", "\n,,,,\n\nb"),
    "spaces and case": CLEAN.replace(",", " , ").replace("b , Éther", "B , éther"),
    "percent signs": "\n".join([HEADER, *(row + "%" for row in ROWS)]),
    "unicode forms": CLEAN.replace("b,Éther", "\uff42.,E\u0301ther"),
    "minus sign": CLEAN.replace("-", "−"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,270,8.5,146.75",
    "row numbers": "\n".join(f"{i or ''},{row}" for i, row in enumerate([HEADER, *ROWS])),
    "appended": CLEAN.replace("b,Éther", f"{HEADER}\nb,Éther"),
}


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def contents(tasks):
    return [(X.tolist(), Y[:, 0].tolist()) for X, Y in tasks]


def frame():
    rows = pd.DataFrame([row.split(",") for row in ROWS], columns=HEADER.split(","))
    return rows.astype({"temp": int, "load": float, "yield": float})


@pytest.mark.filterwarnings("ignore:Left out row 8.*sums up")
@pytest.mark.parametrize("name", MESSY)
def test_messy_text_reads_like_clean(name, tmp_path):
    tasks = read_tasks(write(tmp_path / "runs.csv", MESSY[name]), task="task", objective="yield")
    assert contents(tasks) == EXPECTED
    assert tasks.space.parameters[0].choices == ("NA", "None", "Éther")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Temp (°C)", "cp1252"),
        ("Größe /µm", "cp1252"),
        ("budget (€)", "cp1252"),
        ("ΔT − 5", "utf-8"),
    ],
)
def test_a_header_alone_shows_the_encoding(name, encoding, tmp_path):
    text = f"{name};y\n" + "".join(f"{20 + 7 * i % 30};{i % 4},5\n" for i in range(30))
    assert read_tasks(write(tmp_path / "a.csv", text.encode(encoding))).space.names == [name]


def test_another_encoding_is_named_by_the_user_who_is_told_so(tmp_path):
    path = write(tmp_path / "a.csv", "тепло;выход\n1;2\n3;5\n".encode("cp1251"))
    with pytest.raises(ValueError, match="no column 'выход'.*--encoding"):
        read_tasks(path, objective="выход")
    assert read_tasks(path, objective="выход", encoding="cp1251").space.names == ["тепло"]


def test_formats_folders_and_sheets(tmp_path):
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


def test_a_workbooks_percent_format_and_exact_numbers(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "label", "y"], [1.234, "1,5", 0.45], [2.345, "2,5", 0.07]]:
        book.active.append(row)
    book.active["C2"].number_format = book.active["C3"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    assert contents(read_tasks(tmp_path / "a.xlsx", parameters=["x"])) == [
        ([[1.234], [2.345]], [45, 7])
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("55.5", ">=90%", r"runs.csv, row 5, column 'yield' holds '>=90%'"),
        ("55.5", "#DIV/0!", r"row 5, column 'yield'"),
        ("55.5", '"55,5"', r"row 5, column 'yield'"),
        ("55.5", "55,5", r"row 5 has cells to the right"),
        ("70", "7O", r"row 5, column 'temp' holds '7O'"),
        ("0.75", "", r"row 5, column 'load' is empty"),
        ("b,Éther", ",Éther", r"row 5, column 'task' is empty"),
        ("yield", "area", r"no column 'yield'.*area"),
        ("load", "temp", r"could each be 'temp'"),
        ("0.75", '"0.75', r"stray quote"),
        (CLEAN, "", "is empty"),
        (BODY, "", "No row"),
    ],
)
def test_problems_are_located(old, new, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_tasks(write(tmp_path / "runs.csv", CLEAN.replace(old, new)), objective="yield")


def test_ambiguous_numbers_and_units_are_not_guessed(tmp_path):
    path = write(tmp_path / "a.csv", "x (K);y\n1,234;1\n2,500;2\n")
    with pytest.raises(ValueError, match="row 2.*--decimal"):
        read_tasks(path)
    assert [read_tasks(path, decimal=mark)[0][0][0].item() for mark in ",."] == [1.234, 1234]
    with pytest.raises(ValueError, match="another unit"):
        read_tasks(
            [path, write(tmp_path / "b.csv", "x (°C),y\n1,1\n")], decimal=",", parameters=["x"]
        )


def test_the_space_is_inferred_and_can_be_saved(tmp_path):
    space = read(mixed_table(8)).space
    assert [(p.type, p.log, p.active_when) for p in space] == [
        (p.type, p.log, p.active_when) for p in MIXED
    ]
    write_space(space, tmp_path / "space.json")
    assert read_space(tmp_path / "space.json") == space


def test_optuna():
    table = pd.DataFrame(
        {
            "number": range(5),
            "value": [1.0, 2.0, 9.0, None, None],
            "duration": pd.to_timedelta(range(5), "s"),
            "params_lr": [0.1, 0.2, 0.3, 0.4, 0.5],
            "user_attrs_size": range(5),
            "state": ["COMPLETE", "COMPLETE", "PRUNED", "FAIL", "RUNNING"],
        }
    )
    with pytest.warns(MetaKeLWarning, match="1 pruned, 1 failed, 1 running"):
        tasks = read_tasks(table)
    assert tasks.space.names == ["lr"] and contents(tasks) == [([[0.1], [0.2]], [1, 2])]


def test_scikit_learn(tmp_path):
    grid = {"max_depth": [1, 3, None], "criterion": ["gini", "entropy"]}
    search = GridSearchCV(DecisionTreeClassifier(random_state=0), grid).fit(
        *load_iris(return_X_y=True)
    )
    pd.DataFrame(search.cv_results_).to_csv(tmp_path / "cv.csv")
    for source in (tmp_path / "cv.csv", pd.DataFrame(search.cv_results_)):
        tasks = read_tasks(source)
        assert (
            tasks.space.names == ["criterion", "max_depth"]
            and None in tasks.space["max_depth"].choices
        )
        assert tasks[0][1][:, 0].tolist() == search.cv_results_["mean_test_score"].tolist()


def test_ray_tune_keeps_each_trials_last_iteration(tmp_path):
    records = [
        {
            "loss": lr / step,
            "acc": step,
            "trial_id": f"t{lr}",
            "training_iteration": step,
            "config": {"lr": lr},
        }
        for step in (2, 1)
        for lr in (1, 3)
    ]
    tasks = read_tasks(
        write(tmp_path / "r.jsonl", "\n".join(map(json.dumps, records))), objective="loss"
    )
    assert tasks.space.names == ["lr"] and contents(tasks) == [([[1], [3]], [0.5, 1.5])]


@pytest.mark.parametrize(
    "extra",
    [
        {
            "Name": list("uvwxyz"),
            "State": "finished",
            "other": [3, 1, 4, 1, 5, 9],
        },  # Weights & Biases
        {
            "trial_index": range(6),
            "arm_name": list("uvwxyz"),
            "trial_status": "COMPLETED",
            "other": [3, 1, 4, 1, 5, 9],
        },
        {"val_loss": [3, 1, 4, 1, 5, 9]},
        {"k": range(6)},
        {"substrate_mass": [1, 1, 1, 2, 2, 2]},
    ],
)
def test_doubtful_columns_are_asked_about(extra):
    with pytest.raises(ValueError, match="--parameters.*candidates are: base,temp,load,"):
        read_tasks(frame().assign(**extra), objective="yield")
    assert (
        contents(
            read_tasks(
                frame().assign(**extra), objective="yield", parameters=["base", "temp", "load"]
            )
        )
        == EXPECTED
    )


def test_older_ax_exports_mark_their_parameters():
    table = pd.DataFrame(
        {
            "y": [1, 2],
            "cost": [5, 6],
            "trial_index": [0, 1],
            "arm_name": ["0_0", "1_0"],
            "x": [3, 4],
        }
    )
    assert read_tasks(
        table.assign(trial_status="COMPLETED", generation_method="Sobol")
    ).space.names == ["x"]


def test_formulas_stay_text_and_come_back(tmp_path):
    table = pd.DataFrame(
        {"=a": ["=1+1", "@x", "-z", "+y"], "n": [-1.5, 2, 3, 5], "y": [1, 2, 3, 4]}
    )
    text, space = to_csv(table), read_tasks(table).space
    assert text.splitlines()[:3] == ["'=a,n,y", "'=1+1,-1.5,1", "'@x,2.0,2"]
    assert np.array_equal(
        read_rows(write(tmp_path / "a.csv", text), space).parameters, table[["=a", "n"]]
    )


def test_limits_and_damaged_files(tmp_path, monkeypatch):
    for name in ("a.xlsx", "a.parquet", "a.jsonl", "a.pkl"):
        with pytest.raises(ValueError, match=name):
            read_tasks(write(tmp_path / name, "not what it seems"))
    with pytest.raises(ValueError, match="1,001 labels"):
        read_tasks(pd.DataFrame({"x": [f"l{i}" for i in range(1001)], "y": 1}), parameters=["x"])
    for limit, unit in [("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns"), ("MAX_BYTES", "bytes")]:
        with monkeypatch.context() as patch, pytest.raises(ValueError, match=f"over 3 {unit}"):
            patch.setattr(files, limit, 3)
            read_tasks(write(tmp_path / "runs.csv", CLEAN), objective="yield")


def test_a_label_that_looks_like_a_slip_is_kept_and_noted():
    solvents = [*["toluene", "ligand-12"] * 6, "tolune", "Toluene", "ligand-13", "water"]
    tasks = read_tasks([pd.DataFrame({"solvent": solvents, "y": range(16)})], objective="y")
    (note,) = [note for note in tasks.notes if "may be meant" in note]
    assert note.startswith("'tolune'") and note.endswith("'toluene'")
    assert len(tasks.space["solvent"].choices) == 5
