import json

import numpy as np
import pandas as pd
import pytest

from botorch_metakel import LegendreFeatures, meta_learn, read_tasks
from botorch_metakel.tables import read_rows
from tests.families import read
from tests.tables.samples import runs


def ray_records(epochs_tuned):
    lengths = {1: 8, 2: 8, 3: 2, 4: 1}
    return [
        {
            "loss": lr + 1 / step,
            "trial_id": f"t{lr}",
            "training_iteration": step,
            "config": {"lr": lr, **({"epochs": length} if epochs_tuned else {})},
        }
        for lr, length in lengths.items()
        for step in range(1, length + 1)
    ]


def ray_csv(path, lengths, epochs=None):
    table = pd.DataFrame(
        {"training_iteration": lengths, "config/lr": 0.1 ** np.arange(len(lengths))}
    )
    table = table.assign(trial_id=[f"t{i}" for i in table.index], y=table.index % 3)
    (table if epochs is None else table.assign(**{"config/epochs": epochs})).to_csv(
        path, index=False
    )
    return path


def test_results_at_smaller_budgets_count_as_pruned_unless_the_budget_was_tuned(tmp_path):
    path = tmp_path / "ray.jsonl"
    path.write_text("\n".join(map(json.dumps, ray_records(epochs_tuned=False))))
    tasks = read_tasks(path, objective="loss")
    assert tasks[0][1][:, 0].tolist() == [1.125, 2.125] and tasks.bad[0].tolist() == [[3], [4]]
    assert len(read_tasks(path, objective="loss", budget=None)[0][1]) == 4
    path.write_text("\n".join(map(json.dumps, ray_records(epochs_tuned=True))))
    assert len(read_tasks(path, objective="loss")[0][1]) == 4


def test_a_budget_column_is_compared_within_each_task_and_promoted_settings_are_not_bad():
    rows = [
        ("a", 1, 3, 0.1),
        ("a", 5, 3, 0.2),
        ("a", 7, 3, 0.0),
        ("a", 5, 9, 0.7),
        ("a", 1, 9, 0.6),
    ]
    rows += [("b", 2, 3, 0.5), ("b", 6, 3, 0.4)]
    table = pd.DataFrame(rows, columns=["task", "x", "epochs", "y"])
    tasks = read(table, budget="epochs")
    assert [Y[:, 0].tolist() for _, Y in tasks] == [[0.7, 0.6], [0.5, 0.4]]
    assert [points.tolist() for points in tasks.bad] == [[[7]], []]
    assert tasks.skipped == {"pruned": 3}


@pytest.mark.parametrize(
    ("lengths", "epochs", "results"),
    [
        ([5, 10, 20, 20], [5, 10, 20, 20], 4),  # the length was tuned
        ([5, 10, 20, 3], [5, 10, 20, 20], 3),  # and one trial was cut short
        ([31, 20, 14, 25], None, 4),  # each ran until it converged
        ([16, 4, 4, 1, 1, 1], None, 1),  # a scheduler's rungs
    ],
)
def test_ray_tunes_budgets_in_a_file(tmp_path, lengths, epochs, results):
    tasks = read_tasks(ray_csv(tmp_path / "ray.csv", lengths, epochs))
    assert (len(tasks[0][1]), sum(map(len, tasks.bad))) == (results, len(lengths) - results)
    # Pruned trials show the space as well as finished ones do.
    assert tasks.space["lr"].log and ("epochs" in tasks.space.names) == (epochs is not None)
    assert (
        list(read_rows(tmp_path / "ray.csv", tasks.space, "y").states).count("complete") == results
    )


def test_budgets_span_files_and_stopped_trials_may_hold_anything():
    table = pd.DataFrame({"task": "a", "x": np.arange(6) / 10, "epochs": [1, 1, 1, 9, 9, 9]})
    table["y"] = table["x"]
    crashed = pd.DataFrame({"task": "a", "x": [0.9, "?"], "epochs": "crashed", "y": "failed"})
    tasks = read_tasks([table[:3], pd.concat([table[3:], crashed])], budget="epochs")
    assert tasks.bad[0][:, 0].tolist() == [0, 0.1, 0.2, 0.9]
    assert tasks.space["x"].bounds == (0, 0.5)
    prior = meta_learn(tasks, features=LegendreFeatures(tasks.space.bounds, 2))
    assert prior.settings["bad_trials"] == 3


def test_the_budget_is_no_parameter():
    table = pd.DataFrame({"task": "a", "x": np.arange(6) / 10, "epochs": [1, 1, 1, 9, 9, 9]})
    table["y"] = table["x"]
    with pytest.raises(ValueError, match="is the budget"):
        read_tasks(table, budget="epochs", parameters=["x", "epochs"])


def epochs():
    steps = [runs().assign(epoch=epoch, y=runs().y - 40 + 10 * epoch) for epoch in (1, 2, 3, 4)]
    return pd.concat(steps, ignore_index=True)


@pytest.mark.parametrize("order", ["epoch", "heat"])
def test_the_rows_of_one_run_are_one_result(order):
    tasks = read_tasks(epochs().sort_values(order), parameters=["heat", "dose"])
    assert sorted(tasks[0][1][:, 0].tolist()) == pytest.approx(sorted(runs().y))


def test_a_run_that_ended_early_is_pruned():
    tasks = read_tasks(epochs()[:-2], parameters=["heat", "dose"])
    assert (len(tasks[0][1]), tasks.skipped) == (10, {"pruned": 2})


def test_every_epoch_counts_if_the_user_says_so():
    assert len(read_tasks(epochs(), parameters=["heat", "dose"], budget=None)[0][1]) == 48


def test_an_optimisers_iterations_are_trials():
    table = runs(24).assign(run=[0] * 12 + [1] * 12, iteration=[*range(12)] * 2)
    assert len(read_tasks(table, parameters=["heat", "dose"])[0][1]) == 24


def test_a_column_that_may_count_steps_or_repeats_is_asked_about():
    table = epochs().rename(columns={"epoch": "iteration"})
    with pytest.raises(ValueError, match="--budget-column iteration"):
        read_tasks(table, parameters=["heat", "dose"])
    tasks = read_tasks(table, parameters=["heat", "dose"], budget="iteration")
    assert len(tasks[0][1]) == 12
    assert len(read_rows(table, tasks.space, "y", answers=tasks.answers).values) == 12
    assert len(read_rows(table, tasks.space, "y").values) == 48


def test_the_epochs_at_which_repeated_runs_ended_are_no_steps():
    table = pd.concat([runs().assign(epoch=[8 + k, 9 + k] * 6) for k in range(3)])
    assert len(read_tasks(table, parameters=["heat", "dose"])[0][1]) == 36


def test_a_named_run_may_change_a_setting_from_step_to_step():
    table = epochs().assign(run=[*range(12)] * 4).rename(columns={"epoch": "num_steps"})
    table = table.assign(dose=table.dose / table.num_steps)
    with pytest.raises(ValueError, match="'num_steps' may be no parameter"):
        read_tasks(table)
    assert len(read_tasks(table, parameters=["heat", "dose"])[0][1]) == 12
