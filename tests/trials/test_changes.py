"""A history with times, and with parameters that had other names."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import optuna
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from gpytorch.kernels import MaternKernel
from torch.testing import assert_close

from botorch_metakel import MetaPrior, Space, meta_learn, read_tasks, suggest
from botorch_metakel.ax import read_experiments
from botorch_metakel.datasets import load_space
from botorch_metakel.errors import MetaKeLWarning
from botorch_metakel.optuna import MetaSampler, read_studies

LINE = Space.from_dicts([{"name": "a", "type": "float", "bounds": [0, 1]}])
FLOAT = optuna.distributions.FloatDistribution(0, 1)
# The optimum moves after the seventh week.
BESTS = [0.2] * 7 + [0.8] * 3


def weeks(bests=BESTS):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"week": np.repeat(range(len(bests)), 12)})
    rows["a"] = rng.random(len(rows))
    rows["y"] = -((rows.a - np.array(bests)[rows.week]) ** 2) + 0.01 * rng.normal(size=len(rows))
    rows["started"] = pd.Timestamp("2026-01-05") + pd.to_timedelta(7 * rows.week, unit="D")
    return rows.assign(task=rng.permutation(len(bests))[rows.week])


def learned(rows, **options):
    return meta_learn(read_tasks(rows, space=LINE, **options))


def test_after_a_change_the_first_trial_follows_the_newest_tasks():
    timed = learned(weeks(), time="started")
    assert suggest(timed).a.item() > 0.6 > 0.45 > suggest(learned(weeks())).a.item()
    assert "Newer tasks count more" in MetaPrior.from_json(timed.to_json()).summary()


def test_times_that_predict_nothing_change_nothing():
    rows = weeks([0.2, 0.8] * 5)
    timed, plain = learned(rows, time="started"), learned(rows)
    assert_close((timed.eta, timed.mean_weights), (plain.eta, plain.mean_weights))
    assert "Old and new tasks count alike" in timed.summary()


def test_time_counts_under_base_kernels_of_ones_own():
    tasks = read_tasks(weeks(), space=LINE, time="started")
    assert suggest(meta_learn(tasks, features=[MaternKernel()])).a.item() > 0.6


def test_too_few_tasks_to_test_time_are_said_to_count_alike():
    assert "a test of time needs 5" in learned(weeks([0.2, 0.8]), time="started").summary()


def test_a_task_without_a_time_is_named():
    rows = weeks().assign(task=lambda rows: "week " + rows.week.astype(str))
    rows["started"] = rows.started.where(rows.week < 9)
    with pytest.warns(MetaKeLWarning, match="week 9.* no 'started'"):
        assert np.isnan(read_tasks(rows, space=LINE, time="started").times).sum() == 1


def test_time_still_counts_beside_descriptors_that_do_not():
    rows = weeks()
    sizes = pd.DataFrame({"size": np.arange(10) % 2}, index=rows.groupby("week").task.first())
    prior = learned(rows, time="started", descriptors={"task": sizes})
    assert suggest(prior).a.item() > 0.6 and suggest(prior.given({"size": 1})).a.item() > 0.6


@pytest.mark.parametrize("name", ["weeks.csv", "weeks.xlsx", "weeks.parquet"])
def test_dates_in_files_and_numbers_give_the_same_order(tmp_path, name):
    rows, path = weeks(), tmp_path / name
    writer = {".csv": "to_csv", ".xlsx": "to_excel", ".parquet": "to_parquet"}[path.suffix]
    getattr(rows.drop(columns="week"), writer)(path, index=False)
    dated = read_tasks(path, time="started")
    numbered = read_tasks(rows.drop(columns="started"), time="week")
    assert dated.space.names == numbered.space.names == ["a"]
    assert np.argsort(dated.times).tolist() == np.argsort(numbered.times).tolist()
    assert min(dated.times) == pd.Timestamp("2026-01-05", tz="UTC").timestamp()


@pytest.mark.parametrize("cell", ["3/4/2026", "17"])
def test_a_time_with_another_reading_is_named(cell):
    rows = weeks().astype({"started": str})
    rows.loc[5, "started"] = cell
    with pytest.raises(ValueError, match="(?s)started.*all dates like"):
        read_tasks(rows, space=LINE, time="started")


def test_times_follow_their_tasks_through_selections_and_sums():
    tasks = read_tasks(weeks(), space=LINE, time="week")
    both = tasks.select([3, 1]) + replace(tasks.select([0]), times=())
    assert both.times[:2] == [tasks.times[3], tasks.times[1]] and np.isnan(both.times[2])


def test_an_old_name_is_read_as_the_new_one_in_its_own_file_or_in_one_export():
    rows = weeks()[["task", "a", "y"]]
    old, new = rows[:60].rename(columns={"a": "eta"}), rows[60:]
    for source in ([old, new], pd.concat([old, new])):
        assert_close(read_tasks(source, rename={"eta": "a"}).pairs, read_tasks(rows).pairs)
    with pytest.raises(ValueError, match="different values in 'eta' and 'a'"):
        read_tasks(rows.assign(eta=0.5), rename={"eta": "a"})
    with pytest.warns(MetaKeLWarning, match="eta.*no table has"):
        read_tasks(rows, rename={"eta": "a"})


def study_of(rows, name="a", **options):
    study = optuna.create_study(direction="maximize", **options)
    for row in rows.itertuples():
        trial = optuna.trial.create_trial(
            params={name: row.a}, distributions={name: FLOAT}, value=row.y
        )
        trial.datetime_start = datetime(2026, 1, 5) + timedelta(weeks=row.week)
        study.add_trial(trial)
    return study


def test_studies_know_their_times_and_may_be_renamed():
    studies = [study_of(rows, "a" if week else "eta") for week, rows in weeks().groupby("week")]
    tasks = read_studies(studies[::-1], rename={"eta": "a"})
    assert tasks.space.names == ["a"] and list(studies[0].trials[0].params) == ["eta"]
    assert suggest(meta_learn(tasks)).a.item() > 0.6


def test_a_parameter_that_seems_renamed_is_pointed_out():
    studies = [study_of(rows, "a" if week else "eta") for week, rows in weeks().groupby("week")]
    with pytest.warns(MetaKeLWarning) as caught:
        read_studies(studies)
    assert any("rename={'eta': 'a'}" in str(warning.message) for warning in caught)


def test_a_sampler_renames_the_parameters_of_its_storage(tmp_path):
    url = f"sqlite:///{tmp_path / 'past.db'}"
    for _, rows in weeks([0.8] * 3).groupby("week"):
        study_of(rows, "eta", storage=url)
    sampler = MetaSampler(url, seed=0, rename={"eta": "a"})
    study = optuna.create_study(direction="maximize", sampler=sampler)
    assert study.ask().suggest_float("a", 0, 1) == pytest.approx(0.8, abs=0.1)
    assert study.user_attrs["botorch_metakel:prior"][0]["tasks"] == 3


def test_experiments_know_their_times_and_may_be_renamed():
    clients = []
    for name in ("eta", "a"):
        client = Client()
        parameters = [RangeParameterConfig(key, (0, 1), "float") for key in (name, "b")]
        client.configure_experiment(parameters, [f"{name} + b <= 1.5"], name=f"with {name}")
        client.configure_optimization("y")
        for x in (0.1, 0.6):
            client.complete_trial(client.attach_trial({name: x, "b": x}), {"y": x})
        clients.append(client)
    tasks = read_experiments(clients, rename={"eta": "a"})
    assert tasks.space.names == ["a", "b"] and len(tasks.space.rules) == 1 and not tasks.unknown
    assert tasks.names == ["with a", "with eta"] and tasks.times[0] > tasks.times[1]


@pytest.mark.filterwarnings("ignore:The new results do not follow")
@pytest.mark.parametrize("sign", [1, -1])
def test_a_study_records_whether_the_history_fits(sign):
    prior = learned(weeks([0.2, 0.25, 0.3]))
    study = optuna.create_study(direction="maximize", sampler=MetaSampler(prior, seed=0))
    for a in (0.9, 0.5, 0.7, 0.1, 0.35):
        study.enqueue_trial({"a": a})
    study.optimize(lambda trial: -sign * (trial.suggest_float("a", 0, 1) - 0.25) ** 2, n_trials=6)
    assert study.user_attrs["botorch_metakel:fit"] == [
        {"objective": 0, "results": 6, "fits": sign > 0}
    ]


def test_a_study_may_use_lightgbms_own_aliases():
    space = load_space("lightgbm")
    rows = space.decode(space.sample(40))
    rows["loss"] = np.log(rows.learning_rate / 0.01) ** 2 + (rows.subsample - 0.5) ** 2 * 30
    old = rows.rename(columns={"learning_rate": "eta"})
    prior = meta_learn(read_tasks(old, objective="loss", space=space))
    trial = optuna.create_study(sampler=MetaSampler(prior, seed=0)).ask()
    assert 0.005 < trial.suggest_float("shrinkage_rate", 3e-3, 0.5, log=True) < 0.02
    assert trial.suggest_float("bagging_fraction", 0.4, 1) < 0.62


def test_the_command_line_takes_both(run):
    weeks().drop(columns="week").rename(columns={"a": "eta"}).to_csv("weeks.csv", index=False)
    options = ["--maximize", "y", "--time", "started", "--rename", "eta=a", "-o", "prior.json"]
    assert "Newer tasks count more" in run("learn", "weeks.csv", *options).out
    assert MetaPrior.load("prior.json").space.names == ["a"]
