"""The reader never guesses in silence: each row is used or reported, and doubts are asked about."""

import csv
import dataclasses
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from botorch_metakel import Space, meta_learn, read_tasks, suggest
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.tables import read_rows, regular, to_csv
from tests.test_tables import contents, write

pytestmark = pytest.mark.filterwarnings("ignore:Left out")


@pytest.fixture
def read(tmp_path):
    def read(*texts, **options):
        paths = [write(tmp_path / f"{i}.csv", text) for i, text in enumerate(texts)]
        return read_tasks(paths, **options)

    return read


def labels(name, *choices):
    return {"name": name, "type": "categorical", "choices": list(choices)}


def number(name):
    return {"name": name, "type": "float", "bounds": [0, 100]}


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("run,x,y\n1,2,10\n2,9,20\n3,4,60\nMean,5,30\nSD,3.6,26.5\n", [5, 6]),
        ("run,x,y\n1,2,10\n2,9,20\n3,4,60\nTOTAL:,,91\n", [5]),  # a stale sum, among run numbers
        ("task,x,y\na,2,10\na,9,20\nSum,11,30\nb,4,60\n", [4]),
        ("x,y\n-----,-----\n2,10\n9,20\n4,60\n", [2]),
        ("x,y\n(mm),1/s\n2,10\n9,20\n4,60\n", [2]),
        ("Week 9\n\nx,y,notes\n2,10,max\n9,20,\ny,x\n60,4\n", [1, 6]),
        ("x,y,notes\n2,10,\n9,20,\n4,60,\nExported on Monday\n", [5]),
    ],
)
def test_rows_that_are_no_experiments_are_reported_with_their_place(read, text, left):
    tasks = read(text)
    assert [row.row for row in tasks.left_out] == left and f"row {left[0]}" in repr(tasks)
    assert np.concatenate([np.c_[X, Y] for X, Y in tasks]).tolist() == [[2, 10], [9, 20], [4, 60]]


def test_a_label_that_sounds_like_a_total_is_a_label(read):
    tasks = read("reduce,k,y\nfirst,3,0.5\nmax,3,0.7\nsum,5,0.6\nmean,3,0.9\n")
    assert len(tasks[0][1]) == 4 and not tasks.left_out


@pytest.mark.parametrize(
    ("parameters", "text", "count"),
    [
        (
            [labels("how", "a", "b", "average"), number("x")],
            "how,x,y\na,1,2\nb,3,4\naverage,2,3",
            3,
        ),
        (
            [labels("p", "(S)-PHOS", "b"), labels("q", "[Pd]", "d")],
            "p,q,y\n(S)-PHOS,[Pd],\nb,d,",
            2,
        ),
        ([labels("depth", 3, 5, "None")], "depth,y\nNone,\n3,\n5,", 3),
        ([labels("size", "(8,)", "(8, 4)")], 'size,y\n"(8,)",\n"(8, 4)",', 2),
        ([number("a"), number("b")], "a;b;y\n1,5;2;3\na,b,y\n1.25,2,\n4,5,\n6,7,\n", 4),
        ([number("a"), number("b")], "a,b,y\n1,2,3\na,b,y,by,on\n4,5,,me,Monday\nb,a,y\n7,6,\n", 3),
    ],
)
def test_a_known_space_leaves_nothing_to_guess(tmp_path, parameters, text, count):
    space = Space.from_dicts(parameters)
    rows = read_rows(write(tmp_path / "new.csv", text), space, "y")
    assert len(space.encode(rows.parameters).unique(dim=0)) == count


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
def test_doubts_are_asked_about(read, texts, cause):
    with pytest.raises(ValueError, match=cause):
        read(*texts)


def test_each_file_has_its_own_decimal_mark_and_may_borrow_one(read):
    found = read("x;y\n1.000;0,5\n2;3\n", "x,y\n1.250,0.5\n2,3\n", "x;y\n3.000;1\n7;2\n")
    assert [X[0, 0].item() for X, _ in found] == [1000, 1.25, 3000]
    assert read("x,y\n20%,1\n45%,2\n", "x,y\n0.5,1\n60,2\n")[1][0].tolist() == [[0.5], [60]]


def test_all_bad_cells_are_listed_at_once_up_to_a_limit(read):
    space = Space.from_dicts([number("x"), labels("c", "a", "b")])
    with pytest.raises(ValueError, match="(?s)row 2.*'y'.*row 3.*'x'.*row 4.*'c'.*row 5.*is empty"):
        read("x,c,y\n1,a,high\n2O,a,1\n3,q,1\n,a,1\n", space=space)
    with pytest.raises(ValueError, match="more bad cells") as caught:
        read("x,c,y\n1,a,1\n" + "1,a,?\n" * 99, space=space)
    assert len(str(caught.value).splitlines()) == 21


def test_the_prior_remembers_the_units_and_the_column_of_tasks(read, tmp_path):
    rows = "".join(f"{'AB'[i % 2]},{5 * i + 5} min,{i * (9 - i)}\n" for i in range(10))
    prior = meta_learn(
        read("Substrate,time,Yield (%)\n" + rows, task="substrate", objective="yield")
    )
    assert prior.objective == "Yield (%)"
    for text, cause in [
        ("time,yield (mg)\n5,1\n", "another unit"),
        ("time,yield\n1 h,1\n", "the history's is in 'min'"),
        ("substrate,time,yield\nC,5,1\nD,9,1\n", "2 tasks"),
    ]:
        with pytest.raises(ValueError, match=cause):
            suggest(prior, write(tmp_path / "new.csv", text))
    with pytest.warns(MetaKeLWarning, match="row 5 of .*sums up"):
        suggest(prior, write(tmp_path / "new.csv", "time,yield\n5,1\n9,2\n10,6\nMean,3\n"))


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


EXPORTS = {
    "Optuna": "number,value,params_y,params_task,state\n0,7,1,a,COMPLETE\n1,8,4,b,COMPLETE\n",
    "dashboard": "Number,State,Value,Param y,Param task,UserAttribute n\n0,COMPLETE,7,1,a,3\n"
    "1,COMPLETE,8,4,b,5\n",
    "MLflow": "run_id,status,metrics.value,metrics.t,params.y,params.task,tags.mlflow.user\n"
    "f0,FINISHED,7,3,1,a,u\nf1,FINISHED,8,5,4,b,u\n",
    "Weights & Biases": ",summary,config,name\n"
    "0,\"{'value': 7}\",\"{'y': np.int64(1), 'task': 'a'}\",r\n"
    "1,\"{'value': 8}\",\"{'y': 4, 'task': 'b'}\",s\n",
    "Summit": "NAME,y,task,value,strategy\nTYPE,DATA,DATA,DATA,METADATA\n0,1,a,7,LHS\n1,4,b,8,TS\n",
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_says_what_its_parameters_are(read, tool):
    told = {"objective": "value", "parameters": ["y", "task"]} if tool == "Summit" else {}
    tasks = read(EXPORTS[tool], **told)
    assert tasks.space.names == ["y", "task"] and contents(tasks) == [([[1, 0], [4, 1]], [7, 8])]


def test_hyperopts_trials_and_lists_as_labels(tmp_path):
    trials = [
        {
            "state": 2,
            "result": {"loss": k, "status": "ok"},
            "misc": {"tid": k, "vals": {"x": [k * k]}},
        }
        for k in (1, 2, 3)
    ]
    trials.append({**trials[0], "result": {"status": "fail"}, "misc": {"vals": {"x": [7]}}})
    tasks = read_tasks(pd.DataFrame(trials))
    assert contents(tasks) == [([[1], [4], [9]], [1, 2, 3])] and tasks.bad[0].tolist() == [[7]]
    lines = [json.dumps({"y": k, "config": {"sizes": [8] * k}}) for k in (1, 2)]
    assert read_tasks(write(tmp_path / "a.jsonl", "\n".join(lines))).space["sizes"].choices == (
        "[8, 8]",
        "[8]",
    )


def test_optunas_blank_is_none_among_a_few_numbers(read):
    rows = "".join(f"{i},{i % 5},{['', 3, 9][i % 3]},COMPLETE\n" for i in range(9))
    assert read("number,value,params_depth,state\n" + rows).space["depth"].choices == (3, 9, None)


DECORATIONS = ["", "x,c,y,state", "---,---,---,---", "7,a,,running", "8,b,1,pruned", "?,a,,failed"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(DECORATIONS) | st.integers(0, 50), max_size=12), st.booleans())
def test_rows_in_are_rows_used_plus_rows_reported(tmp_path_factory, body, titled):
    lines = [line if isinstance(line, str) else f"{line},a,{line % 7},done" for line in body]
    lines = ["Trial log"] * titled + ["x,c,y,state", "1,a,2,done", *lines, "60,b,3,done"]
    path = write(tmp_path_factory.mktemp("rows") / "a.csv", "\n".join(lines))
    tasks = read_tasks(path, parameters=["x", "c"])
    reported = [row.row for row in tasks.left_out]
    assert len(set(reported)) == len(reported) and all(lines[row - 1] for row in reported)
    used = len(tasks[0][1]) + len(tasks.bad_points(0))
    assert used + len(reported) + 1 == sum(map(bool, lines))


@pytest.mark.parametrize(
    "odd", ["", "Mean,,{},\n", "task,c,x,y\n", "a,u,1_0,2\n", "a,u,1,2,9\n", "\n"]
)
@pytest.mark.parametrize("european", [False, True])
def test_the_short_cut_for_long_files_changes_nothing(read, monkeypatch, odd, european):
    rng = np.random.default_rng(0)
    x = rng.random(300).round(4)
    rows = [f"{i % 3:02},{'uv'[i % 2]},{x[i]},{'' if i == 200 else i % 11}\n" for i in range(300)]
    text = (
        "Log\ntask,c,x,y\n"
        + "".join(rows[:250])
        + odd.format(x[:250].mean().round(4))
        + "".join(rows[250:])
    )
    text = text.replace(",", ";").replace(".", ",") if european else text

    def outcome():
        try:
            tasks = read(text)
        except ValueError as error:
            return str(error)
        return contents(tasks), tasks.names, tasks.left_out, tasks.space

    usual = outcome()
    monkeypatch.setattr(regular, "_LONG", 0)
    monkeypatch.setattr(regular, "_HEAD", 1000)
    taken = []
    monkeypatch.setattr(
        regular, "replace", lambda *a, **k: taken.append(1) or dataclasses.replace(*a, **k)
    )
    assert outcome() == usual and bool(taken) == (not odd.strip())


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
