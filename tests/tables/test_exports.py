import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from botorch_metakel import meta_learn, read_tasks, suggest
from botorch_metakel.tables import read_rows
from tests.tables.samples import contents, write


def hyperopt_trials():
    rows = [(0, 0.5, 3.0), (1, 0.1, 2.0), (2, 0.3, 1.0)]
    return pd.DataFrame(
        {
            "tid": tid,
            "misc": {"vals": {"kind": [kind], "x": [x]}},
            "result": {"loss": loss, "status": "ok"},
        }
        for tid, (kind, x, loss) in enumerate(rows)
    )


def cv_results():
    settings = [{"weight": weight, "C": C} for weight in (None, "balanced") for C in (1.0, 3.5)]
    return {
        "mean_fit_time": np.full(4, 0.1),
        "param_C": np.ma.array([own["C"] for own in settings]),
        "param_weight": np.ma.array([own["weight"] for own in settings], dtype=object),
        "params": settings,
        "mean_test_score": np.array([0.6, 0.7, 0.8, np.nan]),
    }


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


def test_hyperopts_loss_is_minimised():
    assert not read_tasks(hyperopt_trials()).maximize


def test_hyperopts_positions_get_a_note():
    assert "kind may hold the positions of hp.choice" in repr(read_tasks(hyperopt_trials()))


def test_one_column_named_like_optunas_loses_no_other():
    table = pd.DataFrame({"params_m": [7, 1, 3], "rate": [0.1, 0.3, 0.2], "depth": [2, 9, 4]})
    assert read_tasks(table.assign(y=[1, 2, 3])).space.names == ["params_m", "rate", "depth"]


def test_scikit_learns_none_stays_none():
    assert set(read_tasks(cv_results()).space["weight"].choices) == {None, "balanced"}


def test_a_fit_without_a_score_has_failed():
    assert read_tasks(cv_results()).skipped == {"failed": 1}


def test_an_experiment_of_rays_is_one_task(tmp_path):
    for trial, rate in enumerate([0.1, 0.4, 0.2]):
        folder = tmp_path / "sweep" / f"trial_{trial}"
        folder.mkdir(parents=True)
        common = {"trial_id": f"t{trial}", "config": {"rate": rate}}
        lines = [{**common, "training_iteration": step, "acc": step * rate} for step in (1, 2)]
        (folder / "result.json").write_text("\n".join(map(json.dumps, lines)))
    tasks = read_tasks(tmp_path / "sweep", objective="acc")
    assert tasks.names == ["sweep"]
    assert tasks[0][1][:, 0].tolist() == [0.2, 0.8, 0.4]


def test_a_parameter_that_early_runs_did_not_log_gets_a_note():
    page = pd.DataFrame(
        {
            "Run ID": list("abcdef"),
            "Source Type": "LOCAL",
            "width": [8, 16, 32, 8, 16, 32],
            "decay": [None, None, 0.1, 0.3, 0.2, 0.4],
            "acc": range(6),
        }
    )
    tasks = read_tasks(page, objective="acc", parameters=["width", "decay"])
    assert len(tasks[0][1]) == 6
    assert "some runs did not log decay" in repr(tasks)


def test_a_formula_that_was_never_calculated_is_not_pending(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "y"], [1, 2.5], [2, "=A3*2"]]:
        book.active.append(row)
    book.save(tmp_path / "runs.xlsx")
    with pytest.raises(ValueError, match="row 3.*formula without a value"):
        read_tasks(tmp_path / "runs.xlsx")


def test_numpys_floats_may_stand_beside_words(adaptive):
    rows = suggest(adaptive, q=3)
    rows["y"] = [np.float64(-0.5), "failed", None]
    found = read_rows(rows, adaptive.space, "y")
    assert found.values[0] == -0.5
    assert list(found.states) == ["complete", "failed", "running or without a result"]


@pytest.mark.parametrize(("past", "now"), [("mM", "M"), ("g", "mg"), ("ms", "s")])
def test_a_unit_with_another_prefix_is_refused(past, now):
    history = pd.DataFrame({"c": [f"{x} {past}" for x in range(1, 9)], "y": np.arange(8) ** 2})
    prior = meta_learn(read_tasks(history, parameters=["c"]))
    with pytest.raises(ValueError, match="Convert"):
        suggest(prior, pd.DataFrame({"c": [f"2 {now}"], "y": [4]}))


def test_cells_in_another_unit_than_their_header_are_refused():
    with pytest.raises(ValueError, match="the column is in 'h'"):
        read_tasks(pd.DataFrame({"time (h)": ["30 min", "45 min"], "y": [1, 2]}))


def test_a_row_of_units_may_hold_only_dashes(tmp_path):
    (tmp_path / "runs.csv").write_text("x,y\n-,-\n0.5,1\n0.7,2\n")
    assert read_tasks(tmp_path / "runs.csv")[0][1][:, 0].tolist() == [1, 2]


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_says_what_its_parameters_are(read_texts, tool):
    told = {"objective": "value", "parameters": ["y", "task"]} if tool == "Summit" else {}
    tasks = read_texts(EXPORTS[tool], maximize=True, **told)
    assert tasks.space.names == ["y", "task"] and contents(tasks) == [([[1, 0], [4, 1]], [7, 8])]


def test_hyperopts_trials_are_read():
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


def test_a_list_is_read_as_a_label(tmp_path):
    lines = [json.dumps({"y": k, "config": {"sizes": [8] * k}}) for k in (1, 2)]
    assert read_tasks(write(tmp_path / "a.jsonl", "\n".join(lines))).space["sizes"].choices == (
        "[8, 8]",
        "[8]",
    )


def test_optunas_blank_is_none_among_a_few_numbers(read_texts):
    rows = "".join(f"{i},{i % 5},{['', 3, 9][i % 3]},COMPLETE\n" for i in range(9))
    assert read_texts("number,value,params_depth,state\n" + rows, maximize=True).space[
        "depth"
    ].choices == (
        3,
        9,
        None,
    )


def test_optunas_dataframe_is_read():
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
    with pytest.raises(ValueError, match="does not say whether more 'value' is better"):
        read_tasks(table)
    tasks = read_tasks(table, maximize=False)
    assert sorted(tasks.skipped) == ["failed", "pruned", "running or without a result"]
    assert tasks.space.names == ["lr"] and contents(tasks) == [([[0.1], [0.2]], [1, 2])]


def test_scikit_learns_results_are_read(tmp_path):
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


@pytest.mark.parametrize("cells", [[False, True, True], [0, 1, 1], [0.0, 1.0, None]])
def test_feasibility_may_be_written_in_numbers(cells):
    table = pd.DataFrame(
        {
            "trial_index": [0, 1, 2],
            "arm_name": ["0_0", "1_0", "2_0"],
            "trial_status": "COMPLETED",
            "is_feasible": cells,
            "y": [1.0, 5.0, 2.0],
            "x": [0.1, 0.7, 0.4],
        }
    )
    tasks = read_tasks(table, objective="y", parameters=["x"])
    assert tasks.feasible[0].tolist() == [False, True, True]
